"""The RSNA STR Pulmonary Embolism layout: train.csv, test.csv and {train,test}/<study>/<series>/<slice>.dcm."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.data.exams import Exams, assemble_exams, per_exam
from medai_nb.data.groups import key_columns
from medai_nb.data.joining import join_other_tables
from medai_nb.data.listing import Column, Listing
from medai_nb.data.patients import find_keys, group_parameter
from medai_nb.data.splits import UNSPLIT_TEST, find_split
from medai_nb.errors import DataError, first_few
from medai_nb.fingerprints import fingerprint
from medai_nb.io.scans import Scan
from medai_nb.io.tables import Table, find_table, list_tables, read_table
from medai_nb.parameters import Settings

UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
SLICE_LABEL = "pe_present_on_image"
FILE_COLUMNS = ("file", "file_name", "path", "file_path", "image", "image_path", "image_file", "dicom", "dicom_file")


@dataclass(frozen=True)
class TestExams:
    scans: list[Scan]
    ids: list[str]  # the rows that the submission must have, in order; empty for all
    exams: Exams | None = None  # the same scans, where a table has listed them

    @property
    def key(self) -> str:
        return fingerprint(self.exams, self.ids)


def is_competition(table: Table) -> bool:
    return all(table.find(name) for name in (*UIDS, SLICE_LABEL))


def competition_table(folder: Path, named: str = "") -> Table | None:
    """Its rows give the paths, so the two million files need not be listed."""
    files = [folder / named] if named else list_tables(folder)
    starts = (file for file in files if file.suffix.lower() != ".txt" and (named or "train" in file.stem.lower()))
    theirs = filter(is_competition, map(read_table, starts))
    return next((table for table in theirs if not table.find(*FILE_COLUMNS)), None)


def list_slices(folder: Path, table: Table) -> Listing:
    rows, everything = _slice_rows(Path("train"), table), np.arange(len(table))
    images = rows.assign(file=rows["path"], role="", typed=rows["id"])
    listing = Listing(folder, images, [Column.of(table, name, everything) for name in table.frame])
    return join_other_tables(listing, [table.path])


def with_groups_and_split(
    rows: pd.DataFrame, listing: Listing, settings: Settings, labels: Sequence[Column]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """A table of slices with its exams' key columns and split, and the parameters that would name those."""
    exam_of, firsts = pd.factorize(rows["exam"])[0], np.flatnonzero(~rows["exam"].duplicated())
    keys = find_keys(listing.only(firsts), settings.group_column, np.zeros(len(firsts)), labels)
    split, fold_column = find_split(listing, settings.fold_column)
    columns = {name: values[exam_of] for name, values in key_columns(keys, len(firsts)).items()}
    parameters = {"group_column": group_parameter(keys), "fold_column": fold_column}
    return rows.assign(split=np.where(split == UNSPLIT_TEST, "", split), **columns), parameters


def read_train(listing: Listing, label_names: Sequence[str], settings: Settings) -> Exams:
    columns = listing.all_named([SLICE_LABEL, *label_names], "label_column")
    flags = pd.DataFrame(
        {name: one.table.flags(one.name) for name, one in zip(["label", *label_names], columns, strict=True)}
    )
    rows = listing.images[["exam", "id"]].assign(
        path=f"{listing.folder}/" + listing.images["file"], label=flags["label"]
    )
    labels = per_exam(flags.assign(exam=rows["exam"]), label_names)
    rows, parameters = with_groups_and_split(rows, listing, settings, columns)
    about: dict[str, Any] = {"parameters": parameters, "warnings": listing.warnings}
    return assemble_exams(rows, settings.machine, slice_label=SLICE_LABEL, labels=labels, competition=True, **about)


def read_test(folder: Path, exam_labels: Sequence[str], settings: Settings) -> TestExams | None:
    """None if there is no test.csv."""
    file = find_table(folder, "test")
    if file is None:
        return None
    rows = _slice_rows(folder / "test", read_table(file))
    exams = assemble_exams(rows, settings.machine)
    return TestExams(list(map(exams.scan, range(len(exams)))), submission_ids(folder, rows, exam_labels), exams)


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
