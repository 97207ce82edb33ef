"""Anyone's images with boxes: COCO JSON, YOLO text, Pascal VOC, or a table with a row per box."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from posixpath import commonpath, dirname
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.data.assembly import Listed, assemble, for_training
from medai_nb.data.box_geometry import CORNERS, by_image, with_corners
from medai_nb.data.box_sources import CLASS_HEADINGS, CLASS_NUMBER_HEADINGS, find_annotations, list_with, placed_rows
from medai_nb.data.boxed_images import BoxedImages, count_by_class
from medai_nb.data.dataset import label_columns
from medai_nb.data.decoding import readable
from medai_nb.data.groups import Key, key_columns
from medai_nb.data.label_choice import choose_label
from medai_nb.data.labels import Asked
from medai_nb.data.layouts.images import image_ids, left_out
from medai_nb.data.layouts.submission import checked, images_to_submit
from medai_nb.data.listing import Column, Listing
from medai_nb.data.patients import find_keys, group_parameter
from medai_nb.data.radiographs import describe
from medai_nb.data.resize import squash
from medai_nb.data.splits import TEST_PARTS, UNSPLIT_TEST, find_split
from medai_nb.data.words import plain
from medai_nb.errors import DataError, first_few, question
from medai_nb.io.annotations import CONVENTIONS, NUMBERS, Annotations, as_corners
from medai_nb.io.box_tables import number_columns
from medai_nb.io.images import image_size
from medai_nb.io.levels import Levels
from medai_nb.io.paths import natural_key
from medai_nb.presets.your_data import OwnSettings

FORMATS = {"coco": "COCO JSON", "voc": "Pascal VOC", "table": "a table", "yolo": "YOLO text"}
NO_FINDING = ("nofinding", "none", "background")  # as the class of a box, which then only marks an empty image
SAME_BOX = 0.02  # of the image; two formats' corners may differ by this much


def with_task_decided(settings: OwnSettings) -> OwnSettings:
    """With the task "boxes", if the folder's images are labelled with those and the user has asked for nothing else."""
    if settings.task != "auto" or not settings.data_dir:
        return settings
    names_metadata = settings.metadata_columns not in (("auto",), ("none",))
    is_for_whole_images = settings.label_column or settings.grades or settings.positive or names_metadata
    return settings.again(task="boxes") if not is_for_whole_images and _holds_boxes(settings) else settings


def _holds_boxes(settings: OwnSettings) -> bool:
    try:
        found = find_annotations(settings.data_path, settings.table)
    except DataError as error:
        raise question(
            f"{error} Mend that or, to learn labels of whole images, name the task:", [{"task": "classes"}]
        ) from None
    if not found:
        return False
    listing = list_with(settings.data_path, found, settings)
    if not (label := _label_of_whole_images(listing, {one.path for one in found})):
        return True
    # Boxes on a few images of a set that labels them all, as in ChestX-ray14, are an extra.
    if 2 * sum(one.rows["image"].nunique() for one in found) < label[0].listed.sum() and not label[0].is_folder:
        return False
    if label[0].is_folder:
        problem = (
            f"The images have boxes, and also lie in folders such as {label[0].distinct[0]}. Choose what to learn:"
        )
        raise question(problem, [{"task": "boxes"}, {"task": "classes"}])
    return True


def _label_of_whole_images(listing: Listing, without: set[Path]) -> list[Column]:
    try:
        return choose_label(replace(listing, columns=[one for one in listing.columns if one.source not in without]))[0]
    except DataError:
        return []


def read_boxed(folder: Path, settings: OwnSettings) -> BoxedImages:
    """The folder's labelled images, checked, cached and split, with those that a submission must answer for."""
    listing, listed = list_boxed(folder, settings)
    data = for_training(assemble_boxed(listed, settings.cache_size, settings), settings)
    is_test = np.isin(find_split(listing, settings.fold_column)[0], TEST_PARTS)
    test = images_to_submit(listing, is_test, settings)
    return replace(data, to_submit=test and checked(test, settings, squash))


def assemble_boxed(
    listed: Listed, size: int, settings: OwnSettings, levels: Levels | None = None, keep_copies: bool = False
) -> BoxedImages:
    return BoxedImages(**vars(assemble(listed, squash, size, settings, levels, keep_copies)))


def list_boxed(
    folder: Path, settings: OwnSettings, classes: Sequence[str] = (), nothing_else: bool = False
) -> tuple[Listing, Listed]:
    """`classes` are those of a saved run. With `nothing_else`, only the files in `table` count."""
    everything = find_annotations(folder, settings.table, nothing_else)
    listing = list_with(folder, everything, settings, nothing_else)
    found, rows, convention = _one_format(everything, listing, settings)
    form = found[0].format

    split, fold_column = find_split(listing, settings.fold_column)
    is_known, on_unlisted = _known(listing, rows, split, form, settings.unlisted)
    rows, classes, unknown = _with_classes(rows, settings.label_map, classes)
    is_known[unknown] = False
    images = np.flatnonzero(is_known)
    (boxes, merged), (crowds, _) = (by_image(rows[rows["crowd"] == kind], images) for kind in (False, True))
    own, counts = listing.only(images), count_by_class(boxes, len(classes))
    cases = pd.DataFrame({"path": own.paths, "scored": True, **label_columns((counts > 0).astype(np.float32))})
    keys = find_keys(own, settings.group_column, cases["label"].to_numpy(), _columns_of_boxes(own, everything))
    cases = cases.assign(id=_ids(own, keys), split=np.where(split == UNSPLIT_TEST, "", split)[images])
    cases = cases.assign(boxes=pd.Series(boxes), crowds=pd.Series(crowds), **key_columns(keys, len(own)))

    parameters = {"task": "boxes", "box_format": convention if form == "table" else form}
    parameters |= {"label_column": settings.label_column, "unlisted": settings.unlisted}
    parameters |= {"group_column": group_parameter(keys), "fold_column": fold_column}
    ids = {name: number for one in found for name, number in one.category_ids.items()}
    about: dict[str, Any] = {"task": "boxes", "classes": classes, "parameters": settings.with_decided(parameters)}
    about["context"] = {"category_ids": [ids.get(name, number) for number, name in enumerate(classes, 1)]}
    names = first_few((one.path.name for one in found), 3)
    each = first_few((f"{name} {count:,}" for name, count in zip(classes, counts.sum(0), strict=True)), 30)
    notes = [*listing.notes, f"The task is boxes, from {names} ({FORMATS[form]}: {CONVENTIONS[convention]})."]
    notes += [f"Boxes per class: {each}.", *on_unlisted, *_on_another_label(own)]
    notes += [f"Images whose several readers' boxes were fused: {merged:,}."] if merged else []
    notes += left_out(listing, "with a box whose class is unknown", np.isin(range(len(listing)), unknown))
    return listing, Listed(cases, about, notes, listing.warnings)


def _one_format(
    everything: Sequence[Annotations], listing: Listing, settings: OwnSettings
) -> tuple[list[Annotations], pd.DataFrame, str]:
    """The files of the format to use, and what `_read` makes of them. Downloads often hold their boxes in several."""
    wanted = "table" if settings.box_format in CONVENTIONS else settings.box_format
    formats = [name for name in FORMATS if wanted in ("", name) and any(one.format == name for one in everything)]
    if not formats:
        kinds = FORMATS[wanted] if wanted else "COCO JSON, YOLO text, Pascal VOC, or a table with a row per box"
        raise DataError(f"{listing.folder} holds no boxes in {kinds}.")
    found, *rivals = ([one for one in everything if one.format == name] for name in formats)
    rows, convention = _read(found, listing, settings)
    for rival in rivals:
        if not _are_the_same(rows, _read(rival, listing, settings)[0]):
            problem = f"{found[0].path.name} and {rival[0].path.name} hold different boxes. Choose the format to use:"
            raise question(problem, [{"box_format": name} for name in formats])
    return found, rows, convention


def _read(found: Sequence[Annotations], listing: Listing, settings: OwnSettings) -> tuple[pd.DataFrame, str]:
    """The rows of one format with their corners, which are NaN where a row only lists an image, and the convention."""
    rows = placed_rows(found, listing, settings)
    places, files = rows["image"].unique(), np.array(listing.paths, object)
    places = places[readable(files[places].tolist(), image_size)]
    if not len(places):
        raise DataError(f"None of the images of {found[0].path} can be read.")
    sizes = describe(list(files[places]), settings.machine.cache)[["width", "height"]].add_prefix("file_")
    rows = rows.join(sizes.assign(name=[file.name for file in files[places]]).set_axis(places), "image", "inner")
    has_box = rows["first"].notna() & ~rows["label"].map(plain).isin(NO_FINDING)
    conventions = [name for name in CONVENTIONS if all(name in one.conventions for one in found)]
    if settings.box_format in CONVENTIONS:
        conventions = [settings.box_format]
    if not conventions:
        raise DataError(f"The tables {first_few(one.path.name for one in found)} write their boxes in different ways.")
    if len(conventions) == 1:
        corners = as_corners(rows[NUMBERS].to_numpy(), conventions[0])
        if (is_click := has_box & (corners[:, 2:] == corners[:, :2]).any(1)).any():  # drawing tools leave these behind
            listing.warnings.append(
                f"Boxes without any area are left out: {first_few(rows['name'][is_click].unique())}."
            )
            has_box &= ~is_click
    boxes, convention = with_corners(rows[has_box], conventions, first_few((one.path.name for one in found), 2))
    return pd.concat([boxes, rows[~has_box]]), convention


def _are_the_same(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Whether each image has as many boxes in both, with the same mean. The classes may go by other names."""
    one, other = (
        rows.dropna(subset="left").groupby("image")[CORNERS].agg(["mean", "size"]) for rows in (first, second)
    )
    return one.index.equals(other.index) and np.allclose(one, other, rtol=0, atol=SAME_BOX)


def _known(
    listing: Listing, rows: pd.DataFrame, split: np.ndarray, form: str, unlisted: str
) -> tuple[np.ndarray, list[str]]:
    """Which images are labelled. One that no file mentions may be empty, or nobody may have looked at it."""
    is_listed = np.isin(range(len(listing)), rows["image"])
    part = np.where(split == "", "train", split)
    is_open = ~is_listed & np.isin(part, list(set(part[is_listed])))
    names = [file.rpartition("/")[2] for file in listing.images["file"][is_open]]
    if not unlisted and form == "yolo":  # its documentation asks for no file where there is no object
        unlisted = "empty"
    elif not unlisted and names and rows["left"].notna().groupby(rows["image"]).any().all():
        raise question(
            f"No box is given for {len(names):,} images ({first_few(names, 3)}). Say whether there is nothing to find "
            "on them, or whether nobody has looked:",
            [{"unlisted": "empty"}, {"unlisted": "leave_out"}],
        )
    is_known = is_listed | (is_open & (unlisted == "empty"))
    notes = left_out(listing, "without labels", ~is_known & ~np.isin(split, TEST_PARTS))
    if names and unlisted == "empty":
        notes.append(f"Images that no file of boxes lists, taken as empty: {len(names):,} ({first_few(names, 3)}).")
    return is_known, notes


def _with_classes(
    rows: pd.DataFrame, label_map: Mapping[str, str], saved: Sequence[str]
) -> tuple[pd.DataFrame, list[str], np.ndarray]:
    """The boxes with the number of their class, the classes, and the images that label_map leaves out."""
    rows = rows.dropna(subset="left").reset_index(drop=True)
    labels = Asked(label_map=label_map).mapped(rows["label"].astype(object))
    if (labels == "").any():
        raise DataError(f"Boxes of {first_few(rows['name'][labels == ''].unique())} have no class.")
    unknown = rows["image"][labels.isna()].unique()
    is_kept = ~rows["image"].isin(unknown) & ~labels.map(plain).isin(NO_FINDING)
    rows, labels = rows[is_kept], labels[is_kept]
    if not (len(rows) or saved):
        raise DataError("No box is left, so there is nothing for a detector to learn.")
    usual = labels.groupby(labels.str.casefold()).agg(lambda spellings: spellings.mode()[0])
    classes = list(saved) or sorted(usual, key=natural_key)
    if len(saved) == 1 and list(usual) in (["0"], ["object"]):  # a single class without a name
        return rows.assign(**{"class": 0}), classes, unknown
    numbers = pd.Index(classes).str.casefold().get_indexer(labels.str.casefold())
    if (numbers < 0).any():
        raise DataError(
            f"The run has no class {first_few(labels[numbers < 0].unique())}. It has {first_few(classes, 20)}. "
            "Map each with --rename THEIRS=OURS, or drop its boxes with THEIRS=none."
        )
    return rows.assign(**{"class": numbers}), classes, unknown


def _columns_of_boxes(listing: Listing, found: Sequence[Annotations]) -> list[Column]:
    """These repeat as ids do, but name no patient."""
    names = [name for one in found if one.images for name in number_columns(one.images)[0]]
    return list(filter(None, map(listing.find, [*names, *CLASS_HEADINGS, *CLASS_NUMBER_HEADINGS])))


def _ids(listing: Listing, keys: list[Key]) -> np.ndarray:
    """From the paths alone and without their common folders, so that they are the same in every format."""
    ids = image_ids(replace(listing, images=listing.images.assign(typed="")), keys)
    shared = commonpath(list(map(dirname, ids))) if len(ids) else ""
    return np.array([name.removeprefix(f"{shared}/") for name in ids], object)


def _on_another_label(listing: Listing) -> list[str]:
    label = _label_of_whole_images(listing, set())
    if len(label) != 1 or label[0].varies:
        return []
    counts = label[0].cells.value_counts().sort_index()
    each = first_few(f"{name} {count:,}" for name, count in counts.items())
    return [f"Whole images also have the label {label[0].name} ({each}). To learn that, set task to classes."]
