"""Graded fundus photos: the APTOS layout, and EyePACS, IDRiD and Messidor-2 by their own column names."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.inputs import list_entries
from medai_nb.data.layouts import patient_columns, require_patient_columns
from medai_nb.data.pictures import Frame, Pictures, assemble_pictures, frame_cache
from medai_nb.data.tables import Table, find_table, list_tables, read_table, resolve_files
from medai_nb.errors import DataError, first_few
from medai_nb.presets.aptos import AptosSettings

GRADES = ["0", "1", "2", "3", "4"]
# APTOS, EyePACS, IDRiD, Messidor-2, then plain names.
ID_COLUMNS = ("id_code", "image", "Image name", "image_id", "id", "file", "file_name")
GRADE_COLUMNS = ("diagnosis", "level", "Retinopathy grade", "adjudicated_dr_grade", "grade", "label")


def read_photos(folder: Path, settings: AptosSettings, frame: Frame) -> Pictures:
    """The folder's own photos, which are scored, pooled with those of `outside_dirs` and of its `outside` folder."""
    table = _training_table(folder, settings)
    own = _graded_rows(table, folder, settings.id_column, settings.label_column)
    own = own.assign(
        scored=True, **{name: column[own.index] for name, column in patient_columns(table, settings).items()}
    )
    require_patient_columns(own, table, settings)
    parts, notes = [_within("own", own)], []
    for number, source in enumerate(_outside_folders(folder, settings), start=1):
        rows = _read_outside(source, f"outside{number}")
        kept = rows if settings.keep_outside_healthy else rows[rows["label"] > 0]
        notes.append(f"outside{number}: {len(kept):,} photos added, {len(rows) - len(kept):,} of grade 0 left out.")
        parts.append(kept.assign(scored=False))
    return assemble_pictures(pd.concat(parts), GRADES, frame, settings.frame_size, settings.machine, notes=notes)


def read_test(folder: Path, settings: AptosSettings, frame: Frame) -> pd.DataFrame | None:
    """id, path and digest of the test photos, all checked. None without a test.csv or sample_submission.csv."""
    file = find_table(folder, "test") or find_table(folder, "sample_submission")
    if file is None:
        return None
    table = read_table(file)
    column = table.find(settings.id_column) or table.column("", *ID_COLUMNS, parameter="id_column")
    paths = resolve_files(table, column, _photo_folder(folder, "test"))
    _, headers = frame_cache(paths, frame, settings.frame_size, settings.machine)
    return pd.DataFrame({"id": table.text(column, unique=True), "path": paths, "digest": headers["digest"]})


def _training_table(folder: Path, settings: AptosSettings) -> Table:
    if file := find_table(folder, "train", "trainLabels", "labels"):
        return read_table(file)
    tables = [
        read_table(file)
        for file in list_tables(folder)
        if not any(w in file.stem.lower() for w in ("test", "submission"))
    ]
    graded = [table for table in tables if table.find(settings.label_column, *GRADE_COLUMNS)] or tables
    if len(graded) != 1:
        found = first_few(table.path.name for table in graded) or "no table"
        raise DataError(f"{folder} needs a train.csv with an id and a grade for each photo. Found: {found}.")
    return graded[0]


def _graded_rows(table: Table, folder: Path, id_column: str = "", grade_column: str = "") -> pd.DataFrame:
    """id, path, label and patient, indexed by place in the table."""
    id_column = table.column(id_column, *ID_COLUMNS, parameter="id_column")
    grade_column = table.column(grade_column, *GRADE_COLUMNS, parameter="label_column")
    grades = table.numbers(grade_column, allow_empty=bool(table.find("adjudicated_gradable")))  # Messidor-2's habit
    wrong = ~np.isin(grades, range(len(GRADES))) & ~np.isnan(grades)
    if wrong.any():
        cells = table.frame[wrong]
        rows = [f"row {row} ({name}) has {grade}" for row, name, grade in cells[[id_column, grade_column]].itertuples()]
        raise DataError(f"{table.path}: a grade is a whole number from 0 to 4, but {first_few(rows)}.")
    graded = np.flatnonzero(~np.isnan(grades))
    table = replace(table, frame=table.frame.iloc[graded])
    split = "test" if "test" in table.path.stem.lower() else "train"
    rows = pd.DataFrame({"id": table.text(id_column, unique=True), "label": grades[graded].astype(int)}, index=graded)
    rows["path"] = resolve_files(table, id_column, _photo_folder(folder, split))
    return rows.assign(patient=_patients(rows["path"], folder))


def _patients(paths: pd.Series, folder: Path) -> pd.Series:
    """EyePACS names the eyes `10_left` and `10_right`; Messidor-2 lists the pairs in a table. Else unknown: empty."""
    stems = paths.map(lambda path: path.stem.casefold())
    patients = stems.str.extract(r"^(.+)[_-](?:left|right)$")[0].fillna("")
    for table in _tables_below(folder):
        if (left := table.find("left")) and (right := table.find("right")):
            eyes = table.frame[[left, right]].map(lambda name: Path(name).stem.casefold())
            patients = stems.map(dict(zip(eyes.stack(), eyes[left].repeat(2), strict=True))).fillna(patients)
    return patients


def _photo_folder(folder: Path, split: str) -> Path:
    """The one subfolder named for this split, if any: IDRiD uses the same file names in both."""
    for depth in (1, 2):
        named = [below for below in _subfolders(folder, depth) if split in below.name.lower()]
        if named:
            return named[0] if len(named) == 1 else folder
    return folder


def _subfolders(folder: Path, depth: int) -> list[Path]:
    found = [Path(entry.path) for entry in list_entries(folder) if entry.is_dir() and entry.name != "outside"]
    return found if depth == 1 else [below for parent in found for below in _subfolders(parent, depth - 1)]


def _tables_below(folder: Path) -> Iterator[Table]:
    for place in (folder, *_subfolders(folder, 1)):
        yield from map(read_table, list_tables(place))


def _outside_folders(folder: Path, settings: AptosSettings) -> list[Path]:
    inside = _subfolders(folder / "outside", 1) if (folder / "outside").is_dir() else []
    return inside + [Path(name).expanduser() for name in settings.outside_dirs]


def _read_outside(folder: Path, source: str) -> pd.DataFrame:
    tables = [table for table in _tables_below(folder) if table.find(*ID_COLUMNS) and table.find(*GRADE_COLUMNS)]
    tables = [table for table in tables if "submission" not in table.path.stem.lower()]  # its grades are made up
    if not tables:
        raise DataError(
            f"{folder} has no table with an id ({first_few(ID_COLUMNS)}) and a grade ({first_few(GRADE_COLUMNS)})."
        )
    rows = pd.concat([_graded_rows(table, folder) for table in tables]).drop_duplicates("path")
    ids = [f"{source}/{path.relative_to(folder).as_posix()}" for path in rows["path"]]
    return _within(source, rows.assign(id=ids))


def _within(source: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Patient 10 of one source is not patient 10 of another."""
    return rows.assign(patient=(f"{source} " + rows["patient"]).where(rows["patient"] != "", ""))
