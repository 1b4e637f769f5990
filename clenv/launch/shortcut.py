"""Kernel classes whose `__call__` is written out for one signature.

A loop over the parameters costs more than the launch itself. The written-out call accepts only
what it can prove right in a few comparisons, and hands all else, every error included, to
`Launcher.launch`. So it can change the speed of a call and never its result.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from clenv.launch.arguments import STRUCT_CODES
from clenv.launch.kernel import Kernel
from clenv.launch.signature import Parameter

MOST_GEOMETRIES = 256
# What `remember` keeps a geometry under. The mark tells a size with its group from a 2-D size.
GEOMETRY = "size if group is None else (size, group, MISSING)"

_MISSING = object()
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


def with_call(count: int, body: list[str], names: dict[str, Any]) -> type[Kernel]:
    """Return a subclass whose call runs `body` on given0, given1 and so on.

    If that does not return, the general path follows. No user's text is in the code.
    """
    # Named parameters save building and unpacking a tuple.
    given = [f"given{index}" for index in range(count)]
    parameters = "".join(f"{name}=MISSING, " for name in given)
    short = f" or {given[-1]} is MISSING" if given else ""
    general = f"return general(self, [{', '.join(given)}], more, size, group, options)"
    lines = [
        f"def __call__(kernel, {parameters}/, *more, size=None, group=None, **options):",
        "    self = kernel._launcher",
        f"    if not (options or more or self.lifetime.detour{short}):",
        *(f"        {line}" for line in body),
        f"    {general}",
    ]
    namespace = {**NAMES, **names, "MISSING": _MISSING, "general": _general, "__name__": __name__}
    exec(compile("\n".join(lines), "<clenv launch>", "exec"), namespace)
    namespace["__call__"].__doc__ = Kernel.__call__.__doc__
    members = {"__call__": namespace["__call__"], "__module__": Kernel.__module__}
    return type(Kernel.__name__, (Kernel,), members)


def borrowing(names: str, lines: list[str]) -> list[str]:
    """Return code that runs `lines` with a set of arguments that no other thread is using.

    Taking one from a list, and putting it back, costs far less than a lock.
    """
    return [
        f"try: {names} = spare = self.spares.pop()",
        f"except IndexError: {names} = spare = self.new_spare()",
        "try:",
        *(f"    {line}" for line in lines),
        "finally: self.spares.append(spare)",
    ]


def _general(launcher: Any, given: list[Any], more: tuple[Any, ...], *rest: Any) -> Any:
    return launcher.launch([*(value for value in given if value is not _MISSING), *more], *rest)


def remember(known: dict[Any, Any], size: object, group: object, value: object) -> None:
    """Keep what a checked size and group came to, if they cannot change."""
    parts = [item for x in (size, group) for item in (x if type(x) is tuple else (x,))]
    if all(part is None or type(part) in _INTEGERS for part in parts):
        if len(known) >= MOST_GEOMETRIES:
            known.clear()
        known[size if group is None else (size, group, _MISSING)] = value
