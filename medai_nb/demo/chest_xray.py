"""Cartoon chest radiographs: dark lungs, ribs, a heart, and pale clouds whose places decide the study's class."""

from dataclasses import dataclass

import cv2
import numpy as np

from medai_nb.io.boxes import rescale


@dataclass(frozen=True)
class Film:
    pixels: np.ndarray  # from 0 (air) to 1 (bone)
    boxes: np.ndarray  # in pixels


def expose(rng: np.random.Generator, study_class: str, lateral: bool = False) -> Film:
    """Typical has low clouds in both lungs, indeterminate one cloud, and atypical a small dense spot near the top."""
    height = int(rng.integers(110, 150))
    width = height + int(rng.choice([-1, 1]) * rng.integers(8, 30))
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    middle, level, spread = rng.uniform([0.46, 0.44, 0.19], [0.54, 0.52, 0.23])

    def blob(across: float, down: float, half_width: float, half_height: float) -> np.ndarray:
        return 0.5 + 0.5 * np.tanh(5 * (1 - np.hypot((x - across) / half_width, (y - down) / half_height)))

    sides = [0] if lateral else [-1, 1]
    lungs = sum(blob(middle + side * spread, level, 0.26 if lateral else 0.16, 0.36) for side in sides)
    lungs = lungs * (1 - blob(middle + 0.05, level + 0.2, 0.13, 0.15))
    ribs = np.sin(rng.uniform(50, 65) * (y - 1.2 * (x - middle) ** 2) + rng.uniform(0, 6))
    vessels = cv2.resize(rng.normal(size=(28, 28)), (width, height), interpolation=cv2.INTER_CUBIC)
    pixels = 0.7 * blob(middle, 0.62, 0.47, 0.7) - lungs * (0.48 - 0.04 * ribs) + 0.03 * vessels

    clouded = {"negative": [], "typical": sides}.get(study_class, [rng.choice(sides)])
    boxes = np.empty((len(clouded), 4))
    for box, side in zip(boxes, clouded, strict=True):
        spot = study_class == "atypical"
        half = rng.uniform([0.05, 0.05], [0.07, 0.07]) if spot else rng.uniform([0.07, 0.09], [0.11, 0.18])
        down = rng.uniform(-0.22, -0.12) if spot else rng.uniform(0 if study_class == "typical" else -0.12, 0.12)
        centre = np.array([middle + side * (spread + rng.uniform(0, 0.03)), level + down])
        pixels += (0.35 if spot else rng.uniform(0.04, 0.3)) * blob(*centre, *half) * lungs
        box[:] = np.r_[centre - half, centre + half] + np.tile(half, 2) * rng.normal(0, 0.15, 4)  # drawn by eye
    return Film((pixels + rng.normal(0.08, 0.01, x.shape)).clip(0, 1), rescale(boxes, width, height))
