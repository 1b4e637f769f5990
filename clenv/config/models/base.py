"""What every model of the file format has in common."""

from __future__ import annotations

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

# For the formats that clenv writes itself. Validators are built on first use, to start sooner.
RECORD = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Model(BaseModel):
    """Frozen and closed to unknown keys. A key with no value counts as left out."""

    model_config = RECORD
    _meaningful_nulls: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        return {
            key: value
            for key, value in data.items()
            if value is not None or key not in cls.model_fields or key in cls._meaningful_nulls
        }
