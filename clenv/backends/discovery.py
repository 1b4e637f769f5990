"""This machine's devices, through whichever backends are asked for."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from clenv.backends.lifetime import about_to_use_driver
from clenv.backends.protocol import Backend, Probe, Probed
from clenv.config.values import APIS, Api
from clenv.planning.inventory import Inventory

_NOT_INSTALLED = {
    "opencl": "OpenCL: pyopencl cannot be imported ({}). Install it with `pip install pyopencl`.",
    "cuda": (
        "CUDA: cuda-python cannot be imported ({}). For an NVIDIA GPU, install the extra "
        "pyclenv[cuda], or pyclenv[cuda12] for a driver before 580 or a card before Turing."
    ),
}


@dataclass(frozen=True, slots=True)
class Machine:
    """An inventory, the native objects behind it in the same order, and what is missing."""

    inventory: Inventory
    platforms: tuple[Probed, ...]
    notes: tuple[str, ...]


def backend(api: Api) -> Backend:
    """Import an API's package, which loads its bindings."""
    return cast(Backend, importlib.import_module(f"clenv.backends.{api}"))


def discover(apis: Iterable[Api] = APIS) -> Machine:
    """Ask the drivers of `apis` what they have."""
    about_to_use_driver()
    probes = [_probe(api) for api in apis]
    platforms = tuple(platform for probe in probes for platform in probe.platforms)
    inventory = Inventory.model_construct(platforms=tuple(p.facts for p in platforms))
    return Machine(inventory, platforms, tuple(note for probe in probes for note in probe.notes))


def _probe(api: Api) -> Probe:
    try:
        module = backend(api)
    except ImportError as error:
        return Probe(notes=[_NOT_INSTALLED[api].format(error)])
    return module.probe()
