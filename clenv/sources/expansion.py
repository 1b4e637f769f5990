"""A bound on headers that multiply, for a compiler that follows includes itself."""

from __future__ import annotations

import re

from clenv.errors import BuildError
from clenv.sources.directives import guard_of
from clenv.sources.snapshot import Snapshot

MAX_INCLUSIONS = 100_000

_ONCE = re.compile(r"#[ \t]*pragma[ \t]+once")


def check_expansion(snapshot: Snapshot) -> None:
    """Raise BuildError if headers with no guard would be read without end."""
    counts = {
        name: 1
        for name, file in snapshot.files.items()
        if _ONCE.search(file.text) or guard_of(file.text)
    }

    def inclusions(name: str) -> int:
        targets = (i.target for i in snapshot.files[name].includes if i.target and not i.asks)
        return 1 + sum(counts.get(target, 1) for target in targets)

    # Files are in the order in which they were reached, so this meets the inner ones first.
    for name in reversed(snapshot.files):
        count = inclusions(name)
        counts.setdefault(name, count)
        if count > MAX_INCLUSIONS:
            raise BuildError(
                f"{name}: the headers of program {snapshot.name!r} would be read over "
                f"{MAX_INCLUSIONS:,} times. Give them include guards."
            )
