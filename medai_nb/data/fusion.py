"""Weighted boxes fusion, compiled by Numba. The X-ray notebook has the short version, and a test holds them equal.

Each step depends on the one before, which NumPy is bad at. With thirty boxes, each call of NumPy also costs more than
the fusion itself, so the steps are joined in compiled code too, and Python is left to check the arguments.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from medai_nb.errors import DataError, SettingsError, suggest, warn

compiled = njit(cache=True, nogil=True, error_model="numpy")


@compiled
def _cluster(boxes: np.ndarray, votes: np.ndarray, labels: np.ndarray, iou_thr: float) -> tuple[np.ndarray, np.ndarray]:
    """Each box's cluster, and the clusters' mean boxes. The boxes come sorted by label, then by falling vote."""
    means, totals = np.zeros((4, len(boxes))), np.zeros(len(boxes))
    shared, union, nearly = np.empty(len(boxes)), np.empty(len(boxes)), 0.999 * iou_thr
    cluster_of, first, count = np.empty(len(boxes), np.int64), 0, 0
    for number in range(len(boxes)):
        if labels[number] != labels[number - 1]:
            first = count
        left, top, right, bottom = boxes[number, 0], boxes[number, 1], boxes[number, 2], boxes[number, 3]
        lefts, tops, rights, bottoms = means[0, first:], means[1, first:], means[2, first:], means[3, first:]
        area, matches = (right - left) * (bottom - top), 0
        for other in range(count - first):  # no branch or division, so the processor does several at once
            across = max(min(right, rights[other]) - max(left, lefts[other]), 0.0)
            common = across * max(min(bottom, bottoms[other]) - max(top, tops[other]), 0.0)
            either = (rights[other] - lefts[other]) * (bottoms[other] - tops[other]) + area - common
            shared[other], union[other] = common, either
            matches += common > nearly * either
        best, best_iou = count, iou_thr
        for other in range(count - first if matches else 0):
            if shared[other] > nearly * union[other] and shared[other] / union[other] > best_iou:
                best, best_iou = first + other, shared[other] / union[other]
        count = max(count, best + 1)
        cluster_of[number] = best
        totals[best] += votes[number]
        pull = votes[number] / totals[best] if totals[best] > 0 else 1.0
        for side in range(4):
            means[side, best] += pull * (boxes[number, side] - means[side, best])
    return cluster_of, means[:, :count]


CONF_TYPES = ("box_and_model_avg", "avg", "max", "absent_model_aware_avg")


@compiled
def _confidences(
    cluster_of: np.ndarray, count: int, votes: np.ndarray, models: np.ndarray, weights: np.ndarray, formula: int
) -> np.ndarray:
    """Each cluster's confidence. A box's vote is its confidence times its model's weight."""
    sums, joined = np.zeros((count, 5)), np.zeros((count, len(weights)), np.bool_)
    for cluster, vote, model in zip(cluster_of, votes, models):  # noqa: B905 (Numba's zip has no `strict`)
        row = sums[cluster]
        row[0], row[1], row[2], row[3] = row[0] + vote, max(row[1], vote), row[2] + 1, row[3] + weights[model]
        row[4] += 0 if joined[cluster, model] else weights[model]
        joined[cluster, model] = True
    confidences, everyone, heaviest, taking_part = np.empty(count), weights.sum(), weights.max(), (weights > 0).sum()
    for cluster in range(count):
        total, surest, n_boxes, of_boxes, of_models = sums[cluster]
        formulas = (
            total / of_boxes * of_models / everyone,
            total / everyone * min(n_boxes, taking_part) / n_boxes,
            surest / heaviest,
            total / (of_boxes + everyone - of_models),
            total / everyone,  # avg, when the library's `allows_overflow` is set
        )
        confidences[cluster] = formulas[formula]
    return confidences


SOUND, WITHOUT_AREA, NEGATIVE, IN_PIXELS, NOT_FINITE = range(5)


@compiled
def _tidy(box: np.ndarray, pixels: bool) -> int:
    """Put a box's corners in order and inside the image, in place. Returns what is wrong with it."""
    if not math.isfinite(box[0] + box[1] + box[2] + box[3]):
        return NOT_FINITE
    for axis in range(2):
        low, high = min(box[axis], box[axis + 2]), max(box[axis], box[axis + 2])
        if not pixels and high > 2:
            return IN_PIXELS
        box[axis], box[axis + 2] = (low, high) if pixels else (min(max(low, 0.0), 1.0), min(max(high, 0.0), 1.0))
    return SOUND if box[2] > box[0] and box[3] > box[1] else WITHOUT_AREA


@compiled
def _fuse(
    boxes: np.ndarray, numbers: np.ndarray, weights: np.ndarray, iou: float, skip: float, formula: int, pixels: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Fused boxes, scores and labels, and the worst fault. `numbers` is the scores, the labels and the counts."""
    scores, labels, counts = numbers[: len(boxes)], numbers[len(boxes) : 2 * len(boxes)], numbers[2 * len(boxes) :]
    kept, model_of, keys = np.empty(len(boxes), np.int64), np.empty(len(boxes), np.int64), np.empty((2, len(boxes)))
    worst, used, box = SOUND, 0, len(boxes)
    for model in range(len(counts) - 1, -1, -1):  # backward, so that of two tied boxes the later comes first
        for _ in range(int(counts[model])):
            box -= 1
            if weights[model] > 0:
                fault = _tidy(boxes[box], pixels) if math.isfinite(scores[box] + labels[box]) else NOT_FINITE
                worst = max(worst, fault, NEGATIVE if scores[box] < 0 else SOUND)
                if fault == SOUND and scores[box] >= max(skip, 0.0):
                    kept[used], model_of[used] = box, model
                    keys[0, used], keys[1, used] = -scores[box] * weights[model], -np.trunc(labels[box])
                    used += 1
    order = np.argsort(keys[0, :used], kind="mergesort")
    if used and keys[1, :used].min() < keys[1, :used].max():
        order = order[np.argsort(keys[1][order], kind="mergesort")]
    votes, sorted_labels = -keys[0][order], -keys[1][order]
    cluster_of, means = _cluster(boxes[kept[order]], votes, sorted_labels, iou)
    confidences = _confidences(cluster_of, means.shape[1], votes, model_of[order], weights, formula)
    label_of, ranking = np.empty(len(confidences)), np.argsort(-confidences, kind="mergesort")
    for place, cluster in enumerate(cluster_of):
        label_of[cluster] = sorted_labels[place]
    return means.T[ranking], np.minimum(confidences[ranking], 1.0), label_of[ranking], worst


def _flatten(
    boxes_list: Sequence[Any], scores_list: Sequence[Any], labels_list: Sequence[Any]
) -> tuple[np.ndarray, ...]:
    """The first two arguments of `_fuse`. They are copies, which it may change."""
    counts = [*map(len, boxes_list)]
    if counts == [*map(len, scores_list)] == [*map(len, labels_list)]:
        try:
            filled = boxes_list if all(counts) else [_NO_BOXES, *filter(len, boxes_list)]
            boxes, numbers = (
                np.concatenate(filled, dtype=float),
                np.concatenate((*scores_list, *labels_list, counts), dtype=float),
            )
            if boxes.shape[1:] == (4,):
                return boxes, numbers
        except (ValueError, TypeError):
            pass
    models = enumerate(zip(boxes_list, scores_list, labels_list, strict=True))
    uneven = (
        n for n, (boxes, *rest) in models if len({len(boxes), *map(len, rest)}) > 1 or set(map(np.size, boxes)) - {4}
    )
    raise DataError(f"Model {next(uneven, 0)} needs four corners, a score and a label for each of its boxes.")


def _weights(weights: ArrayLike, count: int) -> np.ndarray:
    checked = np.array(weights, float)
    if checked.shape != (count,):
        raise SettingsError(f"Boxes of {count} models need as many weights.")
    if count and not (min(checked.tolist()) >= 0 and 0 < sum(checked.tolist()) < math.inf):
        raise SettingsError("Weights must be finite and not negative, and one must be above 0.")
    return checked


_NO_BOXES, _equal_weights = np.empty((0, 4)), lru_cache(np.ones)


def weighted_boxes_fusion(
    boxes_list: Sequence[Any],
    scores_list: Sequence[Any],
    labels_list: Sequence[Any],
    weights: ArrayLike | None = None,
    iou_thr: float = 0.55,
    skip_box_thr: float = 0.0,
    conf_type: str = "box_and_model_avg",
    allows_overflow: bool = False,
    *,
    pixels: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fuse one image's boxes from several models, as `ensemble_boxes` does. Returns boxes, scores and labels.

    Each list has an entry per model. A box is (left, top, right, bottom) in fractions of the image, or with `pixels`
    in any unit. The result is sorted by falling score, and no score exceeds 1. The default `conf_type` is the one that
    never needs that cap; the library's default is "avg".

    >>> boxes, scores, _ = weighted_boxes_fusion([[[0, 0, 0.5, 1]], [[0, 0, 0.75, 1]]], [[0.5], [0.5]], [[0], [0]])
    >>> boxes.tolist(), scores.tolist()
    ([[0.0, 0.0, 0.625, 1.0]], [0.5])
    """
    count = len(boxes_list)
    if conf_type not in CONF_TYPES:
        raise SettingsError(f"There is no conf_type {conf_type!r}. {suggest(conf_type, CONF_TYPES)}")
    if not count == len(scores_list) == len(labels_list):
        raise SettingsError(f"Boxes of {count} models need as many lists of scores and labels.")
    shares = _equal_weights(count) if weights is None else _weights(weights, count)
    if not count:
        return np.empty((0, 4)), np.empty(0), np.empty(0)
    formula = len(CONF_TYPES) if allows_overflow and conf_type == "avg" else CONF_TYPES.index(conf_type)
    corners, numbers = _flatten(boxes_list, scores_list, labels_list)
    boxes, scores, labels, fault = _fuse(corners, numbers, shares, float(iou_thr), float(skip_box_thr), formula, pixels)
    if fault == WITHOUT_AREA:
        warn("Boxes without any area inside the image were left out.")
    elif fault == NEGATIVE:
        raise DataError("A score is below 0. If these are logits, take their sigmoid first.")
    elif fault == IN_PIXELS:
        raise DataError(f"A corner is at {corners.max():g}. Give fractions of the image, or pass pixels=True.")
    elif fault == NOT_FINITE:
        raise DataError("Boxes, scores and labels must be finite numbers.")
    return boxes, scores, labels


def weighted_boxes_fusion_batch(
    boxes_lists: Iterable[Any],
    scores_lists: Iterable[Any],
    labels_lists: Iterable[Any],
    *arguments: Any,
    **options: Any,
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """`weighted_boxes_fusion` for a whole test set: each of the three lists has an entry per image."""
    fused = []
    for number, (boxes, scores, labels) in enumerate(zip(boxes_lists, scores_lists, labels_lists, strict=True)):
        try:
            fused.append(weighted_boxes_fusion(boxes, scores, labels, *arguments, **options))
        except DataError as error:
            raise DataError(f"Image {number}: {error}") from None
    return fused
