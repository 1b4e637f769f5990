"""Keeping "1 warning generated." off standard error.

The clang inside PoCL, Oclgrind and NVIDIA's driver writes that count itself, and they refuse the
option that would stop it. The warnings are in the log.

So standard error goes to a file while a compiler runs, and all else is passed on from there. A pipe
would block a writer that holds the interpreter's lock, and kill a child that outlives its parent.
"""

from __future__ import annotations

import atexit
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

try:
    import fcntl
except ImportError:  # Windows
    fcntl = None  # type: ignore[assignment]

_COUNT = re.compile(rb"^(\d+ (warning|error)s?( and )?)+ generated\.\r?\n", re.MULTILINE)
# clang writes its count a word at a time.
_BEGUN = re.compile(rb"^\d(\d|[ .\r]|warning|error|s|and|generated)*+\Z", re.MULTILINE)
_STDERR = 2
_PASS_ON_EVERY = 0.05  # seconds

_lock = threading.RLock()
_current: _Diversion | None = None


@contextmanager
def without_counts() -> Iterator[None]:
    """Pass on all that is written to standard error but the counts. Threads may overlap here."""
    global _current
    with _lock:
        alone = threading.active_count() == 1
        if _current is None and (alone or fcntl):
            with suppress(OSError, RuntimeError):  # no standard error, temporary file or thread
                _current = _Diversion(watched=not alone)
        if diversion := _current:
            diversion.users += 1
    try:
        yield
    finally:
        with _lock:
            if diversion:
                diversion.users -= 1
                if not diversion.users:
                    _current = None
                    diversion.end()
        if diversion:
            diversion.join()


class _Diversion:
    """If `watched`, a thread passes text on as it comes, for as long as anyone has the file."""

    def __init__(self, watched: bool) -> None:
        self.users = 0
        self._begun = b""
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="clenv-stderr", daemon=True)
        with ExitStack() as files:
            self._original = files.enter_context(os.fdopen(os.dup(_STDERR), "wb"))
            handle, name = tempfile.mkstemp(prefix="clenv-stderr-")
            files.callback(_remove, name)
            self._reader = files.enter_context(os.fdopen(handle, "rb", buffering=0))
            with Path(name).open("ab") as writer:
                _remove(name)
                if fcntl:  # it is released with the last copy, in whichever process that is
                    fcntl.flock(writer, fcntl.LOCK_EX)
                if watched:
                    files.callback(self._over.set)
                    self._thread.start()
                os.dup2(writer.fileno(), _STDERR)
            atexit.register(self._pass_on)
            files.callback(atexit.unregister, self._pass_on)
            self._files = files.pop_all()

    def end(self) -> None:
        """Put standard error back, unless someone else has moved it meanwhile."""
        with suppress(OSError):
            if os.path.sameopenfile(_STDERR, self._reader.fileno()):
                os.dup2(self._original.fileno(), _STDERR)
        self._step()

    def join(self) -> None:
        """Wait for the thread, if it has nothing left to do."""
        if self._over.is_set() and self._thread.ident:
            self._thread.join()

    def _watch(self) -> None:
        while not self._over.wait(_PASS_ON_EVERY):
            with _lock:
                self._step()

    def _step(self) -> None:
        if self._reader.closed:
            return
        last = not self.users and not (self._thread.ident and self._is_held())
        self._pass_on(whole=not self.users)
        if last:
            with suppress(OSError):
                self._files.close()

    def _is_held(self) -> bool:
        """Has a process that was started meanwhile still got the file as its standard error?"""
        try:
            fcntl.flock(self._reader, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
        return False

    def _pass_on(self, whole: bool = True) -> None:
        with suppress(OSError, ValueError):
            text = _COUNT.sub(b"", self._begun + self._reader.read())
            begun = None if whole else _BEGUN.search(text)
            self._begun = begun[0] if begun else b""
            self._original.write(text.removesuffix(self._begun))
            self._original.flush()


def _remove(name: str) -> None:
    with suppress(OSError):  # Windows keeps a file that is open
        Path(name).unlink()
