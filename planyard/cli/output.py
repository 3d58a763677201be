"""Printing. Results go to stdout and all else to stderr, and other people's text cannot drive the terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any
lazy import json

lazy from rich.console import Console
lazy from rich.markdown import Markdown

from planyard.text import printable


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_markdown(text: str) -> None:
    if not sys.stdout.isatty():
        print(text)
        return
    Console().print(Markdown(text, hyperlinks=False), "", width=min(Console().width, 110))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain and never wrapped, so that ids can be copied and lines can be grepped."""
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def show(result: dict[str, Any], columns: str, as_json: bool) -> None:
    """An object or a page of them. A column may name a nested field, as in `this_month.cost_usd`."""
    if as_json:
        print_json(result)
        return
    names = columns.split()
    rows = ([_field(item, name) for name in names] for item in result.get("items", [result]))
    print_table([name.rpartition(".")[2].upper() for name in names], rows)


def _field(item: Any, name: str) -> object:
    for part in name.split("."):
        item = item[part]
    return item[:19].replace("T", " ") if item and name.endswith("_at") else item


def _cell(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items() if item is not None]
    text = ",".join(value) if isinstance(value, list) else "" if value is None else str(value)
    return " ".join(printable(text).split()) or "-"
