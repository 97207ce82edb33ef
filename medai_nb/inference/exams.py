"""The table that predictions for CT exams come in."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.data.scans import Scan
from medai_nb.errors import DataError
from medai_nb.evaluation.calibration import Calibration, calibrate_each
from medai_nb.inference.saved import Spec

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


def require_same_kind(scans: Sequence[Scan], spec: Spec) -> None:
    """Windowed pictures and Hounsfield units are different scales; a model would answer, but wrongly."""
    kinds = {True: "DICOM slices", False: "windowed pictures (PNG or JPEG)"}
    for scan in scans:
        if scan.dicom != spec["dicom"]:
            raise DataError(f"This model learnt from {kinds[spec['dicom']]}, but {scan.id} holds {kinds[scan.dicom]}.")


def calibrated(opinion: Opinion, calibration: Mapping[str, Calibration] | None) -> Opinion:
    """Only a run that `medai evaluate` has recalibrated has a calibration."""
    if not calibration:
        return opinion
    exam, slices = opinion
    return calibrate_each(exam, calibration["exam"]), calibrate_each(slices, calibration["slices"])
