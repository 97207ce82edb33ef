"""Turn a CSV or Excel file into a frame of strings, whatever lies around the table in it."""

import csv
import io
import math
import re
import unicodedata
import warnings
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from medai_nb.errors import DataError, DataWarning, first_few
from medai_nb.io.paths import read_table_bytes, without_extension
from medai_nb.io.workbooks import is_workbook, workbook_rows

MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 50_000_000
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "cp932"]  # the last is Shift JIS
_SEPARATORS = "\t;,|"  # the first wins a tie: commas also occur in decimals and titles
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 20
_HINT_OR_COMMENT = re.compile("sep=|# ")
_FEWEST_TITLE_WORDS = 3  # two could be a heading, such as "image id"
_LONG_CELL = 10_000
_QUOTED_OR_BARE_CELL = re.compile(rf'"(?:[^"]++|"")*+"?|[^"\r\n{_SEPARATORS}]++')
_CODE_FENCE = re.compile(r"(?<![^\r\n])```\w*[ \t]*(?![^\r\n])")  # comes along with a table copied from a web page
_SUMMARY = re.compile(r"((grand |sub)?totals?|totale|sum|summe|gesamt|mean|average|итого|всего|合計|合计)\W*", re.I)
_NOTE = re.compile(r"[*†‡]|# |(notes?|sources?)\s*:|\(\d+ rows?\b", re.I)


def read_sheet(path: Path) -> pd.DataFrame:
    """The table in a file, with named columns, indexed by the row numbers that a spreadsheet shows."""
    data = read_table_bytes(path)
    if is_workbook(data):
        grid = pd.DataFrame([list(map(_tidy, row)) for row in workbook_rows(path, data)], dtype=object)
    else:
        grid = _text_grid(path, _decoded(path, data))
    grid.index = pd.RangeIndex(1, len(grid) + 1)
    return _cut_out_table(path, grid)


def _decoded(path: Path, data: bytes) -> str:
    # A table repeats a few short words, which can look messy in the right encoding too. So valid Unicode comes first.
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    reading = min(readings, key=lambda one: not (one.bom or "utf_8" in one.could_be_from_charset), default=None)
    if reading is None or "\0" in (text := str(reading)):
        raise DataError(f"{path} is not a text table. Save it as CSV (UTF-8) or .xlsx.")
    if not (reading.bom or "utf_8" in reading.could_be_from_charset):
        message = f"{path} does not state its encoding, and is read as {reading.encoding}."
        warnings.warn(f"{message} If names look garbled, save it as UTF-8.", DataWarning, stacklevel=4)
    return text


def _text_grid(path: Path, text: str) -> pd.DataFrame:
    text = _CODE_FENCE.sub("", text) if "```" in text else text
    if not text or text.isspace():
        return pd.DataFrame()
    sample = _QUOTED_OR_BARE_CELL.sub(_shortened, text[:_SAMPLE_CHARACTERS])
    samples = {separator: _sample_rows(sample, separator) for separator in _SEPARATORS}
    separator = _best_separator(samples)
    width = max(map(len, samples[separator]))
    _check_size(path, max(text.count("\n"), text.count("\r")), width)
    try:
        grid = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            header=None,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        raise DataError(f"{path} has an unclosed quote or a row with too many cells ({cause}).") from error
    # Stripping tens of millions of cells takes seconds, and large machine-written files never need it.
    may_have_spaces = not text.isascii() or any(mark in text for mark in ' \t"' if mark != separator)
    return grid.apply(_stripped) if may_have_spaces else grid


def _check_size(path: Path, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise DataError(
            f"{path} has {rows:,} rows of {columns:,} columns, over the limit of "
            f"{MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells."
        )


def _shortened(cell: re.Match[str]) -> str:
    """The csv module refuses a cell of a few thousand boxes, and its limit can only be raised for everyone."""
    return cell[0] if len(cell[0]) < _LONG_CELL else "long"


def _sample_rows(text: str, separator: str) -> list[list[str]]:
    lines = io.StringIO(text, newline="")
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
    return unicodedata.normalize("NFC", cell.strip().replace("\N{NO-BREAK SPACE}", " "))


def _cut_out_table(path: Path, grid: pd.DataFrame) -> pd.DataFrame:
    grid = _without_blank_rows(grid)
    if grid.empty:
        raise DataError(f"{path} is empty.")
    grid = _without_preamble(grid)
    place = _header_place(grid.head(_SAMPLE_ROWS))
    header, body = grid.iloc[place], _without_closing_rows(path, grid.iloc[place + 1 :])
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


def _without_closing_rows(path: Path, body: pd.DataFrame) -> pd.DataFrame:
    """Drop totals and footnotes. They are judged against the rows above, so a class named "total" stays."""
    tail = body.tail(_SAMPLE_ROWS)
    rows, end = tail.to_numpy(), len(tail)
    while end > 1 and _is_closing_row(rows[end - 1], rows[: end - 1], tail.index[end - 1] - tail.index[end - 2] > 1):
        end -= 1
    if end == len(tail):
        return body
    message = f"{path}, row {first_few(tail.index[end:])}: left out as a total or a note below the table."
    warnings.warn(message, DataWarning, stacklevel=5)
    return body.iloc[: end - len(tail)]


def _is_closing_row(row: np.ndarray, above: np.ndarray, is_set_apart: bool) -> bool:
    column = int((row != "").argmax())
    opening, others, usual = row[column], [cell for cell in row[column + 1 :] if cell], above[0, column]
    if _SUMMARY.fullmatch(opening):
        return opening not in above[:, column] and not any(cell[0].isalpha() for cell in others)
    if _NOTE.match(opening):
        return not _NOTE.match(usual)
    is_file = without_extension(opening) != opening
    is_sentence = len(opening.split()) >= _FEWEST_TITLE_WORDS and not others and not is_file
    is_unlike_data = len(row) > 1 and sum(" " in cell for cell in above[:, column]) * 2 < len(above)
    return is_sentence and (is_set_apart or is_unlike_data)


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
    if beyond.shape[1] and path.suffix.lower() not in (".xlsx", ".xlsm", ".xls"):
        rows = first_few(body.index[(beyond != "").any(axis=1)])
        raise DataError(
            f"{path}, row {rows}: more cells than the header (row {header.name}) has names. "
            "Name every column, and put quotes around cells that contain the separator."
        )
