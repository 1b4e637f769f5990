"""The record of what an open environment is made of."""

from __future__ import annotations

import hashlib
import json
import platform
from contextlib import suppress
from importlib import metadata
from typing import TYPE_CHECKING, Any

from clenv.building.describing import describe_code, describe_sources
from clenv.config.choices import Api
from clenv.planning.records import CodeRecord, Identity, Provenance
from clenv.runtime.locking import machine_of
from clenv.runtime.programs import RuntimeProgram

if TYPE_CHECKING:
    from clenv.runtime.env import Env

_FINGERPRINTED = ("settings", "programs", "variables", "devices", "runtime_programs")
_PACKAGES: dict[Api | None, tuple[str, ...]] = {
    None: ("pyclenv", "numpy"),
    "opencl": ("pyopencl", "pocl-binary-distribution"),
    "cuda": (
        "cuda-bindings",
        "cuda-toolkit",
        "nvidia-cuda-nvrtc",
        "nvidia-cuda-nvrtc-cu12",
        "nvidia-nvjitlink",
        "nvidia-nvjitlink-cu12",
    ),
}


def provenance_of(env: Env) -> dict[str, Any]:
    """Return an environment's record as JSON data, opening it if it is lazy."""
    resources, recipe = env._open(), env._recipe
    plan, contexts = resources.plan, recipe.config.layout.contexts
    late = [key for key in list(resources.programs) if isinstance(key, RuntimeProgram)]
    built: dict[str, dict[Api, CodeRecord]] = {}
    for program in late:
        api = plan._api(program.context)
        code = describe_code(program.snapshots[api])
        # Its own name ends in a hash that comments and the working directory change.
        name = f"{program.name.rpartition('-')[0]}-{_digest(code.data())[:8]}"
        built[f"{contexts[program.context].name}/{name}"] = {api: code}
    data = Provenance(
        **dict(describe_sources(recipe, resources.variables)),
        version=1,
        fingerprint="",
        devices=machine_of(recipe, plan, late).devices,
        runtime_programs=dict(sorted(built.items())),
        identities={name: Identity(uuid=f.uuid, pci=f.pci) for name, f in plan.devices.items()},
        limits={
            entry.name: _granted(context.native)
            for entry, context in zip(contexts, resources.contexts, strict=True)
            if plan.apis[entry.name] == "cuda"
        },
        packages=_packages(set(plan.apis.values())),
    ).data()
    data["fingerprint"] = fingerprint_of(data)
    return {key: data[key] for key in ("version", "fingerprint", *data)}


def fingerprint_of(record: dict[str, Any]) -> str:
    """Hash the parts of a record that decide what runs, and on which kind of device."""
    return _digest({key: record[key] for key in _FINGERPRINTED})


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _granted(context: Any) -> dict[str, int]:
    limits = context.limits.items()
    return {name: int(limit.granted) for name, limit in limits if limit.granted is not None}


def _packages(apis: set[Api]) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for api, names in _PACKAGES.items():
        for name in names if api is None or api in apis else ():
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
    return versions
