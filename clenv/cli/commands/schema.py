"""`clenv schema`: the JSON Schema of a format, for editors and validators."""

from __future__ import annotations

from typing import Annotated

import typer

from clenv.cli.schemas import FORMATS, schema_text

Name = Annotated[str, typer.Argument(help=f"One of: {', '.join(FORMATS)}.", metavar="NAME")]


def schema(name: Name = "config") -> None:
    """Print the JSON Schema of a format."""
    typer.echo(schema_text(name), nl=False)
