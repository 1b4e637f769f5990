"""A config together with the text of its programs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from clenv.building.memo import Memo, load_or_recall
from clenv.building.reading import take_snapshot
from clenv.building.snapshot import Snapshot
from clenv.config.choices import Api
from clenv.config.files import StrPath
from clenv.config.loaded import Config
from clenv.errors import report
from clenv.planning.conditions import check_selectors

if TYPE_CHECKING:
    from clenv.building.cache import Entry
    from clenv.building.manifest import Tools
    from clenv.planning.drift import Demand
    from clenv.planning.records import Lock

BUNDLE_SUFFIX = ".clenv"
_ZIP_MARK = b"PK\x03\x04"


@dataclass(frozen=True, slots=True)
class Packed:
    """What a bundle adds: its lock, binaries by key, and CUDA's tools by compute capability."""

    lock: Lock
    binaries: dict[str, Entry] = field(default_factory=dict)
    cuda_tools: dict[str, Tools] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Recipe:
    """All that is needed to open an environment on any machine. It reads no file again.

    With a `demand`, it is checked against a lock in whichever process opens it.
    """

    config: Config
    snapshots: tuple[dict[Api, Snapshot], ...]
    packed: Packed | None = None
    demand: Demand | None = None


def is_bundle(path: StrPath) -> bool:
    """Tell a bundle, whole or not, from a config."""
    file = Path(path)
    if file.suffix.lower() == BUNDLE_SUFFIX:
        return True
    try:
        if not file.is_file():  # a pipe can only be read once
            return False
        with file.open("rb") as stream:
            return stream.read(len(_ZIP_MARK)) == _ZIP_MARK
    except (OSError, ValueError):
        return False


def read_recipe(
    path: StrPath, profiles: Iterable[str], overrides: Iterable[str]
) -> tuple[Recipe, Memo | None]:
    """Read a config with its sources, or a bundle. A memo, if kept, makes the next time quicker."""
    if is_bundle(path):
        from clenv.building.bundle import read_bundle

        return read_bundle(path, profiles, overrides), None
    config, memo = load_or_recall(path, profiles, overrides)
    return make_recipe(config), memo


def make_recipe(config: Config) -> Recipe:
    """Read every program's files, or raise ConfigError with each one that cannot be read."""
    check_selectors(config)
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
