"""The cells of an Excel workbook, old or new, as the text that a spreadsheet shows."""

import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

from medai_nb.errors import DataError, DataWarning, first_few
from medai_nb.io.paths import MAX_TABLE_BYTES

MAX_WORKBOOK_CELLS = 5_000_000
_XLSX_SIGNATURE = b"PK\x03\x04"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"  # a password-protected .xlsx starts like this too

Rows = Iterable[list[str]]


def is_workbook(data: bytes) -> bool:
    return data.startswith((_XLSX_SIGNATURE, _XLS_SIGNATURE))


def workbook_rows(path: Path, data: bytes) -> list[list[str]]:
    """The first visible sheet with a table, in rows of equal length."""
    try:
        visible = _xls_sheets(data) if data.startswith(_XLS_SIGNATURE) else _xlsx_sheets(path, data)
        sheets = {title: _within_limit(path, rows) for title, rows in visible}
    except DataError:
        raise
    except Exception as error:  # a damaged workbook fails in the zip, XML or Excel layer, each with its own types
        raise DataError(
            f"{path} is damaged, has a password, or is not an Excel workbook. Save it again as .xlsx or CSV."
        ) from error
    filled = [title for title, rows in sheets.items() if any(map(any, rows))]
    if not filled:
        return []
    # A cover sheet of notes has one column; a table seldom has.
    tables = [title for title in filled if any(sum(map(bool, row)) > 1 for row in sheets[title])] or filled
    if len(tables) > 1:
        message = f"{path} has several sheets with tables ({first_few(tables)}); only {tables[0]!r} is read."
        warnings.warn(message, DataWarning, stacklevel=4)
    rows = sheets[tables[0]]
    width = max(map(len, rows))
    return [row + [""] * (width - len(row)) for row in rows]


def _within_limit(path: Path, rows: Rows) -> list[list[str]]:
    """Empty cells count too: a small file with one cell in the far corner stands for billions of them."""
    kept, width = [], 1
    for row in rows:
        kept.append(row)
        width = max(width, len(row))
        if len(kept) * width > MAX_WORKBOOK_CELLS:
            raise DataError(
                f"{path} has a sheet over the limit of {MAX_WORKBOOK_CELLS:,} cells. "
                "Delete stray cells far from the table, or save it as CSV."
            )
    return kept


def _xlsx_sheets(path: Path, data: bytes) -> Iterator[tuple[str, Rows]]:
    import openpyxl  # slow to import, and most tables are CSV

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
            raise DataError(f"{path} unpacks to more than the limit of {MAX_TABLE_BYTES // 10**6} MB. Save it as CSV.")
        if member := archive.testzip():  # reads piece by piece, so it safely finds a size that was understated
            raise zipfile.BadZipFile(member)
    for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
            yield sheet.title, map(_xlsx_row, sheet.iter_rows())


def _xlsx_row(cells: Iterable[Any]) -> list[str]:
    return ["" if cell.value is None else _cell_text(cell.value, cell.number_format) for cell in cells]


def _xls_sheets(data: bytes) -> Iterator[tuple[str, Rows]]:
    import xlrd

    book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO())

    def shown(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_NUMBER:
            style = book.format_map[book.xf_list[cell.xf_index].format_key]
            return _cell_text(cell.value, style.format_str)
        if cell.ctype == xlrd.XL_CELL_DATE:
            return _cell_text(xlrd.xldate_as_datetime(cell.value, book.datemode))
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return _cell_text(bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value)

    for sheet in book.sheets():
        if not sheet.visibility:
            yield sheet.name, (list(map(shown, row)) for row in sheet.get_rows())


def _cell_text(value: object, number_format: str | None = None) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        is_zero_padded = set(number_format or "") == {"0"}  # the id 007 is stored as 7 with the format 000
        return str(int(value)).zfill(len(number_format or "") if is_zero_padded else 0)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)
