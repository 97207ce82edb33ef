"""One reader per way of laying data out. After these, nothing knows which table the data came from."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from medai_nb.data.tables import Table
from medai_nb.errors import DataError
from medai_nb.parameters import Settings

# The more telling names come first: a plain `id` beside one of them is something else.
ID_COLUMNS = (
    *("id_code", "img_name", "image_name", "file_name", "file", "image", "image_id", "img_id", "isic_id"),
    *("path", "file_path", "image_path", "image_file", "Image Index", "id"),
)
PATIENT_COLUMNS = ("patient_id", "patient", "subject_id", "subject")


def patient_columns(table: Table, settings: Settings) -> dict[str, np.ndarray]:
    """Each row's `patient` (empty where unknown) and, with fold_column, `split`, as far as this table has them.

    `person` is the patient again. A layout may rename or link its patients, but leaves that column as it is.
    """
    columns = {}
    if patient := table.find(settings.group_column) if settings.group_column else table.find(*PATIENT_COLUMNS):
        columns["patient"] = columns["person"] = table.frame[patient].to_numpy()
    if settings.fold_column and (split := table.find(settings.fold_column)):
        columns["split"] = table.text(split)
    return columns


def require_patient_columns(rows: pd.DataFrame, table: Table, settings: Settings) -> None:
    """Stop if a column that the user named was in none of the tables that made up `rows`."""
    for parameter, column in (("group_column", "patient"), ("fold_column", "split")):
        if getattr(settings, parameter) and column not in rows:
            table.column(getattr(settings, parameter), parameter=parameter)  # raises, and lists the columns


def flag_columns(table: Table, names: Iterable[str]) -> list[str]:
    """Those of the columns that hold only 0 and 1, or are partly empty."""
    found = []
    for name in names:
        with suppress(DataError):
            if {0, 1} & set(table.flags(name, allow_empty=True)):
                found.append(name)
    return found
