"""What the host gives the drivers: variables, cache folders and a linker."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from clenv.backends.discovery import hiding_variables
from clenv.building import cache
from clenv.doctor.findings import Finding
from clenv.errors import ClenvError
from clenv.planning.inventory import Inventory
from clenv.planning.narrowing import by_clenv_device

_POCL = "Portable Computing Language"
_CHOOSING = {
    "PYOPENCL_CTX": "chooses the device when clenv.load() finds no file",
    "OCL_ICD_VENDORS": "replaces the system's list of OpenCL drivers",
    "OPENCL_VENDOR_PATH": "replaces the system's list of OpenCL drivers",
    "OCL_ICD_FILENAMES": "changes which OpenCL drivers are loaded",
    "POCL_DEVICES": "chooses the devices that PoCL offers",
    "RUSTICL_ENABLE": "chooses the devices that Mesa offers",
}
_BUILDING = {
    "PYOPENCL_BUILD_OPTIONS": "changes what pyopencl builds itself, though not what clenv builds",
    "POCL_EXTRA_BUILD_FLAGS": "adds options to every build on PoCL",
    "OCLGRIND_BUILD_OPTIONS": "adds options to every build on Oclgrind",
    "AMD_OCL_BUILD_OPTIONS": "replaces the options of every build on AMD's driver",
    "AMD_OCL_BUILD_OPTIONS_APPEND": "adds options to every build on AMD's driver",
    "HSA_OVERRIDE_GFX_VERSION": "makes AMD's driver compile for another GPU",
    "CUDA_FORCE_PTX_JIT": "makes the CUDA driver ignore compiled code, which is what clenv loads",
    "CUDA_DISABLE_PTX_JIT": "stops the CUDA driver from loading PTX",
    "CUDA_CACHE_DISABLE": "makes NVIDIA's driver compile afresh each time",
}
_UNSET = "Unset it, unless that is meant."


def examine_host(inventory: Inventory) -> Iterator[Finding]:
    """Yield the findings that need no driver."""
    has_pocl = any(platform.name == _POCL for platform in inventory.platforms)
    if has_pocl and shutil.which("ld") is None:
        yield Finding(
            "warning",
            "no-linker",
            "The linker `ld` is not on the PATH. PoCL needs it at a kernel's first launch.",
            "Install binutils, as with `apt install binutils` or `dnf install binutils`.",
        )
    yield from _caches(has_pocl)
    yield from _variables()
    yield from _clenv_device(inventory)


def _caches(has_pocl: bool) -> Iterator[Finding]:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    own = cache.folder()
    caches = [("clenv", own, "CLENV_CACHE_DIR", "Every run compiles afresh.")]
    if has_pocl:
        pocl = Path(os.environ.get("POCL_CACHE_DIR") or home / "pocl")
        caches.append(("PoCL", pocl, "POCL_CACHE_DIR", "It then has no device, or cannot build."))
    for owner, folder, variable, effect in caches:
        if reason := _why_unwritable(folder):
            message = f"{owner}'s cache, {folder}, cannot be written ({reason}). {effect}"
            remedy = f"Make it writable, or set {variable} to a folder that is."
            yield Finding("warning", "cache-unwritable", message, remedy)


def _why_unwritable(folder: Path) -> str | None:
    # The nearest part that exists, so that looking leaves nothing behind.
    nearest = next(filter(os.path.lexists, (folder, *folder.absolute().parents)), folder)
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        return error.strerror
    return None


def _variables() -> Iterator[Finding]:
    for name, value in hiding_variables().items():
        hides_all = value.strip() == "-1" or (name == "CUDA_VISIBLE_DEVICES" and not value.strip())
        effect = "hides every GPU of its vendor" if hides_all else "hides the GPUs it does not list"
        message = f'{name}="{value}" {effect}.'
        yield Finding("warning" if hides_all else "note", "variable-devices", message, _UNSET)
    for code, effects in (("variable-devices", _CHOOSING), ("variable-builds", _BUILDING)):
        for name, effect in effects.items():
            if (value := os.environ.get(name, "")) and (value != "0" or effects is _CHOOSING):
                yield Finding("note", code, f'{name}="{value}" {effect}.', _UNSET)


def _clenv_device(inventory: Inventory) -> Iterator[Finding]:
    if not (text := os.environ.get("CLENV_DEVICE", "").strip()):
        return
    try:
        narrowing = by_clenv_device(text, inventory)
    except ClenvError as error:
        yield Finding("error", "variable-devices", str(error), "Correct or unset it.")
        return
    kept, total = len(narrowing.positions), len(list(inventory.found()))
    message = f"{narrowing.setting} leaves {kept} of the {total} devices to choose from."
    yield Finding("note" if kept else "error", "variable-devices", message, _UNSET)
