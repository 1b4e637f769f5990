"""The shape of the package: no circles, and APIs' names only where they belong."""

import ast
import graphlib

import pytest

from clenv.apis import APIS
from tests.support import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in (ROOT / "clenv").rglob("*.py")
}


def imported(tree):
    """Yield the modules that a file imports anywhere: in functions, and for type checkers."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in inner)


def check_no_circle(modules):
    graphlib.TopologicalSorter({name: set(imported(t)) for name, t in modules.items()}).prepare()


def test_no_files_import_each_other_in_a_circle():
    check_no_circle(MODULES)
    with pytest.raises(graphlib.CycleError):
        check_no_circle({**MODULES, "clenv.errors": ast.parse("def f(): import clenv.runtime.env")})


def test_few_files_outside_the_backends_name_an_api():
    naming = {
        name
        for name, tree in MODULES.items()
        if not name.startswith(tuple(f"clenv.backends.{api}" for api in APIS))
        for node in ast.walk(tree)
        if (isinstance(node, ast.Constant) and node.value in APIS)
        or (isinstance(node, ast.Attribute) and node.attr in APIS)
    }
    assert naming == {"clenv.apis", "clenv.devices.clinfo", "clenv.selection.narrowing"}
