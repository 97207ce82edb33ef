"""Finding copies of a picture that were resized, recompressed or brightened."""

import cv2
import numpy as np

from medai_nb.data.folds import connect

SIDE = 24
ALIKE = 0.9  # cosine between signatures
BLOCK = 4096


def signature(image: np.ndarray) -> np.ndarray:
    """The fine structure of the picture's middle, as a unit vector.

    Medical pictures share their outline and shading, so both are left out. Vessels and texture are what is left.
    """
    side, margin = 3 * SIDE, SIDE // 2
    lit = _without_margin(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    grey = cv2.resize(lit.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    detail = (cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 2))[margin:-margin, margin:-margin]
    # Squashed, so that one strong edge or a bright disc cannot outvote everything else.
    detail = np.tanh(detail / (2 * np.median(np.abs(detail)) + 0.05))
    vector = cv2.resize(detail, (SIDE, SIDE), interpolation=cv2.INTER_AREA).ravel()
    vector -= vector.mean()
    return vector / max(float(np.linalg.norm(vector)), 1.0)  # a featureless picture stays short, and matches nothing


def _without_margin(grey: np.ndarray) -> np.ndarray:
    """Cut off dark rows and columns, by a rule that compression noise in them does not sway."""
    lit = grey > min(20, 0.15 * np.percentile(grey[::4, ::4], 90))
    rows, columns = np.flatnonzero(lit.mean(1) > 0.1), np.flatnonzero(lit.mean(0) > 0.1)
    return grey[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) and len(columns) else grey


def similar_pairs(first: np.ndarray, second: np.ndarray | None = None) -> np.ndarray:
    """(row of `first`, row of `second`) for all matching signatures; without `second`, the pairs within `first`."""
    others = first if second is None else second
    pairs = [np.empty((0, 2), int)]
    for top in range(0, len(first), BLOCK):
        for left in range(top if second is None else 0, len(others), BLOCK):
            likeness = first[top : top + BLOCK] @ others[left : left + BLOCK].T
            pairs.append(np.argwhere(likeness > ALIKE) + np.array([top, left]))
    found = np.concatenate(pairs)
    return found[found[:, 0] < found[:, 1]] if second is None else found


def copy_sets(signatures: np.ndarray) -> np.ndarray:
    """A number per picture, shared by those that are copies of one another."""
    return connect(len(signatures), *similar_pairs(signatures).T)
