"""Telling a blurred, hazy, too bright or too dark photo from a usable one.

Fixed limits do not carry from one kind of photo to another, so a small linear model learns the difference between
the run's own images and spoilt copies of them.
"""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from scipy.special import softmax

FAULTS = ("blurred", "hazy", "too_bright", "too_dark")
SIDE = 192


def spoil(image: np.ndarray, fault: str, rng: np.random.Generator) -> np.ndarray:
    """A copy with that fault at a random strength, from plain to severe."""
    strength = rng.random()
    pixels: np.ndarray = image.astype(np.float32)
    if fault == "blurred":
        pixels = cv2.GaussianBlur(pixels, (0, 0), len(image) * (0.008 + 0.025 * strength**2))
    elif fault == "hazy":  # a film on the lens veils the picture with scattered light
        veil = 0.45 + 0.35 * strength
        pixels = (1 - veil) * pixels + veil * rng.uniform(170, 255)
    elif fault == "too_bright":
        lift = rng.choice([0, 0.5, 1])  # cameras overexpose by gain, and editors by offset
        pixels = pixels * (1 + (1 - lift) * (0.7 + 1.3 * strength)) + lift * (100 + 50 * strength)
    else:
        pixels = pixels * (0.4 - 0.3 * strength)
    spoilt = pixels.clip(0, 255).round().astype(np.uint8)
    return np.asarray(
        cv2.imdecode(cv2.imencode(".jpg", spoilt, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 101))])[1], 1)
    )


def measure(image: np.ndarray) -> np.ndarray:
    """Brightness, clipping, colourfulness, and the strength of detail at five scales."""
    small = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    darkest, brightest = np.minimum.reduce(cv2.split(small)), np.maximum.reduce(cv2.split(small))
    levels = [np.percentile(plane[::2, ::2], (1, 50, 99)) / 255 for plane in (darkest, brightest)]
    colour = np.log(np.percentile((brightest - darkest)[::2, ::2], (50, 99)) + 1)
    blurs = [grey] + [cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in (0.7, 1.4, 2.8, 5.6, 11)]
    bands = np.abs(np.diff(blurs, axis=0))[:, ::2, ::2].reshape(5, -1)
    detail = np.log(np.percentile(bands, (50, 99), axis=1) + 0.02)
    return np.r_[*levels, (brightest > 250).mean(), colour, detail.ravel()]


def fit_checker(usable: np.ndarray, spoilt: np.ndarray) -> dict[str, Any]:
    """From the measures of usable photos, (n, m), and of their spoilt copies, (n, faults, m)."""
    from sklearn.linear_model import LogisticRegression

    measures = np.concatenate([usable[:, None], spoilt], axis=1)
    flat, labels = measures.reshape(-1, measures.shape[2]), np.tile(np.arange(len(FAULTS) + 1), len(usable))
    mean, spread = flat.mean(0), flat.std(0) + 1e-6
    model = LogisticRegression(C=10, max_iter=1000).fit((flat - mean) / spread, labels)
    weights = model.coef_ / spread
    covariance = np.cov(usable, rowvar=False, ddof=0) + 0.01 * np.diag(spread**2)
    return {
        "weights": weights.tolist(),
        "offsets": (model.intercept_ - weights @ mean).tolist(),
        "centre": usable.mean(0).tolist(),
        "whitening": np.linalg.cholesky(np.linalg.inv(covariance)).tolist(),
    }


def oddness(measures: np.ndarray, checker: Mapping[str, Any]) -> np.ndarray:
    """The Mahalanobis distance from the usable photos."""
    return np.linalg.norm((measures - checker["centre"]) @ checker["whitening"], axis=-1)


def fault_chances(measures: np.ndarray, checker: Mapping[str, Any]) -> np.ndarray:
    """(n, faults); what is left to 1 is the chance that the photo is usable."""
    return softmax(measures @ np.transpose(checker["weights"]) + checker["offsets"], axis=-1)[..., 1:]
