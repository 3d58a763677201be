"""Reading a table from CSV, TSV, xlsx, JSON or JSON Lines, as people and trackers really write them."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from models.batches import MAX_ITEMS, FileOptions
from models.fields import storable
from planyard.errors import Invalid, TooLarge

# Each field, with the headers that can mean it: the best first, and those of equal standing joined by `|`.
Fields = Mapping[str, str]

_HEADER_ROWS = 30
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_FENCED = re.compile(r"(\s*+)```[\w ]*+(?=[\r\n])(.*[\r\n])```\s*", re.DOTALL)
_REMARKS_ABOVE_JSON = re.compile(r'(?:\s*+(?:#|//)[^\r\n]*+)++(?=\s*+(?:\[\s*+[{\]]|\{\s*+"))')
_SEPARATORS = ",;\t|"
_LARGEST_UNZIPPED, _MOST_CELLS = 1024**3, 60_000_000
_WRAPPERS = ("items", "issues", "tickets", "repos", "repositories", "nodes", "data")
_NAMING_KEYS = ("nameWithOwner", "key", "identifier", "name", "title", "body", "text")

csv.field_size_limit(2**31 - 1)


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


def pairs(options: Iterable[str], form: str) -> list[tuple[str, str]]:
    parsed = [(left.strip(), right.strip()) for left, _, right in (option.partition("=") for option in options)]
    if bad := [option for option, (left, _) in zip(options, parsed, strict=True) if "=" not in option or not left]:
        raise Invalid(f"'{bad[0]}' should have the form {form}.")
    return parsed


def read_table(
    data: bytes, fields: Fields, needs: tuple[str, ...], options: FileOptions, bare: re.Pattern[str] | None = None
) -> Table:
    """The header is the row that names the most fields, among them one of `needs`.

    Text that starts with `bare` needs none: it is a list of the first of `needs`, and may have # comments.
    """
    chosen = {field.lower(): normalised(header) for field, header in pairs(options.column, "--column FIELD=HEADER")}
    if unknown := chosen.keys() - fields.keys():
        raise Invalid(f"--column: there is no field '{min(unknown)}'. The fields are {', '.join(fields)}.")
    # A header that the user gave to one field is no longer a candidate for any other.
    names = {
        field: [[chosen[field]]]
        if field in chosen
        else [[name for name in rank.split("|") if name not in chosen.values()] for rank in spelt.split()]
        for field, spelt in fields.items()
    }
    finder = _HeaderFinder(names, needs)
    is_workbook = data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
    text = "" if is_workbook else _unwrapped(_decode(data, options.encoding))
    if is_workbook:
        headers, rows = finder.grid(_sheet(data, finder, options.sheet))
    elif text.lstrip().startswith(("[", "{")) and not finder.separator(text):
        headers, rows = _from_json(text)
    elif bare and bare.match(next((line for _, line in _listed(text)), "")):
        headers = {needs[0]: needs[0]}
        rows = (Row(number, _cells([(needs[0], line)])) for number, line in _listed(text))
    else:
        headers, rows = finder.grid(_delimited(text, finder.separator(text) or ","))
    found = list(islice(rows, MAX_ITEMS + 1))
    if len(found) > MAX_ITEMS:
        raise TooLarge(f"The file has more than {MAX_ITEMS:,} rows, which is the limit. Split it.")
    if not found:
        raise Invalid("The file has no rows to read.")
    if missing := [header for header in chosen.values() if header not in headers]:
        raise Invalid(f"--column: the file has no column '{missing[0]}'. It has: {_some(headers.values())}.")
    return Table(headers, finder.columns(headers, found), found)


class _HeaderFinder:
    def __init__(self, names: dict[str, list[list[str]]], needs: tuple[str, ...]) -> None:
        self._names, self._needs = names, needs
        self._field_of = {name: field for field, ranks in reversed(names.items()) for rank in ranks for name in rank}

    def score(self, cells: list[str]) -> tuple[int, int]:
        found = {self._field_of.get(normalised(cell[:100])) for cell in cells} - {None}
        return (len(found), sum(map(bool, cells))) if found & set(self._needs) else (0, 0)

    def separator(self, text: str) -> str | None:
        """The one that gives the best header. A lone column has none, so its commas are text."""

        def best(separator: str) -> tuple[int, int]:
            lines = text[:1_000_000].splitlines()[:_HEADER_ROWS]
            rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines)
            return max(map(self.score, rows), default=(0, 0))

        if text.lstrip().startswith(("[", "{")) and re.match(r'\s*(\[\s*[{\]"]|\{\s*["}])', text):
            return None
        separator = max("\x1f" + _SEPARATORS, key=best)
        return separator if best(separator)[0] else None

    def grid(self, lines: Iterator[list[str]]) -> tuple[dict[str, str], Iterator[Row]]:
        top = list(islice(lines, _HEADER_ROWS))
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
                    yield Row(number, _cells(zip(keys, cells, strict=False)), fault if spilt else None)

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
            f"No column holds the {field}; found: {_some(cells) or 'nothing'}. "
            f"Add a header row, or name the column with --column {field}=HEADER."
        )


def _some(cells: Iterable[str]) -> str:
    return ", ".join(cell[:40] for cell in islice(filter(None, cells), 15))


def _cells(named: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    cells: dict[str, list[str]] = {}
    for key, raw in named:
        if raw and key and (value := raw.strip()):
            cells.setdefault(key, []).append(storable(value.replace("\r\n", "\n").replace("\r", "\n")))
    return cells


def _decode(data: bytes, encoding: str | None) -> str:
    try:
        return data.decode(encoding or json.detect_encoding(data))
    except UnicodeError:
        raise Invalid(
            "The file is not UTF-8 text. Save it as UTF-8, or say what it is, as in --encoding cp1252."
        ) from None
    except LookupError:
        raise Invalid(f"--encoding: '{encoding}' is not a text encoding.") from None


def _unwrapped(text: str) -> str:
    """Without a Markdown fence round it, or comments above JSON. Lines keep their numbers."""
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1] + fenced[2]
    if remarks := _REMARKS_ABOVE_JSON.match(text):
        text = "\n" * remarks[0].count("\n") + text[remarks.end() :]
    return text


def _listed(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(map(str.strip, io.StringIO(text, newline=None)), 1)
    return ((number, line) for number, line in lines if line and not line.startswith("#"))


def _delimited(text: str, separator: str) -> Iterator[list[str]]:
    # Strict, because an unclosed quote would otherwise swallow the rows after it.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for cells in reader:
            number += 1
            yield cells
    except csv.Error:
        raise Invalid(
            f'Row {number + 1} has a stray or unclosed quote. Inside a quoted cell, write "" for ".'
        ) from None


def _sheet(data: bytes, finder: _HeaderFinder, wanted: str | None) -> Iterator[list[str]]:
    def lines(name: str) -> Iterator[list[str]]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        return ([_text(cell) for cell in row] for row in (sheet.iter_rows() if sheet.height else ()))

    try:
        _refuse_if_huge(data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if wanted and wanted not in book.sheet_names:
            raise Invalid(f"--sheet: there is no '{wanted}'. The sheets are: {_some(book.sheet_names)}.")
        names = (
            [wanted]
            if wanted
            else [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        )
        if len(names) > 1:
            names = [
                name for name in names if any(finder.score(row)[0] for row in islice(lines(name), _HEADER_ROWS))
            ] or names[:1]
        if len(names) > 1:
            raise Invalid(f"The sheets {_some(names)} could each be the table. Choose with --sheet NAME.")
        return lines(names[0]) if names else iter(())
    except (CalamineError, zipfile.BadZipFile) as error:
        raise Invalid(f"The file is not a workbook that can be read: {error}") from None


def _refuse_if_huge(data: bytes) -> None:
    """A small file can unzip to gigabytes, or have one far cell that makes the reader fill the grid up to it."""
    if not data.startswith(b"PK"):
        raise Invalid("This is an old or password-protected workbook. Save it as a plain .xlsx or as CSV.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _LARGEST_UNZIPPED:
            raise TooLarge("The workbook unzips to more than 1 GB. Split it.")
        for sheet in (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/")):
            far = re.findall(rb'<c r="(?:([A-Z]{3})(\d+)|[A-Z]{1,2}(\d{6,}))"[^>]*(?<!/)>', sheet)
            if any(low or 18_000 * int(row) > _MOST_CELLS for _, row, low in far):
                raise TooLarge(f"The sheet has cells far beyond its table, or more than {MAX_ITEMS:,} rows. Trim it.")


def _from_json(text: str) -> tuple[dict[str, str], Iterator[Row]]:
    documents = _json_documents(text)
    if len(documents) == 1:
        top = documents[0][1]
        while (
            isinstance(top, dict)
            and (inner := next((top[key] for key in _WRAPPERS if isinstance(top.get(key), list | dict)), None))
            is not None
        ):
            top = inner
        documents = list(enumerate(top, 1)) if isinstance(top, list) else documents
    elif all(isinstance(document, list) for _, document in documents):
        # Pages of a listing, one after another.
        documents = list(enumerate((item for _, page in documents for item in page), 1))
    headers: dict[str, str] = {}
    rows = []
    for number, item in islice(documents, MAX_ITEMS + 1):
        if not isinstance(item, dict):
            rows.append(
                Row(number, {}, "it is not valid JSON" if isinstance(item, ValueError) else "it is not a JSON object")
            )
            continue
        # Jira nests an issue's fields, and Planyard's own items their ticket.
        flat = {
            **item,
            **{
                key: value
                for nest in ("fields", "ticket")
                if isinstance(item.get(nest), dict)
                for key, value in item[nest].items()
            },
        }
        headers |= {normalised(key): storable(key) for key in flat}
        rows.append(
            Row(number, _cells((normalised(key), value) for key, given in flat.items() for value in _texts(given)))
        )
    return headers, iter(rows)


def _json_documents(text: str) -> list[tuple[int, Any]]:
    """Each top-level value with its line. In JSON Lines a broken line is its error, so that all can be reported."""
    decoder, documents, position, line = json.JSONDecoder(), list[tuple[int, Any]](), 0, 1
    while (start := _NOT_SPACE.search(text, position)) and len(documents) <= MAX_ITEMS:
        line += text.count("\n", position, start.start())
        try:
            document, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            if not documents and not re.match(r"\s*\{.*\S.*\r?\n\{", text):
                raise Invalid(f"The file is not valid JSON: {str(error)[:200]}.") from None
            document, position = ValueError(), text.find("\n", start.start()) % (len(text) + 1)
        documents.append((line, document))
        line += text.count("\n", start.start(), position)
    return documents


def _texts(value: object) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    if not isinstance(value, dict):
        return [_text(value)]
    if "content" in value:
        # Atlassian's document format.
        return [
            ("" if value.get("type") in ("paragraph", "heading", "codeBlock") else "\n").join(_texts(value["content"]))
        ]
    return _texts(next((value[key] for key in (*_NAMING_KEYS, "comments", "nodes") if key in value), None))


def _text(value: object) -> str:
    """A spreadsheet holds the key 12 as 12.0."""
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)
