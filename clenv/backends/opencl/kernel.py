"""Launches on OpenCL."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from clenv.backends.geometry import Sizes, checked_group, extent, groups_covering
from clenv.backends.kernel import Extent, Kernel, Refusal
from clenv.backends.lifetime import Lifetime
from clenv.backends.opencl.arguments import converter
from clenv.backends.signature import Signature
from clenv.errors import ClenvError, DriverError

Geometry = tuple[Sizes, Sizes | None, Sizes | None]


class OpenCLKernel(Kernel):
    """Owns a `pyopencl.Kernel`, whose arguments nobody else sets."""

    def __init__(
        self,
        program: cl.Program,
        name: str,
        signature: Signature | None,
        queue: cl.CommandQueue,
        device: cl.Device,
        lifetime: Lifetime,
    ) -> None:
        self.name = name
        self.signature = signature
        self._program = program
        self._queue = queue
        self._lifetime = lifetime
        self._kernel = cl.Kernel(program, name)
        # Setting arguments and queueing are separate calls, which threads must not interleave.
        self._lock = threading.Lock()
        query, ask = cl.kernel_work_group_info, self._kernel.get_work_group_info
        self.max_group_size = ask(query.WORK_GROUP_SIZE, device)
        self._required_group = tuple(ask(query.COMPILE_WORK_GROUP_SIZE, device))
        self._most_along = tuple(device.max_work_item_sizes)
        self._local_room = device.local_mem_size - ask(query.LOCAL_MEM_SIZE, device)
        parameters = [None] * self._kernel.num_args if signature is None else signature
        self._converters = [converter(parameter, queue.context) for parameter in parameters]

    @property
    def native(self) -> cl.Kernel:
        self._lifetime.check()
        return self._kernel

    def __call__(
        self,
        *args: Any,
        size: Extent | None = None,
        group: Extent | None = None,
        wait_for: Sequence[cl.Event] | None = None,
        offset: Extent | None = None,
        **options: Any,
    ) -> cl.Event:
        values, geometry = self._check(args, size, group, offset, options)
        events = self._events(wait_for, args)
        with self._lock:
            self._set_arguments(self._kernel, values)
            return self._enqueue(self._kernel, geometry, events)

    def bind(
        self,
        *args: Any,
        size: Extent | None = None,
        group: Extent | None = None,
        wait_for: Sequence[cl.Event] | None = None,
        offset: Extent | None = None,
        **options: Any,
    ) -> Callable[..., cl.Event]:
        values, geometry = self._check(args, size, group, offset, options)
        kernel = cl.Kernel(self._program, self.name)
        self._set_arguments(kernel, values)
        always = self._events(wait_for, ())

        def launch(wait_for: Sequence[cl.Event] | None = None) -> cl.Event:
            self._lifetime.check()
            return self._enqueue(kernel, geometry, always + self._events(wait_for, args))

        return launch

    def _check(
        self,
        args: Sequence[Any],
        size: object,
        group: object,
        offset: object,
        options: dict[str, Any],
    ) -> tuple[list[Any], Geometry]:
        self._lifetime.check()
        if options:
            raise self._unknown_options(options, "OpenCL", "wait_for= and offset=")
        values = self._convert(args)
        # PoCL 3 aborts the process when local memory runs out.
        local = sum(value.size for value in values if isinstance(value, cl.LocalMemory))
        if local > max(self._local_room, 0):
            raise self._bad_launch(
                f"{local} bytes of local memory were asked for, and {self._local_room} are left"
            )
        try:
            return values, self._geometry(size, group, offset)
        except Refusal as refusal:
            raise self._bad_launch(refusal) from None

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

    def _events(self, wait_for: Any, args: Sequence[Any]) -> list[cl.Event]:
        """Return the events given, with those of pyopencl's pending work on the arrays."""
        events = (
            list(wait_for) if hasattr(wait_for, "__iter__") else [wait_for] * (wait_for is not None)
        )
        if not all(isinstance(event, cl.Event) for event in events):
            raise self._bad_launch(f"wait_for= takes pyopencl events, not {wait_for!r}")
        return events + [event for arg in args if isinstance(arg, Array) for event in arg.events]

    def _set_arguments(self, kernel: cl.Kernel, values: Sequence[Any]) -> None:
        for index, value in enumerate(values):
            try:
                kernel.set_arg(index, value)
            except cl.Error as error:
                raise self._bad_argument(index, f"was refused by the driver ({error})") from None

    def _enqueue(self, kernel: cl.Kernel, geometry: Geometry, events: list[cl.Event]) -> cl.Event:
        try:
            if 0 in geometry[0]:
                return cl.enqueue_marker(self._queue, wait_for=events)
            return cl.enqueue_nd_range_kernel(self._queue, kernel, *geometry, events)
        except cl.Error as error:
            raise self._failure(error, geometry) from None

    def _failure(self, error: cl.Error, geometry: Geometry) -> ClenvError:
        message = f"the driver refused size={geometry[0]}, group={geometry[1]} ({error})"
        if isinstance(error, cl.LogicError):
            return self._bad_launch(message)
        return DriverError(f"kernel {self.name!r}: {message}. Try smaller arrays or groups.")
