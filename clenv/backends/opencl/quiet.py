"""Keeping "1 warning generated." off standard error.

The clang inside PoCL, Oclgrind and NVIDIA's driver writes that count itself. The warnings are in
the log.
"""

from __future__ import annotations

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_COUNT = re.compile(rb"^(\d+ (warning|error)s?( and )?)+ generated\.\r?\n", re.MULTILINE)
_STDERR = 2
_NO_COUNT = "-fno-caret-diagnostics"
# PoCL (3.0 to 7.1) takes only OpenCL's own options, but clang splits them at tabs too. A PoCL that
# kept the tab would merely define an unused macro. NVIDIA (driver 580) has no such way.
_OPTIONS = {"Oclgrind": _NO_COUNT, "Portable Computing Language": f"-DCLENV_QUIET=\t{_NO_COUNT}"}


@contextmanager
def quietly(platform: str, options: str) -> Iterator[bytes]:
    """Yield the options with which to compile inside this block."""
    if option := _OPTIONS.get(platform):
        yield f"{option} {options}".encode()
    else:
        with without_counts():
            yield options.encode()


@contextmanager
def without_counts() -> Iterator[None]:
    """Hold standard error back for a while, then pass on all but the counts.

    With other threads running it does nothing: they, and what they start, need it as it is, and
    their last words would be lost if the process ended meanwhile.
    """
    with ExitStack() as undo:
        with suppress(OSError):  # no standard error, or no room for a temporary file
            if threading.active_count() == 1:
                original = undo.enter_context(os.fdopen(os.dup(_STDERR), "wb", buffering=0))
                held = undo.enter_context(tempfile.TemporaryFile(buffering=0))

                def restore() -> None:
                    os.dup2(original.fileno(), _STDERR)
                    with suppress(OSError):
                        held.seek(0)
                        original.write(_COUNT.sub(b"", held.read()))

                undo.callback(restore)
                os.dup2(held.fileno(), _STDERR)
        yield
