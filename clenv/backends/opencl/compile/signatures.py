"""The parameters of OpenCL kernels, with typedefs and structs resolved by the compiler."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clenv.backends.opencl.compile.variants import Variants, kernel_names, new_kernel
from clenv.errors import BuildError
from clenv.launch.signature import (
    C_SCALARS,
    Parameter,
    ParameterKind,
    Signature,
    signature_data,
    signature_from,
)

_LANES = (1, 2, 3, 4, 8, 16)
_BUILT_IN = {
    f"{scalar}{lanes if lanes > 1 else ''}": (dtype, lanes)
    for scalar, dtype in C_SCALARS.items()
    for lanes in (_LANES if scalar != "bool" else (1,))
}
_SIZE_BYTES = 3


class _Type(NamedTuple):
    dtype: str | None = None
    lanes: int = 1
    size: int | None = None


class _Declared(NamedTuple):
    name: str
    type_name: str
    kind: ParameterKind

    @property
    def element(self) -> str:
        name = self.type_name.removesuffix("*").strip().removeprefix("signed ")
        return re.sub(r"^unsigned (?=\w)", "u", name)


def _built_in(name: str) -> _Type:
    dtype, lanes = _BUILT_IN[name]
    return _Type(dtype, lanes, np.dtype(dtype).itemsize * (4 if lanes == 3 else lanes))


_PLAIN_TYPES = {"void": _Type(), **{name: _built_in(name) for name in _BUILT_IN}}


class Signatures:
    """Finds signatures on demand, since a named type costs a second compilation.

    `known` is what an earlier `known()` returned: a program made from a binary can tell nothing.
    """

    def __init__(
        self,
        variants: Variants,
        program: cl.Program,
        device: cl.Device,
        has_arg_info: bool,
        key: Callable[[], str],
        known: dict[str, Any] | None = None,
    ) -> None:
        self._variants = variants
        self._program = program
        self._device = device
        self._key = key
        self._has_arg_info = has_arg_info
        self._signatures = {name: signature_from(data) for name, data in (known or {}).items()}
        self._declared: dict[str, list[_Declared] | None] | None = None
        self._types: dict[int, dict[str, _Type]] = {}

    def of(self, kernel: str) -> Signature | None:
        """Return a kernel's parameters, or None if the driver cannot tell them."""
        if kernel not in self._signatures:
            self._signatures[kernel] = self._find(kernel)
        return self._signatures[kernel]

    def known(self) -> dict[str, Any]:
        """Return as JSON data the signatures that need no further compilation."""
        for kernel, declared in (self._declarations() if self._has_arg_info else {}).items():
            if not _named_types(declared or ()):
                self.of(kernel)
        return {name: signature_data(signature) for name, signature in self._signatures.items()}

    def _find(self, kernel: str) -> Signature | None:
        everything = self._declarations()
        if (declared := everything[kernel]) is None:
            return None
        types = _PLAIN_TYPES
        if _named_types(declared) and (unit := self._unit_of(kernel)) is not None:
            if unit not in self._types:
                siblings = [
                    each for name, each in everything.items() if self._unit_of(name) == unit
                ]
                names = _named_types([one for each in siblings for one in each or ()])
                self._types[unit] = _PLAIN_TYPES | self._resolve(names, unit)
            types = self._types[unit]
        return tuple(_parameter(one, types.get(one.element, _Type())) for one in declared)

    def _unit_of(self, kernel: str) -> int | None:
        """Return the source unit in which a kernel's types are declared."""
        units = self._variants.snapshot.units
        for index, unit in enumerate(units):
            texts = (file.text for file in unit.files.values())
            if any(len(units) == 1 or re.search(rf"\b{kernel}\s*\(", text) for text in texts):
                return index
        return None

    def _declarations(self) -> dict[str, list[_Declared] | None]:
        if self._declared is None:
            program = self._program
            names = kernel_names(program)
            bare = []
            if not self._has_arg_info:
                # Ask about a copy in which every kernel has a parameter.
                bare = [name for name in names if new_kernel(program, name).num_args == 0]
                macros = (f"#define {name}(clenv_void) {name}(int clenv_unused)\n" for name in bare)
                with suppress(BuildError):
                    program = self._variants.variant(before="".join(macros))
            self._declared = {
                name: [] if name in bare else _declarations(new_kernel(program, name))
                for name in names
            }
        return self._declared

    def _resolve(self, names: list[str], unit: int) -> dict[str, _Type]:
        """Have the compiler spell each type's kind and size in kernels' attributes.

        They can be read without running anything. A byte goes in each kernel, as a driver may
        refuse to require a group of over 256.
        """
        probes = "".join(_probe_kernels(number, name) for number, name in enumerate(names))
        try:
            program = self._variants.variant(after=probes, unit=unit)
        except BuildError:
            if len(names) == 1:  # an incomplete type has no size to check
                return {}
            half = len(names) // 2
            return self._resolve(names[:half], unit) | self._resolve(names[half:], unit)
        query: Any = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
        types = {}
        for number, name in enumerate(names):
            kernels = (cl.Kernel(program, f"clenv_{number}_{i}") for i in range(_SIZE_BYTES + 1))
            kind, *size = (k.get_work_group_info(query, self._device)[0] - 1 for k in kernels)
            if kind > 0:
                types[name] = _built_in(list(_BUILT_IN)[kind - 1])
            else:
                types[name] = _Type(size=int.from_bytes(bytes(size), "little"))
        return types


def _named_types(declared: Sequence[_Declared]) -> list[str]:
    names = {one.element for one in declared if one.kind in ("value", "pointer")}
    return sorted(names - _PLAIN_TYPES.keys())


def _parameter(declared: _Declared, found: _Type) -> Parameter:
    kind = "opaque" if declared.kind == "value" and found.size is None else declared.kind
    return Parameter(declared.name, declared.type_name, kind, found.dtype, found.lanes, found.size)


def _probe_kernels(number: int, name: str) -> str:
    alias = f"clenv_type_{number}"
    lines = [
        f"typedef __typeof__({name}) {alias};",
        "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif",
        "#ifdef cl_khr_fp16\n#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n#endif",
        f"enum {{ {alias}_kind = 0",
    ]
    for code, built_in in enumerate(_BUILT_IN, start=1):
        test = f"+ {code} * __builtin_types_compatible_p({alias}, {built_in})"
        extension = {"half": "fp16", "double": "fp64"}.get(built_in.rstrip("0123456789"))
        if extension and built_in != "half":
            test = f"#ifdef cl_khr_{extension}\n{test}\n#endif"
        # Where a macro renames a built-in type, the new name's own test speaks for it.
        lines.append(f"#ifndef {built_in}\n{test}\n#endif")
    # To C, plain char is not signed char. Its code is 1.
    lines.append(f"+ __builtin_types_compatible_p({alias}, signed char) }};")
    values = [f"{alias}_kind", *(f"(sizeof({alias}) >> {8 * i} & 255)" for i in range(_SIZE_BYTES))]
    lines += (
        f"__kernel __attribute__((reqd_work_group_size({value} + 1, 1, 1))) "
        f"void clenv_{number}_{i}(int clenv_unused) {{}}"
        for i, value in enumerate(values)
    )
    return "\n".join(lines) + "\n"


def _declarations(kernel: cl.Kernel) -> list[_Declared] | None:
    info, space = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    declared = []
    for index in range(kernel.num_args):
        try:
            name, type_name, address = (
                kernel.get_arg_info(index, query)
                for query in (info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER)
            )
            access = kernel.get_arg_info(index, info.ACCESS_QUALIFIER)
        except cl.Error:
            return None
        kind: ParameterKind
        if str(type_name).endswith("*"):
            kind = "local" if address == space.LOCAL else "pointer"
        elif type_name == "sampler_t":
            kind = "sampler"
        elif re.fullmatch(r"image\dd\w*_t", str(type_name)):
            kind = "image"
        elif address == space.PRIVATE and access == cl.kernel_arg_access_qualifier.NONE:
            kind = "opaque" if type_name == "queue_t" else "value"
        else:
            kind = "opaque"
        declared.append(_Declared(str(name), str(type_name), kind))
    return declared
