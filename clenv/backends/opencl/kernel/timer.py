"""Measures when OpenCL commands ran on the device, for profiles."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from clenv.backends.opencl.driver import driver_errors
from clenv.backends.opencl.memory.order import OpenCLCommand
from clenv.launch.commands import Timing

_PROFILING = cl.command_queue_properties.PROFILING_ENABLE


@dataclass(frozen=True, slots=True)
class _OpenCLTiming:
    event: cl.Event
    origin: tuple[int, float]

    def done(self) -> bool:
        return self.event.command_execution_status <= cl.command_execution_status.COMPLETE

    def read(self) -> tuple[float, float]:
        with driver_errors("time a kernel"):
            self.event.wait()
            device, host = self.origin
            start, end = self.event.profile.start, self.event.profile.end
        return host + (start - device) * 1e-9, host + (end - device) * 1e-9


@dataclass(frozen=True, slots=True)
class _EmptyLaunchTiming:
    """A launch of no work-items, which is enqueued as a marker. NVIDIA gives markers no times."""

    moment: float

    def done(self) -> bool:
        return True

    def read(self) -> tuple[float, float]:
        return self.moment, self.moment


class OpenCLTimer:
    """Runs a command, and returns its event and its timing.

    Profiling cannot be turned on for an existing queue. So the commands of a queue without it run
    on a second queue that has it, in order with the first.
    """

    def __init__(self, context: cl.Context, devices: Sequence[cl.Device]) -> None:
        with driver_errors("start timing"):
            # Queues on one device share its clock, so they share one origin and can be compared.
            self._origins = {device: _origin(context, device) for device in set(devices)}

    def __call__(self, command: OpenCLCommand) -> tuple[cl.Event, Timing]:
        if command.info.copied is None and 0 in command.operands[2]:
            return command.run(), _EmptyLaunchTiming(time.perf_counter())
        queue_state = command.queue_state
        queue = queue_state.queue
        if queue.properties & _PROFILING:
            event = command.run()
        else:
            with driver_errors("time a kernel"):
                if (timed := queue_state.profiling_queue) is None:
                    bits: Any = queue.properties | _PROFILING
                    timed = queue_state.profiling_queue = cl.CommandQueue(
                        queue_state.context, queue_state.device, bits
                    )
                earlier = cl.enqueue_marker(queue)
                queue.flush()
                event = command.run_on(timed, [earlier, *(command.waits or ())])
                timed.flush()
                cl.enqueue_barrier(queue, wait_for=[event])
        return event, _OpenCLTiming(event, self._origins[queue_state.device])


def _origin(context: cl.Context, device: cl.Device) -> tuple[int, float]:
    """Return one moment on the device's clock and on the host's."""
    # A queue of its own, so as not to wait for the user's work.
    queue = cl.CommandQueue(context, device, _PROFILING)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    moments = []
    for _ in range(3):
        event = cl.enqueue_copy(queue, buffer, bytes(4))  # NVIDIA gives a marker no times
        event.wait()
        moments.append((event.profile.end, time.perf_counter()))
    # The host always learns of the end late, so the smallest difference is the most accurate.
    return min(moments, key=lambda moment: moment[1] - moment[0] * 1e-9)
