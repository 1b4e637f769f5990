"""The real machines under machines/, and plans against them."""

import json
from pathlib import Path

import yaml

from clenv import EnvBuilder

MACHINES = Path(__file__).parent / "machines"
LAPTOP = "intel-cpu-nvidia-intel-igpu"
TEN_CARDS = "nvidia-10x-rtx2080ti"


def machine(name):
    return json.loads((MACHINES / f"{name}.json").read_text())


def builder(text):
    return EnvBuilder.from_dict(yaml.load(text, yaml.BaseLoader) or {})


def taken(selector, inventory):
    """Return the facts of the device that one selector takes."""
    inventory = machine(inventory) if isinstance(inventory, str) else inventory
    return builder(f"devices: {{d: {selector}}}").plan(inventory).devices["d"]
