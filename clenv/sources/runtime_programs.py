"""Programs that are described at run time."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from clenv.apis import Api
from clenv.config.models.programs import Program, Unit, check_code
from clenv.config.models.validation import checked, validate
from clenv.config.reading.files import StrPath
from clenv.config.reading.python_data import from_python
from clenv.errors import ConfigError, Problem, StateError, report
from clenv.sources.reader import take_snapshot
from clenv.sources.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class RuntimeProgram:
    """It travels and compares by its content, since its index depends on the order of calls."""

    digest: str
    context: int
    name: str = field(compare=False)
    snapshots: dict[Api, Snapshot] = field(compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        check_portable(self.snapshots)
        return RuntimeProgram, (self.digest, self.context, self.name, self.snapshots)


_Paths = StrPath | Sequence[StrPath]
_Words = str | Sequence[str]


class ProgramKeys(TypedDict, total=False):
    """The keys of a program as Python gives them, for type checkers. `Program` validates them."""

    sources: _Paths | None
    source: str | None
    binary: StrPath | bytes | bytearray | None
    defines: Mapping[str, Any] | None
    include_dirs: _Paths | None
    headers: Mapping[str, str] | None
    options: _Words | None
    kernels: _Words | None
    link: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    lazy: bool | None
    opencl: Mapping[str, Any] | None
    cuda: Mapping[str, Any] | None


def _program(context: int, name: str, snapshots: dict[Api, Snapshot]) -> RuntimeProgram:
    digest = hashlib.sha256("".join(s.digest() for s in snapshots.values()).encode()).hexdigest()
    name = f"{name}-{digest[:8]}"
    named = {api: snapshot.with_defines(name, {}) for api, snapshot in snapshots.items()}
    return RuntimeProgram(digest, context, name, named)


def described(context: int, keys: Mapping[str, Any]) -> RuntimeProgram:
    """Read a program from a file's keys, with paths relative to the working directory."""
    if "context" in keys:
        raise ConfigError("compile() builds in its handle's context. Remove context=.")
    problems: list[Problem] = []
    tree = from_python(keys, "compile()", Path.cwd(), problems)
    program = validate(Program, tree, problems)
    if problems := check_code(program, tree, ()):
        raise report(problems)
    try:
        units = program.units().items()
        snapshots = {api: take_snapshot("compiled", api, unit, Path.cwd()) for api, unit in units}
    except ValueError as error:
        raise ConfigError(f"compile(): {error}.") from None
    return _program(context, "compiled", snapshots)


def specialized(
    context: int, name: str, snapshots: dict[Api, Snapshot], defines: Mapping[str, Any]
) -> RuntimeProgram:
    """Lay defines over a program's, with no file read again."""
    added = checked(Unit, {"defines": defines}, "specialize()").defines
    units = [unit for snapshot in snapshots.values() for unit in snapshot.units]
    if all(unit.binary is not None for unit in units):
        raise ConfigError(f"program {name!r} is a binary, which defines cannot change.")
    for unit in units:
        for macro in unit.header_macros & added.keys():
            if added[macro] != unit.defines.get(macro):
                raise ConfigError(
                    f"{macro} names a header of program {name!r}, and specialize() reads no "
                    "files. Use compile() to change it."
                )
    return _program(
        context, name, {api: s.with_defines(name, added) for api, s in snapshots.items()}
    )


def check_portable(snapshots: Mapping[Api, Snapshot]) -> None:
    """Refuse to pickle a program that holds this process's addresses."""
    for snapshot in snapshots.values():
        if "global_symbols" in snapshot.jit:
            raise StateError(
                f"program {snapshot.name!r} cannot be pickled: its global_symbols are addresses in "
                "this process. Call compile() in each worker."
            )
