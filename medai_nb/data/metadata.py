"""Age, sex and body site, from the spellings of the skin data sets to one vocabulary."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.tables import Table
from medai_nb.errors import DataError, first_few, suggest

OLDEST = 120
COLUMNS = {
    "age": ("age", "age_approx"),
    "sex": ("sex", "gender"),
    "site": ("anatom_site_general_challenge", "anatom_site_general", "localization", "region", "site"),
    "skin_type": ("skin_type", "fitzpatrick", "fitspatrick", "fitzpatrick_skin_type"),  # PAD-UFES-20 spells it so
}
SEXES = {"female": "f woman", "male": "m man"}
SITES = {
    "head/neck": "head neck face scalp ear nose lip",
    "upper extremity": "arm forearm hand",
    "lower extremity": "leg thigh foot",
    "torso": "trunk back chest abdomen anteriortorso posteriortorso lateraltorso",
    "palms/soles": "acral palm sole",
    "oral/genital": "oral genital",
}
SKIN_TYPES = {"1": "i 10", "2": "ii 20", "3": "iii 30", "4": "iv 40", "5": "v 50", "6": "vi 60"}  # 10 is "1.0"
UNKNOWN = ("", "unknown", "unk", "na", "nan", "none", "null", "other")


def plain(text: object) -> str:
    """A cell without its case, spaces and punctuation."""
    return "" if pd.isna(text) else re.sub(r"[\W_]", "", str(text).casefold())


def standard_words(cells: pd.Series, vocabulary: dict[str, str], unknown: str | None = "") -> pd.Series:
    """Each cell as a key of `vocabulary`, whose values list other spellings. Anything else is named, with its row."""
    spellings = {spelling: name for name, others in vocabulary.items() for spelling in (plain(name), *others.split())}
    words = cells.map(plain).map(dict.fromkeys(UNKNOWN, unknown) | spellings)
    if words.isna().any():
        wrong = cells[words.isna()]
        found = first_few(f"row {row} has {cell!r}" for row, cell in wrong.items())
        raise DataError(f"In column {cells.name!r}, {found}. {suggest(str(wrong.iloc[0]), vocabulary)}")
    return words.astype(str)


def read_metadata(table: Table) -> pd.DataFrame:
    """age (NaN if unknown), and sex, site and skin_type ("" if unknown), whichever of them the table has."""
    found = {name: table.find(*spellings) for name, spellings in COLUMNS.items()}
    cells = {
        name: table.frame[column] if column else pd.Series("", table.frame.index) for name, column in found.items()
    }
    known = cells["age"].where(~cells["age"].map(plain).isin(UNKNOWN), "")
    ages = Table(table.path, known.to_frame(found["age"] or "age")).numbers(found["age"] or "age", allow_empty=True)
    try:
        if (impossible := (ages < 0) | (ages > OLDEST)).any():
            rows = first_few(f"row {row} has {age}" for row, age in known[impossible].items())
            raise DataError(f"An age lies between 0 and {OLDEST}, but {rows}.")
        vocabularies = {"sex": SEXES, "site": SITES, "skin_type": SKIN_TYPES}
        return pd.DataFrame(
            {"age": ages} | {name: standard_words(cells[name], words) for name, words in vocabularies.items()}
        )
    except DataError as error:
        raise DataError(f"{table.path}: {error}") from None


def as_table(frame: pd.DataFrame) -> Table:
    """A table in memory, as if it had been read from a file."""
    cells = frame.astype(object).where(frame.notna(), "").rename(columns=str)
    cells = cells.map(lambda cell: f"{cell:.10g}" if isinstance(cell, float) else str(cell).strip())
    return Table(Path("metadata"), cells.set_axis(np.arange(1, len(frame) + 1)))


def clean_metadata(frame: pd.DataFrame) -> pd.DataFrame:
    """`read_metadata` for a table in memory, with any of the columns in any of their spellings."""
    return read_metadata(as_table(frame)).reset_index(drop=True)
