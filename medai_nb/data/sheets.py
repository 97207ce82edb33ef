"""Turn a CSV or Excel file into a frame of strings, whatever lies around the table in it."""

import csv
import io
import re
import warnings
from collections import Counter
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from medai_nb.data.inputs import read_bytes
from medai_nb.errors import DataError, DataWarning, first_few

_SEPARATORS = "\t;,|"  # the first wins a tie: commas also occur in decimals and titles
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 20
_HINT_OR_COMMENT = re.compile("sep=|# ")
_FEWEST_TITLE_WORDS = 3  # two could be a heading, such as "image id"
_ZIP_SIGNATURE = b"PK\x03\x04"
_OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"


def read_sheet(path: Path) -> pd.DataFrame:
    """The table in a file, with named columns, indexed by the row numbers that a spreadsheet shows."""
    data = read_bytes(path)
    if data.startswith(_OLD_OFFICE_SIGNATURE):
        raise DataError(f"{path} is an old (.xls) or password-protected workbook. Save it as plain .xlsx or CSV.")
    grid = _workbook_grid(path, data) if data.startswith(_ZIP_SIGNATURE) else _text_grid(path, data)
    grid.index = pd.RangeIndex(1, len(grid) + 1)
    return _cut_out_table(path, grid)


def _text_grid(path: Path, data: bytes) -> pd.DataFrame:
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup if data else ""
    if not text or text.isspace():
        return pd.DataFrame()
    if "\0" in text:
        raise DataError(f"{path} is not a text table. Save it as CSV (UTF-8) or .xlsx.")
    try:
        samples = {separator: _sample_rows(text, separator) for separator in _SEPARATORS}
        separator = _best_separator(samples)
        grid = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            header=None,
            names=range(max(map(len, samples[separator]))),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        raise DataError(f"{path} has an unclosed quote or a row with too many cells ({cause}).") from error
    # Stripping tens of millions of cells takes seconds, and large machine-written files never need it.
    may_have_spaces = not text.isascii() or any(mark in text for mark in ' \t"' if mark != separator)
    return grid.apply(_stripped) if may_have_spaces else grid


def _sample_rows(text: str, separator: str) -> list[list[str]]:
    lines = io.StringIO(text[:_SAMPLE_CHARACTERS], newline="")
    try:
        return list(islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), _SAMPLE_ROWS))
    except csv.Error:  # under the wrong separator, a quote can swallow the rest of the file
        return [[""]]


def _best_separator(samples: dict[str, list[list[str]]]) -> str:
    shares = {separator: _share_split_alike(rows) for separator, rows in samples.items()}
    return max(shares, key=shares.__getitem__) if any(shares.values()) else ","


def _share_split_alike(rows: list[list[str]]) -> float:
    """The share of rows that a separator splits into the same number of cells; 0 if it splits just a stray one."""
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    count, whole = widths.total(), widths.pop(1, 0)
    if not widths or (widths.total() == 1 and whole > 1):
        return 0
    return max(widths.values()) / count


def _stripped(cells: pd.Series) -> pd.Series:
    return pd.Series(list(map(_tidy, cells.to_numpy())), index=cells.index, dtype=object)


def _tidy(cell: str) -> str:
    """Two labels that look the same must be the same."""
    return cell.strip().replace("\N{NO-BREAK SPACE}", " ")


def _workbook_grid(path: Path, data: bytes) -> pd.DataFrame:
    import openpyxl  # slow to import, and most tables are CSV

    try:
        workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = {sheet.title: _sheet_rows(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}
    except Exception as error:  # a damaged workbook fails in the zip, XML or Excel layer, each with its own types
        raise DataError(f"{path} is damaged or is not an Excel workbook. Save it again as .xlsx or CSV.") from error
    filled = [title for title, rows in sheets.items() if any(map(any, rows))]
    if not filled:
        return pd.DataFrame()
    # A cover sheet of notes has one column; a table seldom has.
    tables = [title for title in filled if any(sum(map(bool, row)) > 1 for row in sheets[title])] or filled
    if len(tables) > 1:
        message = f"{path} has several sheets with tables ({first_few(tables)}); only {tables[0]!r} is read."
        warnings.warn(message, DataWarning, stacklevel=4)
    rows = sheets[tables[0]]
    width = max(map(len, rows))
    return pd.DataFrame([row + [""] * (width - len(row)) for row in rows], dtype=object)


def _sheet_rows(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    return [[_cell_text(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows()]


def _cell_text(value: object, number_format: str | None) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and float(value).is_integer():
        is_zero_padded = set(number_format or "") == {"0"}  # the id 007 is stored as 7 with the format 000
        return str(int(value)).zfill(len(number_format or "") if is_zero_padded else 0)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return _tidy(str(value))


def _cut_out_table(path: Path, grid: pd.DataFrame) -> pd.DataFrame:
    grid = _without_blank_rows(grid)
    if grid.empty:
        raise DataError(f"{path} is empty.")
    grid = _without_preamble(grid)
    place = _header_place(grid.head(_SAMPLE_ROWS))
    header, body = grid.iloc[place], grid.iloc[place + 1 :]
    body = body[[column for column in grid if header[column] or (body[column] != "").any()]]
    _refuse_overflow(path, header, body)
    body.columns = pd.Index([" ".join(header[column].split()) or f"column {int(column) + 1}" for column in body])
    repeated = body.columns[body.columns.duplicated()].unique()
    if len(repeated):
        raise DataError(f"{path}, row {header.name}: several columns are named {first_few(map(repr, repeated))}.")
    return body


def _without_blank_rows(grid: pd.DataFrame) -> pd.DataFrame:
    blank = np.arange(len(grid))
    for column in grid:
        blank = blank[grid[column].to_numpy()[blank] == ""]
    return grid.drop(grid.index[blank]) if len(blank) else grid


def _without_preamble(grid: pd.DataFrame) -> pd.DataFrame:
    """Drop leading lines that are known by their words: above a single column, their width would not tell."""
    while len(grid) > 1 and not any(grid.iloc[0, 1:]):
        line = str(grid.iat[0, 0])
        is_set_apart = grid.index[1] - grid.index[0] > 1
        if not (_HINT_OR_COMMENT.match(line) or (is_set_apart and len(line.split()) >= _FEWEST_TITLE_WORDS)):
            break
        grid = grid.iloc[1:]
    return grid


def _header_place(top: pd.DataFrame) -> int:
    """The first row that is not a title. Titles are much narrower than the table, or narrower and set apart."""
    filled = top.to_numpy() != ""
    widths = filled.sum(axis=1)
    widest = widths.max()
    set_apart = np.append(np.diff(top.index) > 1, False)
    for place, width in enumerate(widths):
        lacks_only_first_name = width == widest - 1 and not filled[place, filled.any(axis=0).argmax()]
        is_comment = str(top.iat[place, 0]).startswith("#")
        is_title = 2 * width <= widest or (width < widest and (set_apart[place] or is_comment))
        if lacks_only_first_name or not is_title:  # pandas leaves its index column unnamed
            return place
    return 0


def _refuse_overflow(path: Path, header: pd.Series, body: pd.DataFrame) -> None:
    """In a text file, a cell beyond the last heading means that an unquoted separator has shifted its row."""
    last_named = np.flatnonzero(header.to_numpy() != "")[-1]
    beyond = body[[column for column in body if int(column) > last_named]]
    if beyond.shape[1] and path.suffix.lower() not in (".xlsx", ".xlsm"):
        rows = first_few(body.index[(beyond != "").any(axis=1)])
        raise DataError(
            f"{path}, row {rows}: more cells than the header (row {header.name}) has names. "
            "Name every column, and put quotes around cells that contain the separator."
        )
