"""From an image of any shape to the square that a network takes."""

from collections.abc import Callable

import cv2
import numpy as np

DARK = 7  # grey values up to this count as black

Resize = Callable[[np.ndarray, int], np.ndarray]  # any RGB image to size x size x 3


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    shrinking = width * height < image.shape[0] * image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


def squash(image: np.ndarray, size: int) -> np.ndarray:
    """The whole image, stretched to a square."""
    return resize(image, size, size)


def letterbox(image: np.ndarray, size: int) -> np.ndarray:
    """The whole image in its own proportions, centred on a black square."""
    height, width = (max(1, round(side * size / max(image.shape[:2]))) for side in image.shape[:2])
    top, left = (size - height) // 2, (size - width) // 2
    square = np.zeros((size, size, 3), np.uint8)
    square[top : top + height, left : left + width] = resize(image, width, height)
    return square
