"""Which repositories a ticket is planned in, for which team, and whether its readers may see the plan."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from uuid import UUID

from sqlalchemy.orm import Session

from models.fields import Json
from models.tables import Connection, Repo, Run, Team
from planyard.access.actors import Actor
from planyard.access.teams import find_team
from planyard.errors import Invalid
from planyard.repos.registry import visible_repos
from planyard.repos.selection import Selector
from planyard.repos.sources import home_of
from planyard.trackers.facts import Ticket

_OPTION = re.compile(r"\s+(team|profile)=(\S+)\s*$")


@dataclass(frozen=True)
class Route:
    repo: Repo
    team_id: UUID
    profile: str | None


def read_rule(session: Session, text: str) -> Json:
    """A batch's rule, and after it `team=NAME` or `profile=NAME`. The team is kept by id, as it can be renamed."""
    options = {}
    while found := _OPTION.search(text):
        options[found[1]], text = found[2], text[: found.start()]
    team_id = str(find_team(session, options["team"]).id) if "team" in options else None
    return {"rule": text.strip(), "team_id": team_id, "profile": options.get("profile")}


def show_rule(session: Session, rule: Json) -> str:
    team = f" team={session.get_one(Team, rule['team_id']).name}" if rule["team_id"] else ""
    return f"{rule['rule']}{team}" + (f" profile={rule['profile']}" if rule["profile"] else "")


def team_ids(connection: Connection) -> set[UUID]:
    return {connection.team_id, *(UUID(rule["team_id"]) for rule in connection.rules if rule["team_id"])}


def actor_for(connection: Connection, team_id: UUID, person: str = "") -> Actor:
    return Actor(connection.key_id, f"{person[:100]} on {connection.name}".strip(), team_id, "member")


def serves(connection: Connection, ticket: Ticket) -> bool:
    served = {project.casefold() for project in connection.projects}
    return not served or not served.isdisjoint(map(str.casefold, ticket.traits["project"]))


def may_show_plan(connection: Connection, ticket: Ticket, repo: Repo) -> bool:
    if not ticket.outsiders_read or repo.name in connection.public_repos:
        return True
    return ticket.open_code is not None and home_of(repo.source) == home_of(ticket.open_code) is not None


class Router:
    def __init__(self, session: Session, connection: Connection) -> None:
        self._session, self._connection = session, connection
        self._repos = cache(self._repos_of)

    def check(self) -> None:
        """Refuses a rule or a default that names nothing."""
        for rule in self._connection.rules:
            Selector(self._repos(self._team_of(rule)), [rule["rule"]])
        if self._connection.repo:
            Selector(self._repos(self._connection.team_id)).choose([self._connection.repo])

    def routes(self, ticket: Ticket, named: str | None = None) -> list[Route]:
        """As in a batch: by the rules, or else the ticket's own repository, or else the default."""
        if named:
            return [route for route in self.choices(ticket) if route.repo.name.lower() == named.lower()][:1]
        # Where two rules name one repository, the first decides its team and profile.
        if ruled := {route.repo.name: route for route in reversed(self._by_rules(ticket))}:
            return sorted(ruled.values(), key=lambda route: route.repo.name)
        connection = self._connection
        selector = Selector(self._repos(connection.team_id))
        names = [name for home in ticket.traits.get("repo", []) for name in selector.at_home(home)]
        if len(names) != 1:
            names = []
            with suppress(Invalid):
                names = selector.choose([connection.repo]) if connection.repo else []
        return self._routes(connection.team_id, connection.profile, names)

    def choices(self, ticket: Ticket) -> list[Route]:
        """All that `repo=` can name: the repositories of the teams that this ticket would be charged to."""
        ruled = self._by_rules(ticket)
        payers = dict.fromkeys((route.team_id, route.profile) for route in ruled)
        others = [
            Route(repo, team_id, profile)
            for team_id, profile in payers or [(self._connection.team_id, self._connection.profile)]
            for repo in self._repos(team_id)
        ]
        return [*ruled, *others]

    def route_of(self, run: Run) -> Route | None:
        """None if its team can no longer use its repository."""
        repos = (repo for repo in self._repos(run.team_id) if repo.id == run.repo_id)
        return next((Route(repo, run.team_id, run.profile) for repo in repos), None)

    def mapped_repos(self) -> list[Repo]:
        """Those that the rules and the default name; or, if there are neither, all of the team's."""
        connection = self._connection
        targets = [(self._team_of(rule), rule["rule"].rpartition("=")[2]) for rule in connection.rules]
        targets += [(connection.team_id, connection.repo)] if connection.repo else []
        repos: list[Repo] = []
        for team_id, target in targets or [(connection.team_id, "*")]:
            with suppress(Invalid):
                names = Selector(self._repos(team_id)).choose([target])
                repos += [route.repo for route in self._routes(team_id, None, names)]
        return repos

    def _by_rules(self, ticket: Ticket) -> list[Route]:
        routes = []
        for rule in self._connection.rules:
            team_id = self._team_of(rule)
            # Its repository may have been removed since.
            with suppress(Invalid):
                names = Selector(self._repos(team_id), [rule["rule"]]).by_rules(ticket.traits)
                routes += self._routes(team_id, rule["profile"] or self._connection.profile, names)
        return routes

    def _routes(self, team_id: UUID, profile: str | None, names: list[str]) -> list[Route]:
        return [Route(repo, team_id, profile) for repo in self._repos(team_id) if repo.name in names]

    def _team_of(self, rule: Json) -> UUID:
        return UUID(rule["team_id"]) if rule["team_id"] else self._connection.team_id

    def _repos_of(self, team_id: UUID) -> list[Repo]:
        if self._session.get_one(Team, team_id).removed_at:
            return []
        return list(self._session.scalars(visible_repos(actor_for(self._connection, team_id)).order_by(Repo.name)))
