"""Stretches of time, and the arithmetic on them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Track:
    """A queue with its device's name, or a thread of the host, which has no device."""

    name: str
    device: str | None = None


@dataclass(frozen=True, slots=True)
class Span:
    """One launch, copy or named block, in seconds as `time.perf_counter` counts."""

    name: str
    handle: str | None
    track: Track
    start: float
    end: float
    program: str = ""
    copied: int | None = None
    """A copy's bytes."""

    @property
    def is_kernel(self) -> bool:
        return self.track.device is not None and self.copied is None


@dataclass(frozen=True, slots=True)
class TimeStats:
    """How often something ran, and for how many seconds."""

    count: int
    total: float
    mean: float
    median: float
    min: float
    max: float


def summarize(spans: Iterable[Span], key: Callable[[Span], str]) -> dict[str, TimeStats]:
    """Return the figures for each key, the largest total first."""
    groups = defaultdict(list)
    for span in spans:
        groups[key(span)].append(span.end - span.start)
    figures = {}
    for name, times in groups.items():
        count, total = len(times), math.fsum(times)
        median = float(np.median(times))
        figures[name] = TimeStats(count, total, total / count, median, min(times), max(times))
    return dict(sorted(figures.items(), key=lambda item: -item[1].total))


def busy_time(spans: Iterable[Span], tracks: int = 1) -> float:
    """Return for how long at least this many tracks were at work together."""
    edges = [
        (moment, change, span.track)
        for span in spans
        if span.end > span.start
        for moment, change in ((span.start, 1), (span.end, -1))
    ]
    running: Counter[Track] = Counter()
    total = previous = 0.0
    for moment, change, track in sorted(edges, key=lambda edge: edge[0]):
        if len(running) >= tracks:
            total += moment - previous
        previous = moment
        running[track] += change
        if not running[track]:
            del running[track]
    return total


def copy_overlap(spans: Sequence[Span]) -> float:
    """Return for how long a copy and a kernel ran together."""
    kernels = [span for span in spans if span.is_kernel]
    copies = [span for span in spans if span.copied is not None]
    return max(0.0, busy_time(kernels) + busy_time(copies) - busy_time([*kernels, *copies]))


class Lanes:
    """Spreads a track's spans over as many rows as keep them apart."""

    def __init__(self) -> None:
        self._ends: dict[Track, list[float]] = defaultdict(list)

    def place(self, span: Span) -> int:
        """Return the first of its track's rows that is free from the span's start on."""
        ends = self._ends[span.track]
        lane = next((i for i, end in enumerate(ends) if end <= span.start), len(ends))
        ends[lane : lane + 1] = [span.end]
        return lane
