"""How far one gets without looking at the anatomy."""

import numpy as np

from medai_nb.data.pictures import Pictures, indicators
from medai_nb.evaluation.intervals import Score
from medai_nb.evaluation.report import Section

SHORTCUTS = ["bytes", "width", "height", "border"]


def shortcut_probabilities(data: Pictures, fold_of: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Out-of-fold class probabilities for `rows`, from file size, image size and the share of black alone."""
    scored = np.flatnonzero(data.cases["scored"])
    features, marks = data.cases[SHORTCUTS].to_numpy(float)[scored], indicators(data.truth[scored], len(data.classes))
    return guess_from(features, marks, fold_of[scored], np.unique(fold_of[rows]))[np.searchsorted(scored, rows)]


def guess_from(
    features: np.ndarray, marks: np.ndarray, fold_of: np.ndarray, folds: np.ndarray | None = None, trees: int = 100
) -> np.ndarray:
    """A forest's out-of-fold guess at each 0/1 column of `marks`, for the rows of these folds or of all."""
    from sklearn.ensemble import RandomForestRegressor

    guesses, targets = np.zeros(marks.shape), np.nan_to_num(marks)
    for fold in np.unique(fold_of) if folds is None else folds:
        known = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(fold_of != fold))[:5000])
        forest = RandomForestRegressor(trees, min_samples_leaf=5, max_features="sqrt", random_state=0)
        forest.fit(features[known], targets[known] if marks.shape[1] > 1 else targets[known, 0])
        guesses[fold_of == fold] = forest.predict(features[fold_of == fold]).reshape(-1, marks.shape[1])
    return guesses


def shortcut_section(name: str, score: Score, chance: float) -> Section:
    verdict = (
        "That is above chance: the labels go with the camera or the file, and a network may lean on that too. "
        "Expect a lower score on images from elsewhere."
        if score.low > chance
        else "That is not clearly above chance."
    )
    return Section("Shortcut check", f"File size, image size and border alone reach {name} {score}. {verdict}")
