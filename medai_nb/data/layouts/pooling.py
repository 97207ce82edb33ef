"""What the single-image layouts share: ids, split folders, and outside sets that are pooled with the scored one."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from medai_nb.data.file_index import resolve_files
from medai_nb.data.inputs import IMAGE_SUFFIXES, list_entries, without_extension
from medai_nb.data.tables import Table, list_tables, read_tables
from medai_nb.errors import DataError, first_few

SPLIT = re.compile(r"(train|training|test|testing)([ _-]?(set|images|data))?", re.IGNORECASE)


def image_rows(table: Table, column: str, folder: Path, photos: Path) -> pd.DataFrame:
    """id and path, indexed by the table's row numbers. An id is the same with or without its extension."""
    if not len(table):
        raise DataError(f"{table.path} lists no labelled images.")
    typed = pd.Series(table.text(column), table.frame.index, dtype=str).str.replace("\\", "/")
    ids, paths = typed.map(without_extension), pd.Series(files_of(table, column, folder, photos), typed.index, object)
    ids = ids.mask(paths.astype(str).groupby(ids).transform("nunique") > 1, typed)  # a.png is not a.jpg
    if (repeated := ids.duplicated(keep=False)).any():
        cells = (f"row {row} ({name})" for row, name in ids[repeated].items())
        raise DataError(f"{table.path}, column {column!r}: an image is listed more than once, in {first_few(cells)}.")
    return pd.DataFrame({"id": ids, "path": paths})


def files_of(table: Table, column: str, folder: Path, photos: Path) -> list[Path]:
    """Bare names are looked up below `photos`, and paths from the data folder."""
    has_paths = table.frame[column].str.contains(r"[/\\]").any()
    return resolve_files(table, column, folder if has_paths else photos)


def named_split(folder: Path, split: str) -> Path | None:
    """Stricter than `split_folder`'s search for the word, since `train_station` and `testicle` may be classes."""
    named = (below for place in (folder / "jpeg", folder) for below in subfolders(place) if SPLIT.fullmatch(below.name))
    return next((below for below in named if below.name.lower().startswith(split)), None)


def split_folder(folder: Path, split: str) -> Path:
    """The one subfolder named for `split`, if any. JPEG copies are preferred where a set also comes as DICOM."""
    for candidates in (subfolders(folder / "jpeg"), subfolders(folder), subfolders(folder, depth=2)):
        if named := [below for below in candidates if split in below.name.lower()]:
            return named[0] if len(named) == 1 else folder
    return folder


def split_of(table: Table) -> str:
    return "test" if re.search("(?<![a-z])test|Test", table.path.stem.replace("TEST", "test")) else "train"


def subfolders(folder: Path, depth: int = 1) -> list[Path]:
    entries = list_entries(folder) if folder.is_dir() else []
    found = [Path(entry.path) for entry in entries if entry.is_dir() and entry.name != "outside"]
    return found if depth == 1 else [below for parent in found for below in subfolders(parent, depth - 1)]


def tables_below(folder: Path) -> Iterator[Table]:
    """Those of a folder and its subfolders, but no sample submission: its labels are made up."""
    for place in (folder, *subfolders(folder)):
        yield from read_tables(file for file in list_tables(place) if not is_sample(file))


def is_sample(table: Path) -> bool:
    return bool(re.fullmatch(r"sample|.*submission.*", table.stem.lower()))


def images_in(folder: Path) -> list[Path]:
    """Those directly inside, by their names alone."""
    files = (Path(entry.path) for entry in list_entries(folder) if entry.is_file())
    return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]


def outside_folders(folder: Path, named: Sequence[str]) -> dict[str, Path]:
    """The subfolders of `outside`, then the named folders, by a name that gives nothing away."""
    found = subfolders(folder / "outside") + [Path(name).expanduser() for name in named]
    return {f"outside{number}": path for number, path in enumerate(found, start=1)}


def own_table(folder: Path, labelled: list[Table], wanted: str) -> Table:
    """The scored table among those with labels: train.csv, or the only one that is not for testing."""
    training = [table for table in labelled if split_of(table) == "train"] or labelled
    found = [table for table in training if table.path.stem.lower() == "train"] or training
    if len(found) != 1:
        seen = first_few(table.path.name for table in found) or "none"
        raise DataError(f"{folder} needs one table, or a train.csv, with {wanted}. Tables with such columns: {seen}.")
    return found[0]
