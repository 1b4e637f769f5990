"""Other libraries' arrays: where their memory is, and which stream is working on it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clenv.backends.cuda.driver import LEGACY_STREAM
from clenv.backends.cuda.memory import dlpack
from clenv.launch.arguments import not_a_device_array, not_contiguous
from clenv.launch.launcher import Refusal


@dataclass(frozen=True, slots=True)
class View:
    """A C-contiguous array. `stream` is asked at each use, and is None for our own arrays."""

    ptr: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object
    stream: Callable[[], int | None] | None = None


def foreign_view(value: Any, stream: int) -> View:
    """Describe an array that is about to be used on `stream`, or raise Refusal."""
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        if not value.is_cuda:
            raise Refusal(f"is a tensor on {value.device}. Move it with .cuda()")
        if value.is_conj() or value.is_neg():
            raise Refusal("is a lazy view. Pass tensor.resolve_conj().resolve_neg()")
        # A tensor names no stream, as it works on whichever is current.
        return _view(
            _interface(value.detach()),
            value,
            lambda: torch.cuda.current_stream(value.device).cuda_stream,
        )
    if cupy and isinstance(value, cupy.ndarray):
        return _view(
            _interface(value), value, lambda: cupy.cuda.get_current_stream(value.data.device_id).ptr
        )
    if (interface := _interface(value)) is not None:
        # Before version 3 the stream is unknown, which in practice means the default one.
        return _view(
            interface, value, lambda: value.__cuda_array_interface__.get("stream", LEGACY_STREAM)
        )
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (
        dlpack.CUDA,
        dlpack.MANAGED,
    ):
        try:
            capsule = value.__dlpack__(stream=stream)
        except (BufferError, RuntimeError) as error:
            raise Refusal(f"cannot be shared through DLPack ({error})") from None
        return _view(dlpack.read(capsule), (value, capsule), lambda: LEGACY_STREAM)
    raise not_a_device_array(value)


def _interface(value: Any) -> Any:
    try:
        return getattr(value, "__cuda_array_interface__", None)
    except (KeyError, TypeError, RuntimeError) as error:
        raise Refusal(
            f"cannot be shared ({error!r}). Pass a dense array of plain numbers"
        ) from None


def _view(interface: Any, owner: object, stream: Callable[[], int | None]) -> View:
    if interface is None or interface.get("mask") is not None:
        raise Refusal("is masked or sparse. Pass a dense array")
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    if dtype.kind == "V" and any(field[0] for field in interface.get("descr") or ()):
        names = [field for field in interface["descr"] if field[0]]
        dtype = np.dtype(names) if np.dtype(names).itemsize == dtype.itemsize else dtype
    if (strides := interface.get("strides")) and math.prod(shape):
        dense = (dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        if any(n > 1 and step != due for n, step, due in zip(shape, strides, dense, strict=True)):
            raise not_contiguous()
    return View(interface["data"][0] or 0, shape, dtype, owner, stream)
