"""pyopencl's errors as ours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from clenv.errors import DriverError

FREE_MEMORY = "Free device memory, or use smaller arrays."
_NO_ROOM = (cl.status_code.INVALID_BUFFER_SIZE, cl.status_code.OUT_OF_HOST_MEMORY)


@contextmanager
def driver(action: str) -> Iterator[None]:
    """Raise DriverError for a call that fails while doing `action`."""
    try:
        yield
    except cl.Error as error:
        full = isinstance(error, cl.MemoryError) or error.code in _NO_ROOM
        advice = FREE_MEMORY if full else "Check the driver, and the kernels that ran before."
        raise DriverError(f"OpenCL could not {action} ({error}). {advice}") from None
