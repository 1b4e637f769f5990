"""The OpenCL platforms of this machine."""

from __future__ import annotations

import pyopencl as cl

from clenv.backends.opencl.facts import device_facts
from clenv.backends.protocol import Probe, Probed
from clenv.devices.inventory import PlatformFacts

_NO_DEVICE = (
    "OpenCL: no driver offers a device. Install your GPU's OpenCL driver, or the extra "
    "pyclenv[cpu] to run on the CPU."
)


def probe() -> Probe:
    """List every platform that answers. One that fails becomes a note."""
    result = Probe()
    try:
        platforms = list(cl.get_platforms())
    except cl.Error as error:
        platforms = []
        if error.code != cl.status_code.PLATFORM_NOT_FOUND_KHR:
            result.notes.append(f"OpenCL: the loader failed ({error}). Reinstall the driver.")
    # With OCL_ICD_FILENAMES set, the loader can list one platform twice.
    for platform in {platform.int_ptr: platform for platform in platforms}.values():
        name = "a platform"
        try:
            name = platform.name.strip()
            result.platforms.append(_describe(platform))
        except (cl.Error, UnicodeError) as error:
            result.notes.append(f"OpenCL: {name} failed ({error}). Reinstall or remove its driver.")
    positions = {probed.native: at for at, probed in enumerate(result.platforms)}
    result.loader_order.extend(map(positions.get, platforms))
    if not any(platform.devices for platform in result.platforms):
        result.notes.append(_NO_DEVICE)
    return result


def _describe(platform: cl.Platform) -> Probed:
    try:
        devices = tuple(platform.get_devices())
    except cl.Error as error:
        if error.code != cl.status_code.DEVICE_NOT_FOUND:
            raise
        devices = ()
    return describe_platform(platform, devices)


def describe_platform(platform: cl.Platform, devices: tuple[cl.Device, ...]) -> Probed:
    """Describe a platform with these devices."""
    name = platform.name.strip()
    facts = PlatformFacts.model_construct(
        api="opencl",
        name=name,
        vendor=platform.vendor.strip(),
        version=platform.version.strip(),
        devices=tuple(device_facts(device, name) for device in devices),
    )
    return Probed(facts, platform, devices)
