"""Images with boxes as their labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from medai_nb.data.dataset import Images
from medai_nb.fingerprints import fingerprint

OVERHANG = 0.1  # a box may reach this share of a side past the edge; more means that it is in other units


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BoxedImages(Images):
    """Its cases also have boxes: rows of left, top, right and bottom in fractions of the image, and perhaps a class.

    They may have crowds too, in the same form. Those are regions of many things, where a detector is not judged.
    """

    @cached_property
    def boxes(self) -> list[np.ndarray]:
        return list(self.cases["boxes"])

    @property
    def summary(self) -> str:
        counts = [len(boxes) for boxes in self.boxes]
        return f"{sum(counts):,} boxes; {counts.count(0):,} images without a box"

    @property
    def key(self) -> str:
        return fingerprint(super().key, self.boxes)

    def is_varied(self, rows: np.ndarray) -> bool:
        """Where the boxes are all that is learnt, their background is the other label."""
        return any(len(self.boxes[row]) for row in rows) if self.task == "boxes" else super().is_varied(rows)

    def decided(self) -> dict[str, Any]:
        return super().decided() | {"task": "boxes", "metadata": {}}


def lies_outside(fractions: np.ndarray) -> np.ndarray:
    """For each box."""
    return (abs(fractions[:, :4] - 0.5) > 0.5 + OVERHANG).any(1)


def count_by_class(boxes: Sequence[np.ndarray], n_classes: int) -> np.ndarray:
    """(images, classes), from boxes whose last column is the class."""
    return np.array([np.bincount(own[:, -1].astype(int), minlength=n_classes) for own in boxes])
