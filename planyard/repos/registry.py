"""Registered repositories."""

from pathspec import GitIgnoreSpec
from sqlalchemy import Select, exists, func, select
from sqlalchemy.orm import Session, selectinload

from models.admin import NewRepo, RepoChange, RepoView
from models.fields import Page
from models.runs import UNFINISHED
from models.tables import Repo, Run, Team, repo_teams
from planyard.access.actors import Actor
from planyard.access.teams import find_team
from planyard.db import newest_first, unique_name
from planyard.errors import Conflict, Invalid, NotFound
from planyard.repos.credentials import find_credential
from planyard.repos.sources import check_source, is_path, keeps_secrets


def add_repo(session: Session, actor: Actor, new: NewRepo) -> RepoView:
    actor.require("administer")
    repo = Repo(teams=[session.get_one(Team, actor.team_id)])
    with unique_name(session, "repository", new.name):
        _apply(session, repo, new)
        session.add(repo)
    return _view(repo, actor)


def list_repos(session: Session, actor: Actor, source: str | None, cursor: str | None, limit: int) -> Page[RepoView]:
    query = visible_repos(actor).options(selectinload(Repo.teams))
    rows, cursor = newest_first(session, query.where(Repo.source == source) if source else query, Repo, cursor, limit)
    return Page(items=[_view(repo, actor) for repo in rows], next_cursor=cursor)


def show_repo(session: Session, actor: Actor, name: str) -> RepoView:
    return _view(find_repo(session, actor, name), actor)


def change_repo(session: Session, actor: Actor, name: str, change: RepoChange) -> RepoView:
    actor.require("administer")
    repo = find_repo(session, actor, name)
    with unique_name(session, "repository", change.name or name):
        _apply(session, repo, change)
    return _view(repo, actor)


def remove_repo(session: Session, actor: Actor, name: str) -> None:
    actor.require("administer")
    repo = find_repo(session, actor, name)
    if session.scalar(select(exists().where(Run.repo_id == repo.id, Run.status.in_(UNFINISHED)))):
        raise Conflict(f"The repository '{name}' has unfinished runs. Cancel them, or let them finish.")
    repo.removed_at = func.now()


def visible_repos(actor: Actor) -> Select[Repo]:
    actor.require("read_content")
    query = select(Repo).where(Repo.removed_at.is_(None))
    if actor.can("see_all_teams"):
        return query
    return query.where(exists().where(repo_teams.c.repo_id == Repo.id, repo_teams.c.team_id == actor.team_id))


def find_repo(session: Session, actor: Actor, name: str) -> Repo:
    """Another team's repository looks the same as none."""
    if repo := session.scalar(visible_repos(actor).where(Repo.name == name)):
        return repo
    raise unknown_repo(name)


def unknown_repo(name: str) -> NotFound:
    return NotFound(
        f"There is no repository named '{name}' for your team. An admin adds one with `planyard repos add`."
    )


def _apply(session: Session, repo: Repo, change: RepoChange) -> None:
    given = change.model_fields_set
    repo.name = change.name or repo.name
    repo.source = check_source(change.source or repo.source)
    if "default_ref" in given:
        repo.default_ref = change.default_ref
    if "forge" in given:
        repo.forge = change.forge
    if "credential" in given:
        repo.credential = find_credential(session, change.credential) if change.credential else None
    if change.teams is not None:
        repo.teams = [find_team(session, name) for name in dict.fromkeys(change.teams)]
    if change.tags is not None:
        repo.tags = change.tags
    if change.paths is not None:
        repo.paths = _patterns("paths", change.paths)
    if change.exclude is not None:
        repo.exclude = _patterns("exclude", change.exclude)
    if repo.credential and repo.credential.kind != "ssh_key" and not keeps_secrets(repo.source):
        raise Invalid(f"The credential '{repo.credential.name}' is a token, which needs an https source.")
    if repo.credential and repo.credential.kind == "ssh_key" and not _is_ssh(repo.source):
        raise Invalid(f"The credential '{repo.credential.name}' is an SSH key, which needs an SSH source.")


def _is_ssh(source: str) -> bool:
    return source.startswith("ssh://") or not (is_path(source) or "://" in source)


def _patterns(field: str, patterns: list[str]) -> list[str]:
    # To git, `./secrets` matches nothing, which is never what was meant.
    patterns = [pattern.strip() for pattern in patterns]
    patterns = [pattern[1:] if pattern.startswith("./") else pattern for pattern in patterns]
    try:
        GitIgnoreSpec.from_lines(patterns)
    except Exception as error:
        raise Invalid(f"{field}: {error}") from None
    return patterns


def _view(repo: Repo, actor: Actor) -> RepoView:
    return RepoView(
        name=repo.name,
        source=repo.source,
        credential=repo.credential.name if repo.credential else None,
        default_ref=repo.default_ref,
        forge=repo.forge,
        teams=[team.name for team in repo.teams if not team.removed_at and actor.sees_team(team.id)],
        tags=repo.tags,
        paths=repo.paths,
        exclude=repo.exclude,
        created_at=repo.created_at,
    )
