"""Selection against this machine's drivers."""

from __future__ import annotations

from clenv.backends.discovery import Machine, discover
from clenv.config.loader import Config
from clenv.planning.inventory import Inventory
from clenv.planning.plan import Plan
from clenv.planning.selection import count_slots, resolve, wanted_apis
from clenv.planning.wishes import Wishes

InventorySource = Inventory


def survey(config: Config) -> Machine:
    """Ask those drivers that the config could use."""
    return discover(wanted_apis(config.layout))


def choose(config: Config, machine: Machine, wishes: Wishes) -> Plan:
    """Resolve a config in the process that will open it."""
    return resolve(config, machine.inventory, machine.notes, wishes)


def slots(config: Config, machine: Machine) -> int:
    """Count the environments that `build_each()` makes."""
    return count_slots(config, machine.inventory, machine.notes)


def plan_for(config: Config, inventory: InventorySource | None) -> Plan:
    """Resolve a config against a recorded machine, or this one, and open nothing."""
    if inventory is None:
        return choose(config, survey(config), Wishes())
    return resolve(config, inventory)
