"""From a description to an open environment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from clenv.building.recipe import Recipe, make_recipe
from clenv.config.loader import StrPath, find_file, load_dict, load_file
from clenv.planning.plan import Plan
from clenv.runtime.choosing import InventorySource, plan_for
from clenv.runtime.env import Env


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class EnvBuilder:
    """A valid description with its sources already read. Making one loads no driver."""

    _recipe: Recipe

    @classmethod
    def from_file(cls, path: StrPath) -> Self:
        """Read a YAML or JSON file, or raise ConfigError with every mistake in it."""
        return cls(make_recipe(load_file(path)))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], base_dir: StrPath | None = None) -> Self:
        """Take what a file would hold. Paths are relative to `base_dir`, by default the cwd."""
        return cls(make_recipe(load_dict(data, base_dir)))

    def plan(self, inventory: InventorySource | None = None) -> Plan:
        """Choose devices and open nothing, on this machine or on one that was recorded."""
        return plan_for(self._recipe.config, inventory)

    def build(self) -> Env:
        """Choose devices and make every object. If that fails, what was made is released."""
        return Env(self._recipe)

    def __repr__(self) -> str:
        return f"<EnvBuilder from {self._recipe.config.tree.location.file}>"


def load(path: StrPath | None = None) -> Env:
    """Build a file's environment.

    With no path it is CLENV_FILE, else the nearest clenv.yaml here or above, else the best device
    with no program.
    """
    path = find_file() if path is None else path
    return (EnvBuilder.from_dict({}) if path is None else EnvBuilder.from_file(path)).build()
