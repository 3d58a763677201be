"""Planyard's comments on one ticket."""

from uuid import UUID, uuid4

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from models.tables import Connection, TicketComment
from planyard.outbox.deliveries import arm
from planyard.trackers.facts import Ticket


class Thread:
    def __init__(self, session: Session, connection: Connection, ticket: Ticket) -> None:
        self._session, self._connection, self._ticket = session, connection, ticket
        rows = session.scalars(
            select(TicketComment)
            .where(
                TicketComment.connection_id == connection.id,
                or_(TicketComment.ticket == ticket.key, TicketComment.ticket_id == ticket.id),
            )
            .order_by(TicketComment.ticket == ticket.key)
        )
        self._by_repo = {row.repo_id: row for row in rows}
        for row in self._by_repo.values():
            row.ticket, row.ticket_id = ticket.key, ticket.id

    @property
    def comments(self) -> list[TicketComment]:
        return list(self._by_repo.values())

    def comment_for(self, repo_id: UUID | None) -> TicketComment:
        """A first plan takes the place of a notice, so that the ticket still has one comment."""
        if repo_id not in self._by_repo:
            row = self._by_repo.pop(None, None) or TicketComment(
                id=uuid4(),
                connection_id=self._connection.id,
                ticket=self._ticket.key,
                ticket_id=self._ticket.id,
                runs=0,
            )
            row.repo_id, row.notice, self._by_repo[repo_id] = repo_id, None, row
            self._session.add(row)
        return self._by_repo[repo_id]

    def notify(self, notice: str) -> UUID:
        """Returns the delivery's id."""
        row = self.comment_for(None)
        row.notice = notice
        return arm(self._session, [row.id])[0]
