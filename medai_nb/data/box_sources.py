"""Finding a folder's boxes, whatever their format, and the image that each belongs to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.file_index import NO_SUCH_FILE, describe_faults
from medai_nb.data.inventory import MOST_TABLES_TOGETHER
from medai_nb.data.joining import holds_pixels, is_our_answers, is_submission, list_folder, named_files
from medai_nb.data.listing import Listing
from medai_nb.data.patients import entity_of
from medai_nb.data.splits import is_split_heading, role_of_table
from medai_nb.data.words import plain
from medai_nb.errors import DataError, first_few, question, reject
from medai_nb.files import is_run
from medai_nb.io.annotations import Annotations, may_name_classes, read_coco, read_voc, read_yolo
from medai_nb.io.box_tables import number_columns, read_box_table
from medai_nb.io.paths import IMAGE_SUFFIXES, walk_files, without_extension
from medai_nb.io.tables import Table, folded, is_table, read_table
from medai_nb.parameters import Settings

CLASS_HEADINGS = ("class_name", "label_name", "category_name", "class", "label", "category", "finding", "finding_label")
CLASS_NUMBER_HEADINGS = ("class_id", "category_id", "label_id")
_READER = re.compile("(reader|rater|annotator|observer|radiologist|rad|expert)(id|name)?")
# dim0 and dim1 are the names in the resized copies that circulate on Kaggle.
_SIZE_HEADINGS = {
    "width": ("image_width", "img_width", "original_width", "dim1", "width", "columns"),
    "height": ("image_height", "img_height", "original_height", "dim0", "height", "rows"),
}


def find_annotations(folder: Path, named: Sequence[str] = (), nothing_else: bool = False) -> list[Annotations]:
    """In every format. `named` files take the place of the others for their split or, with `nothing_else`, of all."""
    chosen = named_files(folder, named)
    files = [] if nothing_else else list(walk_files(folder, is_run))
    if chosen:
        taken = {"", "train", *map(role_of_table, chosen)}
        files = chosen + [file for file in files if role_of_table(file) not in taken and file not in chosen]
    by_suffix = defaultdict(list)
    for file in files:
        by_suffix[file.suffix.lower()].append(file)
    stems = {_stem(file) for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    texts = [file for file in by_suffix[".txt"] if not may_name_classes(file)]
    folders = {file.parent for file in texts if _stem(file) in stems}
    # In a folder of nothing but labels, a file whose image is missing must be named, and not passed over.
    texts = [file for file in texts if _stem(file) in stems or (file.parent in folders and _is_labels(file.parent))]
    found = [*map(read_coco, by_suffix[".json"]), *read_voc(by_suffix[".xml"])]
    found += read_yolo(texts, list(filter(may_name_classes, files)))
    found += map(read_box_table, _tables([file for file in files if file.suffix.lower() != ".txt" or file in chosen]))
    with_boxes = {one.format for one in found if one and one.rows["first"].notna().any()}
    return [one for one in found if one and one.format in with_boxes]


def _stem(file: Path) -> str:
    return folded(without_extension(file.stem))  # a.txt or a.jpg.txt


def _is_labels(folder: Path) -> bool:
    return "labels" in (folder.name.lower(), folder.parent.name.lower())


def _tables(files: Sequence[Path]) -> list[Table]:
    tables, files = [], list(filter(is_table, files))
    neighbours = pd.Series([file.parent for file in files]).value_counts()
    for file in files:
        if neighbours[file.parent] <= MOST_TABLES_TOGETHER and not (is_submission(file) or holds_pixels(file)):
            with suppress(DataError):  # the listing names it
                tables += [] if is_our_answers(file) else [read_table(file)]
    return tables


def list_with(folder: Path, found: Sequence[Annotations], settings: Settings, nothing_else: bool = False) -> Listing:
    """The folder's listing. COCO's lists of images count as tables, since they may tell the patient or the split."""
    read = {file for one in found if one.format != "table" for file in one.files}
    lists = [
        Table(one.path, one.images.frame[[name for name in one.images.frame if _is_about_groups(name, settings)]])
        for one in found
        if one.format == "coco" and one.images
    ]
    tables = [name for name in settings.table if not name.lower().endswith(".json")]
    return list_folder(folder, settings.id_column, tables, nothing_else=nothing_else, read=read, more_tables=lists)


def _is_about_groups(heading: str, settings: Settings) -> bool:
    named = "file_name", settings.fold_column, *settings.group_column.split(",")
    return bool(entity_of(heading)) or is_split_heading(heading) or plain(heading) in map(plain, named)


def placed_rows(found: Sequence[Annotations], listing: Listing, settings: Settings) -> pd.DataFrame:
    """All the rows of one format, where image is now a place in the listing. Each file counts as another reader."""
    by_stem = defaultdict(list)
    for place, file in enumerate(listing.images["file"]):
        by_stem[folded(without_extension(file.rpartition("/")[2]))].append(place)
    parts = []
    for number, one in enumerate(found):
        rows = one.rows
        if one.images:
            places, faults = _places_in_table(one.images, listing)
            if one.format == "table":
                rows = _described(one.images, rows, places, listing, settings)
            rows = rows.assign(image=places[rows["image"]])
        else:
            own = {file: _nearest(file, by_stem[_stem(file)], listing) for file in rows["image"].unique()}
            rows, orphans = rows.assign(image=rows["image"].map(own)), [file.name for file in own if own[file] < 0]
            faults = f"{NO_SUCH_FILE} as the image of {first_few(orphans)} in {one.path}." if orphans else ""
        if faults and settings.skip_missing:
            listing.notes.append(f"Boxes of {one.path.name} without an image are left out.")
        elif faults:
            reject([str(question(f"{faults} To go on without them:", [{"skip_missing": "true"}]))])
        parts.append(rows.assign(reader=f"{number} " + rows["reader"])[rows["image"] >= 0])
    return pd.concat(parts, ignore_index=True)


def _places_in_table(table: Table, listing: Listing) -> tuple[np.ndarray, str]:
    source = next((one for one in listing.sources if one.table.path == table.path), None)
    if source is None:
        raise DataError(f"{table.path} holds boxes, but names none of the images below {listing.folder}.")
    problem = describe_faults(table, source.id_column, source.faults.values()) if source.faults else ""
    if not all(fault.startswith(NO_SUCH_FILE) for fault in source.faults.values()):
        reject([problem])
        problem = ""
    return source.places, problem


def _nearest(file: Path, namesakes: list[int], listing: Listing) -> int:
    """The image whose folders are most like the file's, as images/train is like labels/train. -1 if there is none."""
    if len(namesakes) < 2:
        return namesakes[0] if namesakes else -1
    own = set(file.relative_to(listing.folder).parent.parts)
    names = listing.images["file"].to_numpy()[namesakes]
    distances = np.array([len(own ^ set(name.split("/")[:-1])) for name in names])
    if len(nearest := np.flatnonzero(distances == distances.min())) > 1:
        raise DataError(f"{file} could hold the boxes of {' or '.join(names[nearest][:3])}. Keep only one of them.")
    return namesakes[nearest[0]]


def _described(
    table: Table, rows: pd.DataFrame, places: np.ndarray, listing: Listing, settings: Settings
) -> pd.DataFrame:
    """A table's rows with their class and reader, and the size of the image that the boxes were drawn on."""
    rows, numbers = rows.copy(), number_columns(table)[0]
    if label := _class_column(replace(table, frame=table.frame[rows["first"].notna().to_numpy()]), listing, settings):
        rows["label"] = table.frame[label].to_numpy()
    else:
        rows["label"] = "object"
    if reader := next((name for name in table.frame if _READER.fullmatch(plain(name))), None):
        rows["reader"] = table.frame[reader].to_numpy()
    for side, names in _SIZE_HEADINGS.items():
        if column := listing.find(*(name for name in names if plain(name) not in map(plain, numbers))):
            rows[side] = column.table.numbers(column.name, allow_empty=True)[places]
    return rows


def _class_column(boxes: Table, listing: Listing, settings: Settings) -> str | None:
    """Among the columns of the rows that have a box. None if all boxes are of one class."""
    if settings.label_column:
        return None if settings.label_column.lower() == "none" else boxes.column(settings.label_column)
    if known := boxes.find(*CLASS_HEADINGS, *CLASS_NUMBER_HEADINGS):
        return known
    ids = [source.id_column for source in listing.sources]
    choices = [
        name
        for name, cells in boxes.frame.drop(columns=number_columns(boxes)[0]).items()
        if not (name in ids or _is_about_groups(name, settings) or _READER.fullmatch(plain(name)))
        and 1 < cells.nunique() <= len(cells) / 5
        and cells.str.contains(r"[^\W\d_]").all()
    ]
    if choices:
        problem = (
            f"It is not plain which column of {boxes.path.name} has each box's class, or whether there is but one:"
        )
        raise question(problem, [{"task": "boxes", "label_column": name} for name in (*choices, "none")])
    return None
