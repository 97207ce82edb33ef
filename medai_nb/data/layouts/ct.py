"""Labelled CT from a folder: the PE competition's layout, or a table of slices with an optional table of exams."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.exams import Exams, assemble_exams
from medai_nb.data.file_index import resolve_files
from medai_nb.data.inputs import natural_key
from medai_nb.data.layouts import PATIENT_COLUMNS, flag_columns, patient_columns, require_patient_columns, rsna_pe
from medai_nb.data.tables import Table, list_tables, read_table, read_tables
from medai_nb.errors import DataError, first_few
from medai_nb.presets.rsna_pe import PESettings

EXAM_COLUMNS = ("exam_id", "exam", "study_id", "study", "StudyInstanceUID", "series_id", "series", "scan_id", "scan")
FILE_COLUMNS = ("file", "file_name", "path", "file_path", "image", "image_path", "image_file", "dicom", "dicom_file")
ORDER_COLUMNS = ("slice_index", "order", "slice_order", "slice_number", "slice", "InstanceNumber", "position", "index")
LABEL_COLUMNS = ("label", "slice_label", "target", rsna_pe.SLICE_LABEL)


def read_labelled_exams(
    folder: Path, settings: PESettings, competition_labels: Sequence[str], usual_label: str = ""
) -> Exams:
    """The exams. `competition_labels` are the exam-level columns to take from a competition train.csv."""
    named = [folder / name for name in (settings.slice_table, settings.exam_table) if name]
    tables = [*map(read_table, named), *read_tables(file for file in list_tables(folder) if file not in named)]
    slices = tables[0] if settings.slice_table else _slice_table(folder, tables, settings)
    if rsna_pe.is_competition(slices) and not slices.find(settings.file_column, *FILE_COLUMNS):
        if settings.label_column and slices.column(settings.label_column) != slices.find(rsna_pe.SLICE_LABEL):
            raise DataError(f"In the competition's layout the slice label is {rsna_pe.SLICE_LABEL}. Drop label_column.")
        exams = rsna_pe.read_train(folder, slices, competition_labels, settings)
    else:
        if usual_label and not settings.label_column and slices.find(usual_label):
            settings = settings.model_copy(update={"label_column": usual_label})
        exams = _read_own(folder, slices, [table for table in tables if table is not slices], settings)
    return exams


def read_exams(folder: Path, settings: PESettings, competition_labels: Sequence[str]) -> Exams:
    """`read_labelled_exams`, if they are enough to learn from."""
    exams = read_labelled_exams(folder, settings, competition_labels)
    if exams.slices["label"].nunique() < 2:
        raise DataError(f"{exams.slice_label} is the same on every slice, so nothing can be learnt.")
    if exams.cases["group"][exams.positive_share > 0].nunique() < 2:
        raise DataError(f"Only one patient has {exams.slice_label}. One is needed to learn from, and one to score.")
    return exams


def _slice_table(folder: Path, tables: list[Table], settings: PESettings) -> Table:
    files = (settings.file_column,) if settings.file_column else FILE_COLUMNS
    found = [table for table in tables if rsna_pe.is_competition(table) or table.find(*files)]
    if len(found) > 1 and settings.label_column:
        found = [table for table in found if table.find(settings.label_column)]
    if len(found) == 1:
        return found[0]
    if len(tables) == 1:
        return tables[0]
    seen = "; ".join(f"{table.path.name} ({first_few(table.frame.columns, 8)})" for table in tables) or "no table"
    raise DataError(
        f"It is not plain which table in {folder} lists the slices. Found: {seen}. "
        "Set slice_table, and file_column if need be."
    )


def _read_own(folder: Path, table: Table, others: list[Table], settings: PESettings) -> Exams:
    file_column = table.column(settings.file_column, *FILE_COLUMNS, parameter="file_column")
    exam_column = table.column(settings.id_column, *EXAM_COLUMNS, *PATIENT_COLUMNS, parameter="id_column")
    label_column = _label_column(table, settings, taken=(file_column, exam_column))
    paths = resolve_files(table, file_column, folder)
    table, paths = replace(table, frame=table.frame[[bool(path) for path in paths]]), list(filter(None, paths))
    rows = pd.DataFrame({"exam": table.text(exam_column), "path": map(str, paths), "label": table.flags(label_column)})
    rows = rows.assign(id=[path.relative_to(folder).as_posix() for path in paths], **patient_columns(table, settings))
    _refuse_repeats(table, rows, ["id"], "the same file is listed more than once")
    if settings.order_column or table.find(*ORDER_COLUMNS):
        order = table.column(settings.order_column, *ORDER_COLUMNS, parameter="order_column")
        rows["order"] = table.numbers(order)
        _refuse_repeats(table, rows, ["exam", "order"], f"slices of one exam have the same {order}")
    else:
        order, rows["order"] = "file name", [natural_key(name) for name in rows["id"]]
    notes = [
        f"From {table.path.name}: exam is {exam_column}, label is {label_column}, pictures are ordered by {order}."
    ]
    labels = None
    if exam_table := _exam_table(folder, others, exam_column, settings):
        rows, labels = _join_exam_table(rows, exam_table, exam_column, settings)
        notes.append(f"From {exam_table.path.name}: the exam labels are {', '.join(labels) or 'none'}.")
    require_patient_columns(rows, table, settings)
    rows = rows.sort_values("order", kind="stable")
    if exam_column in map(table.find, filter(None, (*PATIENT_COLUMNS, settings.group_column))):
        # Exam ids are saved with the run, and patient ids must not be.
        numbers = {name: f"exam{number}" for number, name in enumerate(sorted(set(rows["exam"])), start=1)}
        rows["exam"], labels = (
            rows["exam"].map(numbers),
            None if labels is None else labels[labels.index.isin(numbers)].rename(numbers),
        )
    return assemble_exams(rows, settings.machine, slice_label=label_column, labels=labels, notes=notes)


def _label_column(table: Table, settings: PESettings, taken: Sequence[str]) -> str:
    if settings.label_column or table.find(*LABEL_COLUMNS):
        return table.column(settings.label_column, *LABEL_COLUMNS, parameter="label_column")
    candidates = _flag_columns(table, [*taken, settings.fold_column, settings.group_column])
    if len(candidates) != 1:
        raise DataError(
            f"It is not plain which column of {table.path.name} is the slice label. "
            f"Set label_column to one of: {', '.join(candidates or table.frame.columns)}."
        )
    return candidates[0]


def _flag_columns(table: Table, taken: Sequence[str]) -> list[str]:
    """The columns that hold both 0 and 1 and nothing else, apart from those already in use."""
    used = {table.find(name) for name in taken if name}
    flags = flag_columns(table, (name for name in table.frame.columns if name not in used))
    return [name for name in flags if {0, 1} <= set(table.flags(name, allow_empty=True))]


def _refuse_repeats(table: Table, rows: pd.DataFrame, columns: list[str], fault: str) -> None:
    repeated = rows.duplicated(columns, keep=False).to_numpy()
    if repeated.any():
        raise DataError(f"{table.path.name}, row {first_few(table.frame.index[repeated])}: {fault}.")


def _exam_table(folder: Path, tables: list[Table], exam_column: str, settings: PESettings) -> Table | None:
    """The named table, or else the only other one that has the exam column and no files."""
    if settings.exam_table:
        return next(table for table in tables if table.path == folder / settings.exam_table)
    found = [table for table in tables if table.find(exam_column) and not table.find(*FILE_COLUMNS)]
    if len(found) > 1 or (settings.exam_label_columns and not found):
        raise DataError(f"It is not plain which table in {folder} holds the exam labels. Set exam_table.")
    return found[0] if found else None


def _join_exam_table(
    rows: pd.DataFrame, table: Table, exam_column: str, settings: PESettings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    id_column = table.column("", exam_column, *EXAM_COLUMNS, parameter="id_column")
    ids = table.text(id_column, unique=True)
    if missing := sorted(set(rows["exam"]) - set(ids)):
        raise DataError(
            f"{table.path.name} has no row for exam {first_few(missing)}; its ids look like {first_few(ids, 2)}. "
            "Add the rows, with empty cells where a label is unknown."
        )
    for name, values in patient_columns(table, settings).items():
        if name not in rows:
            rows[name] = rows["exam"].map(dict(zip(ids, values, strict=True)))
    names = [table.column(name, parameter="exam_label_columns") for name in settings.exam_label_columns]
    names = names or _flag_columns(table, [id_column, settings.fold_column, settings.group_column])
    return rows, pd.DataFrame(
        {name: table.flags(name, allow_empty=True) for name in names}, index=ids, dtype=np.float64
    )
