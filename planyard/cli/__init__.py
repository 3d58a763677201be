"""The command line: an HTTP client of the API, and the commands that start Planyard's processes."""

import sys

import typer

from planyard.cli import access, batches, connections, finance, insight, outbox, repos, runs, service
from planyard.errors import PlanyardError
from planyard.text import printable

# Commands import what they need lazily, so that `--help` and mistakes answer at once.
app = typer.Typer(
    help="Turn feature requests into implementation plans that are checked against the repository.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(runs.plan)
app.add_typer(insight.commands)
app.command()(finance.report)
app.add_typer(service.commands)
app.add_typer(finance.commands, name="finance")
app.add_typer(runs.commands, name="runs")
batches.commands.command()(outbox.post)
app.add_typer(batches.commands, name="batch")
app.add_typer(connections.commands, name="connections")
app.add_typer(outbox.callback_commands, name="callbacks")
app.add_typer(outbox.delivery_commands, name="deliveries")
app.add_typer(repos.commands, name="repos")
app.add_typer(repos.credential_commands, name="credentials")
app.add_typer(access.team_commands, name="teams")
app.add_typer(access.key_commands, name="keys")


def main() -> None:
    try:
        app()
    except PlanyardError as error:
        sys.exit(printable(str(error)))
