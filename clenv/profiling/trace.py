"""Spans in Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import Any

from clenv.profiling.spans import Lanes, Span, Track

ENDING = "\n]}\n"


class TraceWriter:
    """Makes a trace's text piece by piece. `beginning()`, any events and ENDING are a whole one."""

    def __init__(self) -> None:
        self._process = os.getpid()
        # Perfetto drops a slice that partly covers another on its row.
        self._lanes = Lanes()
        self._rows: dict[tuple[Track, int], int] = {}

    def beginning(self) -> str:
        name = self._event(ph="M", name="process_name", args={"name": "clenv"})
        return '{"displayTimeUnit": "ns", "traceEvents": [\n' + name

    def events(self, span: Span) -> str:
        """Return a span's event, after one that names its row if that is new."""
        track, lane, text = span.track, self._lanes.place(span), ""
        if (row := self._rows.get((track, lane))) is None:
            # Never the process's own number, which Perfetto takes for its main thread.
            row = self._rows[track, lane] = self._process + 1 + len(self._rows)
            title = f"{track.name} on {track.device or 'the host'}" + f" ({lane + 1})" * (lane > 0)
            text = ",\n" + self._event(ph="M", name="thread_name", tid=row, args={"name": title})
        start, end = round(span.start * 1e9), round(span.end * 1e9)
        details: dict[str, Any] = {
            "handle": span.handle,
            "queue": track.name,
            "device": track.device,
        }
        own = {"program": span.program, "bytes": span.copied}
        details |= {key: value for key, value in own.items() if value}
        event = self._event(
            ph="X",
            name=span.name,
            cat="block" if track.device is None else "kernel" if span.is_kernel else "copy",
            ts=start / 1000,
            dur=(end - start) / 1000,
            tid=row,
            args={} if track.device is None else details,
        )
        return f"{text},\n{event}"

    def _event(self, **fields: Any) -> str:
        return json.dumps({"pid": self._process, **fields})


def whole_trace(spans: Iterable[Span]) -> str:
    """Return the text of a trace file."""
    writer = TraceWriter()
    return "".join([writer.beginning(), *map(writer.events, spans), ENDING])
