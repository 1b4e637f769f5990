"""This machine's devices, through whichever backends are asked for."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable
from typing import NamedTuple, cast

from clenv.backends.lifetime import about_to_use_driver
from clenv.backends.protocol import Backend, Probe, Probed
from clenv.config.choices import APIS, Api
from clenv.planning.inventory import Inventory

_NOT_INSTALLED = {
    "opencl": "OpenCL: pyopencl cannot be imported ({}). Install it with `pip install pyopencl`.",
    "cuda": (
        "CUDA: cuda-python cannot be imported ({}). For an NVIDIA GPU, install the extra "
        "pyclenv[cuda], or pyclenv[cuda12] for a driver before 580 or a card before Turing."
    ),
}
_HIDING = (
    "CUDA_VISIBLE_DEVICES",  # NVIDIA's OpenCL obeys it too
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
)


class Machine(NamedTuple):
    """An inventory, the native objects behind it in the same order, and what is missing."""

    inventory: Inventory
    platforms: tuple[Probed, ...]
    notes: tuple[str, ...]
    loader_order: tuple[int | None, ...] | None = None
    """The position of each platform as the OpenCL loader lists them, repeats included.
    None stands for one that failed."""


def backend(api: Api) -> Backend:
    """Import an API's package, which loads its bindings."""
    return cast(Backend, importlib.import_module(f"clenv.backends.{api}"))


def discover(apis: Iterable[Api] = APIS) -> Machine:
    """Ask the drivers of `apis` what they have."""
    about_to_use_driver()
    probes = [_probe(api) for api in apis]
    platforms = tuple(platform for probe in probes for platform in probe.platforms)
    inventory = Inventory(platforms=tuple(p.facts for p in platforms))
    notes = tuple(note for probe in probes for note in probe.notes)
    return Machine(inventory, platforms, notes, _loader_order(platforms))


def hiding_variables() -> dict[str, str]:
    """Return the variables that are set with which drivers hide devices."""
    return {name: os.environ[name] for name in _HIDING if name in os.environ}


def _loader_order(platforms: tuple[Probed, ...]) -> tuple[int | None, ...] | None:
    positions = {p.native: i for i, p in enumerate(platforms) if p.facts.api == "opencl"}
    if not positions:
        return None
    from clenv.backends.opencl.probing import listed_platforms

    return tuple(map(positions.get, listed_platforms()))


def _probe(api: Api) -> Probe:
    try:
        module = backend(api)
    except (ImportError, OSError) as error:
        return Probe(notes=[_NOT_INSTALLED[api].format(error)])
    return module.probe()
