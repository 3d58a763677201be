"""Errors meant for users. Each says what happened and, where there is one, what to do."""

from collections.abc import Iterable, Mapping
from typing import Any

lazy from models.fields import NAME_PATTERN  # Pydantic is slow to import, and `--help` needs none of it


class PlanyardError(Exception):
    status = 500


class Invalid(PlanyardError):
    status = 422


class Unauthenticated(PlanyardError):
    status = 401


class Forbidden(PlanyardError):
    status = 403


class NotFound(PlanyardError):
    status = 404


class Conflict(PlanyardError):
    status = 409


class TooLarge(PlanyardError):
    status = 413


class Unavailable(PlanyardError):
    status = 503


def describe_faults(faults: Iterable[Mapping[str, Any]], most: int = 20) -> str:
    """Pydantic's errors on one line, without the values, which may be secret or huge."""
    in_words = {
        NAME_PATTERN: "use ASCII letters, digits, '.', '_' or '-', starting with a letter or a digit",
        "^https?://": "it must start with https:// or http://",
    }
    described = []
    for fault in faults:
        place = ".".join(str(part)[:100] for part in fault["loc"])
        message = "unknown field" if fault["type"] == "extra_forbidden" else fault["msg"]
        message = in_words.get(fault.get("ctx", {}).get("pattern"), message.removeprefix("Value error, "))
        described.append(f"{place}: {message}" if place else message)
    more = [f"and {len(described) - most} more"] if len(described) > most else []
    return "; ".join(described[:most] + more)


def describe_rows(faults: Iterable[tuple[int, str]], noun: str = "Row") -> str:
    """A line per fault, with every row that has it. Runs of rows are written as ranges."""
    spans_of: dict[str, list[list[int]]] = {}
    for row, fault in sorted(set(faults)):
        spans = spans_of.setdefault(fault.rstrip("."), [])
        if spans and spans[-1][1] == row - 1:
            spans[-1][1] = row
        else:
            spans.append([row, row])
    lines = []
    for fault, spans in spans_of.items():
        rows = ", ".join(f"{first}" if first == last else f"{first}-{last}" for first, last in spans)
        lines.append(f"{noun}{'' if rows.isdigit() else 's'} {rows}: {fault}.")
    return "\n".join(lines)
