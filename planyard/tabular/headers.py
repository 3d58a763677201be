"""Finding a table's header row, its separator, and the column of each field."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from planyard.errors import Invalid
from planyard.tabular.rows import Row, filled_cells, normalised, some

HEADER_ROWS = 30
_SEPARATORS = ",;\t|"


class HeaderFinder:
    def __init__(self, names: dict[str, list[list[str]]], needs: tuple[str, ...]) -> None:
        self._names, self._needs = names, needs
        self._field_of = {name: field for field, ranks in reversed(names.items()) for rank in ranks for name in rank}

    def score(self, cells: list[str]) -> tuple[int, int]:
        found = {self._field_of.get(normalised(cell[:100])) for cell in cells} - {None}
        return (len(found), sum(map(bool, cells))) if found & set(self._needs) else (0, 0)

    def separator(self, text: str) -> str | None:
        """The one that gives the best header. A lone column has none, so its commas are text."""

        def best(separator: str) -> tuple[int, int]:
            lines = text[:1_000_000].splitlines()[:HEADER_ROWS]
            rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines)
            return max(map(self.score, rows), default=(0, 0))

        if text.lstrip().startswith(("[", "{")) and re.match(r'\s*(\[\s*[{\]"]|\{\s*["}])', text):
            return None
        separator = max("\x1f" + _SEPARATORS, key=best)
        return separator if best(separator)[0] else None

    def grid(self, lines: Iterator[list[str]]) -> tuple[dict[str, str], Iterator[Row]]:
        top = list(islice(lines, HEADER_ROWS))
        place = max(range(len(top)), key=lambda row: self.score(top[row])[0], default=0)
        if not top or not self.score(top[place])[0]:
            raise self.no_header(next(filter(any, top), []))
        # A title above the header may happen to be a column's name, such as "Summary".
        while sum(map(bool, top[place])) == 1 and (
            below := [row for row in range(place + 1, len(top)) if self.score(top[row])[1] > 1]
        ):
            place = below[0]
        header = top[place]
        keys = [normalised(cell) for cell in header]

        def rows() -> Iterator[Row]:
            for number, cells in enumerate(chain(top[place + 1 :], lines), place + 2):
                # Exports that were joined end to end repeat their header.
                if any(cell.strip() for cell in cells) and cells != header:
                    spilt = any(cell.strip() for cell in cells[len(keys) :])
                    fault = "it has more cells than the header; put quotes round text that holds the separator"
                    yield Row(number, filled_cells(zip(keys, cells, strict=False)), fault if spilt else None)

        return {key: cell.strip() for key, cell in zip(keys, header, strict=True) if key}, rows()

    def columns(self, headers: dict[str, str], rows: list[Row]) -> dict[str, str]:
        filled = set().union(*(row.cells for row in rows))
        columns = {}
        for field, ranks in self._names.items():
            present = [[name for name in rank if name in headers] for rank in ranks]
            # A column with something in it beats an empty one of a better name.
            rivals = next(
                filter(
                    None,
                    [*([name for name in rank if name in filled] for rank in present), *(rank[:1] for rank in present)],
                ),
                [],
            )
            if len(rivals) > 1:
                named = " and ".join(f"'{headers[name]}'" for name in rivals)
                raise Invalid(f"The columns {named} could each be the {field}. Choose with --column {field}=HEADER.")
            if rivals:
                columns[field] = rivals[0]
        if not columns.keys() & set(self._needs):
            raise self.no_header(headers.values())
        return columns

    def no_header(self, cells: Iterable[str]) -> Invalid:
        field = self._needs[0]
        return Invalid(
            f"No column holds the {field}; found: {some(cells) or 'nothing'}. "
            f"Add a header row, or name the column with --column {field}=HEADER."
        )
