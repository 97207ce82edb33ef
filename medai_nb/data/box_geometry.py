"""From the numbers that were written to one set of corners for each image."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from medai_nb.data.boxed_images import lies_outside
from medai_nb.errors import DataError, first_few, question
from medai_nb.io.annotations import CONVENTIONS, NUMBERS, as_corners
from medai_nb.io.boxes import MAX_BOXES

CORNERS = ["left", "top", "right", "bottom"]
READERS_IOU = 0.4  # two people's boxes round one thing differ more than two detectors' do


def with_corners(rows: pd.DataFrame, conventions: Sequence[str], source: str) -> tuple[pd.DataFrame, str]:
    """The boxes with their corners in fractions, and the one of the `conventions` that puts them all in their images.

    Beside the columns of `Annotations.rows`, `rows` has each file's name, file_width and file_height.
    """
    numbers, own = rows[NUMBERS].to_numpy(), rows[["file_width", "file_height"]].to_numpy(float)
    if not np.isfinite(numbers).all():
        raise DataError(f"{source} has boxes that are not four finite numbers.")
    stated = rows[["width", "height"]].to_numpy()
    sides = np.where(stated > 0, stated, own)
    is_turned = (sides == own[:, ::-1]).all(1) & (own[:, 0] != own[:, 1])
    if is_turned.any():
        raise DataError(
            f"{source} has width and height the other way round for {first_few(rows['name'][is_turned].unique())}. "
            "The boxes were probably drawn without the photos' EXIF rotation. Save the photos as they were drawn on."
        )
    are_fractions = numbers.max(initial=0) <= 1.5
    readings = {name: as_corners(numbers, name) / (1 if are_fractions else np.tile(sides, 2)) for name in conventions}
    unfit = {name: lies_outside(one) | _is_empty(one.clip(0, 1)) for name, one in readings.items()}
    if len(possible := [name for name in conventions if not unfit[name].any()]) > 1:
        meanings = "; or ".join(f"{CONVENTIONS[name]} ({name})" for name in possible)
        raise question(f"The numbers of {source} could be {meanings}:", [{"box_format": name} for name in possible])
    if not possible:
        nearest = min(conventions, key=lambda name: unfit[name].sum())
        raise DataError(
            f"Read as {CONVENTIONS[nearest]}, boxes of {source} have no area or lie outside their images: "
            f"{first_few(rows['name'][unfit[nearest]].unique())}. If the images are resized copies, add a table with "
            "each one's original_width and original_height."
        )
    return rows.assign(**dict(zip(CORNERS, readings[possible[0]].clip(0, 1).T, strict=True))), possible[0]


def _is_empty(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2] <= corners[:, 0]) | (corners[:, 3] <= corners[:, 1])


def by_image(rows: pd.DataFrame, images: Sequence[int] | np.ndarray) -> tuple[list[np.ndarray], int]:
    """Each image's corners and class numbers, in a fixed order, and how many images had several readers."""
    found, merged = {}, 0
    numbers, readers = rows[[*CORNERS, "class"]].to_numpy(float), rows["reader"].to_numpy()
    for image, places in rows.groupby("image").indices.items():
        if len(places) > MAX_BOXES:
            raise DataError(f"{rows['name'].iat[places[0]]} has more boxes than the limit of {MAX_BOXES:,}.")
        opinions = [np.unique(numbers[places[readers[places] == one]], axis=0) for one in sorted(set(readers[places]))]
        found[image] = opinions[0] if len(opinions) == 1 else np.unique(_merged(opinions), axis=0)
        merged += len(opinions) > 1
    return [found.get(image, np.empty((0, 5))) for image in images], merged


def _merged(opinions: list[np.ndarray]) -> np.ndarray:
    """The mean of the boxes round each thing. What only one reader saw is kept."""
    from medai_nb.data.fusion import weighted_boxes_fusion

    corners, labels = [own[:, :4] for own in opinions], [own[:, 4] for own in opinions]
    boxes, _, classes = weighted_boxes_fusion(corners, list(map(np.ones_like, labels)), labels, iou_thr=READERS_IOU)
    return np.c_[boxes, classes]
