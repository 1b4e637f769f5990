"""The state of the CUDA driver and compiler."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clenv.doctor.findings import Finding, Level
from clenv.doctor.isolation import Prober
from clenv.planning.inventory import Inventory
from clenv.planning.inventory_models import InventoryRecord

_NVIDIA = 0x10DE
_DISPLAY_CLASS = 0x03
_REINSTALL = "Reinstall NVIDIA's driver and restart, until `nvidia-smi` works."


def examine_cuda(prober: Prober, opencl: Inventory, findings: list[Finding]) -> Inventory:
    """Add findings, and return the CUDA devices."""
    inventory = Inventory(platforms=())
    parts = prober.run("cuda_parts")
    has_driver = parts.value and parts.value["driver"]
    last = prober.run("list_devices", "cuda") if has_driver else parts
    if last.failure:
        remedy = _REINSTALL + " On a slow machine, raise --timeout." * (last.failure == "hung")
        findings.append(Finding("error", f"driver-{last.failure}", f"CUDA {last.detail}.", remedy))
    elif has_driver:
        inventory = InventoryRecord.model_validate(last.value["inventory"]).plain()
        for note in () if inventory.platforms else last.value["notes"]:
            message, _, remedy = note.partition(". ")
            message = message.removesuffix(".") + "."
            findings.append(Finding("warning", "cuda-unusable", message, remedy or _REINSTALL))
    if not parts.failure:
        gpus = {
            found.facts.name: found.facts.compute_capability
            for found in (*opencl.found(), *inventory.found())
            if found.facts.vendor_id == _NVIDIA
        }
        findings += judge(parts.value, gpus, bool(gpus) or _has_nvidia_card())
    return inventory


def judge(
    parts: Mapping[str, Any] | None, gpus: Mapping[str, tuple[int, int] | None], has_card: bool
) -> Iterator[Finding]:
    """Compare what is installed with the GPUs. With no NVIDIA card, a gap is only a note."""
    level: Level = "warning" if has_card else "note"
    if parts is None:
        remedy = "For an NVIDIA GPU, install the extra pyclenv[cuda]."
        yield Finding(level, "no-cuda-bindings", "cuda-python is not installed.", remedy)
        return
    if not parts["driver"]:
        remedy = "For an NVIDIA GPU, install its driver. Start a container with `--gpus all`."
        yield Finding(level, "no-cuda-driver", "NVIDIA's CUDA driver was not found.", remedy)
    install = f"Install the extra {parts['extra']}."
    if "nvrtc" not in parts:
        yield Finding(level, "no-nvrtc", "NVRTC, the CUDA compiler, was not found.", install)
        return
    if error := parts["header_error"]:
        message = f"CUDA's headers cannot be included: {error}"
        yield Finding(level, "no-cuda-headers", message, install)
    nvrtc = "NVRTC {}.{}".format(*parts["nvrtc"])
    if parts["driver"] and tuple(parts["nvrtc"]) > tuple(parts["driver"]):
        newer = "{} is newer than the driver, which supports CUDA {}.{}".format(
            nvrtc, *parts["driver"]
        )
        if parts["nvrtc"][0] > parts["driver"][0]:
            message = f"{newer} and cannot load what it makes."
            remedy = "Update the driver. For one that has CUDA 12, use the extra pyclenv[cuda12]."
            yield Finding("error", "nvrtc-newer-than-driver", message, remedy)
        else:
            message = f"{newer}. clenv's own builds work, but the driver refuses this NVRTC's PTX."
            remedy = "To load such PTX, update the driver."
            yield Finding("note", "nvrtc-newer-than-driver", message, remedy)
    for name, capability in gpus.items():
        if not capability or (sm := capability[0] * 10 + capability[1]) in parts["architectures"]:
            continue
        if sm < min(parts["architectures"]):
            message = f"{nvrtc} no longer compiles for {name} (sm_{sm})."
            remedy = "Install the extra pyclenv[cuda12] in place of pyclenv[cuda], or use OpenCL."
            yield Finding("error", "nvrtc-dropped-gpu", message, remedy)
        else:
            message = f"{nvrtc} is older than {name} (sm_{sm}), and cannot compile for it."
            remedy = (
                "Install the extra pyclenv[cuda] again, with pip's --upgrade-strategy eager -U."
            )
            yield Finding("error", "nvrtc-older-than-gpu", message, remedy)


def _has_nvidia_card() -> bool:
    for device in Path("/sys/bus/pci/devices").glob("*"):
        with suppress(OSError, ValueError):
            vendor, kind = (int((device / name).read_text(), 16) for name in ("vendor", "class"))
            if (vendor, kind >> 16) == (_NVIDIA, _DISPLAY_CLASS):
                return True
    return False
