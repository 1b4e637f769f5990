"""An application's own CUDA handles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clenv.backends.cuda.control import Context
from clenv.backends.cuda.driver import check, cu, current
from clenv.backends.cuda.natives import Device
from clenv.backends.cuda.probing import describe_platform
from clenv.backends.protocol import Adopted
from clenv.errors import ConfigError

# Nothing is mapped this low, so such a number is a device's ordinal or a slip, and not a handle.
_LOWEST_ADDRESS = 1 << 16


def adopt(context: Any, queues: Sequence[Any]) -> Adopted:
    """Describe a context and its streams."""
    given = (
        context
        if isinstance(context, int | Context | cu.CUcontext)
        else getattr(context, "handle", 0)
    )
    if (handle := int(given)) < _LOWEST_ADDRESS:
        raise ConfigError(
            f"adopt() needs a pyopencl.Context, a CUcontext or its address, not {context!r}."
        )
    streams = tuple(_stream(queue, position) for position, queue in enumerate(queues))
    with current(handle):
        device = Device(check(cu.cuCtxGetDevice(), "read the adopted context's device"))
        for position, stream in enumerate(streams):
            if int(check(cu.cuStreamGetCtx(stream), "read an adopted stream's context")) != handle:
                raise ConfigError(
                    f"queues[{position}] is a stream of another context. "
                    "Pass the adopted context's own streams, or none."
                )
    platform = describe_platform([device], [])
    return Adopted(platform, cu.CUcontext(handle), streams, (0,) * len(streams), (context, *queues))


def _stream(queue: Any, position: int) -> Any:
    if hasattr(queue, "__cuda_stream__"):
        queue = queue.__cuda_stream__()[1]
    handle = getattr(queue, "cuda_stream", getattr(queue, "ptr", queue))  # torch's, CuPy's
    if not isinstance(handle, int | cu.CUstream) or not (
        0 <= int(handle) <= 1 or int(handle) >= _LOWEST_ADDRESS
    ):
        raise ConfigError(f"queues[{position}] must be a CUDA stream or its handle, not {queue!r}.")
    return cu.CUstream(int(handle))
