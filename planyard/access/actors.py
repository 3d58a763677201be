"""Who is asking, and what their role allows."""

from dataclasses import dataclass
from typing import Literal
from uuid import UUID

from models.admin import Role
from planyard.errors import Forbidden

Permission = Literal["read_content", "spend", "see_all_teams", "keep_books", "administer"]

_GRANTS: dict[Role, set[Permission]] = {
    "viewer": {"read_content"},
    "member": {"read_content", "spend"},
    "finance": {"see_all_teams", "keep_books"},
    "admin": {"read_content", "spend", "see_all_teams", "keep_books", "administer"},
}
_ACTIONS: dict[Permission, str] = {
    "read_content": "read requests, plans or repositories",
    "spend": "start or change runs",
    "see_all_teams": "see other teams' figures",
    "keep_books": "set prices, make adjustments, close months or reconcile",
    "administer": "administer this installation",
}


def includes(role: Role, other: Role) -> bool:
    return _GRANTS[role] >= _GRANTS[other]


@dataclass(frozen=True)
class Actor:
    key_id: UUID
    name: str
    team_id: UUID
    role: Role

    def can(self, permission: Permission) -> bool:
        return permission in _GRANTS[self.role]

    def require(self, permission: Permission) -> None:
        if not self.can(permission):
            roles = " or ".join(role for role, grants in _GRANTS.items() if permission in grants)
            raise Forbidden(f"The {self.role} role cannot {_ACTIONS[permission]}; that takes {roles}.")

    def sees_team(self, team_id: UUID) -> bool:
        return team_id == self.team_id or self.can("see_all_teams")
