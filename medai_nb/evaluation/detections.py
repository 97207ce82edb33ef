"""Scores for found boxes of any number of classes, by the rules of COCO at an IoU of 0.5."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from medai_nb.data.boxed_images import BoxedImages, count_by_class
from medai_nb.evaluation.intervals import Bounded, Metric, Ratio
from medai_nb.evaluation.precision import MATCHING_IOU, average_precision
from medai_nb.io.boxes import area, iou, shared_area

RECALLS = np.linspace(0, 1, 101)  # at which COCO reads the precision
MOST_PER_CLASS = 100  # of an image's boxes; COCO scores no more
NO_BOX, IN_A_CROWD = -1, -2


def match(truth: np.ndarray, found: np.ndarray, crowds: np.ndarray) -> np.ndarray:
    """For each of an image's found boxes, the number of the true box that it hits, or NO_BOX, or IN_A_CROWD.

    True boxes are rows of four corners and a class, and found ones have a confidence before the class. From the surest
    down, each takes the free true box of its class that it overlaps most.
    """
    overlaps = iou(found[:, None, :4], truth[:, :4]) * (found[:, 5:] == truth[:, 4])
    matches = np.full(len(found), NO_BOX)
    near = np.flatnonzero((overlaps >= MATCHING_IOU).any(1))
    for place in near[np.argsort(-found[near, 4], kind="stable")]:
        if overlaps[place].max() >= MATCHING_IOU:
            matches[place] = overlaps[place].argmax()
            overlaps[:, matches[place]] = 0
    inside = shared_area(found[:, None, :4], crowds[:, :4]) / area(found)[:, None].clip(1e-12)
    is_excused = ((inside >= MATCHING_IOU) & (found[:, 5:] == crowds[:, 4])).any(1)
    matches[(matches == NO_BOX) & is_excused] = IN_A_CROWD
    return matches


@dataclass(frozen=True)
class Detections:
    """Every found box of some images, judged. `n_true` has each image's number of true boxes of each class."""

    image: np.ndarray
    confidence: np.ndarray
    label: np.ndarray
    is_hit: np.ndarray
    is_counted: np.ndarray
    n_true: np.ndarray

    @classmethod
    def on(cls, data: BoxedImages, rows: np.ndarray, found: Sequence[np.ndarray]) -> "Detections":
        """`found` has the boxes for each of these rows."""
        truth, crowds = (data.cases[name].iloc[rows].tolist() for name in ("boxes", "crowds"))
        return cls.of(truth, found, crowds, len(data.classes))

    @classmethod
    def of(
        cls, truth: Sequence[np.ndarray], found: Sequence[np.ndarray], crowds: Sequence[np.ndarray], n_classes: int
    ) -> "Detections":
        matches = np.concatenate([match(*image) for image in zip(truth, found, crowds, strict=True)])
        image, boxes = np.repeat(range(len(found)), list(map(len, found))), np.concatenate(found)
        by_class = pd.Series(boxes[:, 4]).groupby([image, boxes[:, 5]])
        is_counted = (matches != IN_A_CROWD) & (by_class.rank("first", ascending=False).to_numpy() <= MOST_PER_CLASS)
        return cls(
            image, boxes[:, 4], boxes[:, 5].astype(int), matches >= 0, is_counted, count_by_class(truth, n_classes)
        )

    def of_images(self, places: np.ndarray) -> "Detections":
        """Those of some of the images, whose `places` rise."""
        own = np.isin(self.image, places)
        boxes = self.confidence[own], self.label[own], self.is_hit[own], self.is_counted[own]
        return Detections(np.searchsorted(places, self.image[own]), *boxes, self.n_true[places])

    def class_ap(self, label: int) -> Metric:
        own = self.is_counted & (self.label == label)
        return average_precision(
            self.confidence[own], self.is_hit[own], self.image[own], self.n_true[:, label], RECALLS
        )

    def mean_ap(self) -> Metric:
        """Over the classes that have a true box."""
        each = [self.class_ap(label) for label in np.flatnonzero(self.n_true.any(0)).tolist()]

        def mean(counts: np.ndarray) -> float:
            known = [value for metric in each if np.isfinite(value := metric(counts))]
            return float(np.mean(known)) if known else np.nan

        return Bounded(mean, [self.n_true.sum(1)])

    def at(self, is_flagged: np.ndarray, label: int | None = None) -> dict[str, Ratio]:
        """The scores of the operating point that keeps these boxes, for one class or for all."""
        kept = is_flagged & self.is_counted & (label is None or self.label == label)
        hits, given = (np.bincount(self.image, marks, len(self.n_true)) for marks in (kept & self.is_hit, kept))
        return {
            "sensitivity": Ratio(hits, self.n_true.sum(1) if label is None else self.n_true[:, label], is_share=True),
            "precision": Ratio(hits, given, is_share=True),
            "false_alarms_per_image": Ratio(given - hits, np.ones(len(hits))),
        }

    def froc(self) -> tuple[np.ndarray, np.ndarray]:
        """False alarms per image, and the share of the true boxes found, as the threshold falls."""
        hits = self.is_hit[self.is_counted][np.argsort(-self.confidence[self.is_counted], kind="stable")]
        return np.r_[0, (~hits).cumsum()] / len(self.n_true), np.r_[0, hits.cumsum()] / max(self.n_true.sum(), 1)
