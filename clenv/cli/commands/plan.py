"""`clenv plan`: what would a file choose, and why?"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from clenv.building.atomic import write_atomically
from clenv.cli.graph import draw
from clenv.cli.options import File, Json, Overrides, Profiles, Recorded, chosen_builder, chosen_file
from clenv.cli.plan_views import plan_data, plan_tree
from clenv.cli.terminal import console, print_json, say
from clenv.errors import ConfigError

Graph = Annotated[
    Path | None, typer.Option(metavar="SVG", help="Also draw the plan, to this file.")
]


def plan(
    file: File = None,
    profiles: Profiles = None,
    overrides: Overrides = None,
    inventory: Recorded = None,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Show what would be chosen and why, without opening it."""
    if graph and graph.suffix.lower() != ".svg":
        raise ConfigError(f"--graph writes SVG, and {graph} does not end in .svg. Try plan.svg.")
    path = chosen_file(file)
    chosen = chosen_builder(path, profiles, overrides).plan(inventory)
    if graph:
        try:
            write_atomically(graph, draw(chosen).encode())
        except OSError as error:
            raise ConfigError(
                f"{graph} cannot be written ({error.strerror}). Give --graph another path."
            ) from None
        say(f"Wrote {graph}", stderr=True)
    if as_json:
        print_json({"file": str(path), **plan_data(chosen)})
    else:
        console().print(plan_tree(chosen, f"{path} on {inventory or 'this machine'}"))
