"""Any metadata column, as numbers or as categories."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.data.labels import tidy
from medai_nb.data.metadata import COLUMNS, SEXES, UNKNOWN, as_table, plain
from medai_nb.data.tables import Table
from medai_nb.errors import first_few, warn

PREFIX = "fact:"  # keeps a user's column, such as `width`, apart from ours
_SEXES = {word: sex for sex, words in SEXES.items() for word in words.split()}


def read_fact(table: Table, column: str, numeric: bool | None = None) -> np.ndarray:
    """Floats with NaN, or lower-case words with "", where unknown.

    By default a column of mostly numbers must be all numbers: one `45y` would else turn ages into categories.
    """
    cells = table.frame[column]
    cells = cells.mask(cells.map(plain).isin(set(UNKNOWN) - {"other", "none"}) & (cells != "+"), "")
    if numeric is None:
        numeric = cells[cells != ""].str.fullmatch(r"[-+\N{MINUS SIGN}]?[\d.,]+([eE][-+]?\d+)?").mean() > 0.5
    if numeric:
        return replace(table, frame=cells.to_frame()).numbers(column, allow_empty=True)
    words = tidy(cells.reset_index(drop=True)).str.casefold()
    return (words.replace(_SEXES) if plain(column) in COLUMNS["sex"] else words).to_numpy(object)


def read_facts(metadata: pd.DataFrame, facts: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """A model's facts from a table in memory. What the table lacks counts as unknown, with a warning."""
    table, found, doubts = as_table(metadata), {}, []
    for fact in facts:
        name = fact["name"]
        others = next((names for names in COLUMNS.values() if plain(name) in map(plain, names)), ())
        if not (column := table.find(name, *others)):
            doubts.append(f"there is no {name}")
            continue
        found[PREFIX + name] = values = read_fact(table, column, numeric="values" not in fact)
        if "values" in fact and (new := sorted(set(values) - {"", *fact["values"]})):
            doubts.append(f"the model has not learnt {name} = {first_few(new, 3)}")
    if doubts:
        warn(f"In the metadata, {'; '.join(doubts)}. That counts as unknown.")
    return pd.DataFrame(found, index=range(len(metadata)))
