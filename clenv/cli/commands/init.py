"""`clenv init`: a first environment."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from clenv.building.atomic import write_atomically
from clenv.cli.starter import FILES
from clenv.cli.terminal import say
from clenv.config.finding import DEFAULT_FILE
from clenv.errors import ConfigError
from clenv.runtime.builder import EnvBuilder


def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write.")] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write a commented clenv.yaml, with a kernel for each API."""
    paths = {folder / name: text for name, text in FILES.items()}
    if not force and (present := [str(path) for path in paths if os.path.lexists(path)]):
        raise ConfigError(
            f"this would replace {', '.join(present)}. Name another folder, or add --force."
        )
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, text in paths.items():
            write_atomically(path, text.encode())
            say(f"Wrote {path}")
    except OSError as error:
        raise ConfigError(
            f"{error.filename or folder} cannot be written ({error.strerror}). Name another folder."
        ) from None
    file = folder / DEFAULT_FILE
    plan = EnvBuilder.from_file(file).plan()
    say(
        f"Here it takes {plan.devices['worker'].name} ({plan.apis['worker']}). "
        f"Build it with `clenv check {shlex.quote(str(file))}`.",
        "green",
    )
