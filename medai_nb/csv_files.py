"""The tables that this package writes. Text in them stays text, also in a spreadsheet."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from medai_nb.errors import SettingsError
from medai_nb.files import atomic

EXCEL_ROWS = 1_048_576
# What a spreadsheet would run: anything after = or @, and anything but a number or more signs after + or -.
_FORMULA = r"'*(?:[=@\t\r]|[+-](?![+-]*$|\d+\.?\d*$))"


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_table(path, [table])


def write_table(path: Path, parts: Iterable[pd.DataFrame], exact: bool = False) -> int:
    """Write the parts as they come, as CSV or by the name as .xlsx or .tsv. Returns the number of rows.

    In CSV, text that a spreadsheet would run gets an apostrophe in front, unless the file must be `exact`.
    """
    count, suffix = 0, path.suffix.lower()
    with atomic(path) as temporary:
        if suffix == ".xlsx":
            return _write_workbook(temporary, parts)
        with temporary.open("w", encoding="utf-8", newline="") as file:
            for number, part in enumerate(parts):
                shown = part if exact else _replace_in_text(part, f"^(?={_FORMULA})", "'")
                separator = "\t" if suffix == ".tsv" else ","
                shown.to_csv(file, sep=separator, index=False, header=number == 0, lineterminator="\n")
                count += len(part)
    return count


def read_csv(path: Path) -> pd.DataFrame:
    """A table from `write_csv`, as it was before."""
    table = pd.read_csv(path, dtype={"id": str, "exam": str}, keep_default_na=False)
    return _replace_in_text(table, f"^'(?={_FORMULA})", "")


def _replace_in_text(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    compiled = re.compile(pattern)

    def replace(cell: Any) -> Any:
        return compiled.sub(replacement, cell) if isinstance(cell, str) and cell[:1] in "'=@+-\t\r" else cell

    table = table.copy(deep=False)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(replace)
    return table.rename(columns=replace)


def _write_workbook(path: Path, parts: Iterable[pd.DataFrame]) -> int:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    workbook = Workbook(write_only=True)
    sheet, count = workbook.create_sheet(), 0

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", value))
        text.data_type = "s"  # openpyxl takes text that starts with = for a formula
        return text

    for count, row in enumerate(_rows(parts)):
        if count == EXCEL_ROWS:
            raise SettingsError(f"A workbook holds at most {EXCEL_ROWS:,} rows. Write a .csv file.")
        sheet.append([cell(value) for value in row])
    workbook.save(path)
    return count


def _rows(parts: Iterable[pd.DataFrame]) -> Iterator[Iterable[Any]]:
    for number, part in enumerate(parts):
        if number == 0:
            yield part.columns
        yield from part.itertuples(index=False)
