"""Copies and fills, as steps that a profile can time."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from clenv.backends.cuda.lanes import as_pointer
from clenv.backends.cuda.memory.array import CudaArray, parts_of
from clenv.backends.cuda.memory.order import OpenStream, Work
from clenv.backends.cuda.memory.views import usage_of, view_of
from clenv.launch.elements import check_apart, doublings
from clenv.launch.steps import Site
from clenv.launch.values import Refusal

_FILLS = {1: "cuMemsetD8Async", 2: "cuMemsetD16Async", 4: "cuMemsetD32Async"}


def copying(site: Site, stream: OpenStream, target: Any, source: Any) -> Work:
    """Prepare a copy between equal contiguous arrays, of which one may be numpy's."""
    work, size, lane = Work(site, stream), site.copied or 0, stream.lane
    to, start = _address(work, target, writes=True), _address(work, source, writes=False)
    if to != start:
        check_apart(to, start, size)
    work.enqueue = lane.copy
    work.operands = as_pointer(to), as_pointer(start), as_pointer(size), lane.handle
    return work


def filling(site: Site, stream: OpenStream, array: Any, item: bytes) -> Work:
    """Prepare to repeat some bytes over an array."""
    work, size, lane = Work(site, stream), site.copied or 0, stream.lane
    start, copy = _address(work, array, writes=True), lane.copy

    def by_doubling() -> int:
        status = copy(as_pointer(start), item, as_pointer(len(item)), lane.handle)
        for done, count in doublings(len(item), size):
            status = status or copy(*map(as_pointer, (start + done, start, count)), lane.handle)
        return status

    work.enqueue = by_doubling
    if len(item) in _FILLS and not start % len(item):
        value, count = ctypes.c_uint(int.from_bytes(item, "little")), as_pointer(size // len(item))
        work.enqueue = lane.function(_FILLS[len(item)])
        work.operands = as_pointer(start), value, count, lane.handle
    return work


def _address(work: Work, array: Any, writes: bool) -> int:
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    if type(array) is CudaArray and (ours := parts_of(array))[0].stream is work.stream:
        work.uses.append((ours[0], writes))
        return ours[1]
    view = view_of(array, work.stream)
    if writes and view.read_only:
        raise Refusal("is read-only, as all of JAX's are. Write to one from info.empty()")
    work.uses.append((usage_of(array, view, writes, work.stream, work.strangers), writes))
    return view.ptr
