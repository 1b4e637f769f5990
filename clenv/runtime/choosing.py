"""Selection against this machine's drivers."""

from __future__ import annotations

import os

from clenv.backends.discovery import Machine, discover, hiding_variables
from clenv.config.loaded import Config
from clenv.planning.inventory import InventorySource
from clenv.planning.narrowing import Narrowing, by_clenv_device, by_pyopencl_ctx
from clenv.planning.plan import Plan
from clenv.planning.selection import count_slots, resolve, wanted_apis
from clenv.planning.wishes import Wishes


def survey(config: Config) -> Machine:
    """Ask those drivers that the config could use."""
    return discover(wanted_apis(config.layout))


def choose(config: Config, machine: Machine, wishes: Wishes) -> Plan:
    """Resolve a config in the process that will open it."""
    narrowing = _narrowing(machine, wishes.no_file)
    return resolve(config, machine.inventory, _notes(machine), wishes, narrowing)


def slots(config: Config, machine: Machine) -> int:
    """Count the environments that `build_each()` makes."""
    return count_slots(config, machine.inventory, _notes(machine), _narrowing(machine, False))


def plan_for(config: Config, inventory: InventorySource | None) -> Plan:
    """Resolve a config against a recorded machine, or this one, and open nothing."""
    if inventory is None:
        return choose(config, survey(config), Wishes())
    from clenv.planning.recorded import read_inventory

    return resolve(config, read_inventory(inventory))


def _narrowing(machine: Machine, no_file: bool) -> Narrowing | None:
    if text := os.environ.get("CLENV_DEVICE", "").strip():
        return by_clenv_device(text, machine.inventory)
    if no_file and (text := os.environ.get("PYOPENCL_CTX", "").strip()):
        return by_pyopencl_ctx(text, machine.inventory, machine.loader_order)
    return None


def _notes(machine: Machine) -> list[str]:
    hidden = [
        f'{name}="{value}" is set, and may hide devices.'
        for name, value in hiding_variables().items()
        if not any(name in note for note in machine.notes)
    ]
    return [*machine.notes, *hidden]
