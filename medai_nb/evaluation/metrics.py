"""Metrics in the form that `bootstrap` takes: sort once, then score any weighting of the rows."""

from collections.abc import Callable

import numpy as np

from medai_nb.evaluation.intervals import Metric


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> Metric:
    top, bottom = np.asarray(numerators, float), np.asarray(denominators, float)
    return lambda counts: (counts * top).sum() / (counts * bottom).sum()


def mean(values: np.ndarray) -> Metric:
    return ratio(values, np.ones(len(values)))


def auc(truth: np.ndarray, scores: np.ndarray) -> Metric:
    """The chance that a positive outranks a negative; a tie counts half."""
    points = roc_points(truth, scores)
    return lambda counts: float(np.trapezoid(*points(counts)[::-1]))


def mean_auc(truth: np.ndarray, scores: np.ndarray) -> Metric:
    """The mean AUC of the columns that have both a positive and a negative. NaN in `truth` is unknown."""
    parts = [known_auc(*pair) for pair in zip(truth.T, scores.T, strict=True)]

    def metric(counts: np.ndarray) -> float:
        values = np.array([part(counts) for part in parts])
        return np.nansum(values) / np.isfinite(values).sum()

    return metric


def known_auc(truth: np.ndarray, scores: np.ndarray) -> Metric:
    known, metric = ~np.isnan(truth), auc(np.nan_to_num(truth), scores)
    return lambda counts: metric(counts * known)


def balanced_accuracy(truth: np.ndarray, right: np.ndarray) -> Metric:
    """The mean, over the classes that occur, of the share that is right."""

    def metric(counts: np.ndarray) -> float:
        totals = np.bincount(truth, counts)
        return float(np.mean(np.bincount(truth, counts * right)[totals > 0] / totals[totals > 0]))

    return metric


def sensitivity(truth: np.ndarray, called: np.ndarray) -> Metric:
    return ratio((truth == 1) & called, truth == 1)


def specificity(truth: np.ndarray, called: np.ndarray) -> Metric:
    return ratio((truth == 0) & ~called, truth == 0)


def log_losses(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Binary log loss of each element. Probabilities are clipped at 1e-15, so that a sure miss stays finite."""
    clipped = np.clip(np.asarray(probabilities, float), 1e-15, 1 - 1e-15)
    return -(truth * np.log(clipped) + (1 - truth) * np.log1p(-clipped))


def class_log_loss(truth: np.ndarray, probabilities: np.ndarray) -> Metric:
    """`truth` has class numbers, and `probabilities` a column for each class."""
    return mean(log_losses(np.ones(len(truth)), probabilities[np.arange(len(truth)), truth]))


def confusion(truth: np.ndarray, predicted: np.ndarray, n_classes: int, counts: np.ndarray | None = None) -> np.ndarray:
    """Rows are the truth and columns the prediction, over every class, whether or not it occurs."""
    return np.bincount(truth * n_classes + predicted, counts, n_classes**2).reshape(n_classes, n_classes)


def roc_points(truth: np.ndarray, scores: np.ndarray) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """For any weighting of the rows, the ROC curve's false and true positive rates, from (0, 0) to (1, 1)."""
    ranks, positive = np.unique(-np.asarray(scores, float), return_inverse=True)[1], np.asarray(truth, float)

    def points(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        false, true = (np.r_[0, np.bincount(ranks, counts * kind).cumsum()] for kind in (1 - positive, positive))
        return false / false[-1], true / true[-1]

    return points
