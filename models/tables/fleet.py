"""State that all processes of an installation share."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

from sqlalchemy import CheckConstraint, Uuid
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Mapped, mapped_column

from models.tables.base import Base, Id, Now


class Installation(Base):
    """The database's stamp, which keeps simulated and real work apart."""

    __tablename__ = "installation"
    __table_args__ = (CheckConstraint("id = 1", name="one_row"),)

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    simulated: Mapped[bool]


class Worker(Base):
    __tablename__ = "workers"

    id: Mapped[Id]
    home: Mapped[str]
    slots: Mapped[int]
    # A lease lives as long as a worker with a fresh heartbeat lists it.
    leases: Mapped[list[UUID]] = mapped_column(ARRAY(Uuid))
    heartbeat_at: Mapped[Now]


class ProviderHold(Base):
    """No turn is sent for `scope`, a model or `*`, until one probing turn gets through after `until`."""

    __tablename__ = "provider_holds"

    scope: Mapped[str] = mapped_column(primary_key=True)
    code: Mapped[str]
    reason: Mapped[str]
    placed_at: Mapped[Now]
    until: Mapped[datetime]


class Prefix(Base):
    """An opening that a batch's runs share. It is in the prompt cache once the first of them has begun to answer."""

    __tablename__ = "prefixes"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    is_cached: Mapped[bool]
    until: Mapped[datetime]


class Counter(Base):
    """Workers add their metrics here, so that one scrape covers the fleet."""

    __tablename__ = "counters"

    name: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Decimal]
