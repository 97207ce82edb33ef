"""Tables as people save them. Cells stay strings until a caller says what a column holds."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.errors import DataError, first_few, suggest
from medai_nb.io.paths import PathLike, list_entries
from medai_nb.io.sheets import read_sheet

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls"})
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FLAG_WORDS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_PROSE_STEMS = frozenset({"readme", "license", "licence", "requirements"})


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    frame: pd.DataFrame  # strings, indexed by the row number in the file

    def __len__(self) -> int:
        return len(self.frame)

    def find(self, *candidates: str) -> str | None:
        """The column of the first candidate that has one, ignoring case, spaces, underscores and hyphens."""
        for candidate in candidates:
            if candidate in self.frame.columns:
                return candidate
            matches = [name for name in self.frame.columns if _plain(name) == _plain(candidate)]
            if len(matches) > 1:
                raise DataError(f"{self.path}: {candidate!r} could be any of the columns {matches}. Rename one.")
            if matches:
                return matches[0]
        return None

    def column(self, wanted: str, *candidates: str, parameter: str = "") -> str:
        """The column that the user named, or else one of the usual names. `parameter` is where users name it."""
        names = (wanted,) if wanted else candidates
        found = self.find(*names)
        if found is not None:
            return found
        columns = list(self.frame.columns)
        hints = (suggest(name, columns) for name in names)
        sentences = [
            f"{self.path} has no column {' or '.join(map(repr, names))}.",
            f"Its columns are: {first_few(columns, 30)}.",
            next((hint for hint in hints if hint.endswith("?")), ""),
            f"Set the parameter {parameter} to the right one." if parameter else "",
        ]
        raise DataError(" ".join(filter(None, sentences)))

    def text(self, column: str, *, unique: bool = False) -> np.ndarray:
        """A column without empty cells, as an object array of str."""
        cells = self._cells(column, allow_empty=False)
        if unique and not cells.is_unique:
            repeats = cells[cells.duplicated(keep=False)]
            first = repeats.index[repeats == repeats.iloc[0]]
            others = repeats.nunique() - 1
            rest = f", and {others} more repeated" if others else ""
            raise self._fault(column, first, f"the same value{rest}, but each row needs its own")
        return cells.to_numpy(dtype=object, copy=True)

    def numbers(self, column: str, *, allow_empty: bool = False) -> np.ndarray:
        """A column as float64, with decimal points or commas. Empty cells, where allowed, are NaN."""
        cells = self._cells(column, allow_empty)
        values = self._parse(cells, _number, "a number")
        unclear = _unclear_numbers(cells.unique())
        if unclear:
            problem = f"{unclear[0]!r} may have a decimal mark or a thousands separator"
            raise self._fault(column, cells.index[cells.isin(unclear)], f"{problem}. Write 1234 or 1.2340")
        return values

    def flags(self, column: str, *, allow_empty: bool = False) -> np.ndarray:
        """A yes-or-no column as 0.0 and 1.0. Empty cells, where allowed, are NaN."""
        return self._parse(self._cells(column, allow_empty), _flag, "0 or 1 (or true/false, yes/no)")

    def _cells(self, column: str, allow_empty: bool) -> pd.Series:
        cells = self.frame[self.column(column)]
        if not allow_empty and (empty := cells.to_numpy() == "").any():
            raise self._fault(column, cells.index[empty], "empty, but a value is needed")
        return cells

    def _parse(self, cells: pd.Series, parse: Callable[[str], float], expected: str) -> np.ndarray:
        codes, distinct = pd.factorize(cells)  # long columns hold few distinct values
        values = np.array([parse(cell) for cell in distinct], dtype=np.float64)
        wrong = ~np.isfinite(values) & (distinct != "")
        if wrong.any():
            found = first_few(map(repr, distinct[wrong]), 3)
            raise self._fault(str(cells.name), cells.index[wrong[codes]], f"expected {expected}, found {found}")
        return values[codes]

    def _fault(self, column: str, rows: pd.Index, problem: str) -> DataError:
        return DataError(f"{self.path}, column {column!r}, row{'s' * (len(rows) > 1)} {first_few(rows)}: {problem}.")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", folded(name))


def folded(name: str) -> str:
    """macOS stores accents apart from their letters, and both it and Windows ignore case."""
    return unicodedata.normalize("NFKC", name).casefold()


def _number(cell: str) -> float:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else np.nan


def _flag(cell: str) -> float:
    value = _FLAG_WORDS.get(cell.casefold(), _number(cell))
    return value if value in (0, 1) else np.nan


def _unclear_numbers(cells: Iterable[str]) -> list[str]:
    """Cells such as 1,234, unless the rest of the column shows which mark is the decimal one."""
    marked = [cell for cell in cells if "," in cell or "." in cell]
    doubtful = [cell for cell in marked if _MAYBE_THOUSANDS.fullmatch(cell)]
    has_decimal_commas = any("," in cell for cell in set(marked).difference(doubtful))
    return [cell for cell in doubtful if ("." if has_decimal_commas else ",") in cell]


def read_table(path: PathLike) -> Table:
    """Read a CSV, TSV, text or Excel table."""
    return Table(Path(path), read_sheet(Path(path)))


def is_table(file: Path) -> bool:
    return file.suffix.lower() in TABLE_SUFFIXES and file.stem.lower() not in _PROSE_STEMS and file.is_file()


def list_tables(folder: PathLike) -> list[Path]:
    """The table files directly inside a folder."""
    return list(filter(is_table, (Path(entry.path) for entry in list_entries(folder))))


def find_table(folder: PathLike, *stems: str) -> Path | None:
    """The table named after the first stem that has one, in any case and format."""
    tables = list_tables(folder)
    for stem in stems:
        matches = [path for path in tables if _plain(path.stem) == _plain(stem)]
        if len(matches) > 1:
            raise DataError(f"{folder} holds {' and '.join(path.name for path in matches)}. Keep only one of them.")
        if matches:
            return matches[0]
    return None
