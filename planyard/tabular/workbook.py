"""The one sheet of an xlsx file that holds the table."""

import io
import re
import zipfile
from collections.abc import Iterator
from itertools import islice

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from models.batches import MAX_ITEMS
from planyard.errors import Invalid, TooLarge
from planyard.tabular.headers import HEADER_ROWS, HeaderFinder
from planyard.tabular.rows import cell_text, some

_LARGEST_UNZIPPED, _MOST_CELLS = 1024**3, 60_000_000


def sheet_lines(data: bytes, finder: HeaderFinder, wanted: str | None) -> Iterator[list[str]]:
    def lines(name: str) -> Iterator[list[str]]:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        return ([cell_text(cell) for cell in row] for row in (sheet.iter_rows() if sheet.height else ()))

    try:
        _refuse_if_huge(data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if wanted and wanted not in book.sheet_names:
            raise Invalid(f"--sheet: there is no '{wanted}'. The sheets are: {some(book.sheet_names)}.")
        names = (
            [wanted]
            if wanted
            else [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        )
        if len(names) > 1:
            names = [
                name for name in names if any(finder.score(row)[0] for row in islice(lines(name), HEADER_ROWS))
            ] or names[:1]
        if len(names) > 1:
            raise Invalid(f"The sheets {some(names)} could each be the table. Choose with --sheet NAME.")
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
