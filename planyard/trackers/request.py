"""A ticket and its discussion, as a run's request."""

from collections.abc import Iterable

from models.fields import storable
from models.runs import MAX_REQUEST_BYTES
from planyard.trackers.facts import Comment, Person, Ticket, command_in

_LEFT_OUT = "[Some text was left out for its length.]"


def request_of(ticket: Ticket, comments: Iterable[Comment], own: Person, asked: Comment | None = None) -> str:
    """Restricted comments are left out, as the plan could repeat them to all of the ticket's readers."""
    discussion = {
        comment.id: comment
        for comment in comments
        if not (comment.is_restricted or comment.author.is_bot or is_ours(comment, own))
    }
    if asked:
        discussion[asked.id] = asked
    ordered = sorted(discussion.values(), key=lambda comment: comment.created_at)
    remarks = [f"Comment:\n{text}" for comment in ordered if (text := _words_of(comment))]
    opening = "\n\n".join(filter(None, [storable(ticket.title).strip(), storable(ticket.description).strip()]))
    whole = "\n\n".join([opening, *remarks])
    if len(whole.encode()) <= MAX_REQUEST_BYTES:
        return whole
    # The ticket's start and the discussion's end matter most.
    half, data = MAX_REQUEST_BYTES // 2 - 100, whole.encode()
    return "\n\n".join([data[:half].decode(errors="ignore"), _LEFT_OUT, data[-half:].decode(errors="ignore")])


def mark(reference: str = "") -> str:
    """Ends each of Planyard's comments, and survives every tracker's reformatting."""
    return f"Planyard ref {reference}"


def is_ours(comment: Comment, own: Person, reference: str = "") -> bool:
    return comment.author.is_same(own) and mark(reference) in comment.body


def _words_of(comment: Comment) -> str:
    return command.text if (command := command_in(comment.body)) else comment.body.strip()
