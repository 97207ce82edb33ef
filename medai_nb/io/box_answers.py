"""A detector's answers as a table with a row per box, and as COCO's results."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.errors import DataError
from medai_nb.io.annotations import read_coco
from medai_nb.io.boxes import NONE
from medai_nb.io.paths import list_entries, without_extension

CORNERS = ["xmin", "ymin", "xmax", "ymax"]


def box_table(
    images: pd.DataFrame, found: Sequence[np.ndarray], classes: Sequence[str], least: float | np.ndarray
) -> pd.DataFrame:
    """A row per box, in its image's pixels and with its index. An image without any has one row that says so.

    `images` has id, width and height. `found` has rows of four corners in fractions, a confidence and a class. Those
    above `least`, which may differ by image, get a flag.
    """
    boxes = np.concatenate([own if len(own) else [[*[np.nan] * 5, -1]] for own in found])
    places = np.repeat(range(len(found)), [max(len(own), 1) for own in found])
    rows = images.iloc[places]
    table = rows[["id"]].assign(prediction=np.array([*classes, NONE], object)[boxes[:, 5].astype(int)])
    table["confidence"] = boxes[:, 4].round(6)
    table[CORNERS] = (boxes[:, :4] * np.tile(rows[["width", "height"]].to_numpy(float), 2)).round(2)
    return table.assign(flag=boxes[:, 4] > np.broadcast_to(least, len(found))[places])


def table_boxes(
    images: pd.DataFrame, table: pd.DataFrame, classes: Sequence[str]
) -> tuple[list[np.ndarray], np.ndarray]:
    """The inverse of `box_table`: each image's boxes, and the flags of all of them in that order."""
    numbers = table[[*CORNERS, "confidence"]].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    places = images.index.get_indexer(table.index)
    kept = np.flatnonzero(~np.isnan(numbers[:, 4]))
    kept = kept[np.argsort(places[kept], kind="stable")]
    sides = np.tile(images[["width", "height"]].to_numpy(float), 2)[places[kept]]
    labels = pd.Index(classes).get_indexer(table["prediction"].astype(str))[kept]
    boxes = np.c_[numbers[kept, :4] / sides, numbers[kept, 4], labels]
    ends = np.bincount(places[kept], minlength=len(images)).cumsum()
    return np.split(boxes, ends[:-1]), table["flag"].to_numpy(bool)[kept]


def coco_results(
    table: pd.DataFrame, image_ids: Mapping[str, Any], category_ids: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """An image that `image_ids` lacks keeps our own id."""
    return [
        {
            "image_id": image_ids.get(row.id, row.id),
            "category_id": category_ids[row.prediction],
            "bbox": [row.xmin, row.ymin, round(row.xmax - row.xmin, 2), round(row.ymax - row.ymin, 2)],
            "score": row.confidence,
        }
        for row in table.dropna(subset="confidence").itertuples()
    ]


def coco_ids(files: Mapping[str, Path]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The ids of these images, and of the categories, in a COCO file that lies near them and lists them all."""
    first = next(iter(files.values())).absolute()
    folders = [folder / below for folder in first.parents[:3] for below in ("", "annotations")]
    for file in (Path(entry.path) for folder in folders if folder.is_dir() for entry in list_entries(folder)):
        with suppress(DataError, OSError):
            if file.suffix.lower() == ".json" and (coco := read_coco(file)) and coco.images:
                names = coco.images.frame["file_name"].str.replace("\\", "/").str.removeprefix("./")
                known = dict(zip(names.map(without_extension), coco.image_ids, strict=True))
                found = {name: _by_ending(known, path) for name, path in files.items()}
                if None not in found.values():
                    return found, dict(coco.category_ids)
    return {}, {}


def _by_ending(known: Mapping[str, Any], file: Path) -> Any:
    parts = without_extension(file.absolute().as_posix()).split("/")
    return next((known[end] for start in range(len(parts)) if (end := "/".join(parts[start:])) in known), None)
