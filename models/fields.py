"""Field types that the schemas share."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, StringConstraints

Json = dict[str, Any]

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"
_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable(text: str) -> str:
    """Join split surrogate pairs and replace lone halves, which neither UTF-8 nor the API accepts."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def storable(text: str) -> str:
    """Text that a Postgres `text` column accepts."""
    return encodable(text).replace("\0", "\ufffd")


def decimal_string(amount: Decimal) -> str:
    """Every digit, no exponent and no padding."""
    return format(amount.normalize(), "f")


Storable = BeforeValidator(lambda value: storable(value) if isinstance(value, str) else value)
Text = Annotated[str, Storable]
Label = Annotated[str, StringConstraints(min_length=1, max_length=255), Storable]
Line = Annotated[str, StringConstraints(min_length=1, max_length=2000), Storable]
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN, max_length=100)]
ModelId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:@-]*$", max_length=100)]
Money = Annotated[Decimal, PlainSerializer(decimal_string, return_type=str, when_used="json")]
Budget = Annotated[Money, Field(ge=0, le=10**9, decimal_places=8)]
Percent = Annotated[Money, Field(ge=0, le=1000, decimal_places=4)]


class Input(BaseModel):
    """What users write. A misspelt field is an error, since ignoring `budget` would spend their money."""

    model_config = ConfigDict(extra="forbid")


class Page[Item](BaseModel):
    items: list[Item]
    next_cursor: str | None = None
