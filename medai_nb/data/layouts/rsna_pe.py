"""The RSNA STR Pulmonary Embolism layout: train.csv, test.csv and {train,test}/<study>/<series>/<slice>.dcm."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from medai_nb.data.exams import Exams, assemble_exams, per_exam
from medai_nb.data.layouts import patient_columns, require_patient_columns
from medai_nb.data.scans import Scan
from medai_nb.data.tables import Table, find_table, read_table
from medai_nb.errors import DataError, first_few
from medai_nb.parameters import Settings

UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
SLICE_LABEL = "pe_present_on_image"


@dataclass(frozen=True)
class TestExams:
    exams: Exams
    ids: list[str]  # the rows that the submission must have, in order

    @property
    def scans(self) -> list[Scan]:
        return [self.exams.scan(exam) for exam in range(len(self.exams))]


def is_competition(table: Table) -> bool:
    return all(table.find(name) for name in (*UIDS, SLICE_LABEL))


def read_train(folder: Path, table: Table, label_names: Sequence[str], settings: Settings) -> Exams:
    rows = _slice_rows(folder / "train", table).assign(**patient_columns(table, settings))
    require_patient_columns(rows, table, settings)
    rows["label"] = table.flags(table.column(SLICE_LABEL))
    flags = pd.DataFrame({name: table.flags(table.column(name)) for name in label_names})
    labels = per_exam(flags.assign(exam=rows["exam"]), label_names)
    return assemble_exams(rows, settings.machine, slice_label=SLICE_LABEL, labels=labels, competition=True)


def read_test(folder: Path, exam_labels: Sequence[str], settings: Settings) -> TestExams | None:
    """None if there is no test.csv."""
    file = find_table(folder, "test")
    if file is None:
        return None
    rows = _slice_rows(folder / "test", read_table(file))
    return TestExams(assemble_exams(rows, settings.machine), submission_ids(folder, rows, exam_labels))


def submission_ids(folder: Path, rows: pd.DataFrame, exam_labels: Sequence[str]) -> list[str]:
    """Those of sample_submission.csv, checked against the test slices now rather than after training."""
    ids = [f"{exam}_{name}" for exam in rows["exam"].unique() for name in exam_labels] + list(rows["id"])
    file = find_table(folder, "sample_submission")
    if file is None:
        return ids
    sample = read_table(file)
    wanted = sample.text(sample.column("id"), unique=True).tolist()
    if unknown := sorted(set(wanted) - set(ids)):
        raise DataError(f"{file.name} asks for ids that the test table lacks: {first_few(unknown)}.")
    return wanted


def submission_table(predictions: pd.DataFrame, exam_labels: Sequence[str], ids: Sequence[str] = ()) -> pd.DataFrame:
    """Predictions with a row per slice as `id,label`: nine rows per exam and one per slice, or just `ids`."""
    exams = predictions.drop_duplicates("exam")
    parts = [pd.Series(exams[f"p_{name}"].to_numpy(), exams["exam"] + f"_{name}") for name in exam_labels]
    labels = pd.concat([*parts, predictions.set_index("id")[f"p_{SLICE_LABEL}"]])
    return (labels.loc[list(ids)] if ids else labels).rename_axis("id").reset_index(name="label")


def _slice_rows(folder: Path, table: Table) -> pd.DataFrame:
    study, series, name = (pd.Series(table.text(table.column(uid), unique=uid == UIDS[2])) for uid in UIDS)
    for uid, cells in zip(UIDS, (study, series, name), strict=True):
        odd = ~cells.str.fullmatch(r"\w[\w.-]*").to_numpy(bool)
        if odd.any():
            raise DataError(f"{table.path.name}, row {first_few(table.frame.index[odd])}: {uid} is not an id.")
    name = name.str.removesuffix(".dcm")
    return pd.DataFrame({"exam": study, "id": name, "path": f"{folder}/" + study + "/" + series + "/" + name + ".dcm"})
