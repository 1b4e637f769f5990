"""Order between streams, without blocking the host."""

from __future__ import annotations

from typing import Any

from clenv.backends.cuda.driver import check, cu, current

LEGACY_STREAM = 1


def order(context: Any, first: int, then: int) -> None:
    """Hold later work on stream `then` until what is now on `first` is done."""
    if first == then:
        return
    action = "make one stream wait for another"
    with current(context):
        event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING), action)
        try:
            check(cu.cuEventRecord(event, first), action)
            check(cu.cuStreamWaitEvent(then, event, 0), action)
        finally:
            cu.cuEventDestroy(event)
