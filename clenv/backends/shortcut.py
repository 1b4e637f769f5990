"""Kernel classes whose `__call__` is written out for one signature.

A loop over the parameters costs more than the launch itself. The written-out call accepts only
what it can prove right in a few comparisons, and hands all else, every error included, to
`Kernel._call`. So it can change the speed of a call and never its result.
"""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from clenv.backends.arguments import STRUCT_CODES
from clenv.backends.signature import Parameter

K = TypeVar("K")

GENERAL = "return self._call(args, size, group, options)"
MOST_GEOMETRIES = 256

_INTEGERS = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})
NAMES: dict[str, Any] = {
    **{name: np.dtype(name) for name in STRUCT_CODES if name != "bool"},
    "INTEGERS": _INTEGERS,
    "REALS": _INTEGERS | {float, np.float16, np.float32, np.float64},
}


def plain_dtype(parameter: Parameter, kind: str) -> str | None:
    """Return the dtype of a number, or of a pointer to numbers, as a key of NAMES."""
    plain = parameter.kind == kind and parameter.lanes == 1 and parameter.dtype in NAMES
    return parameter.dtype if plain else None


def number_test(variable: str, dtype: str) -> str:
    """Return the test for numbers that `struct` packs, or refuses, as the general path would."""
    return f"type({variable}) in {'REALS' if dtype.startswith('float') else 'INTEGERS'}"


def with_call(base: type[K], count: int, body: list[str], names: dict[str, Any]) -> type[K]:
    """Return a subclass whose call runs `body` on a0, a1 and so on. No user's text is in it."""
    lines = [
        "def __call__(self, *args, size=None, group=None, **options):",
        f"    if options or self._lifetime.detour or len(args) != {count}:",
        f"        {GENERAL}",
        f"    [{', '.join(f'a{index}' for index in range(count))}] = args",
        *(f"    {line}" for line in body),
    ]
    namespace = {**NAMES, **names, "__name__": __name__}
    exec(compile("\n".join(lines), "<clenv launch>", "exec"), namespace)
    namespace["__call__"].__doc__ = base.__call__.__doc__
    members = {"__call__": namespace["__call__"], "__module__": base.__module__}
    return type(base.__name__, (base,), members)


def remember(known: dict[Any, Any], size: object, group: object, value: object) -> None:
    """Keep what a checked size and group came to, if they cannot change."""
    parts = [item for x in (size, group) for item in (x if type(x) is tuple else (x,))]
    if all(part is None or type(part) in _INTEGERS for part in parts):
        if len(known) >= MOST_GEOMETRIES:
            known.clear()
        known[size, group] = value
