"""Average precision as in PASCAL VOC 2010: the area under the precision envelope, over all points."""

from collections.abc import Sequence

import numpy as np

from medai_nb.evaluation.intervals import Bounded, Metric
from medai_nb.io.boxes import iou

MATCHING_IOU = 0.5


def hits(truth: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Which of one image's scored boxes are right. Each true box rewards only the surest box that is nearest to it."""
    right = np.zeros(len(found), bool)
    if len(truth) and len(found):
        order = np.argsort(-found[:, 4], kind="stable")
        table = iou(found[order, None, :4], truth[:, :4])
        close = np.flatnonzero(table.max(1) > MATCHING_IOU)
        right[order[close[np.unique(table.argmax(1)[close], return_index=True)[1]]]] = True
    return right


def average_precision(
    scores: np.ndarray, right: np.ndarray, row_of: np.ndarray, n_true: np.ndarray, recalls: np.ndarray | None = None
) -> Metric:
    """With `recalls`, it is the envelope's mean at those, as in COCO."""
    # Tied answers enter together, so that the order of the rows cannot matter. Only steps with a hit add area.
    steps = np.unique(-scores[right])
    step_of = np.searchsorted(steps, -scores)

    def metric(counts: np.ndarray) -> float:
        weights = counts[row_of]
        gained, given = (np.bincount(step_of, w, len(steps) + 1)[:-1] for w in (weights * right, weights))
        precision = gained.cumsum() / np.maximum(given.cumsum(), 1e-12)
        envelope, total = np.maximum.accumulate(precision[::-1])[::-1], (counts * n_true).sum()
        if recalls is None or not total:
            return (gained * envelope).sum() / total
        return np.r_[envelope, 0][np.searchsorted(gained.cumsum() / total, recalls)].mean()

    return Bounded(metric, [n_true])


def box_ap(truth: Sequence[np.ndarray], found: Sequence[np.ndarray]) -> Metric:
    """From each image's true boxes (n, 4) and found boxes (n, 5), whose last column is the confidence."""
    right = np.concatenate([hits(*image) for image in zip(truth, found, strict=True)])
    row_of = np.repeat(np.arange(len(found)), [len(boxes) for boxes in found])
    return average_precision(np.concatenate(found)[:, 4], right, row_of, np.array([len(boxes) for boxes in truth]))


def class_ap(truth: np.ndarray, scores: np.ndarray, counted: np.ndarray | None = None) -> Metric:
    """For a class of whole images, which the competition writes as a one-pixel box. Only `counted` rows take part."""
    true = np.asarray(truth, bool)
    rows = np.arange(len(true)) if counted is None else np.flatnonzero(counted)
    return average_precision(
        np.asarray(scores, float)[rows], true[rows], rows, np.bincount(rows, true[rows], len(true))
    )


def best_f1_threshold(scores: np.ndarray, right: np.ndarray, n_true: int) -> float:
    """The threshold for which the answers strictly above it have the highest F1. It lies midway between two scores."""
    values, step_of = np.unique(-np.asarray(scores, float), return_inverse=True)
    if not np.any(right):
        return 1.0
    best = (np.bincount(step_of, right).cumsum() / (np.bincount(step_of).cumsum() + n_true)).argmax()
    return float(-np.r_[values, 0][best : best + 2].mean())
