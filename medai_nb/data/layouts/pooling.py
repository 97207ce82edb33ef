"""What the single-image layouts share: ids, test tables, and outside sets that are pooled with the scored one."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from medai_nb.data.file_index import resolve_files
from medai_nb.data.inputs import list_entries, without_extension
from medai_nb.data.pictures import Frame, frame_cache
from medai_nb.data.tables import Table, find_table, list_tables, read_table, read_tables
from medai_nb.errors import DataError, first_few
from medai_nb.parameters import Settings


def image_rows(table: Table, column: str, folder: Path, photos: Path) -> pd.DataFrame:
    """id and path, indexed by the table's row numbers. An id is the same with or without its extension."""
    if not len(table):
        raise DataError(f"{table.path} lists no labelled images.")
    ids = pd.Series(map(without_extension, table.text(column)), table.frame.index, dtype=str).str.replace("\\", "/")
    if (repeated := ids.duplicated(keep=False)).any():
        cells = (f"row {row} ({name})" for row, name in ids[repeated].items())
        raise DataError(f"{table.path}, column {column!r}: an image is listed more than once, in {first_few(cells)}.")
    return pd.DataFrame({"id": ids, "path": _files(table, column, folder, photos)})


def _files(table: Table, column: str, folder: Path, photos: Path) -> list[Path]:
    """Bare names are looked up below `photos`, and paths from the data folder."""
    has_paths = table.frame[column].str.contains(r"[/\\]").any()
    return resolve_files(table, column, folder if has_paths else photos)


def read_test_table(
    folder: Path, id_columns: Sequence[str], settings: Settings, frame: Frame
) -> tuple[Table, pd.DataFrame] | None:
    """test.csv or else sample_submission.csv, and its images, all checked, with their ids as typed."""
    file = find_table(folder, "test") or find_table(folder, "sample_submission", "sample")
    if file is None:
        return None
    if not len(table := read_table(file)):
        raise DataError(f"{file} lists no images.")
    column = table.find(settings.id_column) or table.column("", *id_columns, parameter="id_column")
    paths = _files(table, column, folder, split_folder(folder, "test"))
    return table, checked_test_images(list(table.text(column, unique=True)), paths, settings, frame)


def checked_test_images(ids: list[str], paths: list[Path], settings: Settings, frame: Frame) -> pd.DataFrame:
    """Decoded now, so that a faulty file is named before training. The digests tell when a submission is stale."""
    _, headers = frame_cache(paths, frame, settings.frame_size, settings.machine)
    return pd.DataFrame({"id": ids, "path": paths, "digest": headers["digest"]})


def split_folder(folder: Path, split: str) -> Path:
    """The one subfolder named for `split`, if any. JPEG copies are preferred where a set also comes as DICOM."""
    for candidates in (subfolders(folder / "jpeg"), subfolders(folder), subfolders(folder, depth=2)):
        if named := [below for below in candidates if split in below.name.lower()]:
            return named[0] if len(named) == 1 else folder
    return folder


def split_of(table: Table) -> str:
    return "test" if "test" in table.path.stem.lower() else "train"


def subfolders(folder: Path, depth: int = 1) -> list[Path]:
    entries = list_entries(folder) if folder.is_dir() else []
    found = [Path(entry.path) for entry in entries if entry.is_dir() and entry.name != "outside"]
    return found if depth == 1 else [below for parent in found for below in subfolders(parent, depth - 1)]


def tables_below(folder: Path) -> Iterator[Table]:
    """Those of a folder and its subfolders, but no sample submission: its labels are made up."""
    for place in (folder, *subfolders(folder)):
        yield from read_tables(file for file in list_tables(place) if "sample" not in file.stem.lower().split("_"))


def outside_folders(folder: Path, named: Sequence[str]) -> dict[str, Path]:
    """The subfolders of `outside`, then the named folders, by a name that gives nothing away."""
    found = subfolders(folder / "outside") + [Path(name).expanduser() for name in named]
    return {f"outside{number}": path for number, path in enumerate(found, start=1)}


def own_table(folder: Path, labelled: list[Table], wanted: str) -> Table:
    """The scored table among those with labels: train.csv, or the only one that is not for testing."""
    training = [
        table for table in labelled if split_of(table) == "train" and "submission" not in table.path.stem.lower()
    ]
    found = [table for table in training if table.path.stem.lower() == "train"] or training
    if len(found) != 1:
        seen = first_few(table.path.name for table in found) or "none"
        raise DataError(f"{folder} needs one table, or a train.csv, with {wanted}. Tables with such columns: {seen}.")
    return found[0]
