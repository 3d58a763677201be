"""`repos` and `credentials`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
lazy import hashlib

import typer

from planyard.cli.options import (
    AsJson,
    Columns,
    Encoding,
    Sheet,
    Simulate,
    connect,
    given,
    group,
    read_secret,
    read_upload,
)
from planyard.cli.output import print_json, show
from planyard.errors import Conflict, Invalid, NotFound
lazy from models.fields import NAME_PATTERN
lazy from planyard.cli.client import Api
lazy from planyard.repos.sources import is_url, name_for

commands = group("Register the repositories that can be planned against.")
credential_commands = group("Store the tokens and keys that fetch private repositories.")

Credential = Annotated[str | None, typer.Option(help="A stored credential's name.")]
DefaultRef = Annotated[str | None, typer.Option(help="Used when a run names no ref.")]
Forge = Annotated[str | None, typer.Option(help="github or gitlab, for links, if the host's name does not say.")]
Teams = Annotated[list[str] | None, typer.Option("--team", help="May use it; yours by default. Repeatable.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", help="Repeatable.")]
Paths = Annotated[list[str] | None, typer.Option("--path", help="Show only this folder or glob. Repeatable.")]
Exclude = Annotated[list[str] | None, typer.Option(help="Hide this gitignore pattern. Repeatable.")]
SecretFile = Annotated[Path | None, typer.Option("--file", help="Holds the secret; else it is read from stdin.")]
ApiUrl = Annotated[str | None, typer.Option(help="For a GitHub App on GitHub Enterprise.")]

_REPO_COLUMNS = "name source credential default_ref teams tags paths exclude"
_CREDENTIAL_COLUMNS = "name kind username app_id installation_id created_at"


def local_source(source: str) -> str:
    """A folder as an absolute path, since workers do not share this command's current folder."""
    path = Path(source).expanduser()
    return source if not source or (is_url(source) and not path.is_dir()) else str(path.resolve())


def _repo_fields(is_local: bool, source: str | None, **fields: Any) -> dict[str, Any]:
    """An empty value clears a field."""
    if source and is_local:
        source = local_source(source)
        if source.startswith("/") and not Path(source).is_dir():
            raise NotFound(f"{source} is not a folder. Give a folder or a git URL.")
    return {
        name: [item for item in value if item] if isinstance(value, list) else value or None
        for name, value in given(source=source, **fields).items()
    }


@commands.command("add")
def add_repo(
    name: str,
    source: Annotated[str, typer.Argument(help="A git URL or a path.")],
    credential: Credential = None,
    ref: DefaultRef = None,
    forge: Forge = None,
    teams: Teams = None,
    tags: Tags = None,
    paths: Paths = None,
    exclude: Exclude = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Register a repository."""
    options = {"credential": credential, "default_ref": ref, "teams": teams, "tags": tags, "paths": paths}
    with connect(simulate) as api:
        body = _repo_fields(bool(api.stack), source, name=name, exclude=exclude, forge=forge, **options)
        show(api.call("POST", "/v1/repos", body=body), _REPO_COLUMNS, as_json)


@commands.command("import")
def import_repos(
    file: Annotated[Path, typer.Argument(help="A list of URLs, or a table with a source column; - for stdin.")],
    column: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Register many repositories, all or none. Columns: source, name, ref, credential, teams, tags, paths, exclude."""
    data, options = read_upload(file), given(column=column, sheet=sheet, encoding=encoding)
    with connect(simulate) as api:
        outcome = api.call("POST", "/v1/repos/import", body=data, **options)
    if as_json:
        print_json(outcome)
    else:
        print(", ".join(f"{len(names)} {what}" for what, names in outcome.items()))


@commands.command("list")
def list_repos(simulate: Simulate = None, as_json: AsJson = False) -> None:
    """List the repositories that you may use."""
    with connect(simulate) as api:
        show(api.pages("/v1/repos"), _REPO_COLUMNS, as_json)


@commands.command("change")
def change_repo(
    name: str,
    rename: str | None = None,
    source: str | None = None,
    credential: Credential = None,
    ref: DefaultRef = None,
    forge: Forge = None,
    teams: Teams = None,
    tags: Tags = None,
    paths: Paths = None,
    exclude: Exclude = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Change a repository. A list replaces the old one, and '' clears an option."""
    options = {"credential": credential, "default_ref": ref, "teams": teams, "tags": tags, "paths": paths}
    with connect(simulate) as api:
        body = _repo_fields(bool(api.stack), source, name=rename, exclude=exclude, forge=forge, **options)
        show(api.call("PATCH", "/v1/repos", name, body=body), _REPO_COLUMNS, as_json)


@commands.command("remove")
def remove_repo(name: str, simulate: Simulate = None) -> None:
    """Remove a repository. Its plans and their cost stay on record."""
    with connect(simulate) as api:
        api.call("DELETE", "/v1/repos", name)


@credential_commands.command("add")
def add_credential(
    name: str,
    kind: Annotated[str, typer.Option(help="token, ssh_key or github_app.")] = "token",
    file: SecretFile = None,
    username: str | None = None,
    app_id: str | None = None,
    installation_id: str | None = None,
    api_url: ApiUrl = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Store a credential, encrypted."""
    body = given(username=username, app_id=app_id, installation_id=installation_id, api_url=api_url)
    body.update(name=name, kind=kind, secret=read_secret(file))
    with connect(simulate) as api:
        show(api.call("POST", "/v1/credentials", body=body), _CREDENTIAL_COLUMNS, as_json)


@credential_commands.command("list")
def list_credentials(simulate: Simulate = None, as_json: AsJson = False) -> None:
    """List credentials, without their secrets."""
    with connect(simulate) as api:
        show(api.pages("/v1/credentials"), _CREDENTIAL_COLUMNS, as_json)


@credential_commands.command("change")
def change_credential(
    name: str,
    file: SecretFile = None,
    username: str | None = None,
    app_id: str | None = None,
    installation_id: str | None = None,
    api_url: ApiUrl = None,
    simulate: Simulate = None,
    as_json: AsJson = False,
) -> None:
    """Change a credential. With --file, or with no option at all, replace its secret."""
    body = given(username=username, app_id=app_id, installation_id=installation_id, api_url=api_url)
    if file or not body:
        body["secret"] = read_secret(file)
    with connect(simulate) as api:
        show(api.call("PATCH", "/v1/credentials", name, body=body), _CREDENTIAL_COLUMNS, as_json)


@credential_commands.command("remove")
def remove_credential(name: str, simulate: Simulate = None) -> None:
    """Remove a credential that no repository uses."""
    with connect(simulate) as api:
        api.call("DELETE", "/v1/credentials", name)


def registered_name(api: Api, repo: str) -> str:
    """For the home's owner, a path or URL is registered on first use."""
    if re.fullmatch(NAME_PATTERN, repo) and len(repo) <= 100:
        with suppress(NotFound):
            return str(api.call("GET", "/v1/repos", repo)["name"])
    source = local_source(repo)
    if not api.stack:
        raise NotFound(
            f"There is no repository named '{repo}' for your team. A deployment takes registered names only."
        )
    if not is_url(source) and not Path(source).is_dir():
        raise NotFound(f"'{repo}' is not a registered repository, a folder or a git URL.")
    stem = name_for(source)
    for name in (stem, f"{stem}-{hashlib.sha256(source.encode(errors='replace')).hexdigest()[:8]}", None):
        # The oldest that shows the most: a registration's credential and exclusions still apply.
        if known := api.pages("/v1/repos", source=source)["items"]:
            return str(min(reversed(known), key=lambda found: bool(found["paths"]))["name"])
        with suppress(Conflict):
            if name:
                return str(api.call("POST", "/v1/repos", body={"name": name, "source": source})["name"])
    raise Invalid(f"The name '{stem}' is taken. Register this repository with `planyard repos add`.")
