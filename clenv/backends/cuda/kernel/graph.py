"""Recorded launches as a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clenv.backends.cuda.driver import PER_THREAD_STREAM, Owned, check, cu, current, failure
from clenv.backends.cuda.kernel.arguments import Arguments
from clenv.backends.cuda.kernel.driver_call import configuration
from clenv.backends.cuda.kernel.launcher import CudaStep
from clenv.backends.cuda.natives.stream import OpenStream

_ACTION = "record launches as a graph"


def replay(
    steps: Sequence[CudaStep],
    stream: OpenStream,
    arguments: Arguments,
    own: Callable[[Any, Any], Owned],
) -> Callable[[], None]:
    """Return a function that launches the steps as one graph."""
    context, handle = stream.lane
    with current(context):
        graph = own(_instantiate(steps, stream.native.priority), cu.cuGraphExecDestroy)
    foreign = [view for step in steps for view in step.views if view.stream]
    foreign = list({id(view.owner): view for view in foreign}.values())
    raw, launch = stream.native.raw, cu.cuGraphLaunch

    def run() -> None:
        if foreign or handle <= PER_THREAD_STREAM:
            with arguments.in_order_with(foreign), current(context):
                (status,) = launch(graph.raw, raw)
        else:
            (status,) = launch(graph.raw, raw)
        if status:
            raise failure(status, "replay recorded launches")

    return run


def _instantiate(steps: Sequence[CudaStep], priority: int) -> Any:
    # A stream of its own, since capturing a shared one would swallow other threads' launches.
    scratch = check(cu.cuStreamCreateWithPriority(1, priority), _ACTION)
    graph = None
    try:
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        check(cu.cuStreamBeginCapture(scratch, mode), _ACTION)
        try:
            for step in steps:
                step.enqueue(configuration(step.shape, int(scratch)))
        finally:
            ended = cu.cuStreamEndCapture(scratch)
            graph = ended[1]
        return check(cu.cuGraphInstantiate(check(ended, _ACTION), 0), _ACTION)
    finally:
        if graph is not None:
            cu.cuGraphDestroy(graph)
        cu.cuStreamDestroy(scratch)
