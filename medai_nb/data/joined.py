"""A table of images, with the other tables that describe the same images, studies or patients."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.inputs import without_extension
from medai_nb.data.metadata import plain
from medai_nb.data.tables import Table, list_tables, read_tables
from medai_nb.errors import DataError, suggest

_KEY = re.compile(r"(id|uid|name|file|image|path|index|patient|subject|study|code|exam|scan|series)$")
LEAST_COVER = 0.9  # of the images, for a table to count as describing them

Column = tuple[Table, str]


def bare(cells: pd.Series) -> pd.Series:
    """Ids without an extension, or the `_image` and `_study` that Kaggle adds."""
    return cells.map(lambda cell: without_extension(re.sub("_(image|study)$", "", cell)))


class Joined:
    """Every table has a row for each image, in the first one's order. Each keeps its own file's row numbers."""

    def __init__(self, first: Table, others: Sequence[Table] = ()):
        self.tables = [first]
        for other in others:
            if aligned := next(self._alignments(other), None):
                self.tables.append(aligned)

    @property
    def columns(self) -> list[Column]:
        return [(table, name) for table in self.tables for name in table.frame.columns]

    def find(self, *candidates: str) -> Column | None:
        return next(((table, name) for table in self.tables if (name := table.find(*candidates))), None)

    def named(self, name: str, parameter: str) -> Column:
        """The column that the user named. If no table has it, the error lists the columns of them all."""
        if found := self.find(name):
            return found
        headings = pd.DataFrame(columns=list(dict.fromkeys(name for _, name in self.columns)))
        return self.tables[0], replace(self.tables[0], frame=headings).column(name, parameter=parameter)

    def _alignments(self, other: Table) -> Iterator[Table]:
        for key in filter(_is_key, other.frame.columns):
            theirs = pd.Index(bare(other.frame[key]))
            for table, name in self.columns if theirs.is_unique else ():
                # Plain numbers match by accident, unless the headings agree too.
                if _is_key(name) and (plain(name) == plain(key) or not theirs.str.isdecimal().all()):
                    places = theirs.get_indexer(bare(table.frame[name]))
                    if (places >= 0).mean() >= LEAST_COVER:
                        rows = other.frame.iloc[places].copy()
                        rows.iloc[places < 0] = ""
                        yield replace(other, frame=rows.set_axis(rows.index.where(places >= 0, 0)))


def _is_key(heading: str) -> bool:
    return bool(_KEY.search(plain(heading)))


def look_up(folder: Path, column: str, *ids: pd.Series) -> np.ndarray:
    """Each case's value in a column of any of the folder's tables, which may go by any of these kinds of id."""
    tables = read_tables(list_tables(folder))
    for table in tables:
        if found := table.find(column):
            for key, wanted in product(filter(_is_key, table.frame.columns), ids):
                values = table.frame[found].groupby(bare(table.frame[key])).first()
                if wanted.isin(values.index).all():
                    return values[wanted].to_numpy()
    names = dict.fromkeys(name for table in tables for name in table.frame.columns)
    raise DataError(f"No table in {folder} has a column {column!r} with a row for every case. {suggest(column, names)}")
