"""Work started in threads, for compilers that release the interpreter's lock."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def started(work: Callable[[T], R], items: Sequence[T]) -> Iterator[dict[T, Future[R]]]:
    """Start work on each item, if there are several and cores for them, and yield the futures.

    On leaving, work that has not begun is cancelled, and the rest is waited for.
    """
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    if min(cores, len(items)) < 2:
        yield {}
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(min(cores, len(items)), "clenv-build")
    try:
        yield {item: pool.submit(work, item) for item in items}
    finally:
        pool.shutdown(cancel_futures=True)
