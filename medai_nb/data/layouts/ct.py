"""Labelled CT from a folder: the PE competition's layout, or a table of slices with an optional table of exams."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.exams import Exams, assemble_exams
from medai_nb.data.joining import list_folder
from medai_nb.data.labels import Asked, is_flag
from medai_nb.data.layouts import rsna_pe
from medai_nb.data.layouts.images import name_missing_files
from medai_nb.data.listing import Column, Listing
from medai_nb.data.metadata import kind_of
from medai_nb.data.patients import entity_of
from medai_nb.data.splits import is_split
from medai_nb.data.words import plain
from medai_nb.errors import DataError, first_few, question
from medai_nb.io.paths import natural_key
from medai_nb.presets.rsna_pe import PESettings

EXAM_COLUMNS = ("exam_id", "exam", "study_id", "study", "StudyInstanceUID", "series_id", "series", "scan_id", "scan")
ORDER_COLUMNS = ("slice_index", "order", "slice_order", "slice_number", "slice", "InstanceNumber", "position", "index")
LABEL_COLUMNS = ("label", "slice_label", "target", rsna_pe.SLICE_LABEL)


def list_slices(folder: Path, settings: PESettings, nothing_else: bool = False) -> Listing:
    """A row per slice, with the columns of its exam."""
    if not settings.file_column and (table := rsna_pe.competition_table(folder, settings.slice_table)):
        return rsna_pe.list_slices(folder, table)
    tables = [*filter(None, (settings.slice_table, settings.exam_table)), *settings.table]
    return list_folder(folder, settings.file_column, tables, settings.id_column, nothing_else=nothing_else)


def read_labelled_exams(
    listing: Listing, settings: PESettings, competition_labels: Sequence[str], usual_label: str = ""
) -> Exams:
    """All the exams. `competition_labels` are the exam-level columns to take from a competition train.csv."""
    if listing.sources:
        return _read_own(listing, settings, usual_label)
    if not listing.find(rsna_pe.SLICE_LABEL):
        problem = f"{listing.folder} needs a table with a row for each slice that names its file."
        raise DataError(" ".join([problem, *listing.warnings]))
    if settings.label_column and plain(settings.label_column) != plain(rsna_pe.SLICE_LABEL):
        raise DataError(f"In the competition's layout the slice label is {rsna_pe.SLICE_LABEL}. Drop label_column.")
    return rsna_pe.read_train(listing, competition_labels, settings)


def read_exams(folder: Path, settings: PESettings, competition_labels: Sequence[str]) -> Exams:
    """The exams with the user's split honoured, if they are enough to learn from."""
    exams = read_labelled_exams(list_slices(folder, settings), settings, competition_labels)
    exams = exams.hold_out(leave_out=settings.overlap == "leave_out")
    if exams.slices["label"].nunique() < 2:
        raise DataError(f"{exams.slice_label} is the same on every slice, so nothing can be learnt.")
    if exams.cases["group"][exams.positive_share > 0].nunique() < 2:
        raise DataError(f"Only one patient has {exams.slice_label}. One is needed to learn from, and one to score.")
    return exams


def _read_own(listing: Listing, settings: PESettings, usual_label: str) -> Exams:
    if torn := next((column for column in listing.columns if column.varies), None):
        raise DataError(f"{torn.source.name}: a file is listed more than once, in rows that disagree on {torn.name}.")
    label = _label_column(listing, settings, usual_label)
    notes = [*listing.notes, *name_missing_files(listing, [label], settings)]
    listing = listing.only(label.listed)
    label, exam = listing.named(label.name, "label_column"), _exam_column(listing, settings)
    rows = pd.DataFrame({"exam": exam.table.text(exam.name), "id": listing.images["file"].to_numpy()})
    rows = rows.assign(path=list(map(str, listing.paths)), label=_flags(label, settings, allow_empty=False))
    order = _named_or_usual(listing, settings, "order_column", ORDER_COLUMNS)
    rows["order"] = order.table.numbers(order.name) if order else pd.Series(list(map(natural_key, rows["id"])))
    if order and (repeated := rows.duplicated(["exam", "order"], keep=False).to_numpy()).any():
        where = f"{order.source.name}, row {first_few(order.cells.index[repeated])}"
        raise DataError(f"{where}: slices of one exam have the same {order.name}.")
    notes.append(
        f"From {label.source.name}: exam is {exam.name}, label is {label.name}, pictures are ordered by "
        f"{order.name if order else 'file name'}."
    )
    if findings := _exam_labels(listing, settings, rows["exam"]):
        names = ", ".join(one.name for one in findings)
        notes.append(f"From {findings[0].source.name}: the exam labels are {names}.")
    if entity_of(exam.name) == "patient" or exam is listing.find(settings.group_column):
        # Exam ids are saved with the run, and patient ids must not be.
        rows["exam"] = [f"exam{number + 1}" for number in pd.factorize(rows["exam"], sort=True)[0]]
    labels = pd.DataFrame(
        {one.name: _flags(one, settings, allow_empty=True) for one in findings}, rows["exam"], dtype=float
    )
    rows, parameters = rsna_pe.with_groups_and_split(rows, listing, settings, [label, *findings])
    parameters |= {"id_column": exam.name, "label_column": label.name, "order_column": order.name if order else ""}
    parameters["exam_label_columns"] = ",".join(labels)
    return assemble_exams(
        rows.sort_values("order", kind="stable"),
        settings.machine,
        slice_label=label.name,
        labels=labels[~labels.index.duplicated()],
        notes=notes,
        warnings=listing.warnings,
        parameters=parameters,
    )


def _flags(column: Column, settings: PESettings, allow_empty: bool) -> np.ndarray:
    mapped = replace(column, cells=Asked(label_map=settings.label_map).mapped(column.cells).fillna(""))
    return mapped.table.flags(column.name, allow_empty=allow_empty)


def _named_or_usual(listing: Listing, settings: PESettings, parameter: str, usual: Sequence[str]) -> Column | None:
    named = getattr(settings, parameter)
    return listing.named(named, parameter) if named else listing.find(*usual)


def _exam_column(listing: Listing, settings: PESettings) -> Column:
    patients = (column.name for column in listing.columns if entity_of(column.name) == "patient")
    if found := _named_or_usual(listing, settings, "id_column", [*EXAM_COLUMNS, *patients]):
        return found
    choices = [{"id_column": column.name} for column in listing.columns[:20]]
    raise question("It is not plain which column names the exam. Set id_column:", choices)


def _yes_or_no(listing: Listing, settings: PESettings, is_joined: bool) -> list[Column]:
    """The columns of the slices, or of their exams, that hold both answers and are not needed for something else."""
    taken = list(map(listing.find, (settings.id_column, settings.fold_column, settings.group_column)))
    free = (one for one in listing.columns if one.is_joined == is_joined and not one.is_folder and one not in taken)
    return [one for one in free if is_flag(one) and len(one.distinct) > 1 and not (is_split(one) or kind_of(one.name))]


def _label_column(listing: Listing, settings: PESettings, usual_label: str) -> Column:
    if settings.label_column:
        return listing.named(settings.label_column, "label_column")
    candidates = _yes_or_no(listing, settings, is_joined=False)
    called_so = [column for column in map(listing.find, LABEL_COLUMNS) if column and not column.is_joined]
    if found := listing.find(usual_label) or (len(called_so or candidates) == 1 and (called_so or candidates)[0]):
        return found
    names = [column.name for column in called_so or candidates or listing.columns]
    problem = f"It is not plain which column is the slice label. Set label_column to one of: {', '.join(names)}."
    raise question(problem, [{"label_column": name} for name in names])


def _exam_labels(listing: Listing, settings: PESettings, exams: pd.Series) -> list[Column]:
    for column in (column for column in listing.columns if column.is_joined and not column.listed.all()):
        raise DataError(
            f"{column.source.name} has no row for exam {first_few(exams[~column.listed].unique())}. "
            "Add the rows, with empty cells where a label is unknown."
        )
    named = listing.all_named(settings.exam_label_columns, "exam_label_columns")
    return named or _yes_or_no(listing, settings, is_joined=True)
