"""Order between streams, without blocking the host."""

from __future__ import annotations

from typing import NamedTuple

from clenv.backends.cuda.driver import check, cu, current

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


class Lane(NamedTuple):
    """A stream's handle, with its context's: the default streams mean nothing without one."""

    context: int
    stream: int


def order(first: Lane, then: Lane) -> None:
    """Hold later work on `then` until what is now on `first` is done."""
    if first == then:
        return
    action = "make one stream wait for another"
    with current(first.context):
        event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING), action)
        try:
            check(cu.cuEventRecord(event, first.stream), action)
            with current(then.context):
                check(cu.cuStreamWaitEvent(then.stream, event, 0), action)
        finally:
            cu.cuEventDestroy(event)
