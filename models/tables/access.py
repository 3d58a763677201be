"""Teams, keys and sign-ins. A removed team or key is only marked, because runs and the ledger still point to it."""

from datetime import datetime
from decimal import Decimal
from uuid import UUID

from sqlalchemy import ForeignKey, Index, Text, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from models.admin import Role
from models.tables.base import Amount, Base, Id, Now, one_of


class Team(Base):
    __tablename__ = "teams"
    __table_args__ = (Index(None, "name", unique=True, postgresql_where=text("removed_at IS NULL")),)

    id: Mapped[Id]
    name: Mapped[str]
    monthly_budget_usd: Mapped[Decimal | None]
    cost_centre: Mapped[str | None]
    markup_percent: Mapped[Amount]
    created_at: Mapped[Now]
    removed_at: Mapped[datetime | None]


class ApiKey(Base):
    __tablename__ = "api_keys"
    __table_args__ = (one_of("role", Role),)

    id: Mapped[Id]
    name: Mapped[str]
    team_id: Mapped[UUID] = mapped_column(ForeignKey(Team.id))
    role: Mapped[Role] = mapped_column(Text)
    sha256: Mapped[str] = mapped_column(unique=True)
    prefix: Mapped[str]
    created_at: Mapped[Now]
    removed_at: Mapped[datetime | None]

    team: Mapped[Team] = relationship(lazy="joined", innerjoin=True)


class SignIn(Base):
    """A browser's cookie, or a one-time link to get one. Someone in several teams has a row for each."""

    __tablename__ = "sign_ins"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    key_id: Mapped[UUID] = mapped_column(ForeignKey(ApiKey.id), primary_key=True)
    in_use: Mapped[bool]
    is_link: Mapped[bool]
    expires_at: Mapped[datetime]
