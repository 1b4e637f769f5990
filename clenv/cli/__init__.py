"""The `clenv` command."""

import importlib
import io
import pkgutil
import sys
from typing import Annotated

import typer

import clenv
from clenv.cli import commands
from clenv.cli.terminal import reporting_errors

app = typer.Typer(
    help="Set up OpenCL and CUDA from a YAML file.",
    epilog="Exit status: 0 fine, 1 this machine cannot provide it, 2 bad file or usage.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name in (found.name for found in pkgutil.iter_modules(commands.__path__)):
    module = importlib.import_module(f"{commands.__name__}.{name}")
    app.command(name)(reporting_errors(getattr(module, name)))


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"clenv {clenv.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Hold the options that come before a command."""


def main() -> None:
    """Run the command line."""
    # On Windows a pipe has the locale's encoding, which lacks most characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="clenv")
