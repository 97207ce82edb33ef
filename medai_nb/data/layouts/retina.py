"""Graded fundus photos: the APTOS layout, and EyePACS, IDRiD and Messidor-2 by their own column names."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.frames import Frame
from medai_nb.data.layouts import ID_COLUMNS, patient_columns, pooling, require_patient_columns
from medai_nb.data.pictures import Pictures, assemble_pictures
from medai_nb.data.tables import Table
from medai_nb.errors import DataError, first_few
from medai_nb.presets.aptos import AptosSettings

GRADES = ["0", "1", "2", "3", "4"]
# APTOS, EyePACS, IDRiD, Messidor-2, then plain names.
GRADE_COLUMNS = ("diagnosis", "level", "Retinopathy grade", "adjudicated_dr_grade", "grade", "label")


def read_photos(folder: Path, settings: AptosSettings, frame: Frame) -> Pictures:
    """The folder's own photos, which are scored, pooled with those of `outside_dirs` and of its `outside` folder."""
    tables = list(pooling.tables_below(folder))
    graded = [table for table in tables if table.find(settings.label_column, *GRADE_COLUMNS)]
    table = pooling.own_table(folder, graded or tables, "an id and a grade for each photo")
    own = _graded_rows(table, folder, _eye_pairs(tables), settings.id_column, settings.label_column)
    own = own.assign(scored=True, **pd.DataFrame(patient_columns(table, settings), table.frame.index))
    require_patient_columns(own, table, settings)
    parts, notes = [_within("own", own)], []
    for source, place in pooling.outside_folders(folder, settings.outside_dirs).items():
        rows = _read_outside(place, source)
        kept = rows if settings.keep_outside_healthy else rows[rows["label"] > 0]
        notes.append(f"{source}: {len(kept):,} photos added, {len(rows) - len(kept):,} of grade 0 left out.")
        parts.append(kept.assign(scored=False))
    return assemble_pictures(pd.concat(parts), GRADES, frame, settings.frame_size, settings.machine, notes=notes)


def _graded_rows(
    table: Table, folder: Path, pairs: dict[str, str], id_column: str = "", grade_column: str = ""
) -> pd.DataFrame:
    """id, path, label and patient (empty where unknown), indexed by row number."""
    id_column = table.column(id_column, *ID_COLUMNS, parameter="id_column")
    grade_column = table.column(grade_column, *GRADE_COLUMNS, parameter="label_column")
    grades = table.numbers(grade_column, allow_empty=bool(table.find("adjudicated_gradable")))  # Messidor-2's habit
    graded = ~np.isnan(grades)
    if (wrong := graded & ~np.isin(grades, range(len(GRADES)))).any():
        cells = table.frame.loc[wrong, [id_column, grade_column]].itertuples()
        faults = first_few(f"row {row} ({name}) has {grade}" for row, name, grade in cells)
        raise DataError(f"{table.path}: a grade is a whole number from 0 to 4, but {faults}.")
    photos = pooling.split_folder(folder, pooling.split_of(table))  # IDRiD uses the same file names in both splits
    rows = pooling.image_rows(replace(table, frame=table.frame[graded]), id_column, folder, photos)
    stems = rows["path"].map(_stem)
    named = stems.str.extract(r"^(.+)[_-](?:left|right)$")[0].fillna("")  # EyePACS: 10_left and 10_right
    return rows.assign(label=grades[graded].astype(int), patient=list(map(pairs.get, stems, named)))


def _stem(name: str | Path) -> str:
    return Path(name).stem.casefold()


def _eye_pairs(tables: list[Table]) -> dict[str, str]:
    """Messidor-2 lists each patient's two files in a table of its own."""
    pairs: dict[str, str] = {}
    for table in tables:
        if (left := table.find("left")) and (right := table.find("right")):
            for eyes in table.frame[[left, right]].map(_stem).to_numpy():
                pairs |= dict.fromkeys(eyes, eyes[0])
    return pairs


def _read_outside(folder: Path, source: str) -> pd.DataFrame:
    tables = list(pooling.tables_below(folder))
    graded = [table for table in tables if table.find(*ID_COLUMNS) and table.find(*GRADE_COLUMNS)]
    if not graded:
        wanted = f"an id ({first_few(ID_COLUMNS)}) and a grade ({first_few(GRADE_COLUMNS)})"
        raise DataError(f"{folder} has no table with {wanted}.")
    rows = pd.concat([_graded_rows(table, folder, _eye_pairs(tables)) for table in graded]).drop_duplicates("path")
    ids = [f"{source}/{path.relative_to(folder).as_posix()}" for path in rows["path"]]
    return _within(source, rows.assign(id=ids))


def _within(source: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Patient 10 of one source is not patient 10 of another."""
    return rows.assign(patient=(f"{source} " + rows["patient"]).where(rows["patient"] != "", ""))
