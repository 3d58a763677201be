"""Registered repositories and the credentials that fetch them."""

from datetime import datetime
from uuid import UUID

from sqlalchemy import Column, ForeignKey, Index, Table, Text, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from models.admin import CredentialKind, Forge
from models.tables.access import Team
from models.tables.base import Base, Id, Now, one_of


class Credential(Base):
    __tablename__ = "credentials"
    __table_args__ = (one_of("kind", CredentialKind),)

    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[CredentialKind] = mapped_column(Text)
    encrypted_secret: Mapped[str]
    username: Mapped[str | None]
    app_id: Mapped[str | None]
    installation_id: Mapped[str | None]
    api_url: Mapped[str | None]
    created_at: Mapped[Now]


repo_teams = Table(
    "repo_teams",
    Base.metadata,
    Column("repo_id", ForeignKey("repos.id"), primary_key=True),
    Column("team_id", ForeignKey(Team.id), primary_key=True),
)


class Repo(Base):
    __tablename__ = "repos"
    __table_args__ = (Index(None, "name", unique=True, postgresql_where=text("removed_at IS NULL")),)

    id: Mapped[Id]
    name: Mapped[str]
    source: Mapped[str]
    credential_id: Mapped[UUID | None] = mapped_column(ForeignKey(Credential.id))
    default_ref: Mapped[str | None]
    forge: Mapped[Forge | None] = mapped_column(Text)
    tags: Mapped[list[str]] = mapped_column(default=list)
    paths: Mapped[list[str]] = mapped_column(default=list)
    exclude: Mapped[list[str]] = mapped_column(default=list)
    created_at: Mapped[Now]
    removed_at: Mapped[datetime | None]

    credential: Mapped[Credential | None] = relationship(lazy="joined")
    teams: Mapped[list[Team]] = relationship(secondary=repo_teams, order_by=Team.name)
