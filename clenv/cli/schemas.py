"""The formats that have a JSON Schema."""

from __future__ import annotations

import json

from pydantic import BaseModel

from clenv.config.json_schema import json_schema
from clenv.config.layers import File
from clenv.errors import ConfigError, suggest
from clenv.planning.inventory_models import InventoryRecord
from clenv.planning.records import Lock, Provenance

FORMATS: dict[str, type[BaseModel]] = {
    "config": File,
    "inventory": InventoryRecord,
    "lock": Lock,
    "provenance": Provenance,
}


def schema_text(name: str) -> str:
    """Return a format's schema, as `schemas/NAME.schema.json` holds it."""
    if name not in FORMATS:
        raise ConfigError(f"there is no schema {name!r}. {suggest(name, FORMATS, 'schemas')}")
    return json.dumps(json_schema(FORMATS[name], f"clenv {name}"), indent=2) + "\n"
