"""Short names for what a device can do."""

from __future__ import annotations

from collections.abc import Callable

from clenv.planning.facts import Facts


def _listed(names: tuple[str, ...] | None, *wanted: str) -> bool | None:
    return None if names is None else any(name in names for name in wanted)


FEATURES: dict[str, Callable[[Facts], bool | None]] = {
    "fp64": lambda facts: _listed(facts.extensions, "cl_khr_fp64", "cl_amd_fp64"),
    "fp16": lambda facts: _listed(facts.extensions, "cl_khr_fp16"),
    "images": lambda facts: facts.image_support,
    "ecc": lambda facts: facts.error_correction_support,
    "unified_memory": lambda facts: facts.host_unified_memory,
    "compiler": lambda facts: facts.compiler_available,
    "spirv": lambda facts: (
        None if facts.il_version is None else "SPIR-V" in "".join(facts.il_version)
    ),
    "out_of_order": lambda facts: _listed(facts.queue_properties, "out_of_order_exec_mode_enable"),
}


def is_feature(name: str) -> bool:
    """Is this a short name, or shaped like an OpenCL extension's?"""
    return name.lower() in FEATURES or name.lower().startswith(("cl_", "cles_"))


def has_feature(facts: Facts, name: str) -> bool | None:
    """Does a device have a feature or an extension? None if that is unknown."""
    if name.lower() in FEATURES:
        return FEATURES[name.lower()](facts)
    extensions = facts.extensions and tuple(extension.lower() for extension in facts.extensions)
    return _listed(extensions, name.lower())
