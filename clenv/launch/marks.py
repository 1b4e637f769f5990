"""A point in a handle's queues, which other work can be made to wait for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

from clenv.errors import StateError


class Mark:
    """What was on a handle's queues when its `mark()` was called. `wait_for` takes it."""

    def __init__(self, points: Sequence[Any]) -> None:
        self._points = points

    def __iter__(self) -> Iterator[Any]:
        """Yield the point in each queue. On OpenCL those are pyopencl's events."""
        return iter(self._points)

    def __reduce__(self) -> NoReturn:
        raise StateError("a mark cannot be pickled: it is a point in this process's queues.")


def points_in(given: Any) -> Iterator[Any]:
    """Yield the events in one, in a mark, or in a list of those. A recorded launch returns None."""
    if isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "shape"):
        for one in given:
            yield from points_in(one)
    elif given is not None:
        yield given
