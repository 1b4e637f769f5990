"""An OpenCL launch's size, group and offset."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from clenv.backends.opencl.compile.wrappers import Wrapper
from clenv.backends.opencl.queue import OpenCLQueueState
from clenv.launch.commands import CommandInfo
from clenv.launch.config import (
    SIZE_LIMIT,
    GroupLimits,
    LaunchConfig,
    check_divides,
    is_auto,
    parse_extent,
    rounded_up,
    unknown_options,
    warn_of_idle_gpu,
)
from clenv.launch.groups import (
    LARGE_LAUNCH,
    SMALL_LAUNCH,
    Sizes,
    dividing_block,
    dividing_width,
    guarded_group,
    leaves_gpu_idle,
    runs_at_full_speed,
)
from clenv.launch.launcher import NeedsVariant
from clenv.launch.values import ArgumentError

_NO_GRID_LIMIT = (SIZE_LIMIT,) * 3
# A CPU vectorizes a group's rows, so only their length matters. With rows of _CPU_ROW or more,
# PoCL 3 and Intel's runtime are near their full speed.
_CPU_ROW, _LONG_ROW = 48, 1024


class GuardFinder:
    """Decides whether a launch with no `group=` needs the kernel's guard to run at full speed."""

    def __init__(
        self, name: str, groups: GroupLimits, is_cpu: bool, find: Callable[[int], Wrapper | str]
    ) -> None:
        self._name, self._groups, self._find = name, groups, find
        # On a CPU, a poor group costs little in a small launch, and never merits a warning.
        self.least = LARGE_LAUNCH if is_cpu else SMALL_LAUNCH
        """A launch of fewer work-items never needs the guard."""
        self._is_cpu, self._warns = is_cpu, not is_cpu

    def check(self, size: Sizes, has_offset: bool) -> None:
        """Raise NeedsVariant if this size needs the guard. If there is no guard, warn once."""
        if math.prod(size) < self.least:
            return
        groups, group = self._groups, None
        if self._is_cpu:
            if dividing_width(size[0], _LONG_ROW) >= _CPU_ROW:
                return
        else:
            group = dividing_block(size, groups.max_size, groups.max_dims, _NO_GRID_LIMIT)
            if not group or runs_at_full_speed(size, group, groups.max_size):
                return
        guard = "it is launched with offset=" if has_offset else self._find(len(size))
        if not isinstance(guard, str):
            raise NeedsVariant(guard)
        if group and self._warns and leaves_gpu_idle(size, group, groups.max_size):
            self._warns = False
            warn_of_idle_gpu(self._name, size, group, guard)
        if not (self._warns or has_offset):
            self.least = SIZE_LIMIT

    def group_for(self, size: Sizes) -> Sizes:
        """Choose the group of a launch of the guard."""
        axes = 1 if self._is_cpu and size[0] >= _LONG_ROW else len(size)
        group = guarded_group(size[:axes], self._groups.max_size, self._groups.max_dims)
        return group + (1,) * (len(size) - axes)


class OpenCLLaunchConfig(LaunchConfig):
    """`operands` are the arguments of `pyopencl.enqueue_nd_range_kernel`.

    `guarded_axes` is 0 unless `kernel` is a guard: see compile/wrappers.py.
    """

    def __init__(
        self,
        kernel: cl.Kernel,
        groups: GroupLimits,
        info: CommandInfo,
        queue_state: OpenCLQueueState,
        guards: GuardFinder,
        guarded_axes: int,
    ) -> None:
        super().__init__(groups, info)
        self._guards, self._guarded_axes = guards, guarded_axes
        self._guard_skips = False  # whether the operands have work-items for the guard to skip
        self._kernel, self._queue = kernel, queue_state.queue
        self._enqueue_kernel = queue_state.with_flush(cl.enqueue_nd_range_kernel)
        self._enqueue_empty = queue_state.with_flush(_enqueue_empty)
        self._avoids_columns = queue_state.quirks.repeats_work_items and not groups.required
        self._requested_size: Sizes = ()  # before it was rounded up to whole groups
        self._adjustable_dims = 0  # how many numbers `adjust` accepts, or 0 if it must decline
        self.set_options()

    def set_options(self, offset: Any = None, exact: Any = None, **unknown: Any) -> None:
        if unknown:
            raise unknown_options(unknown, "OpenCL", "wait_for= and offset=")
        self._offset = offset
        self.set_exact(exact)

    def set_sizes(self, size: Any, group: Any) -> None:
        items = self._requested_size = parse_extent("size", size)
        start = None if self._offset is None else parse_extent("offset", self._offset)
        if start and len(start) != len(items):
            raise ArgumentError(
                f"offset={self._offset!r} needs {len(items)} dimension(s), as many as size="
            )
        if start and self._guarded_axes:
            raise NeedsVariant(None)  # a guard uses the global offset itself
        local: Sizes | None = self.checked_group
        if len(self.checked_group) != len(items):
            left_to_driver = group is None or (self.exact and is_auto(group))
            chosen = self.groups.required or not left_to_driver
            local = self.choose_group(group, items) if chosen else None
            if local and is_auto(group):
                local = self._unless_column(local)
        self._guard_skips = not local and len(items) <= self._guarded_axes and 0 not in items
        if self._guard_skips:
            wide = (2, *items[1:]) if self._avoids_columns and items[0] == 1 else items
            local = self._unless_column(self._guards.group_for(wide))
            items = rounded_up(items, local)
            start = tuple(map(operator.sub, items, self._requested_size))
        elif not local:
            self._guards.check(items, start is not None)
            if self._avoids_columns and len(items) > 1 and 0 not in items:
                local = (dividing_width(items[0], self.groups.max_size), 1, 1)[: len(items)]
        elif len(items) > 1 or items[0] % local[0]:
            whole = rounded_up(items, local)
            if self.exact and whole != items:
                check_divides(items, local, self.groups.title(local))
            items = whole
        self.operands = self._queue, self._kernel, items, local, start
        self.enqueue, self._adjustable_dims = self._enqueue_kernel, 0
        if 0 in items:
            self.enqueue = self._enqueue_empty
        elif local and self._guard_skips:
            # A size of under one group got a small group, which would be slow for the next size.
            self._adjustable_dims = int(len(items) == 1 and local[0] < items[0])
        elif not local or self.checked_group or len(items) == 1:
            # In these cases the group does not depend on the size.
            self._adjustable_dims = len(items)

    def _unless_column(self, group: Sizes) -> Sizes:
        """Replace a group that is one work-item wide, if the driver may run such groups wrongly."""
        return (1,) * len(group) if self._avoids_columns and group[0] == 1 else group

    def adjust(self, name: str, value: Any) -> bool:
        if type(value) is int and self._adjustable_dims == 1 and 0 < value < SIZE_LIMIT:
            counts: Sizes = (value,)
        elif type(value) is tuple and 0 < len(value) == self._adjustable_dims:
            for count in (counts := value):
                if type(count) is not int or not 0 < count < SIZE_LIMIT:
                    return False
            if name == "size" and counts == self._requested_size:
                return True
        else:
            return False
        queue, kernel, items, local, start = self.operands
        if name == "size":
            items = counts
            if not local:
                if math.prod(counts) >= self._guards.least:
                    self._guards.check(counts, start is not None)
            elif self._guard_skips:
                start = (-counts[0] % local[0],)
                items = (counts[0] + start[0],)
            elif counts[0] % local[0] or self._adjustable_dims > 1:
                items = rounded_up(counts, local)
                if self.exact and items != counts:
                    return False
            self._requested_size = counts
        elif name == "offset" and not self._guarded_axes:
            start, self._offset = counts, value
        else:
            return False
        self.operands = queue, kernel, items, local, start
        return True


def _enqueue_empty(queue: cl.CommandQueue, *operands: Any) -> cl.Event:
    """Enqueue a marker in place of a launch of no work-items, which drivers reject."""
    return cl.enqueue_marker(queue, wait_for=operands[4] if operands[4:] else None)
