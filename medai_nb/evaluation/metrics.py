"""Metrics in the form that `estimate` takes: sort once, then score any weighting of the rows."""

from collections.abc import Callable

import numpy as np

from medai_nb.evaluation.intervals import Bounded, Metric, Ratio


def proportion(hits: np.ndarray, among: np.ndarray | None = None) -> Metric:
    """The share of true `hits` among the marked rows, or among all."""
    marked = np.ones(len(hits)) if among is None else np.asarray(among, float)
    return Ratio(np.asarray(hits, float) * marked, marked, is_share=True)


def mean_loss(losses: np.ndarray) -> Metric:
    return Ratio(np.asarray(losses, float), np.ones(len(losses)))


def r_squared(truth: np.ndarray, errors: np.ndarray) -> Metric:
    """The share of the labels' variance that the predictions account for."""

    def metric(counts: np.ndarray) -> float:
        return 1 - (counts @ errors**2) / (counts @ (truth - counts @ truth / counts.sum()) ** 2)

    return metric


def auc(truth: np.ndarray, scores: np.ndarray) -> Metric:
    """The chance that a positive outranks a negative; a tie counts half. NaN in `truth` is unknown."""
    truth = np.asarray(truth, float)
    known, points = ~np.isnan(truth), roc_points(np.nan_to_num(truth), scores)
    return Bounded(lambda counts: float(np.trapezoid(*points(counts * known)[::-1])), [truth == 1, truth == 0])


def mean_auc(truth: np.ndarray, scores: np.ndarray) -> Metric:
    """The mean AUC of the columns that have both a positive and a negative."""
    parts = [auc(*pair) for pair in zip(truth.T, scores.T, strict=True)]

    def metric(counts: np.ndarray) -> float:
        values = np.array([part(counts) for part in parts])
        return np.nansum(values) / np.isfinite(values).sum()

    is_one_question = len(parts) == 2 and np.array_equal(truth[:, 0], 1 - truth[:, 1])
    columns = truth.T[:1] if is_one_question else truth.T
    return Bounded(metric, [column == answer for column in columns for answer in (0, 1)])


def balanced_accuracy(truth: np.ndarray, right: np.ndarray) -> Metric:
    """The mean, over the classes that occur, of the share that is right."""

    def metric(counts: np.ndarray) -> float:
        totals = np.bincount(truth, counts)
        return float(np.mean(np.bincount(truth, counts * right)[totals > 0] / totals[totals > 0]))

    return Bounded(metric, [truth == label for label in np.unique(truth)])


def sensitivity(truth: np.ndarray, called: np.ndarray) -> Metric:
    return proportion(called, among=truth == 1)


def specificity(truth: np.ndarray, called: np.ndarray) -> Metric:
    return proportion(~called, among=truth == 0)


def log_losses(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Binary log loss of each element. Probabilities are clipped at 1e-15, so that a sure miss stays finite."""
    clipped = np.clip(np.asarray(probabilities, float), 1e-15, 1 - 1e-15)
    return -(truth * np.log(clipped) + (1 - truth) * np.log1p(-clipped))


def chance_of_truth(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The probability given to each row's class or, with a column per finding, to each known answer."""
    if truth.ndim == 1:
        return probabilities[np.arange(len(truth)), truth]
    return np.where(truth == 1, probabilities, 1 - probabilities)[~np.isnan(truth)]


def confusion(truth: np.ndarray, predicted: np.ndarray, n_classes: int, counts: np.ndarray | None = None) -> np.ndarray:
    """Rows are the truth and columns the prediction, over every class, whether or not it occurs."""
    return np.bincount(truth * n_classes + predicted, counts, n_classes**2).reshape(n_classes, n_classes)


def roc_points(truth: np.ndarray, scores: np.ndarray) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """For any weighting of the rows, the ROC curve's false and true positive rates, from (0, 0) to (1, 1)."""
    ranks = 1 + np.unique(-np.asarray(scores, float), return_inverse=True)[1]  # nothing has rank 0, the origin
    kinds = 1 - np.asarray(truth, float), np.asarray(truth, float)

    def points(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        false, true = (np.bincount(ranks, counts * kind, 1).cumsum() for kind in kinds)
        return false / false[-1], true / true[-1]

    return points
