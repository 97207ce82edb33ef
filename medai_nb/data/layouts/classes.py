"""Photos with one class each: a folder per class, or a table of file names and labels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.images import list_images, read_image
from medai_nb.data.inputs import natural_key, without_extension
from medai_nb.data.layouts import patient_columns, pooling, require_patient_columns
from medai_nb.data.pictures import Frame, Pictures, assemble_pictures, squash
from medai_nb.data.tables import Table, list_tables, read_tables
from medai_nb.errors import DataError, first_few
from medai_nb.parameters import Settings

ID_COLUMNS = ("img_name", "file_name", "file", "image_name", "image", "image_id", "path", "id")
LABEL_COLUMNS = ("label", "class", "category", "class_name", "target")
SPLIT_FOLDER = re.compile(r"(train|training|test|testing)([ _-]?(set|images|data))?", re.IGNORECASE)


def read_classes(folder: Path, settings: Settings, frame: Frame) -> tuple[Pictures, tuple[str, str]]:
    """The labelled photos, and the two column names for a submission."""
    tables = read_tables(file for file in list_tables(folder) if "sample" not in file.stem.lower())
    named = any((settings.id_column, settings.label_column, settings.group_column, settings.fold_column))
    labelled = [
        table for table in tables if table.find(settings.id_column, *ID_COLUMNS) and len(table.frame.columns) > 1
    ]
    if any(pooling.split_of(table) == "train" for table in labelled) or named:
        table = pooling.own_table(folder, labelled or tables, "a file name and a label for each photo")
        rows, columns = _from_table(folder, table, settings)
    else:
        rows, columns = _from_folders(folder), ("img_name", "label")
    # One class in two spellings is one class, under the spelling that sorts first.
    names = rows["label"].str.normalize("NFKC").str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    names = names.groupby(names.str.casefold().str.rstrip(".")).transform("min")
    classes = sorted(set(names), key=natural_key)
    rows = rows.assign(label=names.map({name: number for number, name in enumerate(classes)}))
    return assemble_pictures(rows, classes, frame, settings.frame_size, settings.machine), columns


def read_test(folder: Path, settings: Settings, frame: Frame) -> pd.DataFrame | None:
    """The photos that test.csv or a sample submission lists, or else all in the test folder, by file name."""
    if found := pooling.read_test_table(folder, ID_COLUMNS, settings, frame):
        return found[1]
    place = _split_folder(folder, "test")
    files = list_images(place) if place else []
    names = [file.name for file in files]
    ids = names if len(set(names)) == len(names) else [file.relative_to(place or folder).as_posix() for file in files]
    return pooling.checked_test_images(ids, files, settings, frame) if files else None


def read_mask(folder: Path, data: Pictures, row: int) -> np.ndarray:
    """Where a frame's subject is: masks/<id>.png, or without a masks folder all but the outer eighth on each side."""
    size = data.frames[[row]].shape[1]
    if (folder / "masks").is_dir():
        return squash(read_image(folder / "masks" / f"{data.cases['id'].iat[row]}.png"), size)[..., 0] > 127
    return np.pad(np.ones((size - 2 * (size // 8),) * 2, bool), size // 8)


def _split_folder(folder: Path, split: str) -> Path | None:
    """Stricter than a search for the word, since `train_station` and `testicle` may be classes."""
    named = (below for below in pooling.subfolders(folder) if SPLIT_FOLDER.fullmatch(below.name))
    return next((below for below in named if below.name.lower().startswith(split)), None)


def _from_table(folder: Path, table: Table, settings: Settings) -> tuple[pd.DataFrame, tuple[str, str]]:
    id_column = table.column(settings.id_column, *ID_COLUMNS, parameter="id_column")
    others = [name for name in table.frame.columns if name != id_column]
    label_column = table.column(
        settings.label_column, *LABEL_COLUMNS, *others[: len(others) == 1], parameter="label_column"
    )
    rows = pooling.image_rows(table, id_column, folder, _split_folder(folder, "train") or folder)
    rows = rows.assign(label=table.text(label_column), **patient_columns(table, settings))
    require_patient_columns(rows, table, settings)
    return rows, (id_column, label_column)


def _from_folders(folder: Path) -> pd.DataFrame:
    root = _split_folder(folder, "train") or folder
    classes = pooling.subfolders(root)
    if root == folder:
        classes = [below for below in classes if below.name != "masks" and not SPLIT_FOLDER.fullmatch(below.name)]
    rows = pd.DataFrame(
        [
            (file.relative_to(root).as_posix(), file, below.name.strip())
            for below in classes
            for file in list_images(below)
        ],
        columns=["id", "path", "label"],
    )
    if rows["label"].nunique() < 2:
        raise DataError(
            f"{folder} needs a folder of photos for each class, or a table with a file column "
            f"({first_few(ID_COLUMNS)}; or set id_column) and a label column."
        )
    short = rows["id"].map(without_extension)
    return rows.assign(id=short.mask(short.duplicated(keep=False), rows["id"]))
