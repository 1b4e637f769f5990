"""An OpenCL launch's size, group and offset."""

from __future__ import annotations

from typing import Any

import pyopencl as cl

from clenv.backends.opencl.memory.lane import Lane
from clenv.launch.geometry import Groups, Sizes, extent, is_auto, not_exact, rounded_up
from clenv.launch.placement import Placement, unknown_options
from clenv.launch.steps import Site
from clenv.launch.values import Refusal


class OpenCLPlacement(Placement):
    """Its operands are those of `enqueue_nd_range_kernel`."""

    def __init__(self, kernel: cl.Kernel, groups: Groups, site: Site, lane: Lane) -> None:
        super().__init__(groups, site.group)
        self._kernel, self._queue = kernel, lane.queue
        self._launch = lane.starting(cl.enqueue_nd_range_kernel)
        self._nothing = lane.starting(_nothing)
        self.set_options()

    def set_options(self, offset: Any = None, exact: bool = False, **unknown: Any) -> None:
        if unknown:
            raise unknown_options(unknown, "OpenCL", "wait_for= and offset=")
        self._start = None if offset is None else extent("offset", offset)
        self._offset, self._exact = offset, exact

    def place(self, size: Any, group: Any) -> None:
        items, start = extent("size", size), self._start
        if start and len(start) != len(items):
            raise Refusal(
                f"offset={self._offset!r} needs {len(items)} dimension(s), as many as size="
            )
        local: Sizes | None = self.checked_group
        if len(self.checked_group) != len(items):
            left_to_driver = group is None or (self._exact and is_auto(group))
            chosen = self.groups.required or not left_to_driver
            local = self.choose_group(group, items) if chosen else None
        if local and (len(items) > 1 or items[0] % local[0]):
            whole = rounded_up(items, local)
            if self._exact and whole != items:
                raise not_exact(items, local)
            items = whole
        self.operands = self._queue, self._kernel, items, local, start
        self.enqueue = self._nothing if 0 in items else self._launch


def _nothing(queue: cl.CommandQueue, *operands: Any) -> cl.Event:
    """Stand for a launch of no work-items, which drivers refuse."""
    return cl.enqueue_marker(queue, wait_for=operands[4] if operands[4:] else None)
