"""Writing a table as CSV, xlsx, JSON or JSON Lines, in constant memory. Text never becomes a formula."""

import csv
import io
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice
from typing import IO, Any, Literal

lazy import xlsxwriter  # slow to import, and seldom needed

from models.fields import Json, decimal_string
from planyard.text import printable

Format = Literal["csv", "xlsx", "json", "jsonl"]

MEDIA_TYPES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "json": "application/json",
    "jsonl": "application/jsonl",
}
_ROWS_PER_CHUNK = 500
_AS_IT_IS = {int, float, type(None)}
_SHEET_ROWS, _CELL_CHARACTERS = 1_048_575, 32_767


def write_table(
    format: Format,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    bom: bool = True,
    trailer: Callable[[], Json] = dict,
) -> Iterator[bytes]:
    """Without the `bom`, Excel would not take a CSV file for UTF-8. `trailer` gives JSON's other members."""
    if format == "xlsx":
        yield from _xlsx(columns, rows)
        return
    lines = (
        _csv(chain([columns], rows), bom)
        if format == "csv"
        else _json(columns, rows, trailer if format == "json" else None)
    )
    while chunk := "".join(islice(lines, _ROWS_PER_CHUNK)):
        yield chunk.encode()


def stream_file(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(1 << 16), b"")


def spooled(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Produce it all now, on disk: faults then come before the response, and a slow reader holds no connection."""
    with ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        file.writelines(chunks)
        keep_open = stack.pop_all()

    def read() -> Iterator[bytes]:
        with keep_open:
            yield from stream_file(file)

    return read()


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return decimal_string(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def _cell(value: object) -> str:
    if isinstance(value, list):
        value = "\n".join(map(str, value))
    elif isinstance(value, dict):
        value = json.dumps(value, ensure_ascii=False)
    return printable(value) if isinstance(value, str) else "" if value is None else str(_plain(value))


def _inert(value: object) -> str:
    text = _cell(value)
    return f"'{text}" if isinstance(value, str | list) and text.lstrip()[:1] in ("=", "+", "-", "@") else text


def _csv(rows: Iterable[Sequence[object]], bom: bool) -> Iterator[str]:
    # Exports repeat a few names millions of times.
    remembered = lru_cache(4096)(_inert)
    buffer = io.StringIO()
    buffer.write("\ufeff" * bom)
    writer = csv.writer(buffer)
    for row in rows:
        writer.writerow(
            [
                value
                if (kind := type(value)) in _AS_IT_IS
                else decimal_string(value)
                if isinstance(value, Decimal)
                else remembered(value)
                if kind is str
                else _inert(value)
                for value in row
            ]
        )
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def _json(
    columns: Sequence[str], rows: Iterable[Sequence[object]], trailer: Callable[[], Json] | None
) -> Iterator[str]:
    encode = json.JSONEncoder(default=_plain).encode
    if trailer:
        yield '{"items": [\n'
    for position, row in enumerate(rows):
        yield f"{',' if trailer and position else ''}{encode(dict(zip(columns, row, strict=True)))}\n"
    if trailer:
        yield "]" + "".join(f", {encode(name)}: {encode(value)}" for name, value in trailer().items()) + "}\n"


def _xlsx(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    with tempfile.TemporaryFile() as file:
        with xlsxwriter.Workbook(file, {"constant_memory": True, "remove_timezone": True, "use_zip64": True}) as book:
            bold, day, moment = (
                book.add_format(style)
                for style in ({"bold": True}, {"num_format": "yyyy-mm-dd"}, {"num_format": "yyyy-mm-dd hh:mm:ss"})
            )

            def add_sheet() -> Any:
                sheet = book.add_worksheet()
                sheet.set_column(0, len(columns) - 1, 18)
                sheet.freeze_panes(1, 0)
                for place, name in enumerate(columns):
                    sheet.write_string(0, place, name, bold)
                return sheet

            sheet = add_sheet()
            for position, row in enumerate(rows):
                if position and not position % _SHEET_ROWS:
                    sheet = add_sheet()
                for place, value in enumerate(row):
                    at = (position % _SHEET_ROWS + 1, place)
                    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
                        sheet.write_number(*at, value)
                    elif isinstance(value, date):
                        sheet.write_datetime(*at, value, moment if isinstance(value, datetime) else day)
                    elif text := _cell(value)[:_CELL_CHARACTERS]:
                        # The writer takes `<r>...</r>` for markup of its own, and would not escape it.
                        sheet.write_string(*at, f"{text} " if text.startswith("<r>") else text)
        yield from stream_file(file)
