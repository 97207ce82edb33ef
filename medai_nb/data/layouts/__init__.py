"""One reader per way of laying data out. After these, nothing knows which table the data came from."""

import numpy as np
import pandas as pd

from medai_nb.data.tables import Table
from medai_nb.parameters import Settings

PATIENT_COLUMNS = ("patient_id", "patient", "subject_id", "subject")


def patient_columns(table: Table, settings: Settings) -> dict[str, np.ndarray]:
    """Each row's `patient` (empty where unknown) and, with fold_column, `split`, as far as this table has them."""
    columns = {}
    if patient := table.find(settings.group_column) if settings.group_column else table.find(*PATIENT_COLUMNS):
        columns["patient"] = table.frame[patient].to_numpy()
    if settings.fold_column and (split := table.find(settings.fold_column)):
        columns["split"] = table.text(split)
    return columns


def require_patient_columns(rows: pd.DataFrame, table: Table, settings: Settings) -> None:
    """Stop if a column that the user named was in none of the tables that made up `rows`."""
    for parameter, column in (("group_column", "patient"), ("fold_column", "split")):
        if getattr(settings, parameter) and column not in rows:
            table.column(getattr(settings, parameter), parameter=parameter)  # raises, and lists the columns
