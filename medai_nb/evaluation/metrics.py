"""Metrics in the form that `bootstrap` takes: sort once, then score any weighting of the rows."""

import numpy as np

from medai_nb.evaluation.intervals import Metric


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> Metric:
    top, bottom = np.asarray(numerators, float), np.asarray(denominators, float)
    return lambda counts: (counts * top).sum() / (counts * bottom).sum()


def mean(values: np.ndarray) -> Metric:
    return ratio(values, np.ones(len(values)))


def auc(truth: np.ndarray, scores: np.ndarray) -> Metric:
    """The chance that a positive outranks a negative; a tie counts half."""
    ranks, positive = np.unique(scores, return_inverse=True)[1], np.asarray(truth, float)

    def metric(counts: np.ndarray) -> float:
        positives, negatives = np.bincount(ranks, counts * positive), np.bincount(ranks, counts * (1 - positive))
        return (positives * (negatives.cumsum() - negatives / 2)).sum() / (positives.sum() * negatives.sum())

    return metric


def sensitivity(truth: np.ndarray, called: np.ndarray) -> Metric:
    return ratio((truth == 1) & called, truth == 1)


def specificity(truth: np.ndarray, called: np.ndarray) -> Metric:
    return ratio((truth == 0) & ~called, truth == 0)


def log_losses(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Binary log loss of each element. Probabilities are clipped at 1e-15, so that a sure miss stays finite."""
    clipped = np.clip(np.asarray(probabilities, float), 1e-15, 1 - 1e-15)
    return -(truth * np.log(clipped) + (1 - truth) * np.log1p(-clipped))


def confusion(truth: np.ndarray, predicted: np.ndarray, n_classes: int, counts: np.ndarray | None = None) -> np.ndarray:
    """Rows are the truth and columns the prediction, over every class, whether or not it occurs."""
    return np.bincount(truth * n_classes + predicted, counts, n_classes**2).reshape(n_classes, n_classes)
