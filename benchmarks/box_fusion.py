"""Time weighted_boxes_fusion against ensemble-boxes: python -m benchmarks.box_fusion

Both get the same arrays and must agree. They take turns, and the median round counts.
"""

import argparse
import statistics
import subprocess
import sys
import timeit
from functools import partial

import ensemble_boxes
import numpy as np

from medai_nb.siim_covid import weighted_boxes_fusion, weighted_boxes_fusion_batch

FIRST_CALL = "from medai_nb.siim_covid import weighted_boxes_fusion as f; f([[[0, 0, 1, 1]]], [[1]], [[0]])"


def image(rng: np.random.Generator, models: int, count: int, agreeing: bool) -> tuple[list[np.ndarray], ...]:
    """Boxes, scores and labels. `agreeing` models see the same objects; scattered boxes make the most clusters."""
    corners = rng.uniform(0.02, 0.65, (1 if agreeing else models, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(0.05, 0.3, corners.shape)], axis=-1)
    boxes = boxes + rng.uniform(-0.01, 0.01, (models, count, 4))
    return list(boxes), list(rng.random((models, count))), list(np.zeros((models, count)))


def compare(name: str, ours: partial, theirs: partial, calls: int, rounds: int) -> None:
    times = [(timeit.timeit(ours, number=calls) / calls, timeit.timeit(theirs, number=1)) for _ in range(rounds)]
    mine, reference = (1000 * statistics.median(own) for own in zip(*times, strict=True))
    print(f"{name}: medai_nb {mine:.3f} ms, ensemble-boxes {reference:.1f} ms, {reference / mine:.0f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=5)
    parser.add_argument("--boxes", type=int, default=100)
    parser.add_argument("--images", type=int, default=200)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    for agreeing in (True, False):
        one = image(rng, arguments.models, arguments.boxes, agreeing)
        for conf_type in ("box_and_model_avg", "avg"):
            pair = weighted_boxes_fusion, ensemble_boxes.weighted_boxes_fusion
            ours, theirs = (partial(function, *one, conf_type=conf_type) for function in pair)
            if not all(np.allclose(a, b, atol=1e-5) for a, b in zip(ours(), theirs(), strict=True)):
                raise SystemExit("The two implementations disagree.")
            compare(f"{'agreeing' if agreeing else 'scattered'} boxes, {conf_type}", ours, theirs, 100, 21)

    images = [image(rng, arguments.models, arguments.boxes, True) for _ in range(arguments.images)]
    looped = partial(
        lambda: [ensemble_boxes.weighted_boxes_fusion(*one, conf_type="box_and_model_avg") for one in images]
    )
    compare(f"{len(images)} images", partial(weighted_boxes_fusion_batch, *zip(*images, strict=True)), looped, 3, 3)
    starts = timeit.repeat(partial(subprocess.run, [sys.executable, "-c", FIRST_CALL], check=True), number=1, repeat=3)
    print(f"a new process, import and first call: {statistics.median(starts):.2f} s")


if __name__ == "__main__":
    main()
