"""The table that predictions for CT exams come in."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.io.scans import Scan
from medai_nb.models.saved import Spec

Opinion = tuple[np.ndarray, np.ndarray]  # one exam's probabilities: for its labels, and for its slices


def opinion_table(scans: Iterable[Scan], opinions: Iterable[Opinion], spec: Spec) -> pd.DataFrame:
    """A row per slice, like train.csv: `prediction` is the slice's 0 or 1, and each row repeats its exam's values."""
    tables = []
    for scan, (exam, slices) in zip(scans, opinions, strict=True):
        columns: dict[str, Any] = {"id": [ref.id for ref in scan.slices], "prediction": (slices > 0.5).astype(int)}
        columns[f"p_{spec['slice_label']}"] = slices
        columns |= {f"p_{name}": value for name, value in zip(spec["exam_labels"], exam, strict=True)}
        tables.append(pd.DataFrame(columns | {"exam": scan.id, "exam_prediction": int((slices > 0.5).any())}))
    return pd.concat(tables, ignore_index=True)


def table_opinions(table: pd.DataFrame, spec: Spec) -> dict[str, Opinion]:
    """The inverse of `opinion_table`, by exam id."""
    exam_columns, slice_column = [f"p_{name}" for name in spec["exam_labels"]], f"p_{spec['slice_label']}"
    return {
        name: (rows[exam_columns].to_numpy(float)[0], rows[slice_column].to_numpy(float))
        for name, rows in table.groupby("exam", sort=False)
    }
