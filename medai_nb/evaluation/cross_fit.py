"""Fitting anything on out-of-fold predictions without spoiling their score."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd

Fitted = TypeVar("Fitted")


def cross_fit(
    fit: Callable[[np.ndarray], Fitted],
    apply: Callable[[Fitted, np.ndarray], pd.DataFrame],
    groups: np.ndarray,
    splits: int = 10,
) -> tuple[pd.DataFrame, Fitted]:
    """Each row's output under a fit that never saw its patient, and the fit on all rows, which is the one to save.

    `fit(places)` learns members, weights, thresholds or calibration from those rows, and `apply(fitted, places)`
    gives a row for each place. With a single patient there is nothing to hold out, so `fit` is given no rows.
    """
    distinct, group_of = np.unique(groups, return_inverse=True)
    split_of = (np.random.default_rng(0).permutation(len(distinct)) % splits)[group_of]
    parts = []
    for split in np.unique(split_of):
        held_out = np.flatnonzero(split_of == split)
        parts.append(apply(fit(np.flatnonzero(split_of != split)), held_out).set_axis(held_out))
    return pd.concat(parts).sort_index(), fit(np.arange(len(groups)))
