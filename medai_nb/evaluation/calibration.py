"""Turning scores into probabilities, and probabilities into decisions.

A calibration is a slope and an offset per output, on the logits. Both are pulled gently towards changing nothing,
so that a few rows, or a class without any, cannot send them to infinity.
"""

import math
from collections.abc import Callable
from typing import TypedDict

import numpy as np
from scipy.special import expit, logit, softmax

from medai_nb.evaluation.metrics import log_losses

FLOOR = 1e-6
PULL = 2.0


class Calibration(TypedDict):
    slope: float
    offsets: list[float]


def calibrate_each(probabilities: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Platt scaling of independent yes-or-no outputs, (n, k)."""
    return expit(calibration["slope"] * _odds(probabilities) + calibration["offsets"])


def calibrate_classes(probabilities: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Temperature scaling of exclusive classes. A class at exactly 0 stays there."""
    logits = calibration["slope"] * _logs(probabilities) + calibration["offsets"]
    return softmax(np.where(probabilities > 0, logits, -np.inf), axis=1)


def fit_each(probabilities: np.ndarray, truth: np.ndarray) -> Calibration:
    """NaN in `truth` is unknown."""

    def loss_and_excess(calibration: Calibration) -> tuple[float, np.ndarray]:
        given = calibrate_each(probabilities, calibration)
        return np.nansum(log_losses(truth, given)), np.nan_to_num(given - truth)

    return _fit(_odds(probabilities), loss_and_excess)


def fit_classes(probabilities: np.ndarray, labels: np.ndarray, offsets: bool = True) -> Calibration:
    """Without `offsets` it is a temperature alone, which never changes the likeliest class.

    `labels` are class numbers or, where a label is coarser than the classes, rows that mark each class it may be.
    """
    allowed = labels if labels.ndim == 2 else labels[:, None] == np.arange(probabilities.shape[1])
    possible = (probabilities * allowed).any(1)  # no calibration can mend the other rows
    probabilities, allowed = probabilities[possible], allowed[possible]

    def loss_and_excess(calibration: Calibration) -> tuple[float, np.ndarray]:
        given = calibrate_classes(probabilities, calibration)
        right = given * allowed + 1e-300 * allowed
        return -np.log(right.sum(1)).sum(), given - right / right.sum(1, keepdims=True)

    return _fit(_logs(probabilities), loss_and_excess, offsets)


def _odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(FLOOR, 1 - FLOOR))


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.clip(FLOOR))


def _fit(
    logits: np.ndarray, loss_and_excess: Callable[[Calibration], tuple[float, np.ndarray]], offsets: bool = True
) -> Calibration:
    """The excess, what was given less the truth, is the gradient of either log loss with respect to the logits."""
    from scipy.optimize import minimize

    def unpack(values: np.ndarray) -> Calibration:
        return {"slope": math.exp(values[0]), "offsets": values[1:].tolist()}

    def cost_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        loss, excess = loss_and_excess(unpack(values))
        gradient = np.r_[math.exp(values[0]) * (excess * logits).sum(), excess.sum(0)]
        return loss + PULL * values @ values, gradient + 2 * PULL * values

    bounds = [(-5, 5)] + [(-5 * offsets, 5 * offsets)] * logits.shape[1]
    return unpack(minimize(cost_and_gradient, np.zeros(len(bounds)), jac=True, bounds=bounds).x)


def threshold_at(sensitivity: float, truth: np.ndarray, scores: np.ndarray) -> float:
    """The highest threshold at which `scores >= threshold` catches that share of positives; 0 if there are none."""
    positives = np.sort(scores[truth == 1])[::-1]
    return float(positives[math.ceil(round(sensitivity * len(positives), 9)) - 1]) if len(positives) else 0.0
