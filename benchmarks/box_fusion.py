"""weighted_boxes_fusion beside ensemble-boxes, on the same arrays."""

from collections.abc import Iterator
from functools import partial

import ensemble_boxes
import numpy as np

from benchmarks.common import Bench, Row, in_turns
from medai_nb.siim_covid import weighted_boxes_fusion


def image(rng: np.random.Generator, models: int, count: int, agreeing: bool) -> tuple[list[np.ndarray], ...]:
    """Boxes, scores and labels. `agreeing` models see the same objects; scattered boxes make the most clusters."""
    corners = rng.uniform(0.02, 0.65, (1 if agreeing else models, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(0.05, 0.3, corners.shape)], axis=-1)
    boxes = boxes + rng.uniform(-0.01, 0.01, (models, count, 4))
    return list(boxes), list(rng.random((models, count))), list(np.zeros((models, count)))


def fuse_each(function: partial, images: list[tuple]) -> list[tuple]:
    return [function(*one) for one in images]


def compare(bench: Bench) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for models, count, n_images in ((3, 10, 200), (5, 100, 20), (10, 300, 4)):
        images = [image(rng, models, count, agreeing=bool(number % 2)) for number in range(n_images)]
        pair = ensemble_boxes.weighted_boxes_fusion, weighted_boxes_fusion
        works = [partial(fuse_each, partial(one, conf_type="box_and_model_avg"), images) for one in pair]
        # Sorted, since the peer's float32 scores can swap two that are nearly tied.
        theirs, ours = (np.concatenate([np.sort(np.c_[found], axis=0) for found in work()]) for work in works)
        times, error = np.array(in_turns(*works, rounds=9)) / n_images, np.abs(theirs - ours).max()
        yield Row(f"Fuse {models} x {count} boxes", "ensemble-boxes", *times, f"within {error:.0e}", error < 1e-4)
