"""Fitting anything on out-of-fold predictions without spoiling their score."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

Fitted = TypeVar("Fitted")
SPLITS = 10


class CrossFit(Generic[Fitted]):
    """A fit without each tenth of the patients, and the `final` one on all of them, which is the one to save.

    `fit(places)` learns members, weights, thresholds or calibration from those rows. With a single patient there is
    nothing to hold out, so it is given no rows. Each tenth has the same mix of `strata`, as far as that can be.
    """

    def __init__(self, fit: Callable[[np.ndarray], Fitted], groups: np.ndarray, strata: np.ndarray | None = None):
        _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(0).permutation(len(firsts))
        dealt = shuffled if strata is None else shuffled[np.argsort(strata[firsts[shuffled]], kind="stable")]
        split_of = (np.argsort(dealt) % SPLITS)[group_of]
        self.fits = [
            (np.flatnonzero(split_of == split), fit(np.flatnonzero(split_of != split))) for split in np.unique(split_of)
        ]
        self.final = fit(np.arange(len(groups)))

    def held_out(self, apply: Callable[[Fitted, np.ndarray], pd.DataFrame]) -> pd.DataFrame:
        """Each row's `apply(fitted, places)` under the fit that never saw its patient. Never rank these together."""
        return pd.concat(apply(fitted, places).set_axis(places) for places, fitted in self.fits).sort_index()

    def ranked(self, scores_of_all: Callable[[Fitted], np.ndarray]) -> np.ndarray:
        """Scores that may be ranked: on the final fit's scale, at the rank given by the fit that never saw the row.

        Each fit has a scale of its own, and leans away from the labels that it lacks. Ranking their raw scores together
        would put a useless model far below chance. Where the fits agree on the order, these are the final scores.
        """
        scale = np.sort(scores_of_all(self.final), axis=0)
        ranked = np.empty_like(scale)
        for places, fitted in self.fits:
            ranks = pd.DataFrame(scores_of_all(fitted)).rank(method="min").to_numpy(int) - 1
            ranked[places] = np.take_along_axis(scale, ranks[places], axis=0)
        return ranked
