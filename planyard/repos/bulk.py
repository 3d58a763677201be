"""Registering many repositories from a file."""

import re
from collections.abc import Iterator

from pydantic import ValidationError
from sqlalchemy.orm import Session

from models.admin import NewRepo
from models.batches import FileOptions, RepoImport
from planyard.access.actors import Actor
from planyard.errors import Invalid, NotFound, PlanyardError, describe_faults, describe_rows
from planyard.repos import registry
from planyard.repos.sources import name_for
from planyard.tabular.read import read_table
from planyard.tabular.rows import Row, Table

_FIELDS = {
    "source": "source cloneurl|httpurltorepo|giturl url sshurl|sshurltorepo",
    "name": "name repo|repository",
    "default_ref": "defaultref|ref|branch",
    "credential": "credential",
    "forge": "forge",
    "teams": "teams|team",
    "tags": "tags|tag topics|repositorytopics",
    "paths": "paths",
    "exclude": "exclude",
}
_LISTS = ("teams", "tags", "paths", "exclude")
_BARE_LIST = re.compile(r"/|\w+://|\w+@[\w.-]+:")


def import_repos(session: Session, actor: Actor, data: bytes, options: FileOptions) -> RepoImport:
    """All rows or none. A name that exists with the same source takes the row's other values."""
    actor.require("administer")
    table = read_table(data, _FIELDS, ("source",), options, bare=_BARE_LIST)
    outcome, faults = RepoImport(added=[], changed=[], unchanged=[]), []
    for row in table.rows:
        try:
            with session.begin_nested():
                _register(session, actor, NewRepo.model_validate(dict(_fields(table, row))), outcome)
        except (PlanyardError, ValidationError) as error:
            why = describe_faults(error.errors()) if isinstance(error, ValidationError) else str(error)
            faults.append((row.number, why))
    if faults:
        raise Invalid(f"Nothing was registered.\n{describe_rows(faults)}")
    return outcome


def _fields(table: Table, row: Row) -> Iterator[tuple[str, object]]:
    if row.fault:
        raise Invalid(row.fault)
    if not (source := table.value(row, "source")):
        raise Invalid("it has no source")
    yield "name", name_for(source)
    for field in _FIELDS:
        if value := table.listed(row, field) if field in _LISTS else table.value(row, field):
            yield field, value


def _register(session: Session, actor: Actor, new: NewRepo, outcome: RepoImport) -> None:
    try:
        before = registry.show_repo(session, actor, new.name)
    except NotFound:
        outcome.added.append(registry.add_repo(session, actor, new).name)
        return
    after = registry.change_repo(session, actor, new.name, new)
    if after.source != before.source:
        raise Invalid(f"the name '{new.name}' already belongs to another source; give this row a name of its own")
    (outcome.unchanged if after == before else outcome.changed).append(new.name)
