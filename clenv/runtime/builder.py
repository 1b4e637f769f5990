"""From a description to an open environment."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from clenv.backends.geometry import whole_numbers
from clenv.building.memo import Memo
from clenv.building.recipe import Recipe, make_recipe, read_recipe
from clenv.config.files import StrPath
from clenv.config.finding import find_file
from clenv.errors import ConfigError
from clenv.planning.inventory import InventorySource
from clenv.planning.plan import Plan
from clenv.planning.wishes import Wishes
from clenv.runtime.env import Env
from clenv.runtime.placement import Key, index_of

if TYPE_CHECKING:
    from clenv.backends.protocol import Adopted
    from clenv.planning.records import Level
    from clenv.runtime.resources import Progress


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class EnvBuilder:
    """A valid description with its sources already read. Making one loads no driver."""

    _recipe: Recipe
    _adopted: Mapping[int, Adopted] = field(default_factory=dict)
    _file: Path | None = None
    _memo: Memo | None = None

    @classmethod
    def from_file(
        cls, path: StrPath, profiles: Iterable[str] = (), overrides: Iterable[str] = ()
    ) -> Self:
        """Read a YAML or JSON file or a bundle, or raise ConfigError with every mistake in it.

        With no `profiles`, those in CLENV_PROFILE apply. An override is `path.to.key=value`.
        """
        recipe, memo = read_recipe(path, profiles, overrides)
        return cls(recipe, _file=Path(path).absolute(), _memo=memo)

    @classmethod
    def from_dict(
        cls,
        data: Mapping[str, Any],
        base_dir: StrPath | None = None,
        profiles: Iterable[str] = (),
        overrides: Iterable[str] = (),
    ) -> Self:
        """Take what a file would hold. Paths are relative to `base_dir`, by default the cwd."""
        from clenv.config.loader import load_dict

        return cls(make_recipe(load_dict(data, base_dir, profiles, overrides)))

    def adopt(self, name: Key, context: Any, queues: Any = None) -> Self:
        """Return a builder whose context `name` is the application's own, and is never closed.

        `context` is a `pyopencl.Context` or a CUDA context. `queues`, if given, stand for those
        that the file declares in it, in order.
        """
        from clenv.runtime import adoption

        names = [entry.name for entry in self._recipe.config.layout.contexts]
        return self._adopting(index_of(name, names, "context"), adoption.describe(context, queues))

    def _adopting(self, index: int, adopted: Adopted) -> Self:
        from clenv.runtime import adoption

        recipe = replace(self._recipe, config=adoption.fitted(self._recipe.config, index, adopted))
        return replace(self, _recipe=recipe, _adopted={**self._adopted, index: adopted})

    def plan(self, inventory: InventorySource | None = None) -> Plan:
        """Choose devices and open nothing, on this machine or on one that was recorded."""
        from clenv.runtime.choosing import plan_for
        from clenv.runtime.resources import select

        if self._adopted and inventory is None:
            return select(self._recipe, Wishes(), self._adopted)[1]
        return plan_for(self._recipe.config, inventory)

    def build(
        self, lazy: bool = False, locked: bool | Level = False, local_rank: int | None = None
    ) -> Env:
        """Choose devices and make every object. If that fails, what was made is released.

        With `lazy`, no driver is touched until the first use, here or in a process that a handle
        is sent to. `local_rank` is for `pick: local_rank`, in place of the launcher's.

        With `locked`, any drift from the file's lock raises LockError. True checks at the lock's
        own level, and "sources", "toolchain" or "device" at that one.
        """
        return self._locked(locked, lazy)._build(Wishes(_rank(local_rank)), lazy)

    def build_each(self, *, locked: bool | Level = False) -> list[Env]:
        """Build one environment for each device that fits, with the same indices in each.

        The entries with `pick: local_rank` vary, or if there are none, the first of `devices`.
        """
        from clenv.runtime.choosing import slots, survey

        if self._adopted:
            raise ConfigError(
                "an adopted context is on its own devices. Use build(), not build_each()."
            )
        config, one = self._recipe.config, self._locked(locked)
        with ExitStack() as built:
            ranks = range(slots(config, survey(config)))
            envs = [built.enter_context(one._build(Wishes(rank, spread=True))) for rank in ranks]
            built.pop_all()
        return envs

    def _locked(self, locked: bool | Level, lazy: bool = False) -> Self:
        if not locked:
            return self
        from clenv.runtime import locking

        demand = locking.demand_of(self._recipe, self._file, None if locked is True else locked)
        if lazy:  # the rest is for the process that opens it to check
            locking.check_code(self._recipe, demand)
        return replace(self, _recipe=replace(self._recipe, demand=demand))

    def _build(self, wishes: Wishes, lazy: bool = False, progress: Progress | None = None) -> Env:
        env = Env(self._recipe, wishes, self._adopted, memo=self._memo)
        if not lazy:
            env._open(progress)
        return env

    def __reduce__(self) -> tuple[Any, ...]:
        self._build(Wishes(), lazy=True)._check_portable()
        return type(self), (self._recipe, {}, self._file)

    def __repr__(self) -> str:
        return f"<EnvBuilder from {self._recipe.config.tree.location.file}>"


def load(
    path: StrPath | None = None,
    profiles: Iterable[str] = (),
    overrides: Iterable[str] = (),
    *,
    lazy: bool = False,
    locked: bool | Level = False,
    local_rank: int | None = None,
) -> Env:
    """Build the environment of a file or a bundle.

    With no path it is CLENV_FILE, else the nearest clenv.yaml here or above, else the best device
    with no program.
    """
    path = find_file() if path is None else path
    if path is None:
        builder = EnvBuilder.from_dict({}, None, profiles, overrides)._locked(locked, lazy)
        return builder._build(Wishes(_rank(local_rank), no_file=True), lazy)
    return EnvBuilder.from_file(path, profiles, overrides).build(lazy, locked, local_rank)


def _rank(local_rank: int | None) -> int | None:
    if local_rank is None:
        return None
    rank = whole_numbers(local_rank)
    if rank is None or len(rank) != 1 or rank[0] < 0:
        raise ConfigError(f"local_rank takes a whole number from 0, not {local_rank!r}.")
    return rank[0]
