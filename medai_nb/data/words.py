"""Headings, names and cells as words. A rule matches whole words, never a part of one."""

import re
from functools import lru_cache

import pandas as pd

# What people write for "not recorded".
MISSING = frozenset({"", "na", "nan", "null", "unknown", "unk", "missing", "notrecorded", "notavailable"})

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")


def plain(text: object) -> str:
    """A cell without its case, spaces and punctuation."""
    return "" if pd.isna(text) else re.sub(r"[\W_]", "", str(text).casefold())


@lru_cache(maxsize=4096)
def words(text: str) -> tuple[str, ...]:
    """`CT_NonCOVID2` is ct, non, covid and 2."""
    return tuple(word.casefold() for word in _WORD.findall(text))


def is_missing(cells: pd.Series) -> pd.Series:
    """Empty, `NA`, `?` and the like. A lone plus or minus is an answer."""
    return cells.isin([cell for cell in cells.unique() if plain(cell) in MISSING and cell not in ("+", "-")])
