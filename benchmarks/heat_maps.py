"""Are a run's heat maps as faithful as LIME? python -m benchmarks.heat_maps RUN IMAGE...

For each image, each method's best segments are hidden, and the loss of probability is measured. More is better.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import medai_nb
from medai_nb.explain.explanation import Explanation
from medai_nb.runs.predictor import Predictor

SHARES = (0.1, 0.25, 0.5)  # of the segments that are hidden


def loss_of_probability(model: Predictor, found: Explanation, weights: np.ndarray) -> float:
    """The mean over SHARES."""
    ranks = np.argsort(np.argsort(-weights))[found.segments, None]
    copies = [np.where(ranks < share * len(weights), found.hidden, found.image) for share in (0, *SHARES)]
    whole, *hidden = model.predict(copies).filter(regex="^p_").iloc[:, found.label]
    return whole - float(np.mean(hidden))


def compare_on(model: Predictor, image: Path, rng: np.random.Generator) -> dict[str, float]:
    figures = {}
    for method in ("heat map", "LIME"):
        started = time.process_time()
        found = model.explain(image, lime=method == "LIME")
        figures[f"{method}, CPU-seconds"] = time.process_time() - started
        figures[method] = loss_of_probability(model, found, found.weights)
    at_random = [loss_of_probability(model, found, rng.permutation(found.weights)) for _ in range(2)]
    return figures | {"random order": float(np.mean(at_random))}


if __name__ == "__main__":
    run, *images = map(Path, sys.argv[1:])
    loaded, chance = medai_nb.load(run), np.random.default_rng(0)
    table = pd.DataFrame({image.name: compare_on(loaded, image, chance) for image in images})
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())
