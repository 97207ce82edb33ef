"""Any labelled images: a folder per class, or a table whose columns are found by their usual names."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from medai_nb.data.file_index import FileIndex
from medai_nb.data.folds import link_groups
from medai_nb.data.images import list_images
from medai_nb.data.inputs import without_extension
from medai_nb.data.joined import Column, Joined, bare
from medai_nb.data.labels import Labels, from_flags, from_names
from medai_nb.data.layouts import ID_COLUMNS, PATIENT_COLUMNS, flag_columns, pooling
from medai_nb.data.metadata import COLUMNS
from medai_nb.data.tables import Table, list_tables, read_table, read_tables
from medai_nb.errors import DataError, first_few, reject
from medai_nb.parameters import Settings

LABEL_COLUMNS = (
    *("label", "class", "category", "class_name", "target", "labels", "diagnosis", "dx", "diagnostic"),
    *("grade", "level", "Retinopathy grade", "adjudicated_dr_grade", "severity", "finding", "findings"),
    "Finding Labels",
)
LINK_COLUMNS = ("lesion_id", "case_id", "StudyInstanceUID", "study_id", "exam_id")  # each is of a single patient
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "fold")
NOT_LABELS = (*ID_COLUMNS, *PATIENT_COLUMNS, *LINK_COLUMNS, *SPLIT_COLUMNS, *sum(COLUMNS.values(), ()))
FEWEST_PATIENT_FOLDERS = 5


@dataclass
class Listing:
    """`rows` has id, path, patient and person, and perhaps split. A path is None where its fault was collected.

    `labels` are the label columns, and `choices` say what was taken for what.
    """

    rows: pd.DataFrame
    columns: Joined
    labels: list[Column]
    id_column: str = "img_name"
    choices: list[str] = field(default_factory=list)
    unlisted: list[Path] = field(default_factory=list)  # images beside the listed ones, without a row

    def read_labels(self, task: str = "auto", grades: Sequence[str] = ()) -> Labels:
        table, name = self.labels[0]
        if len(self.labels) == 1:
            return from_names(table.frame[name], name, task, grades)
        flags = {name: table.flags(name, allow_empty=True) for table, name in self.labels}
        return from_flags(pd.DataFrame(flags, table.frame.index), task)


def list_labelled(folder: Path, settings: Settings, table: str = "", usual_labels: Sequence[str] = ()) -> Listing:
    """The images and their label cells. No image is opened. `usual_labels` are tried before our own guesses."""
    first, others = _tables(folder, settings, table)
    listing = _from_table(folder, first, others, settings, usual_labels) if first is not None else _from_folders(folder)
    _add_patients(listing, settings)
    return listing


def _tables(folder: Path, settings: Settings, named: str) -> tuple[Table | None, list[Table]]:
    """The table that lists the training images, if there is one, and the others that may say more about them."""
    files = [file for file in list_tables(folder) if not pooling.is_sample(file)]
    if named:
        first = read_table(folder / named if (folder / named).exists() else Path(named).expanduser())
        return first, read_tables(file for file in files if file.resolve() != first.path.resolve())
    tables = [table for table in read_tables(files) if len(table.frame.columns) > 1]
    training = [table for table in tables if pooling.split_of(table) == "train"] or tables * _lacks_classes(folder)
    listing = [table for table in training if _id_column(table, folder, settings)]
    if not listing and not any(
        (settings.id_column, settings.label_column, settings.group_column, settings.fold_column)
    ):
        return None, []
    if len(listing) > 1 and not any(table.path.stem.lower() == "train" for table in listing):
        listing = [table for table in listing if _lists_images(table, folder, settings)] or listing
        if len({frozenset(bare(table.frame[_id_column(table, folder, settings)])) for table in listing}) == 1:
            listing = [max(listing, key=lambda table: "train" in table.path.stem.lower())]  # the rest are joined
    first = pooling.own_table(folder, listing or training, "a file name and a label for each image")
    return first, [table for table in training if table is not first]


def _lacks_classes(folder: Path) -> bool:
    return len(pooling.subfolders(pooling.named_split(folder, "train") or folder)) < 2


def _id_column(table: Table, folder: Path, settings: Settings) -> str | None:
    """The named column, or the one of a usual name that names the most files, or any other that does."""
    if settings.id_column:
        return table.find(settings.id_column)
    usual = list(dict.fromkeys(filter(None, map(table.find, ID_COLUMNS))))
    if len(usual) == 1 and not table.frame[usual[0]].str.isdecimal().any():
        return usual[0]
    index = FileIndex(folder)
    shares = {name: index.share_found(bare(table.frame[name][:50])) for name in [*usual, *table.frame.columns]}
    best = max(shares, key=lambda name: (shares[name] > 0.5, table.frame[name].is_unique))
    return best if shares[best] > 0.5 else next(iter(usual), None)


def _lists_images(table: Table, folder: Path, settings: Settings) -> bool:
    return FileIndex(folder).share_found(bare(table.frame[_id_column(table, folder, settings)][:50])) > 0.5


def _from_table(folder: Path, table: Table, others: list[Table], settings: Settings, usual: Sequence[str]) -> Listing:
    id_column = _id_column(table, folder, settings) or table.column(
        settings.id_column, *ID_COLUMNS[:8], parameter="id_column"
    )
    cells = table.frame[id_column]
    if cells.str.endswith("_image").all() and FileIndex(folder).share_found(cells[:50]) == 0:
        table = replace(table, frame=table.frame.assign(**{id_column: bare(cells)}))
    photos = pooling.named_split(folder, pooling.split_of(table)) or folder
    rows, columns = pooling.image_rows(table, id_column, folder, photos), Joined(table, others)
    listed = set(rows["path"].dropna())
    unlisted = [file for place in sorted({file.parent for file in listed}) for file in _beside(place, listed)]
    labels = _label_columns(columns, id_column, settings, usual) or _folder_labels(table, rows, photos)
    if len(labels) == 1 and not labels[0][0].frame[labels[0][1]].str.contains("[|;]").any():
        empty = labels[0][0].frame[labels[0][1]].to_numpy() == ""
        fault = f"{labels[0][0].path}, column {labels[0][1]!r}: no label for"
        cases = (f"row {row} ({name})" for row, name in rows["id"][empty].items())
        if getattr(settings, "task", "") != "multilabel" and empty.any():
            reject([f"{fault} {first_few(cases)}."])
            rows.loc[empty, "path"] = None
    named = first_few((name for _, name in labels), 8)
    source = f" in {labels[0][0].path.name}" * (labels[0][0].path != table.path)
    choices = [f"From {table.path.name}: the image is {id_column}, and the label is {named}{source}."]
    if unused := [other.path.name for other in others if other.path not in {one.path for one in columns.tables}]:
        choices.append(f"Not used: {first_few(unused)}.")
    return Listing(rows, columns, labels, id_column, choices, unlisted)


def _beside(folder: Path, listed: set[Path]) -> list[Path]:
    return [file for file in pooling.images_in(folder) if file not in listed]


def _label_columns(columns: Joined, id_column: str, settings: Settings, usual: Sequence[str]) -> list[Column]:
    if settings.label_column:
        names = [settings.label_column] if columns.find(settings.label_column) else settings.label_column.split(",")
        return [columns.named(name.strip(), "label_column") for name in names]
    if len(own := list(filter(None, map(columns.find, usual)))) == len(usual) > 1:
        return own
    for table, name in filter(None, map(columns.find, (*usual[:1], *LABEL_COLUMNS))):
        distinct = table.frame[name].nunique()
        if distinct <= 20 or 2 * distinct <= len(table) or table.frame[name].str.contains("[|;]").any():
            return [(table, name)]
    taken = (id_column, settings.group_column, settings.fold_column, *getattr(settings, "metadata_columns", ()))
    for table in columns.tables:
        used = set(map(table.find, filter(None, (*taken, *NOT_LABELS))))
        free = [name for name in table.frame.columns if name not in used]
        if len(free) == 1 and table is columns.tables[0] and len(columns.tables) == 1:
            return [(table, free[0])]
        if free and flag_columns(table, free) == free:
            return [(table, name) for name in free]
    return []


def _folder_labels(table: Table, rows: pd.DataFrame, photos: Path) -> list[Column]:
    """A table may hold only the patients and metadata of images that lie in class folders."""
    below = [
        path.relative_to(photos).parts[:-1] if path and path.is_relative_to(photos) else () for path in rows["path"]
    ]
    names = pd.Series([parts[0] if parts else "" for parts in below], table.frame.index)
    used = set(map(table.find, NOT_LABELS))
    if not 2 <= names[names != ""].nunique() <= len(names) / 5 or set(table.frame.columns[1:]) - used:
        raise DataError(
            f"It is not plain which column of {table.path} is the label. "
            f"Set label_column to one or more of: {first_few(table.frame.columns, 30)}."
        )
    return [(Table(photos, names.to_frame("folder")), "folder")]


def _from_folders(folder: Path) -> Listing:
    root = pooling.named_split(folder, "train") or folder
    classes = pooling.subfolders(root)
    if root == folder:
        classes = [below for below in classes if below.name != "masks" and not pooling.SPLIT.fullmatch(below.name)]
    found = [(file.relative_to(root), file) for below in classes for file in list_images(below)]
    cells = pd.DataFrame(
        [(name.as_posix(), name.parts[0].strip(), "/".join(name.parts[1:-1][:1])) for name, _ in found],
        columns=["file", "label", "subfolder"],
    )
    if cells["label"].nunique() < 2:
        raise DataError(
            f"{folder} needs a folder of images for each class, or a table with a file column "
            f"({first_few(ID_COLUMNS)}; or set id_column) and a label column."
        )
    if _has_patient_folders(cells):
        cells = cells.rename(columns={"subfolder": "patient"}).assign(file=_without_patients(cells))
    short = cells["file"].map(without_extension)
    rows = pd.DataFrame({"id": short.mask(short.duplicated(keep=False), cells["file"]), "path": [f for _, f in found]})
    choices = ["The label is the folder."]
    if unused := [below.name for below in pooling.subfolders(folder) if root != folder and below != root]:
        choices.append(f"Only {root.name} is trained on and scored, not {first_few(unused)}.")
    table = Table(root, cells)
    return Listing(rows, Joined(table), [(table, "label")], choices=choices, unlisted=pooling.images_in(root))


def _has_patient_folders(cells: pd.DataFrame) -> bool:
    """Not `train` and `val` in each class, nor the one folder that unpacking an archive leaves."""
    below = cells["subfolder"][cells["subfolder"] != ""]
    return below.nunique() >= FEWEST_PATIENT_FOLDERS and below.groupby(cells["label"]).nunique().median() > 1


def _without_patients(cells: pd.DataFrame) -> list[str]:
    """Ids are saved in the run, so a patient's folder becomes a number."""
    numbers, names = pd.factorize(cells["subfolder"], sort=True)[0], []
    for file, patient, number in zip(cells["file"], cells["subfolder"], numbers, strict=True):
        label, _, rest = file.partition("/")
        names.append(f"{label}/patient{number}/{rest.partition('/')[2]}" if patient else file)
    return names


def _add_patients(listing: Listing, settings: Settings) -> None:
    columns, rows = listing.columns, listing.rows
    patient = columns.named(settings.group_column, "group_column") if settings.group_column else None
    patient = patient or columns.find(*PATIENT_COLUMNS)
    links = list(filter(None, [patient, *map(columns.find, LINK_COLUMNS)]))
    keys = [table.frame[name].str.casefold().to_numpy() for table, name in links]
    rows["person"] = patient[0].frame[patient[1]].to_numpy() if patient else ""
    rows["patient"] = link_groups(*keys).astype(str) if keys else ""
    if links:
        names = " or ".join("subfolder" if table.path.is_dir() else name for table, name in links)
        listing.choices.append(f"Images with the same {names} share a fold.")
    if settings.fold_column:
        table, name = columns.named(settings.fold_column, "fold_column")
        rows["split"] = table.text(name)
    elif split := columns.find(*SPLIT_COLUMNS):
        torn = rows.groupby(split[0].frame[split[1]].to_numpy())["person"].unique().explode()
        count = torn[torn != ""].duplicated().sum()
        leak = f" As it stands it would put {count} patients on both sides." * bool(count)
        listing.choices.append(f"The column {split[1]} is not used; set fold_column to split by it.{leak}")
