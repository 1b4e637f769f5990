"""Recorded launches as a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clenv.backends.cuda.driver import Owned, check, cu, current
from clenv.backends.cuda.kernel.launcher import CudaCall
from clenv.backends.cuda.lanes import as_pointer
from clenv.backends.cuda.memory.order import OpenStream, Work
from clenv.launch.steps import Site

_ACTION = "record launches as a graph"


def replay(
    steps: Sequence[CudaCall], stream: OpenStream, queue: int, own: Callable[[Any, Any], Owned]
) -> Callable[[], None]:
    """Return a function that launches the steps as one graph."""
    lane, work = stream.lane, Work(Site("replay recorded launches", "", queue), stream)
    with current(lane.context):
        graph = own(_instantiate(steps, stream.native.priority), cu.cuGraphExecDestroy)
    work.uses = list(dict.fromkeys(use for step in steps for use in step.uses))
    work.strangers, work.lasting = [one for step in steps for one in step.strangers], True
    launch = lane.function("cuGraphLaunch")
    work.enqueue = lambda: launch(as_pointer(int(graph.raw)), lane.handle)
    return work.run


def _instantiate(steps: Sequence[CudaCall], priority: int) -> Any:
    # A stream of its own, since capturing a shared one would swallow other threads' launches.
    scratch = check(cu.cuStreamCreateWithPriority(1, priority), _ACTION)
    graph = None
    try:
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        check(cu.cuStreamBeginCapture(scratch, mode), _ACTION)
        try:
            for step in steps:
                step.enqueue_on(int(scratch))
        finally:
            ended = cu.cuStreamEndCapture(scratch)
            graph = ended[1]
        return check(cu.cuGraphInstantiate(check(ended, _ACTION), 0), _ACTION)
    finally:
        if graph is not None:
            cu.cuGraphDestroy(graph)
        cu.cuStreamDestroy(scratch)
