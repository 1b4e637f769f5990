"""A kernel's parameters, as its compiler sees them."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from typing import Any, Literal

ParameterKind = Literal["value", "pointer", "local", "image", "sampler", "opaque"]

# Part of every key in the cache. Raise it when signatures come to hold more.
SIGNATURE_FORMAT = 2

C_SCALARS = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "bool": "bool",
}


@dataclass(frozen=True, slots=True)
class Parameter:
    """One parameter. For a pointer, `dtype`, `lanes` and `size` describe what it points at."""

    name: str | None
    """None where a CUDA kernel's declaration is hidden by macros."""
    type_name: str
    kind: ParameterKind
    dtype: str | None = None
    """numpy's name for the scalar, or for a vector's lane. None for a struct or void."""
    lanes: int = 1
    size: int | None = None
    """Bytes, with padding. None for void and for types of unknown size."""

    def __str__(self) -> str:
        return f"{self.type_name} {self.name or ''}".rstrip()


Signature = tuple[Parameter, ...]


def signature_data(signature: Signature | None) -> list[list[Any]] | None:
    """Return a signature as JSON data."""
    return None if signature is None else [list(astuple(parameter)) for parameter in signature]


def signature_from(data: list[list[Any]] | None) -> Signature | None:
    """Undo `signature_data`."""
    return None if data is None else tuple(Parameter(*fields) for fields in data)
