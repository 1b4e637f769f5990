"""Waiting for other threads to leave the driver before its objects are destroyed.

Launches take no shared lock, which would cost each of them. Closing is rare, so it pays instead.
"""

from __future__ import annotations

import sys
import threading
import time
from types import FrameType

# Code that may have passed its lifetime check and not yet made its driver call.
_MODULES = {
    "clenv.backends.shortcut",
    *(
        f"clenv.backends.cuda.{name}"
        for name in ("kernel", "graph", "natives", "ordering", "timing")
    ),
}
_LONGEST_WAIT = 2.0  # seconds; a thread may be waiting on a stream of another context


def wait_for_calls_in_flight() -> None:
    """Return once the calls that other threads have begun are over. New ones must be refused."""
    begun, deadline = _calls(), time.monotonic() + _LONGEST_WAIT
    while begun and time.monotonic() < deadline:
        time.sleep(0.001)
        begun &= _calls()


def _calls() -> set[FrameType]:
    calls = set()
    tops = sys._current_frames()
    del tops[threading.get_ident()]  # holding this frame would tie up every caller's locals
    for top in tops.values():
        frame: FrameType | None = top
        while frame is not None:
            copying = frame.f_code.co_qualname == "CudaContext.copy"
            if copying or frame.f_globals.get("__name__") in _MODULES:
                calls.add(frame)
            frame = frame.f_back
    return calls
