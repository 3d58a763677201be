"""Options that many commands take."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from planyard.errors import Invalid
lazy from planyard.cli import client
lazy from planyard.cli.client import Api

_LARGEST_MB = 100

Simulate = Annotated[
    bool | None, typer.Option("--simulate/--no-simulate", help="Use the simulator, and its own database.")
]
Repo = Annotated[str, typer.Argument(help="A registered name, or a path or git URL.")]
Ref = Annotated[str | None, typer.Option(help="A branch, tag or commit.")]
Columns = Annotated[list[str] | None, typer.Option(help="FIELD=HEADER, to say which column holds what.")]
Sheet = Annotated[str | None, typer.Option(help="Which sheet of a workbook.")]
Encoding = Annotated[str | None, typer.Option(help="For text that is not UTF-8 or UTF-16, such as cp1252.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the API's own object.")]


def group(help: str) -> typer.Typer:
    return typer.Typer(help=help, no_args_is_help=True, rich_markup_mode=None)


def connect(simulate: bool | None, worker: bool = False) -> AbstractContextManager[Api]:
    return client.connect(simulate, worker)


def given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def dollars(amount: str | None) -> str | None:
    return amount and amount.strip().removeprefix("$")


def read_upload(file: Path | None) -> bytes:
    """A file, or standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if file is None or str(file) == "-" else file.open("rb") as stream:
            data = stream.read((_LARGEST_MB << 20) + 1)
    except OSError as error:
        raise Invalid(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > _LARGEST_MB << 20:
        raise Invalid(f"The file is larger than {_LARGEST_MB} MB, which is the limit. Split it.")
    return data


def read_text(file: Path | None = None) -> str:
    try:
        return read_upload(file).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid(f"{file or 'The input'} is not UTF-8 text. Save it as UTF-8.") from None


def read_secret(file: Path | None) -> str:
    """Never an argument, which would show in `ps` and in the shell's history."""
    return str(typer.prompt("Token", hide_input=True, err=True)) if not file and sys.stdin.isatty() else read_text(file)
