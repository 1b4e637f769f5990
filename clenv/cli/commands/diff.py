"""`clenv diff`: what differs between two environments?"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from clenv.cli.options import Json
from clenv.cli.terminal import print_json, say
from clenv.errors import ConfigError, Location, Problem
from clenv.reproduce.bundle import bundled_lock
from clenv.reproduce.drift import compare
from clenv.reproduce.formats import Lock, Provenance
from clenv.reproduce.json_files import as_record, read_json
from clenv.reproduce.recipe import is_bundle

_KINDS = "Give a lock, a bundle, or env.provenance() saved with json.dump."

Was = Annotated[Path, typer.Argument(help="A provenance record, a lock or a bundle.", metavar="A")]
Now = Annotated[Path, typer.Argument(help="Another, of any of those kinds.", metavar="B")]


def diff(first: Was, second: Now, as_json: Json = False) -> None:
    """Compare two provenance records or locks. The exit status is 1 if they differ."""
    was, now = _read(first), _read(second)
    differences = compare(was, now)
    if as_json:
        print_json({"same": not differences, "differences": list(map(asdict, differences))})
    elif not differences:
        say(f"{first} and {second} do not differ.", "green")
    else:
        say(f"From {first} to {second}:")
        for difference in differences:
            say(f"  {difference}")
        if isinstance(was, Provenance) and isinstance(now, Provenance):
            same = was.fingerprint == now.fingerprint
            say("The fingerprint is the same." if same else "The fingerprints differ.")
    if differences:
        raise typer.Exit(1)


def _read(path: Path) -> Lock | Provenance:
    if is_bundle(path):
        return bundled_lock(path)
    data = read_json(path, _KINDS)
    if not isinstance(data, dict) or "version" not in data:
        raise ConfigError(Problem(f"this is no record of clenv's. {_KINDS}", Location(str(path))))
    if "fingerprint" in data:
        return as_record(Provenance, data, str(path), _KINDS)
    return as_record(Lock, data, str(path), _KINDS)
