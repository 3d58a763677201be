"""A table that was read, whatever its format."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from models.fields import storable
from planyard.errors import Invalid


@dataclass(frozen=True)
class Row:
    # As a spreadsheet numbers it; in JSON, the line or the place in the list.
    number: int
    # By normalised header. A repeated column has several values, and blanks are left out.
    cells: dict[str, list[str]]
    fault: str | None = None


@dataclass(frozen=True)
class Table:
    headers: dict[str, str]
    # The normalised header that each field was found under.
    columns: dict[str, str]
    rows: list[Row]

    def values(self, row: Row, field: str) -> list[str]:
        return row.cells.get(self.columns.get(field, ""), [])

    def value(self, row: Row, field: str) -> str:
        values = list(dict.fromkeys(self.values(row, field)))
        if len(values) > 1:
            raise Invalid(f"its '{self.headers[self.columns[field]]}' columns differ; remove one of them")
        return values[0] if values else ""

    def listed(self, row: Row, field: str) -> list[str]:
        """Values that may also share one cell."""
        return [part for cell in self.values(row, field) for raw in re.split("[,;\n]", cell) if (part := raw.strip())]


def normalised(header: str) -> str:
    return "".join(filter(str.isalnum, header.casefold()))


def some(cells: Iterable[str]) -> str:
    return ", ".join(cell[:40] for cell in islice(filter(None, cells), 15))


def filled_cells(named: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    cells: dict[str, list[str]] = {}
    for key, raw in named:
        if raw and key and (value := raw.strip()):
            cells.setdefault(key, []).append(storable(value.replace("\r\n", "\n").replace("\r", "\n")))
    return cells


def cell_text(value: object) -> str:
    """A spreadsheet holds the key 12 as 12.0."""
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)
