"""How far one gets without looking at the anatomy."""

import numpy as np

from medai_nb.data.pictures import Pictures
from medai_nb.evaluation.intervals import Score
from medai_nb.evaluation.report import Section

SHORTCUTS = ["bytes", "width", "height", "border"]


def shortcut_probabilities(data: Pictures, fold_of: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Out-of-fold class probabilities for `rows`, from file size, image size and the share of black alone."""
    from sklearn.ensemble import RandomForestClassifier

    features, probabilities = data.cases[SHORTCUTS].to_numpy(float), np.zeros((len(rows), len(data.classes)))
    for fold in np.unique(fold_of[rows]):
        known, asked = (fold_of != fold) & data.cases["scored"].to_numpy(), fold_of[rows] == fold
        forest = RandomForestClassifier(
            100, min_samples_leaf=5, max_samples=min(int(known.sum()), 5000), random_state=0
        )
        forest.fit(features[known], data.labels[known])
        probabilities[np.ix_(asked, forest.classes_)] = forest.predict_proba(features[rows[asked]])
    return probabilities


def shortcut_section(name: str, score: Score, chance: float) -> Section:
    verdict = (
        "That is above chance: the labels go with the camera or the file, and a network may lean on that too. "
        "Expect a lower score on images from elsewhere."
        if score.low > chance
        else "That is not clearly above chance."
    )
    return Section("Shortcut check", f"File size, image size and border alone reach {name} {score}. {verdict}")
