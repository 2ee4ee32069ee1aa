from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from samecase.errors import suggest


class UnknownKey(ValueError):
    def __init__(self, key: str, hint: str) -> None:
        super().__init__(f"unknown key. {hint}")
        self.key = key


class Table(BaseModel):
    """A table of the suite file."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )

    unversioned: ClassVar[set[str]] = set()
    """The keys that cannot change a result, and so are in no version and not in the contract."""

    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                raise UnknownKey(key, suggest(key, known))
        return data
