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


class Calibration(TypedDict):
    slope: float
    offsets: list[float]


def calibrate_each(probabilities: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Platt scaling of independent yes-or-no outputs, (n, k)."""
    return expit(calibration["slope"] * logit(probabilities.clip(FLOOR, 1 - FLOOR)) + calibration["offsets"])


def calibrate_classes(probabilities: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Temperature scaling of exclusive classes. A class at exactly 0 stays there."""
    logits = calibration["slope"] * np.log(probabilities.clip(FLOOR)) + calibration["offsets"]
    return softmax(np.where(probabilities > 0, logits, -np.inf), axis=1)


def fit_each(probabilities: np.ndarray, truth: np.ndarray) -> Calibration:
    return _fit(lambda tried: log_losses(truth, calibrate_each(probabilities, tried)).sum(), probabilities.shape[1])


def fit_classes(probabilities: np.ndarray, labels: np.ndarray) -> Calibration:
    def loss(tried: Calibration) -> float:
        return -np.log(calibrate_classes(probabilities, tried)[np.arange(len(labels)), labels] + 1e-12).sum()

    return _fit(loss, probabilities.shape[1])


def _fit(loss: Callable[[Calibration], float], n_outputs: int) -> Calibration:
    from scipy.optimize import minimize

    def unpack(values: np.ndarray) -> Calibration:
        return {"slope": math.exp(values[0]), "offsets": values[1:].tolist()}

    start, bounds = np.zeros(n_outputs + 1), [(-5, 5)] * (n_outputs + 1)
    return unpack(minimize(lambda values: loss(unpack(values)) + values @ values, start, bounds=bounds).x)


def threshold_at(sensitivity: float, truth: np.ndarray, scores: np.ndarray) -> float:
    """The highest threshold at which `scores >= threshold` catches that share of positives; 0 if there are none."""
    positives = np.sort(scores[truth == 1])[::-1]
    return float(positives[math.ceil(round(sensitivity * len(positives), 9)) - 1]) if len(positives) else 0.0
