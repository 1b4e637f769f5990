"""Launches recorded once and replayed many times."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn, Self

from clenv.backends.protocol import Context
from clenv.errors import StateError
from clenv.launch.steps import Step, one_by_one


@dataclass(frozen=True, slots=True, eq=False)
class _Recorder:
    """The watcher that keeps one thread's launches on some queues."""

    queues: Sequence[int]
    steps: list[Step]
    thread: int = field(default_factory=threading.get_ident)

    def covers(self, queue: int) -> bool:
        return queue in self.queues and threading.get_ident() == self.thread

    def wants(self, step: Step) -> bool:
        return self.covers(step.site.queue) and step.site.copied is None

    def take(self, step: Step) -> None:
        step.recorded = True
        self.steps.append(step)

    def close(self) -> None:
        self.steps.clear()


class Recording:
    """Inside `with`, this thread's launches on the handle's queues are kept and not run.

    Calling it afterwards runs them in the same order, with the same arrays and numbers.
    """

    def __init__(self, context: Context, queues: Sequence[int]) -> None:
        self._context = context
        self._lifetime = context.lifetime
        self._queues = queues
        self._steps: list[Step] = []
        self._recorder: _Recorder | None = None
        self._run: Callable[[], None] | None = None
        self._others: list[int] = []

    def __enter__(self) -> Self:
        if self._recorder or any(is_recording(self._context, q) for q in self._queues):
            raise StateError(
                "these queues are being recorded, or were. Use one record() at a time."
            )
        self._recorder = _Recorder(self._queues, self._steps)
        self._lifetime.watch(self._recorder, on=True, first=True)
        return self

    def __exit__(self, kind: object, *details: object) -> None:
        if self._recorder:
            self._lifetime.watch(self._recorder, on=False)
        if kind is None:
            self._lifetime.check()
            used = list(dict.fromkeys(step.site.queue for step in self._steps))
            self._first, *self._others = used or self._queues[:1]
            self._run = self._context.replay(self._first, self._steps)

    def __reduce__(self) -> NoReturn:
        raise StateError("a recording cannot be pickled. Send its handle, and record again there.")

    def __len__(self) -> int:
        return len(self._steps)

    def __call__(self) -> None:
        """Queue the launches, without waiting for them."""
        if self._run is None:
            raise StateError("this recording is not complete. Replay it after its `with` block.")
        self._lifetime.call(self._replay, self._run)

    def _replay(self, run: Callable[[], None]) -> None:
        for other in self._others:
            self._context.wait(self._first, other)
        if self._lifetime.detour:  # so that a profile or another recording sees each launch
            one_by_one(self._steps, self._first, self._context.wait, self._lifetime.submit)
        else:
            run()
        for other in self._others:
            self._context.wait(other, self._first)


def is_recording(context: Context, queue: int) -> bool:
    """Are this thread's launches on a queue being kept for later?"""
    return any(isinstance(w, _Recorder) and w.covers(queue) for w in context.lifetime.watchers)
