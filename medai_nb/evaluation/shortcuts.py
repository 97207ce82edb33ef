"""How far one gets without looking at the anatomy."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from medai_nb.evaluation import metrics
from medai_nb.evaluation.intervals import Score, estimate

MOST_ROWS = 3000


@dataclass(frozen=True)
class Shortcut:
    """A forest's out-of-fold `guesses` at each label, for a sample of `rows`, and their AUC."""

    rows: np.ndarray
    groups: np.ndarray
    guesses: np.ndarray
    auc: Score
    sentence: str
    is_clear: bool


def find_shortcut(
    source: str, features: np.ndarray, marks: pd.DataFrame, groups: np.ndarray, positive: str = ""
) -> Shortcut:
    """`marks` has a 0/1 column per label. The AUC is that of the `positive` label, or else the mean of all."""
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(len(groups))[:MOST_ROWS])
    truth, groups = marks.to_numpy(float)[rows], pd.factorize(groups[rows])[0]
    guesses = _guess(features[rows], truth, (rng.permutation(groups.max() + 1) % 3)[groups])
    scored = [marks.columns.get_loc(positive)] if positive else slice(None)
    auc = estimate(metrics.mean_auc(truth[:, scored], guesses[:, scored]), groups, resamples=200)
    sentence, is_clear = f"{source} alone give a shortcut AUC of {auc}, where chance is 0.5.", auc.low > 0.55
    common = np.flatnonzero(np.minimum((truth == 1).sum(0), (truth == 0).sum(0)) >= 20)
    if not is_clear and truth.shape[1] > 2 and common.size:  # the mean can hide a shortcut to one label
        each = {marks.columns[n]: metrics.auc(truth[:, n], guesses[:, n]) for n in common}
        label = max(each, key=lambda name: each[name](np.ones(len(rows))))
        # A higher bar, since the best of many is partly luck.
        if is_clear := (best := estimate(each[label], groups, resamples=200)).low > 0.7:
            sentence += f" For the label {label}, it is {best}."
    if is_clear:
        sentence += " A network may lean on that, and score lower elsewhere."
    return Shortcut(rows, groups, guesses, auc, sentence, is_clear)


def _guess(features: np.ndarray, marks: np.ndarray, fold_of: np.ndarray) -> np.ndarray:
    from sklearn.ensemble import RandomForestRegressor

    guesses, targets = np.zeros(marks.shape), np.nan_to_num(marks)
    for fold in np.unique(fold_of) if fold_of.any() else ():
        known = fold_of != fold
        forest = RandomForestRegressor(30, min_samples_leaf=5, max_features="sqrt", random_state=0)
        forest.fit(features[known], targets[known] if marks.shape[1] > 1 else targets[known, 0])
        guesses[~known] = forest.predict(features[~known]).reshape(-1, marks.shape[1])
    return guesses
