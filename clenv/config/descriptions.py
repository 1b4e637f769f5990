"""The docstrings under a model's fields, read only when a schema or a page is being made.

pydantic can read them as it defines a model, but every start would then parse the source.
"""

from __future__ import annotations

import ast
import inspect
import itertools
from functools import cache

from pydantic import BaseModel


@cache
def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Return each field's docstring, inherited ones included."""
    found = {}
    for owner in reversed(model.__mro__):
        if owner.__module__.startswith("clenv."):
            (definition,) = ast.parse(inspect.getsource(owner)).body
            for pair in itertools.pairwise(getattr(definition, "body", ())):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found
