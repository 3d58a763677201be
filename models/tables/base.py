"""What all tables share."""

import uuid
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, ClassVar, get_args

from sqlalchemy import JSON, CheckConstraint, DateTime, MetaData, Numeric, Text, func
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from models.fields import Json

Id = Annotated[uuid.UUID, mapped_column(primary_key=True, default=uuid.uuid4)]
Now = Annotated[datetime, mapped_column(server_default=func.now())]
Count = Annotated[int, mapped_column(server_default="0")]
Amount = Annotated[Decimal, mapped_column(server_default="0")]


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pkey",
            "fk": "%(table_name)s_%(column_0_name)s_fkey",
            "uq": "%(table_name)s_%(column_0_N_name)s_key",
            "ix": "%(table_name)s_%(column_0_N_name)s_idx",
            "ck": "%(table_name)s_%(constraint_name)s",
        }
    )
    # `json`, never `jsonb`, which reorders keys and rejects \u0000.
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        Decimal: Numeric,
        datetime: DateTime(timezone=True),
        Json: JSON(none_as_null=True),
        list[Any]: JSON(none_as_null=True),
        list[str]: ARRAY(Text),
    }


class Purse:
    """Running totals under a cap. Runs, batches and team months each have one."""

    budget_usd: Mapped[Decimal | None]
    cost_usd: Mapped[Amount]
    unknown_usd: Mapped[Amount]
    held_usd: Mapped[Amount]


class SharedPurse(Purse):
    # While its money is spoken for, claims skip its new runs without trying each one.
    admit_after: Mapped[datetime | None]


def one_of(column: str, literal: object) -> CheckConstraint:
    values = ", ".join(f"'{value}'" for value in get_args(literal))
    return CheckConstraint(f"{column} IN ({values})", name=f"known_{column}")
