"""A config together with the text of its programs."""

from __future__ import annotations

from dataclasses import dataclass

from clenv.building.reading import take_snapshot
from clenv.building.snapshot import Snapshot
from clenv.config.loader import Config
from clenv.config.validation import report
from clenv.config.values import Api


@dataclass(frozen=True, slots=True)
class Recipe:
    """All that is needed to open an environment on any machine. It reads no file again."""

    config: Config
    snapshots: tuple[dict[Api, Snapshot], ...]


def make_recipe(config: Config) -> Recipe:
    """Read every program's files, or raise ConfigError with each one that cannot be read."""
    problems = []
    snapshots = []
    for program in config.layout.programs:
        taken = {}
        for api, unit in program.units.items():
            try:
                taken[api] = take_snapshot(program.name, api, unit, config.folder)
            except ValueError as error:
                problems.append(config.tree.problem(("programs", program.name), f"{error}."))
        snapshots.append(taken)
    if problems:
        raise report(problems)
    return Recipe(config, tuple(snapshots))
