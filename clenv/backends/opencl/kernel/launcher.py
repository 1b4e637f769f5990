"""Launches on OpenCL."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from clenv.backends.opencl.compile.variants import new_kernel
from clenv.backends.opencl.kernel.arguments import converter
from clenv.errors import ClenvError, DriverError
from clenv.launch.geometry import Sizes, checked_group, extent, groups_covering
from clenv.launch.launcher import Launcher, Refusal
from clenv.launch.lifetime import Lifetime
from clenv.launch.shortcut import remember
from clenv.launch.signature import Signature
from clenv.launch.steps import Site

Geometry = tuple[Sizes, Sizes | None, Sizes | None]

# pyopencl's set_arg tries each kind of argument in turn, and takes microseconds to reach bytes.
PRIVATE_SETTERS = hasattr(cl.Kernel, "_set_arg_buf")


_UNSET = object()


class OpenCLLauncher(Launcher):
    """Owns `pyopencl.Kernel` objects, whose arguments nobody else sets."""

    def __init__(
        self,
        program: cl.Program,
        signature: Signature | None,
        site: Site,
        queue: cl.CommandQueue,
        device: cl.Device,
        lifetime: Lifetime,
    ) -> None:
        super().__init__(site, signature, lifetime)
        self.program = program
        self.queue = queue
        self._context = queue.context
        # Setting arguments and queueing are separate calls, so each thread in a launch needs a
        # pyopencl kernel to itself.
        self.spares = [self.new_spare()]
        kernel = self.spares[0][0]
        query, ask = cl.kernel_work_group_info, kernel.get_work_group_info
        self.max_group_size = ask(query.WORK_GROUP_SIZE, device)
        self._required_group = tuple(ask(query.COMPILE_WORK_GROUP_SIZE, device))
        self._most_along = tuple(device.max_work_item_sizes)
        self._local_room = device.local_mem_size - ask(query.LOCAL_MEM_SIZE, device)
        parameters = [None] * kernel.num_args if signature is None else signature
        self.converters = [converter(parameter, self._context) for parameter in parameters]
        # For the shortcut: sizes that were checked.
        self.geometries: dict[Any, tuple[Sizes, Sizes | None]] = {}

    def new_spare(self) -> tuple[cl.Kernel, Any, Any, list[Any]]:
        """Return a kernel, its setters of memory and of bytes, and the numbers that it now has."""
        kernel = new_kernel(self.program, self.name)
        return kernel, kernel.set_arg, _bytes_setter(kernel), [_UNSET] * kernel.num_args

    @contextmanager
    def borrowed(self) -> Iterator[cl.Kernel]:
        try:
            kernel, _, _, current = spare = self.spares.pop()
        except IndexError:
            kernel, _, _, current = spare = self.new_spare()
        current[:] = [_UNSET] * len(current)
        try:
            yield kernel
        finally:
            self.spares.append(spare)

    def native(self) -> cl.Kernel:
        return self._for_users

    @cached_property
    def _for_users(self) -> cl.Kernel:
        return new_kernel(self.program, self.name)

    def step(
        self, args: Sequence[Any], size: object, group: object, options: dict[str, Any]
    ) -> OpenCLStep:
        wait_for, offset = options.pop("wait_for", None), options.pop("offset", None)
        if options:
            raise self.unknown_options(options, "OpenCL", "wait_for= and offset=")
        values = self.convert(args)
        # PoCL 3 aborts the process when local memory runs out.
        local = sum(value.size for value in values if isinstance(value, cl.LocalMemory))
        if local > self._local_room:
            raise self.bad_launch(
                f"it needs {local - self._local_room} more bytes of local memory than there are"
            )
        try:
            geometry = self._geometry(size, group, offset)
        except Refusal as refusal:
            raise self.bad_launch(refusal) from None
        if 0 not in geometry[0]:
            remember(self.geometries, size, group, geometry[:2])
        arrays = tuple(arg for arg in args if isinstance(arg, Array))
        return OpenCLStep(self, values, geometry, arrays, self.events(wait_for))

    def _geometry(self, size: object, group: object, offset: object) -> Geometry:
        items = extent("size", size)
        start = None if offset is None else extent("offset", offset)
        if start is not None and len(start) != len(items):
            raise Refusal(f"offset={offset!r} needs {len(items)} dimension(s), as many as size=")
        required = self._required_group
        if group is None and not any(required):
            return items, None, start
        asked = required[: len(items)] if group is None else group
        local = checked_group(asked, len(items), self.max_group_size, self._most_along)
        rounded = tuple(map(operator.mul, groups_covering(items, local), local))
        if any(required) and (
            (*local, 1, 1)[:3] != required or (group is None and rounded != items)
        ):
            raise Refusal(
                f"its source requires groups of {required}. Give a size that is their multiple, "
                "or pass that group= to round up"
            )
        return rounded, local, start

    def events(self, wait_for: Any) -> list[cl.Event]:
        if wait_for is None:
            return []
        events = list(wait_for) if hasattr(wait_for, "__iter__") else [wait_for]
        events = [event for event in events if event is not None]  # what a recorded launch returns
        if not all(isinstance(event, cl.Event) for event in events):
            raise self.bad_launch(f"wait_for= takes pyopencl events, not {wait_for!r}")
        return events

    def set_arguments(self, kernel: cl.Kernel, values: Sequence[Any]) -> None:
        set_bytes = _bytes_setter(kernel)
        for index, value in enumerate(values):
            try:
                (set_bytes if type(value) is bytes else kernel.set_arg)(index, value)
            except cl.Error as error:
                raise self.bad_argument(index, f"was refused by the driver ({error})") from None

    def failure(self, error: cl.Error, geometry: Sequence[Sizes | None]) -> ClenvError:
        message = f"the driver refused size={geometry[0]}, group={geometry[1]} ({error})"
        if isinstance(error, cl.LogicError):
            return self.bad_launch(message)
        return DriverError(f"kernel {self.name!r}: {message}. Try smaller arrays or groups.")


def _bytes_setter(kernel: Any) -> Any:
    return kernel._set_arg_buf if PRIVATE_SETTERS else kernel.set_arg  # noqa: SLF001


@dataclass(frozen=True, slots=True)
class OpenCLStep:
    """A checked launch. It also waits for pyopencl's pending work on its arrays."""

    launcher: OpenCLLauncher
    values: list[Any]
    geometry: Geometry
    arrays: tuple[Array, ...]
    wait_for: list[cl.Event]

    @property
    def site(self) -> Site:
        return self.launcher.site

    def run(self, queue: cl.CommandQueue | None = None, after: Sequence[cl.Event] = ()) -> cl.Event:
        owner = self.launcher
        events = [*self.wait_for, *after, *_unfinished(self.arrays)]
        queue = queue or owner.queue
        try:
            if 0 in self.geometry[0]:
                return cl.enqueue_marker(queue, wait_for=events)
            with owner.borrowed() as kernel:
                owner.set_arguments(kernel, self.values)
                return cl.enqueue_nd_range_kernel(queue, kernel, *self.geometry, events)
        except cl.Error as error:
            raise owner.failure(error, self.geometry) from None

    def frozen(self) -> cl.Kernel:
        """Return a kernel of its own, with the arguments set."""
        kernel = new_kernel(self.launcher.program, self.launcher.name)
        self.launcher.set_arguments(kernel, self.values)
        return kernel

    def bound(self) -> Callable[..., cl.Event]:
        owner, kernel, enqueue = self.launcher, self.frozen(), cl.enqueue_nd_range_kernel
        lifetime, queue, (size, group, offset) = owner.lifetime, owner.queue, self.geometry
        unusual = bool(self.wait_for) or 0 in size
        # pyopencl changes these lists in place. Testing the first few by name is the quickest.
        pending = [array.events for array in self.arrays]
        first, second, third = [*pending, [], [], []][:3]
        rest = pending[3:]

        def launch(wait_for: Sequence[cl.Event] | None = None) -> Any:
            waits = wait_for is not None or first or second or third or (rest and any(rest))
            if waits or lifetime.detour or unusual:
                return lifetime.submit(
                    replace(self, wait_for=self.wait_for + owner.events(wait_for))
                )
            try:
                return enqueue(queue, kernel, size, group, offset)
            except cl.Error as error:
                raise owner.failure(error, self.geometry) from None

        return launch


def _unfinished(arrays: Sequence[Array]) -> list[cl.Event]:
    """Return pyopencl's pending events, and drop those that are over but would slow each launch."""
    for array in arrays:
        for event in list(array.events):
            if event.command_execution_status == cl.command_execution_status.COMPLETE:
                with suppress(ValueError):  # another thread was first
                    array.events.remove(event)
    return [event for array in arrays for event in array.events]
