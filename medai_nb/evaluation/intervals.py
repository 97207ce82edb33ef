"""Scores with 95% intervals, which count patients rather than images."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

# A metric is a function of how often each row counts, so that a resample costs no copy and no sort.
Metric = Callable[[np.ndarray], float]

Z = 1.959964  # 95% of a normal distribution lies within this many deviations


class Score(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})" if math.isfinite(self.value) else "too few cases"


TOO_FEW = Score(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Ratio:
    """One total over another, such as a mean loss or, with `is_share`, a proportion of cases."""

    top: np.ndarray
    bottom: np.ndarray
    is_share: bool = False

    def __call__(self, counts: np.ndarray) -> float:
        return (counts * self.top).sum() / (counts * self.bottom).sum()


@dataclass(frozen=True)
class Bounded:
    """A metric from `lowest` to 1. Each of `kinds` marks one kind of case that it rests on, such as the positives."""

    metric: Metric
    kinds: Sequence[np.ndarray]
    lowest: float = 0
    steps: int = 1  # the sizes of mistake that it tells apart. A case says that much more than a plain right or wrong

    def __call__(self, counts: np.ndarray) -> float:
        return self.metric(counts)


def estimate(metric: Metric, groups: np.ndarray, resamples: int = 1000) -> Score:
    """The metric and its interval, or TOO_FEW.

    The spread comes from drawing the patients again with replacement. That alone would call a flawless score certain
    however few the cases, so bounded scores get Wilson's interval, for as many cases as their spread is worth.
    """
    group_of = np.unique(groups, return_inverse=True)[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        if not math.isfinite(value := float(metric(np.ones(len(groups))))):
            return TOO_FEW
        if isinstance(metric, Ratio) and metric.is_share:
            return _share(value, *(np.bincount(group_of, part) for part in (metric.top, metric.bottom)))
        if not group_of.any():
            return TOO_FEW
        draws = _draws(group_of.max() + 1, resamples)
        if isinstance(metric, Ratio):
            return _studentised(value, np.bincount(group_of, metric.top), np.bincount(group_of, metric.bottom), draws)
        values = np.array([metric(counts[group_of]) for counts in draws])
    values = values[np.isfinite(values)]
    if isinstance(metric, Bounded):
        return _bounded(value, metric, values, group_of)
    return Score(value, *np.quantile(values, [0.025, 0.975]).tolist())


def _draws(n_groups: int, resamples: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    return (np.bincount(rng.integers(n_groups, size=n_groups), minlength=n_groups) * 1.0 for _ in range(resamples))


def _wilson(share: float, variance: float, kinds: Sequence[np.ndarray], steps: int = 1) -> tuple[float, float]:
    """`kinds` has each patient's number of cases of each kind. The score is worth no more cases than there are."""
    is_flat = variance < 1e-18 or not 0 < share < 1
    # Without a spread to show otherwise, a patient's cases count as one.
    sizes = [cases.sum() ** 2 / np.square(cases).sum() if is_flat else steps * cases.sum() for cases in kinds]
    count = min(len(sizes) ** 2 / np.reciprocal(sizes).sum(), math.inf if is_flat else share * (1 - share) / variance)
    middle, half = share + Z**2 / (2 * count), Z * math.sqrt(share * (1 - share) / count + (Z / (2 * count)) ** 2)
    low, high = (float((middle + side * half) / (1 + Z**2 / count)) for side in (-1, 1))
    # Within three cases of an end, Wilson's bound is too tight, and Poisson's is used (Brown, Cai and DasGupta, 2001).
    hits, misses = share * count, (1 - share) * count
    if 0 < hits < min(3.5, misses):
        low = min(low, float(gammaincinv(hits, 0.05) / count))
    if 0 < misses < min(3.5, hits):
        high = max(high, float(1 - gammaincinv(misses, 0.05) / count))
    return max(0.0, min(low, share)), min(1.0, max(high, share))


def _share(value: float, hits: np.ndarray, cases: np.ndarray) -> Score:
    return Score(value, *_wilson(value, np.square(hits - value * cases).sum() / cases.sum() ** 2, [cases]))


def _bounded(value: float, metric: Bounded, resampled: np.ndarray, group_of: np.ndarray) -> Score:
    kinds = [np.bincount(group_of, marks) for marks in metric.kinds if marks.any()]
    if sum(np.count_nonzero(cases) > 1 for cases in kinds) < min(2, len(metric.kinds)):
        return TOO_FEW
    width = 1 - metric.lowest
    share, variance = float(np.clip((value - metric.lowest) / width, 0, 1)), resampled.var() / width**2
    low, high = (metric.lowest + width * bound for bound in _wilson(share, variance, kinds, metric.steps))
    # Average precision is too high on few cases. The resamples show by how much, since they overshoot it in turn.
    return Score(value, max(low - max(float(resampled.mean()) - value, 0), metric.lowest), high)


def _studentised(value: float, top: np.ndarray, bottom: np.ndarray, draws: Iterator[np.ndarray]) -> Score:
    """The bootstrap-t interval of a loss, on a log scale. Plain percentiles miss the few large losses that rule it."""

    def with_error(counts: np.ndarray) -> tuple[float, float]:
        ratio = counts @ top / (counts @ bottom)
        return np.log(ratio), np.sqrt(counts @ np.square(top - ratio * bottom)) / (counts @ top)

    (centre, error), (logs, errors) = with_error(np.ones(len(top))), np.transpose(list(map(with_error, draws)))
    if not (steps := ((logs - centre) / errors)[errors > 1e-9]).size:
        return Score(value, value, value)
    low, high = np.exp(centre - error * np.quantile(steps, [0.975, 0.025]).clip(-20, 20)).tolist()
    # Where one patient has nearly all of the loss, the upper bound runs away. It stops at that patient's own.
    return Score(value, low, min(high, float(np.nanmax(top / bottom))))


def reaching(score: Score, other: Score) -> Score:
    """The score, with an interval that also holds the other's.

    Cross-fitted decisions come from ten thresholds, and the saved one is none of them. With few positives they lie far
    apart, so the interval of a proportion must also hold what the saved threshold gives.
    """
    return Score(score.value, min(score.low, other.low), max(score.high, other.high))


def difference(first: Metric, second: Metric) -> Metric:
    """`first - second` on the same resample: far tighter than comparing two intervals."""
    return lambda counts: first(counts) - second(counts)


def scores_as_json(scores: Mapping[str, Score]) -> dict[str, dict[str, float | None]]:
    return {
        name: {field: number if math.isfinite(number) else None for field, number in score._asdict().items()}
        for name, score in scores.items()
    }


def score_table(scores: Mapping[str, Score]) -> pd.DataFrame:
    return pd.DataFrame(list(scores.values()), index=list(scores)).round(3).astype(object).fillna("too few")


def verdict_table(gains: Mapping[str, Score]) -> pd.DataFrame:
    """Differences, each with what its interval allows us to say."""
    verdicts = [
        "better" if gain.low > 0 else "worse" if gain.high < 0 else "no clear difference" for gain in gains.values()
    ]
    return score_table(gains).assign(verdict=verdicts)
