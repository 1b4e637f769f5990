"""A file or a dict to a Config."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from clenv.config import files, variables
from clenv.config.layout import Layout
from clenv.config.models import Document, format_version
from clenv.config.references import declared_names, lay_out
from clenv.config.tree import Node, from_python
from clenv.config.validation import validate
from clenv.config.yaml_reader import read_yaml
from clenv.errors import ConfigError, Location, Problem

DEFAULT_FILE = "clenv.yaml"
MAX_FILE_SIZE = 4 << 20

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Config:
    """A valid environment. `tree` locates its values, and `folder` is where it came from."""

    document: Document
    layout: Layout
    tree: Node
    folder: Path


def find_file() -> Path | None:
    """Return CLENV_FILE, else the nearest clenv.yaml here or above."""
    if named := os.environ.get("CLENV_FILE"):
        if not files.exists(Path(named)):
            raise ConfigError(
                f"CLENV_FILE names {named}, which does not exist. Correct or unset it."
            )
        return Path(named)
    here = Path.cwd()
    candidates = (folder / DEFAULT_FILE for folder in (here, *here.parents))
    return next(filter(files.exists, candidates), None)


def load_file(path: StrPath) -> Config:
    """Read and validate a YAML or JSON file."""
    name = os.fspath(path)
    try:
        text = files.decode(files.read_bytes(Path(path), MAX_FILE_SIZE))
    except ValueError as error:
        raise ConfigError(Problem(f"{error}.", Location(name))) from None
    folder = Path(path).parent.resolve()
    problems: list[Problem] = []
    return _finish(read_yaml(text, name, folder, problems), folder, problems)


def load_dict(data: Mapping[str, object], base_dir: StrPath | None = None) -> Config:
    """Validate Python data whose paths are relative to `base_dir`."""
    folder = Path(base_dir or ".").resolve()
    problems: list[Problem] = []
    return _finish(from_python(data, "<dict>", folder, problems), folder, problems)


def refuse_newer(tree: Node) -> None:
    """Raise for a later format alone, since the rest of the file cannot be judged."""
    node, found = tree.find(["version"])
    if found and isinstance(node.value, str) and node.value.isdecimal():
        try:
            format_version(node.value)
        except ValueError as error:
            raise ConfigError(tree.problem(found, f"{error}.")) from None


def _finish(tree: Node, folder: Path, problems: list[Problem]) -> Config:
    refuse_newer(tree)
    tree = variables.expand(tree, problems)
    document = validate(Document, tree, problems, declared_names(tree))
    return Config(document, lay_out(document, tree), tree, folder)
