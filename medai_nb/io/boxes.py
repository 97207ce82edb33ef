"""Boxes as the COVID competition writes them in a table cell. Text is parsed, never evaluated."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from medai_nb.errors import DataError
from medai_nb.io.tables import Table

STUDY_CLASSES = ["negative", "typical", "indeterminate", "atypical"]
OPACITY, NONE = "opacity", "none"
MAX_BOXES = 10_000  # per image; detectors keep a few hundred
COINCIDING_IOU = 0.8
_BLANK = frozenset({"", "nan", "na", "n/a", "null", "none"})
_STRAIGHT_QUOTES = str.maketrans(dict.fromkeys("'\u2018\u2019\u201c\u201d", '"'))

Parsed = TypeVar("Parsed")


def parse_column(table: Table, column: str, parse: Callable[[str], Parsed]) -> list[Parsed]:
    """`parse` of every cell. Its ValueError becomes a message that names the row."""
    parsed = []
    for row, cell in table.frame[column].items():
        try:
            parsed.append(parse(cell))
        except ValueError as error:
            raise DataError(f"{table.path}, column {column!r}, row {row}: {error}.") from None
    return parsed


def check_box_count(count: int) -> None:
    if count > MAX_BOXES:
        raise ValueError(f"more boxes than the limit of {MAX_BOXES:,} per image. Keep the most confident ones")


def parse_boxes(cell: str) -> np.ndarray:
    """`[{'x': 1, 'y': 2, 'width': 3, 'height': 4}]` to rows of left, top, right and bottom."""
    check_box_count(cell.count("{"))
    try:
        items = [] if cell.casefold() in _BLANK else json.loads(cell.translate(_STRAIGHT_QUOTES))
        boxes = np.array([[float(item[key]) for key in ("x", "y", "width", "height")] for item in items]).reshape(-1, 4)
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        raise ValueError(f"expected a list of boxes with x, y, width and height, found {cell[:60]!r}") from None
    if not (np.isfinite(boxes).all() and (boxes[:, 2:] > 0).all()):
        raise ValueError("a box needs finite numbers, and a width and height above 0")
    return np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]


def format_boxes(boxes: np.ndarray) -> str:
    """The inverse of `parse_boxes`."""
    rows = np.c_[boxes[:, :2], boxes[:, 2:4] - boxes[:, :2]].round(5).tolist()
    return str([dict(zip(("x", "y", "width", "height"), row, strict=True)) for row in rows]) if rows else ""


def parse_predictions(cell: str) -> dict[str, np.ndarray]:
    """Repeats of `class confidence left top right bottom` to each class's rows of four corners and a confidence."""
    words = [] if cell.casefold() in _BLANK else cell.split(maxsplit=6 * (MAX_BOXES + 1))
    check_box_count(len(words) // 6)
    if len(words) % 6:
        raise ValueError(f"expected repeats of class, confidence and four corners, but found {len(words)} words")
    found: dict[str, list[list[float]]] = {}
    for start in range(0, len(words), 6):
        confidence, *corners = map(float, words[start + 1 : start + 6])
        if not (0 <= confidence <= 1 and all(map(math.isfinite, corners))):
            raise ValueError(
                f"{' '.join(words[start : start + 6])!r} needs a confidence from 0 to 1 and finite corners"
            )
        found.setdefault(words[start].casefold(), []).append([*corners, confidence])
    return {name: np.array(rows) for name, rows in found.items()}


def parse_opacities(cell: str) -> np.ndarray:
    """The `opacity` rows of a prediction string, which may also hold `none`."""
    found = parse_predictions(cell)
    if others := found.keys() - {OPACITY, NONE}:
        raise ValueError(f"expected the classes opacity and none, found {min(others)!r}")
    return found.get(OPACITY, np.empty((0, 5)))


def format_predictions(boxes: np.ndarray, name: str = OPACITY) -> str:
    """The inverse of `parse_predictions`, for one class."""
    return " ".join("{} {:.7g} {:.7g} {:.7g} {:.7g} {:.7g}".format(name, box[4], *box[:4]) for box in boxes.tolist())


def format_classed(boxes: np.ndarray) -> str:
    """For boxes whose last column is the number of their class, which stands in for its name."""
    return " ".join(format_predictions(boxes[boxes[:, 5] == label], f"{label:.0f}") for label in np.unique(boxes[:, 5]))


def parse_classed(cell: str) -> np.ndarray:
    """The inverse of `format_classed`."""
    found = [np.c_[own, np.full(len(own), int(label))] for label, own in parse_predictions(cell).items()]
    return np.concatenate([np.empty((0, 6)), *found])


def format_classes(names: Iterable[str], confidences: Iterable[float]) -> str:
    """A class of a whole image or study is written as a one-pixel box."""
    return " ".join(f"{name} {value:.7g} 0 0 1 1" for name, value in zip(names, confidences, strict=True))


def area(boxes: Any) -> Any:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def shared_area(first: Any, second: Any) -> Any:
    starts, ends = first[..., :2].clip(min=second[..., :2]), first[..., 2:].clip(max=second[..., 2:])
    sides = (ends - starts).clip(min=0)
    return sides[..., 0] * sides[..., 1]


def iou(first: Any, second: Any) -> Any:
    """Intersection over union of arrays, or tensors, of corners that broadcast. No pixel is added to the sides."""
    shared = shared_area(first, second)
    return shared / (area(first) + area(second) - shared).clip(min=1e-9)


def pad_boxes(boxes: Sequence[np.ndarray], n_classes: int = 0) -> np.ndarray:
    """Each image's boxes as one float32 batch, filled up with empty ones.

    With `n_classes`, a box's class becomes a 0/1 column for each. One region may have several findings, and a detector
    has one answer for it, so boxes that all but coincide share their classes.
    """
    padded = np.zeros((len(boxes), max(1, *map(len, boxes)), 4 + n_classes), np.float32)
    for target, own in zip(padded, boxes, strict=True):
        target[: len(own), :4] = own[:, :4]
        if n_classes:
            coincide = iou(own[:, None, :4], own[:, :4]) > COINCIDING_IOU
            target[: len(own), 4:] = coincide @ (own[:, 4:] == np.arange(n_classes))
    return padded


def rescale(boxes: np.ndarray, across: float, down: float) -> np.ndarray:
    """Boxes, with or without their confidences, in other units."""
    return boxes * np.array([across, down, across, down, 1])[: boxes.shape[1]]
