"""What every tracker's payloads and answers are turned into."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from pydantic import BaseModel

from models.fields import Text

# Editors that escape a leading slash, and the marks that phones and pastes leave, do not hide a command.
_COMMAND = re.compile(r"[\s\ufeff\u200b]*\\?/plan[:,]?(?:\s+|$)(.*)", re.IGNORECASE | re.DOTALL)
_REPO = re.compile(r"(?<!\S)repo=(\S+)[ \t]*", re.IGNORECASE)


class Ignored(Exception):
    """Why an event asks for nothing."""


class Person(BaseModel):
    # What an allow-list names: nobody can take another's, as they could a display name.
    handle: Text
    id: Text | None = None
    display_name: Text | None = None
    is_bot: bool = False

    @property
    def name(self) -> str:
        return self.display_name or self.handle

    def is_same(self, other: Self) -> bool:
        return self.id == other.id if self.id and other.id else self.handle == other.handle


class Comment(BaseModel):
    id: Text
    author: Person
    body: Text
    created_at: datetime
    # Not all of the ticket's readers can see it.
    is_restricted: bool = False


class Trigger(BaseModel):
    """The label was added, or a comment was made."""

    ticket: Text
    person: Person
    at: datetime
    comment: Comment | None = None

    @classmethod
    def of(cls, ticket: str, comment: Comment) -> Self:
        return cls(ticket=ticket, person=comment.author, at=comment.created_at, comment=comment)


@dataclass(frozen=True)
class Ticket:
    key: str
    id: str
    # How the tracker's API addresses it.
    path: str
    url: str
    title: str
    description: str
    # Its values for each kind of mapping rule.
    traits: dict[str, list[str]]
    outsiders_read: bool
    is_service_desk: bool = False
    # The web address of a repository whose code all of the ticket's readers can read.
    open_code: str | None = None


@dataclass(frozen=True)
class Command:
    repo: str | None = None
    text: str = ""


def command_in(body: str) -> Command | None:
    """Only at the start of a comment, so that quoting or mentioning the command spends nothing."""
    if not (found := _COMMAND.fullmatch(body)):
        return None
    first, line_break, rest = found[1].partition("\n")
    # Rich-text editors escape underscores, and people put names in quotes or code marks.
    repo = (named := _REPO.search(first)) and re.sub(r"[\\`'\"{}]", "", named[1]).rstrip(".,:;")
    return Command(repo or None, (_REPO.sub("", first, 1) + line_break + rest).strip())


def moment(text: str) -> datetime:
    """ISO 8601, or the `2017-12-10 16:37:38 UTC` of GitLab's webhooks."""
    return datetime.fromisoformat(re.sub(r" (?=[+-]\d{4}$)", "", text.replace(" UTC", "Z"))).astimezone(UTC)
