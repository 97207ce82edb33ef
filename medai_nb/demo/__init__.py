"""Small generated data sets, each in its competition's exact layout."""

from pathlib import Path

import cv2
import numpy as np


def save_image(path: Path, image: np.ndarray) -> None:
    """RGB or grey, in the format that the name asks for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, image[..., ::-1] if image.ndim == 3 else image)[1].tobytes())


def smooth_noise(rng: np.random.Generator, cells: int, size: int) -> np.ndarray:
    """size x size, with unit spread and about `cells` bumps across."""
    return cv2.resize(rng.normal(size=(cells, cells)), (size, size), interpolation=cv2.INTER_CUBIC)
