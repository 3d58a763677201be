"""A model's price, as users give it."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field

from models.fields import Input

Rate = Annotated[Decimal, Field(ge=0, le=10**6, decimal_places=8)]


class Price(Input):
    """USD per million tokens. Cache rates left out are the usual multiples of `input`."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write_5m: Rate | None = None
    cache_write_1h: Rate | None = None
