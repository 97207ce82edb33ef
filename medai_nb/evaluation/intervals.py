"""Scores with 95% intervals, from resampling patients rather than images."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

# A metric is a function of how often each row counts, so that a resample costs no copy and no sort.
Metric = Callable[[np.ndarray], float]


class Score(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})" if math.isfinite(self.value) else "undefined"


def bootstrap(metric: Metric, groups: np.ndarray, resamples: int = 1000) -> Score:
    """The metric and its percentile interval. Resamples on which it is undefined are left out."""
    distinct, group_of = np.unique(groups, return_inverse=True)
    n_groups, rng = len(distinct), np.random.default_rng(0)
    draws = (np.bincount(rng.integers(n_groups, size=n_groups), minlength=n_groups) for _ in range(resamples))
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(metric(np.ones(len(groups))))
        values = np.array([metric(counts.astype(float)[group_of]) for counts in draws])
    if not math.isfinite(value):
        return Score(math.nan, math.nan, math.nan)
    low, high = np.quantile(values[np.isfinite(values)], [0.025, 0.975])
    return Score(value, float(low), float(high))


def difference(first: Metric, second: Metric) -> Metric:
    """`first - second` on the same resample: far tighter than comparing two intervals."""
    return lambda counts: first(counts) - second(counts)


def scores_as_json(scores: Mapping[str, Score]) -> dict[str, dict[str, float | None]]:
    return {
        name: {field: number if math.isfinite(number) else None for field, number in score._asdict().items()}
        for name, score in scores.items()
    }


def score_table(scores: Mapping[str, Score]) -> pd.DataFrame:
    return pd.DataFrame(list(scores.values()), index=list(scores)).round(3)


def verdict_table(gains: Mapping[str, Score]) -> pd.DataFrame:
    """Differences, each with what its interval allows us to say."""
    verdicts = [
        "better" if gain.low > 0 else "worse" if gain.high < 0 else "no clear difference" for gain in gains.values()
    ]
    return score_table(gains).assign(verdict=verdicts)
