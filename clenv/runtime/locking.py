"""Recording an environment in a lock, and holding it to one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from clenv.backends.ambient import ambient_variables
from clenv.backends.toolchains import cuda_tools
from clenv.building.describing import describe_sources
from clenv.building.manifest import Tools
from clenv.building.recipe import Recipe
from clenv.building.snapshot import Snapshot
from clenv.config import files
from clenv.errors import ConfigError, Difference, LockError, suggest
from clenv.planning.drift import Demand, machine_drift, profile_title, source_drift
from clenv.planning.facts import Facts
from clenv.planning.plan import Plan
from clenv.planning.record_files import read_lock
from clenv.planning.records import LEVELS, DeviceRecord, Level, Lock, MachineRecord, Setup, Sources
from clenv.planning.selection import wanted_apis
from clenv.runtime.programs import RuntimeProgram

LOCK_SUFFIX = ".lock"


def lock_path(recipe: Recipe, file: Path) -> Path:
    """Return the file that holds the lock of a config or a bundle."""
    if recipe.packed:
        return file
    if file.suffix.lower() == LOCK_SUFFIX:
        raise ConfigError(f"{file} would be its own lock. Name the config, such as env.yaml.")
    return file.with_suffix(LOCK_SUFFIX)


def stored_lock(recipe: Recipe, file: Path) -> Lock | None:
    """Return the lock of a config or a bundle, if it has one."""
    if recipe.packed:
        return recipe.packed.lock
    path = lock_path(recipe, file)
    return read_lock(path) if files.exists(path) else None


def level_named(word: object) -> Level:
    """Return the level that a user's word names, or raise ConfigError."""
    for level in LEVELS:
        if str(word).lower() == level:
            return level
    raise ConfigError(f"{word!r} is not a level of locking. {suggest(str(word), LEVELS, 'levels')}")


def demand_of(recipe: Recipe, file: Path | None, level: str | None) -> Demand:
    """Return what the lock asks of a recipe, by default at the lock's own level."""
    asked = None if level is None else level_named(level)
    if file is None:
        raise ConfigError(
            "a lock lies beside its config, and this environment has no file. "
            "Load it from one, or leave out `locked`."
        )
    lock, name, profiles = (
        stored_lock(recipe, file),
        lock_path(recipe, file),
        recipe.config.profiles,
    )
    command = " ".join(["clenv lock", file.name, *(f"--profile {p}" for p in profiles)])
    if lock is None:
        raise LockError(f"{name}: there is no lock. Write it with `{command}`.")
    if (setup := lock.setup(profiles)) is None:
        held = "; ".join(profile_title(setup.profiles) for setup in lock.setups) or "nothing"
        raise LockError(
            f"{name}: nothing is locked for {profile_title(profiles)}, only for: {held}. "
            f"Add it with `{command}`.",
            [Difference("setups", None, profile_title(profiles))],
        )
    return Demand(str(name), setup, asked or lock.level)


def check(recipe: Recipe, demand: Demand, plan: Plan | None) -> None:
    """Raise LockError with every difference. Without a `plan`, no machine is compared."""
    found = source_drift(demand.setup, sources_of(recipe))
    if plan and demand.level != "sources":
        found += machine_drift(demand.setup.machines, machine_of(recipe, plan), demand.level)
    _refuse(demand, found)


def check_code(recipe: Recipe, demand: Demand) -> None:
    """Like `check`, for only what a recipe carries with it to any process."""
    now = describe_sources(recipe, {}).model_copy(update={"variables": demand.setup.variables})
    _refuse(demand, source_drift(demand.setup, now))


def sources_of(recipe: Recipe) -> Sources:
    """Record a recipe as this process would build it."""
    return describe_sources(recipe, ambient_variables(wanted_apis(recipe.config.layout)))


def machine_of(recipe: Recipe, plan: Plan, late: Iterable[RuntimeProgram] = ()) -> MachineRecord:
    """Record the devices of a plan, with the tools for the recipe's programs and `late` ones."""
    layout = recipe.config.layout
    own = [(p.context, s) for p, s in zip(layout.programs, recipe.snapshots, strict=True)]
    programs = [*own, *((program.context, program.snapshots) for program in late)]
    devices = {}
    for name, choice in plan._choices.items():
        platform, facts = choice.found.platform, choice.found.facts
        tools = Tools(compiler=facts.opencl_c_version)
        if platform.api == "cuda":
            served = [s for context, s in programs if name in layout.contexts[context].devices]
            tools = _cuda_tools(recipe, facts, [s["cuda"] for s in served if "cuda" in s])
        devices[name] = DeviceRecord(
            api=platform.api,
            model=_model(facts),
            platform=platform.name,
            platform_version=platform.version,
            driver=facts.driver_version,
            compiler=tools.compiler,
            linker=tools.linker,
        )
    return MachineRecord(devices=devices)


def architecture(facts: Facts) -> str:
    """Name what a CUDA binary is built for."""
    return "sm_{}{}".format(*facts.compute_capability or ("", ""))


def updated(
    lock: Lock | None,
    recipe: Recipe,
    machine: MachineRecord | None,
    level: Level,
    replace: bool = False,
) -> Lock:
    """Return a lock with this recipe and machine. Unless `replace`, other machines are kept.

    Those whose entries of `devices` are no longer the config's could never match, and are dropped.
    """
    profiles, names = recipe.config.profiles, recipe.config.layout.devices.keys()
    old = lock.setup(profiles) if lock and not replace else None
    machines = [m for m in (old.machines if old else ()) if m.devices.keys() == names]
    if machine:
        alike = [m for m in machines if not machine_drift([m], machine)]
        # Of records that agree, keep those that know most about the tools.
        if not any(_tools_known(m) > _tools_known(machine) for m in alike):
            machines = [*(m for m in machines if m not in alike), machine]
    machines.sort(key=lambda m: m.model_dump_json())
    setups = [s for s in (lock.setups if lock else ()) if s.profiles != profiles]
    setups.append(Setup(**dict(sources_of(recipe)), machines=tuple(machines)))
    return Lock(version=1, level=level, setups=tuple(sorted(setups, key=lambda s: s.profiles)))


def _model(facts: Facts) -> str:
    renamed = facts.board_name not in (None, "", facts.name)
    return f"{facts.board_name} ({facts.name})" if renamed else facts.name


def _tools_known(machine: MachineRecord) -> int:
    return sum(bool(d.compiler) + bool(d.linker) for d in machine.devices.values())


def _cuda_tools(recipe: Recipe, facts: Facts, snapshots: Sequence[Snapshot]) -> Tools:
    """A bundle's binaries are used whatever is installed, so the tools that made them count."""
    packed = recipe.packed.cuda_tools.get(architecture(facts)) if recipe.packed else None
    return packed if packed and snapshots else cuda_tools(snapshots)


def _refuse(demand: Demand, found: Sequence[Difference]) -> None:
    if found:
        lines = [
            f"{demand.name}: the environment differs from its lock, at the level '{demand.level}':",
            *(f"  {difference}" for difference in found),
            "Undo the change, or accept it with `clenv lock`.",
        ]
        raise LockError("\n".join(lines), found)
