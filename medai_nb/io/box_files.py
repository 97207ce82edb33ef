"""Files of predicted boxes, ours or another detector's: submission CSV and COCO JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, TypeAdapter, ValidationError

from medai_nb.errors import DataError, first_few
from medai_nb.files import write_json
from medai_nb.io import boxes as box_text
from medai_nb.io.boxes import NONE, OPACITY, STUDY_CLASSES
from medai_nb.io.paths import read_table_bytes
from medai_nb.io.tables import read_table

NO_BOXES = np.empty((0, 5))

Name = str | int  # COCO's ids are usually numbers, and stay so


@dataclass(frozen=True)
class PredictionFile:
    """By image and class, rows of four corners and a confidence; by study, the four classes' probabilities."""

    path: Path
    images: dict[str, dict[str, np.ndarray]]
    studies: dict[str, np.ndarray] = field(default_factory=dict)
    originals: dict[tuple[str, str], Name] = field(default_factory=dict)  # COCO's ids as they were typed

    @property
    def classes(self) -> set[str]:
        return {name for found in self.images.values() for name in found}

    @property
    def largest_corner(self) -> float:
        return max((boxes[:, :4].max() for found in self.images.values() for boxes in found.values()), default=0)


class _CocoResult(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    image_id: Name
    category_id: Name
    bbox: tuple[float, float, NonNegativeFloat, NonNegativeFloat]
    score: float = Field(ge=0, le=1)


def is_coco(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_predictions(path: Path) -> PredictionFile:
    return _read_coco(path) if is_coco(path) else _read_submission(path)


def all_images(files: Sequence[PredictionFile]) -> list[str]:
    """The ids of files that can be fused. A COCO file omits the images without boxes, but a table may not."""
    ids = list(dict.fromkeys(name for file in files for name in file.images))
    for file in files:
        if not is_coco(file.path) and (missing := [name for name in ids if name not in file.images]):
            raise DataError(f"{file.path} has no row for the image {first_few(missing)}.")
    with_boxes = [file for file in files if file.classes]
    for first, second in combinations(with_boxes, 2):
        if first.images.keys().isdisjoint(second.images):
            raise DataError(f"{first.path} and {second.path} have no image id in common.")
        if first.classes.isdisjoint(second.classes) and len(first.classes | second.classes) > 2:
            raise DataError(f"{first.path} and {second.path} have no class in common.")
        if (first.largest_corner <= 2) != (second.largest_corner <= 2):
            raise DataError(f"Of {first.path} and {second.path}, one gives boxes in pixels and the other in fractions.")
    return ids


def _read_submission(path: Path) -> PredictionFile:
    table = read_table(path)
    ids = table.text(table.column("", "id", "image_id"), unique=True)
    cells = box_text.parse_column(table, table.column("", "PredictionString", "opacities"), box_text.parse_predictions)
    file = PredictionFile(path, {})
    for name, found in zip(ids, cells, strict=True):
        if not name.casefold().endswith("_study"):
            bare = name[: -len("_image")] if name.casefold().endswith("_image") else name
            if bare in file.images:
                raise DataError(f"{path} has several rows for the image {bare}.")
            file.images[bare] = {label: boxes for label, boxes in found.items() if label != NONE}
        elif found and found.keys() <= set(STUDY_CLASSES):
            file.studies[name[: -len("_study")]] = np.array(
                [found.get(c, NO_BOXES)[:, 4].max(initial=0) for c in STUDY_CLASSES]
            )
        else:
            raise DataError(f"{path}, {name}: a study needs confidences for some of {', '.join(STUDY_CLASSES)}.")
    return file


def _read_coco(path: Path) -> PredictionFile:
    try:
        results = TypeAdapter(list[_CocoResult]).validate_json(read_table_bytes(path).decode("utf-8-sig", "replace"))
    except ValidationError as error:
        fault = error.errors()[0]
        place = " ".join(["entry", *map(str, fault["loc"][:2])]) if fault["loc"] else "its content"
        raise DataError(
            f"{path} is not a list of results with image_id, category_id, bbox and score ({place}: {fault['msg']})."
        ) from None
    rows: dict[str, dict[str, list[list[float]]]] = {}
    originals: dict[tuple[str, str], Name] = {}
    for result in results:
        image, label = str(result.image_id).removesuffix("_image"), str(result.category_id)
        left, top, width, height = result.bbox
        rows.setdefault(image, {}).setdefault(label, []).append([left, top, left + width, top + height, result.score])
        originals |= {("image_id", image): result.image_id, ("category_id", label): result.category_id}
    for image, found in rows.items():
        try:
            box_text.check_box_count(sum(map(len, found.values())))
        except ValueError as error:
            raise DataError(f"{path}, image {image}: {error}.") from None
    images = {image: {label: np.array(own) for label, own in found.items()} for image, found in rows.items()}
    return PredictionFile(path, images, originals=originals)


def write_coco(path: Path, images: Mapping[str, Mapping[str, np.ndarray]], like: Sequence[PredictionFile]) -> None:
    """Ids are written as the files that they came from had them."""
    originals = {key: name for file in like for key, name in file.originals.items()}
    results: list[dict[str, Any]] = []
    for image, found in images.items():
        for label, boxes in found.items():
            ids = {key: originals.get((key, name), name) for key, name in (("image_id", image), ("category_id", label))}
            results += [
                ids | {"bbox": [x, y, right - x, bottom - y], "score": score}
                for x, y, right, bottom, score in boxes.tolist()
            ]
    write_json(path, results)


def submission_table(
    boxes: Mapping[str, str], none: Mapping[str, float], studies: Mapping[str, np.ndarray], ids: Sequence[str] = ()
) -> pd.DataFrame:
    """`id,PredictionString`: the study rows and then the image rows, or just `ids`. `boxes` are already text."""
    rows = {f"{study}_study": box_text.format_classes(STUDY_CLASSES, given) for study, given in studies.items()}
    for image, text in boxes.items():
        rows[f"{image}_image"] = f"{text} {box_text.format_classes([NONE], [none[image]])}".strip()
    return pd.DataFrame([(name, rows[name]) for name in ids or rows], columns=["id", "PredictionString"])


def label_table(boxes: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Images' pixel boxes as the id, boxes and label columns of train_image_level.csv."""
    rows = []
    for image, own in boxes.items():
        label = box_text.format_predictions(np.c_[own[:, :4], np.ones(len(own))], OPACITY)
        rows.append((f"{image}_image", box_text.format_boxes(own), label or box_text.format_classes([NONE], [1])))
    return pd.DataFrame(rows, columns=["id", "boxes", "label"])
