"""Writes that leave either the old file or the whole new one."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from clenv.errors import ConfigError

TEMPORARY_SUFFIX = ".tmp"


def write_atomically(path: Path, data: bytes, durable: bool = True, private: bool = False) -> None:
    """Replace a file's content. Without `durable`, a power cut may leave it damaged."""
    path = path.resolve()  # write through a link, not over it
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}{TEMPORARY_SUFFIX}")
    try:
        with temporary.open("xb") as stream:
            if private:
                temporary.chmod(0o600)
            stream.write(data)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        with suppress(FileNotFoundError):
            temporary.chmod(path.stat().st_mode)
        temporary.replace(path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise


def save(path: Path, data: bytes, advice: str = "Check its folder and permissions.") -> None:
    """Write a file that a user asked for, or raise ConfigError and leave it as it was."""
    try:
        write_atomically(path, data)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written ({error.strerror}). {advice}") from None
