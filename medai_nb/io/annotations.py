"""Boxes that people drew, in the files of COCO, YOLO and Pascal VOC."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from medai_nb.errors import DataError
from medai_nb.io.paths import read_bytes, read_table_bytes
from medai_nb.io.tables import Table

NUMBERS = ["first", "second", "third", "fourth"]  # of a box, as they were written
# What those may mean. COCO writes xywh, YOLO cxcywh and VOC xyxy.
CONVENTIONS = {
    "xyxy": "left, top, right and bottom",
    "xywh": "left, top, width and height",
    "cxcywh": "the centre, width and height",
}
# The columns of `Annotations.rows` beside image and the numbers, and what holds where a format has no such thing.
OTHER_COLUMNS: dict[str, Any] = {"label": "", "reader": "", "width": np.nan, "height": np.nan, "crowd": False}
_YOLO_LINE = re.compile(r"\s*\d+(\.0*)?(\s+[-+.\de]+){4,}\s*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Annotations:
    """`rows` has a row per box, and one without numbers for each image that is said to have none.

    Its column image is a place in `images`, or without such a table the file that holds that image's boxes. Its width
    and height are those of the image that the boxes were drawn on.
    """

    format: str
    path: Path  # the file, or the folder of a file per image
    rows: pd.DataFrame
    conventions: tuple[str, ...]  # those that the format leaves possible
    images: Table | None = None
    category_ids: Mapping[str, int | str] = field(default_factory=dict)  # by class name
    files: Sequence[Path] = ()  # all that were read
    image_ids: Sequence[int | str] = ()  # COCO's, in the order of `images`


def as_rows(rows: Any) -> pd.DataFrame:
    table = pd.DataFrame(rows).reindex(columns=["image", *NUMBERS, *OTHER_COLUMNS])
    for name, usual in OTHER_COLUMNS.items():
        table[name] = table[name].astype(object).where(table[name].notna(), usual).astype(type(usual))
    return table.astype(dict.fromkeys(NUMBERS, float))


def as_corners(numbers: np.ndarray, convention: str) -> np.ndarray:
    first, second = numbers[:, :2], numbers[:, 2:]
    if convention == "cxcywh":
        return np.c_[first - second / 2, first + second / 2]
    return np.c_[first, first + second] if convention == "xywh" else numbers


def _box(numbers: Iterable[Any], **others: Any) -> dict[str, Any]:
    return dict(zip(NUMBERS, numbers, strict=True)) | others


class _CocoImage(BaseModel):
    model_config = ConfigDict(extra="allow")

    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _CocoBox(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: bool = False


class _CocoCategory(BaseModel):
    id: int | str
    name: str


class _Coco(BaseModel):
    images: list[_CocoImage]
    annotations: list[_CocoBox]
    categories: list[_CocoCategory]


def read_coco(file: Path) -> Annotations | None:
    """None for any other JSON, such as COCO's captions or a detector's results."""
    if not _text(file, 100).lstrip().startswith("{"):
        return None
    text = _text(file)
    if not all(f'"{key}"' in text for key in ("file_name", "image_id", "bbox")) or '"segments_info"' in text:
        return None
    try:
        coco = _Coco.model_validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]
        place = " ".join(map(str, fault["loc"])) or "its content"
        raise DataError(f"{file} is not in COCO's format ({place}: {fault['msg']}).") from None
    places = {str(image.id): place for place, image in enumerate(coco.images)}
    names = {str(category.id): category.name.strip() for category in coco.categories}
    if len(places) < len(coco.images):
        raise DataError(f"{file} gives one id to several images.")
    rows = []
    for box in coco.annotations:
        if str(box.image_id) not in places or str(box.category_id) not in names:
            raise DataError(
                f"{file} has a box of image {box.image_id!r} and category {box.category_id!r}, but does not list both."
            )
        label, image = names[str(box.category_id)], places[str(box.image_id)]
        rows.append(_box(box.bbox, image=image, label=label, crowd=box.iscrowd))
    rows += [{"image": place} for place in sorted(set(places.values()) - {row["image"] for row in rows})]
    for row in rows:
        row |= {"width": coco.images[row["image"]].width, "height": coco.images[row["image"]].height}
    cells = pd.DataFrame([image.model_dump() for image in coco.images], range(1, len(places) + 1), dtype=object)
    images = Table(file, cells.map(lambda cell: "" if cell is None or cell != cell else str(cell)))
    ids = {names[str(category.id)]: category.id for category in coco.categories}
    return Annotations("coco", file, as_rows(rows), ("xywh",), images, ids, [file], [one.id for one in coco.images])


def read_voc(files: Sequence[Path]) -> list[Annotations]:
    """For each folder of these XML files. Those with another root than `annotation` are passed over."""
    found = []
    for folder, own in _by_folder(file for file in files if b"<annotation" in read_bytes(file, 1000)).items():
        rows = as_rows([row for file in own for row in _voc_rows(file)])
        found.append(Annotations("voc", folder, rows, ("xyxy",), files=own))
    # VOC numbers the pixels from 1, so a box starts one before its first. Some tools count from 0, which then shows.
    if not any((one.rows[NUMBERS[:2]] < 1).any(axis=None) for one in found):
        for one in found:
            one.rows[NUMBERS[:2]] -= 1
    return found


def _voc_rows(file: Path) -> list[dict[str, Any]]:
    try:
        root = ElementTree.fromstring(read_table_bytes(file))
        size = {side: float(root.findtext(f"size/{side}") or 0) or None for side in ("width", "height")}
        rows = []
        for thing in root.findall("object"):
            corners = [float(thing.findtext(f"bndbox/{name}", "")) for name in ("xmin", "ymin", "xmax", "ymax")]
            rows.append(_box(corners, image=file, label=thing.findtext("name", "").strip(), **size))
    except ElementTree.ParseError as error:
        raise DataError(f"{file} is not sound XML ({error}).") from None
    except ValueError:
        raise DataError(f"{file}: each object needs a bndbox with numbers for xmin, ymin, xmax and ymax.") from None
    return rows or [{"image": file}]


def read_yolo(files: Sequence[Path], name_files: Sequence[Path]) -> list[Annotations]:
    """For each folder of these text files, if most of those that hold anything start as YOLO's do."""
    starts = (_text(file, 200).strip().partition("\n")[0] for file in files)
    fitting = [bool(_YOLO_LINE.fullmatch(start)) for start in starts if start]
    if 2 * sum(fitting) <= len(fitting):
        return []
    names = _class_names(name_files)
    found = []
    for folder, own in _by_folder(files).items():
        rows = as_rows([row for file in own for row in _yolo_rows(file, names)])
        ids = {name: number for number, name in names.items()} or {n: int(n) for n in set(rows["label"]) - {""}}
        found.append(Annotations("yolo", folder, rows, ("cxcywh",), None, ids, [*own, *name_files]))
    return found


def _yolo_rows(file: Path, names: Mapping[int, str]) -> list[dict[str, Any]]:
    rows = []
    for number, line in enumerate(_text(file).splitlines(), 1):
        if not (words := line.split()):
            continue
        try:
            kind, *numbers = map(float, words)
        except ValueError:
            kind, numbers = -1, []
        if len(numbers) != 4 or kind < 0 or not kind.is_integer() or not all(-1 < one < 1.5 for one in numbers):
            raise DataError(
                f"{file}, line {number}: expected a class number, and the centre, width and height of a box in "
                f"fractions of the image, but found {line[:60]!r}."
            )
        if names and int(kind) not in names:
            raise DataError(
                f"{file}, line {number}: there is no class {kind:.0f} among the {len(names)} that are named."
            )
        rows.append(_box(numbers, image=file, label=names.get(int(kind), f"{kind:.0f}"), width=1, height=1))
    return rows or [{"image": file}]


def may_name_classes(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml", ".names") or file.name.lower() in ("classes.txt", "_darknet.labels")


def _class_names(files: Sequence[Path]) -> dict[int, str]:
    """From `names` in a YAML file, or from a file with a name on each line."""
    found: dict[Path, dict[int, str]] = {}
    for file in files:
        try:
            if file.suffix.lower() in (".yaml", ".yml"):
                content = yaml.load(_text(file), yaml.BaseLoader)  # text alone, or the class "no" would become False
                names = content.get("names", ()) if isinstance(content, dict) else ()
            else:
                names = _text(file).strip().splitlines()
            pairs = (
                names.items() if isinstance(names, dict) else enumerate([names] if isinstance(names, str) else names)
            )
            found[file] = {int(number): name.strip() for number, name in pairs}
        except (yaml.YAMLError, ValueError, AttributeError):
            raise DataError(f"{file} cannot be read as a list of class names.") from None
    first, *others = [file for file in found if found[file]] or [Path()]
    for other in others:
        if found[other] != found[first]:
            raise DataError(f"{first} and {other} name the classes differently. Keep the right one.")
    return found.get(first, {})


def _text(file: Path, first_bytes: int = 0) -> str:
    return (read_bytes(file, first_bytes) if first_bytes else read_table_bytes(file)).decode("utf-8-sig", "replace")


def _by_folder(files: Iterable[Path]) -> dict[Path, list[Path]]:
    folders = defaultdict(list)
    for file in files:
        folders[file.parent].append(file)
    return folders
