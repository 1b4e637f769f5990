"""A model's JSON Schema. pydantic's own tells what a field holds, not how it may be written."""

from __future__ import annotations

import ast
import inspect
import itertools
import types
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, PlainValidator, WithJsonSchema, WrapValidator
from pydantic.fields import FieldInfo

from clenv.config.models import spellings
from clenv.config.models.base import Model
from clenv.config.models.fields import Flag
from clenv.config.models.spellings import SCALAR, Schema, either
from clenv.config.reading.tree import RESET

_NULL: Schema = {"type": "null"}
_PLAIN: dict[object, Schema] = {
    str: SCALAR,
    int: spellings.whole(),
    float: {"type": ["number", "string"]},
    bool: get_args(Flag)[1].accepts,
    type(None): _NULL,
    Any: {},
    object: {},
}
_OF_LAYERS: dict[str, Schema] = {
    "variable": {
        "description": "Text with ${NAME} or ${NAME:-default}, which the environment fills in.",
        "type": "string",
        "pattern": r"\$\{[A-Za-z_]\w*(:-[^}]*)?\}",
    },
    "unset": {
        "description": f"No value, or {RESET} to remove the key that an earlier layer wrote.",
        "enum": [None, RESET],
    },
}


def json_schema(model: type[BaseModel], title: str) -> Schema:
    """Describe the files that `model` reads. Those of the config's models may be layers.

    A field's docstring is its description. A type whose validator is not a `spellings.reader` takes
    any single value, unless it is annotated with pydantic's WithJsonSchema.
    """
    writer = _Writer(layered=issubclass(model, Model))
    body = writer.describe(model)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": title,
        **body,
        "definitions": dict(sorted(writer.definitions.items())),
    }


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


class _Writer:
    def __init__(self, layered: bool) -> None:
        self._layered = layered
        self._names: dict[type[BaseModel], str] = {}
        self.definitions: dict[str, Schema] = dict(_OF_LAYERS) if layered else {}

    def describe(self, model: type[BaseModel]) -> Schema:
        model.model_rebuild()
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        schema: Schema = {
            "description": inspect.cleandoc(model.__doc__ or "").split("\n\n")[0],
            "type": ["object", "null"] if self._layered else "object",
            "properties": {key: self._key(model, key, field) for key, field in fields.items()},
            "additionalProperties": model.model_config.get("extra") != "forbid",
        }
        required = [key for key, field in fields.items() if field.is_required()]
        # Another layer may give what one leaves out.
        return schema | ({"required": required} if required and not self._layered else {})

    def _key(self, model: type[BaseModel], key: str, field: FieldInfo) -> Schema:
        name = next(name for name, one in model.model_fields.items() if one is field)
        if not (description := descriptions(model).get(name)):
            raise TypeError(f"{model.__name__}.{key} has no description. Give it a docstring.")
        schema = {"description": description, **self._entry(field.annotation, field.metadata)}
        if isinstance(field.default, str | int):
            schema["default"] = field.default
        return schema

    def _entry(self, annotation: Any, marks: Sequence[Any] = ()) -> Schema:
        schema = self._value(annotation, marks)
        if self._layered:
            choices = either(schema, _reference("unset"))["anyOf"]
            return {"anyOf": [choice for choice in choices if choice != _NULL]}
        # Draft 7 ignores whatever stands beside a $ref, such as a description.
        return {"allOf": [schema]} if "$ref" in schema else schema

    def _scalar(self, schema: Schema) -> Schema:
        return (
            either(schema, _reference("variable")) if self._layered and schema != SCALAR else schema
        )

    def _value(self, annotation: Any, marks: Sequence[Any] = ()) -> Schema:
        if get_origin(annotation) is Annotated:
            inner, *own = get_args(annotation)
            return self._value(inner, [*own, *marks])
        for mark in reversed(marks):
            if isinstance(mark, spellings.Reader):
                return self._scalar(mark.accepts)
            if isinstance(mark, WithJsonSchema) and mark.json_schema:
                return self._scalar(mark.json_schema)
        read = any(isinstance(m, BeforeValidator | PlainValidator | WrapValidator) for m in marks)
        if spellings.ONE_FOR_A_LIST in marks:
            item = self._value(get_args(annotation)[0])
            least = {"minItems": 1} if spellings.NOT_EMPTY in marks else {}
            return either(item, {"type": "array", "items": item, **least})
        schema = self._shape(annotation)
        if read and schema and get_origin(annotation) is Literal:
            return either(schema, {"type": "string"})
        if read:
            return SCALAR if schema is None or annotation in _PLAIN else either(schema, SCALAR)
        if schema is None:
            raise TypeError(f"{annotation} has no schema. Annotate it with WithJsonSchema.")
        return schema

    def _shape(self, annotation: Any) -> Schema | None:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in (Union, types.UnionType):
            return either(*map(self._value, arguments))
        if origin is Literal:
            return self._scalar({"enum": list(arguments)})
        if origin in (dict, Mapping):
            return {"type": "object", "additionalProperties": self._entry(arguments[1])}
        if origin in (tuple, list, set, frozenset, Sequence):
            items = [self._value(argument) for argument in arguments if argument is not ...]
            fixed = origin is tuple and ... not in arguments
            size = {"minItems": len(items), "maxItems": len(items)} if fixed else {}
            return {"type": "array", "items": either(*items), **size}
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return _reference(self._define(annotation))
        if annotation in (int, bool):
            return self._scalar(_PLAIN[annotation])
        return _PLAIN.get(annotation)

    def _define(self, model: type[BaseModel]) -> str:
        if model not in self._names:
            taken = model.__name__ in self._names.values()
            name = f"{model.__module__}.{model.__name__}" if taken else model.__name__
            self._names[model] = name
            self.definitions[name] = self.describe(model)
        return self._names[model]


@cache
def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Return each field's docstring, inherited ones included.

    pydantic can read them as it defines a model, but every start would then parse the source.
    """
    found = {}
    for owner in reversed(model.__mro__):
        if owner.__module__.startswith("clenv."):
            (definition,) = ast.parse(inspect.getsource(owner)).body
            for pair in itertools.pairwise(getattr(definition, "body", ())):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found
