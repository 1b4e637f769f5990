"""DLPack capsules for CUDA memory."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

CUDA = 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(owner: object, interface: dict[str, Any], device: int) -> object:
    """Return a capsule that keeps `owner` alive.

    numpy makes it, over an address that it never reads, and only the device is changed. A deleter
    written in Python would crash when a consumer calls it as the interpreter exits.
    """
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    tensor.data, tensor.device_type, tensor.device_id = interface["data"][0], CUDA, device
    return capsule
