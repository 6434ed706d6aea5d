"""The base of everything that a user configures."""

import difflib
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ppaudit.runtime.errors import InputError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """Keys may be spelt as their flags are, and a misspelt one gets a suggestion."""
        if not isinstance(given, Mapping):
            return given
        values = {str(key).replace("-", "_"): value for key, value in given.items()}
        unknown = [cls._unknown(key) for key in values if key not in cls.model_fields]
        if unknown:
            raise ValueError("; ".join(unknown))
        for key, value in values.items():
            if isinstance(value, bool) and cls.model_fields[key].annotation is float:
                raise ValueError(f"{key} must be a number, not true or false")
        return values

    @classmethod
    def _unknown(cls, key: str) -> str:
        close = difflib.get_close_matches(key.lower(), cls.model_fields, n=1, cutoff=0.5)
        return f"unknown key '{key}'" + (f" (did you mean '{close[0]}'?)" if close else "")

    @classmethod
    def parse(cls, values: Any, source: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(*described(error, source)) from None

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def described(error: ValidationError, source: str) -> list[str]:
    """pydantic's complaints without the values, which may be private."""
    items = error.errors()[:10]
    parts = [(source, ".".join(map(str, item["loc"])), item["msg"].removeprefix("Value error, ")) for item in items]
    return [": ".join(filter(None, part)) + "." for part in parts]
