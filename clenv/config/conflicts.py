"""Keys that are each valid, and wrong together."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from clenv.config.choices import APIS
from clenv.config.layout import ContextEntry
from clenv.config.tree import KeyPath, Node
from clenv.errors import Problem

if TYPE_CHECKING:
    from clenv.config.programs import Linked, Program, Unit


def primary_conflicts(contexts: Iterable[ContextEntry], tree: Node) -> list[Problem]:
    """Return the settings on which contexts that land on one GPU disagree."""
    first: dict[str, tuple[str, object]] = {}
    problems = []
    for context in (context for context in contexts if context.cuda.primary):
        for key, value in context.cuda.stated().items():
            other, its = first.setdefault(key, (context.name, value))
            if its != value:
                message = (
                    f"this is {value} here and {its} in context {other!r}, and the two share their "
                    "GPU's primary context. Make them agree, or give one `primary: false`."
                )
                path = ("contexts", context.name, "cuda", *key.split("."))
                problems.append(tree.problem(path, message))
    return problems


def check_code(program: Program, tree: Node, path: KeyPath) -> list[Problem]:
    """Return what is wrong with the way that a program gives its code."""
    blocks: list[tuple[KeyPath, Linked]] = [(path, program)]
    blocks += [((*path, api), getattr(program, api)) for api in APIS if getattr(program, api)]
    linked = [((*at, "link", i), unit) for at, block in blocks for i, unit in enumerate(block.link)]
    written: list[tuple[KeyPath, Unit]] = [*blocks, *linked]
    found = [
        (at, f"code is given as both {' and '.join(keys)}. Keep one.")
        for at, unit in written
        if len(keys := unit.code_keys()) > 1
    ]
    no_code = "there is no code. Add 'sources', 'source' or 'binary'."
    found += [(at, no_code) for at, unit in linked if not unit.code_keys()]

    units = program.units()
    if not units and not program.code_keys():
        found.append((path, no_code))
    elif not units:
        clue = "__kernel or __global__" if program.source is not None else "telling suffix"
        advice = "Move it under 'opencl:' or 'cuda:'."
        found.append((path, f"cannot tell which API this code is for: it has no {clue}. {advice}"))
    # A key that only a compiler reads must have some source to reach.
    parts = [part for unit in units.values() for part in (unit, *unit.link)]
    if parts and all(part.binary is not None for part in parts):
        for_source = ("defines", "include_dirs", "headers")
        for at, unit in written:
            message = "this cannot apply to a binary. Remove it, or build from source."
            found += [((*at, key), message) for key in for_source if getattr(unit, key)]
    return [tree.problem(at, message) for at, message in found]
