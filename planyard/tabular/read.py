"""Reading a table from CSV, TSV, xlsx, JSON or JSON Lines, as people and trackers really write them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from models.batches import MAX_ITEMS, FileOptions
from planyard.errors import Invalid, TooLarge
from planyard.tabular.headers import HeaderFinder
from planyard.tabular.json_rows import json_table
from planyard.tabular.rows import Row, Table, filled_cells, normalised, some
from planyard.tabular.workbook import sheet_lines

# Each field, with the headers that can mean it: the best first, and those of equal standing joined by `|`.
Fields = Mapping[str, str]

_FENCED = re.compile(r"(\s*+)```[\w ]*+(?=[\r\n])(.*[\r\n])```\s*", re.DOTALL)
_REMARKS_ABOVE_JSON = re.compile(r'(?:\s*+(?:#|//)[^\r\n]*+)++(?=\s*+(?:\[\s*+[{\]]|\{\s*+"))')

csv.field_size_limit(2**31 - 1)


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
    finder = HeaderFinder(names, needs)
    is_workbook = data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
    text = "" if is_workbook else _unwrapped(_decode(data, options.encoding))
    if is_workbook:
        headers, rows = finder.grid(sheet_lines(data, finder, options.sheet))
    elif text.lstrip().startswith(("[", "{")) and not finder.separator(text):
        headers, rows = json_table(text)
    elif bare and bare.match(next((line for _, line in _listed(text)), "")):
        headers = {needs[0]: needs[0]}
        rows = (Row(number, filled_cells([(needs[0], line)])) for number, line in _listed(text))
    else:
        headers, rows = finder.grid(_delimited(text, finder.separator(text) or ","))
    found = list(islice(rows, MAX_ITEMS + 1))
    if len(found) > MAX_ITEMS:
        raise TooLarge(f"The file has more than {MAX_ITEMS:,} rows, which is the limit. Split it.")
    if not found:
        raise Invalid("The file has no rows to read.")
    if missing := [header for header in chosen.values() if header not in headers]:
        raise Invalid(f"--column: the file has no column '{missing[0]}'. It has: {some(headers.values())}.")
    return Table(headers, finder.columns(headers, found), found)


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
