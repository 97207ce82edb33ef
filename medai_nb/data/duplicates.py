"""Finding copies of a picture that were resized, recompressed, brightened, mirrored or turned by right angles."""

from collections.abc import Iterator

import cv2
import numpy as np

SIDE = 24
ALIKE = 0.9  # cosine between signatures
ALL_PAIRS_UP_TO = 5000**2  # beyond this many pairs, only signatures that share a bucket are compared
_BLOCK_CELLS = 1 << 20
_DIRECTIONS = 512
_BUCKETS_EACH = 8

# A signature is a small picture, so mirroring or turning the original only reorders it. These are the eight orders.
_GRID = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
_POSES = np.array([np.rot90(grid, turns).ravel() for grid in (_GRID, _GRID.T) for turns in range(4)])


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


def grain(grey: np.ndarray) -> np.ndarray:
    """The signs of a CT slice's noise. Slices of different patients can share their anatomy, but never that."""
    rows, columns = (np.linspace(side / 4, 3 * side / 4, SIDE, dtype=int) for side in grey.shape)
    return np.sign(grey.astype(int) - cv2.medianBlur(grey, 3))[np.ix_(rows, columns)].ravel()


def flatness(image: np.ndarray) -> float:
    """The share of pixels that equal their neighbour. Only in a drawing is it most of them."""
    return float((image[:, 1:, 1] == image[:, :-1, 1]).mean())


def without_common_drawings(signatures: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """One plain disc looks like any other. Where a large share of the data are such drawings, they match nothing."""
    drawn = flat > 0.75
    is_common = drawn.sum() > 10 and np.bincount(copy_sets(signatures[drawn])).max() > max(10, len(flat) / 8)
    return signatures * ~drawn[:, None] if is_common else signatures


def similar_pairs(first: np.ndarray, second: np.ndarray | None = None) -> np.ndarray:
    """(row of `first`, row of `second`) for the matching signatures; without `second`, the pairs within `first`."""
    others = first if second is None else second
    is_few = len(first) * len(others) <= ALL_PAIRS_UP_TO
    groups = zip(_groups(first, is_few), _groups(others, is_few), strict=True)
    found = [np.empty(0, np.int64)]
    for (rows, own), (columns, other) in groups:
        step = _block_rows(len(columns))
        for top in range(0, len(rows), step):
            row, column = _matches(own[top : top + step], other, in_any_pose=is_few)
            found.append(rows[top + row] * len(others) + columns[column])
    pairs = np.column_stack(np.divmod(np.unique(np.concatenate(found)), len(others)))
    return pairs[pairs[:, 0] < pairs[:, 1]] if second is None else pairs


def connect(n_cases: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the cases so that `first[i]` and `second[i]` always share a number."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(first)), (first, second)), shape=(n_cases, n_cases)))[1]


def copy_sets(signatures: np.ndarray) -> np.ndarray:
    """A number per picture, shared by those that are copies of one another."""
    is_few = len(signatures) ** 2 <= ALL_PAIRS_UP_TO
    links = []
    for rows, vectors in _groups(signatures, is_few):
        _, firsts, sets = np.unique(_sets_within(vectors, is_few), return_index=True, return_inverse=True)
        links.append(np.stack([rows, rows[firsts[sets]]]))
    return connect(len(signatures), *np.concatenate(links, axis=1))


def _sets_within(vectors: np.ndarray, in_any_pose: bool) -> np.ndarray:
    """The largest set is never compared with itself, so a thousand copies do not cost half a million pairs."""
    sets = waiting = np.arange(len(vectors))
    has_had_turn = np.zeros(len(vectors), bool)
    while len(waiting):
        turn = waiting[: _block_rows(len(vectors))]
        start = has_had_turn.argmin()  # every earlier row has already met these
        has_had_turn[turn] = True
        row, column = _matches(vectors[turn], vectors[start:], in_any_pose)
        own, other = sets[turn[row]], sets[start + column]
        if (own != other).any():
            sets = connect(len(vectors), own, other)[sets]
        waiting = np.flatnonzero(~has_had_turn & (sets != np.bincount(sets).argmax()))
    return sets


def _block_rows(columns: int) -> int:
    return min(max(16, _BLOCK_CELLS // max(columns, 1)), 256)


def _matches(first: np.ndarray, second: np.ndarray, in_any_pose: bool) -> tuple[np.ndarray, np.ndarray]:
    alike = first @ second.T > ALIKE
    for pose in _POSES[1:] if in_any_pose else ():
        alike |= first[:, pose] @ second.T > ALIKE
    return np.divmod(np.flatnonzero(alike), len(second))


def _groups(signatures: np.ndarray, is_few: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Row numbers and their signatures: all together, or bucket by bucket and turned to the bucket's pose."""
    if is_few:
        yield np.arange(len(signatures)), signatures
        return
    rows = np.flatnonzero(np.einsum("ij,ij->i", signatures, signatures) > ALIKE**2)  # shorter ones match nothing
    buckets, poses = _nearest_buckets(signatures, rows)
    keys = (buckets * len(_POSES) + poses).ravel()
    ends = np.bincount(keys, minlength=2 * _DIRECTIONS * len(_POSES)).cumsum()
    by_key = np.split(rows[np.argsort(keys, kind="stable") // _BUCKETS_EACH], ends[:-1])
    for start in range(0, len(by_key), len(_POSES)):
        by_pose = by_key[start : start + len(_POSES)]
        turned = [signatures[members].take(pose, axis=1) for members, pose in zip(by_pose, _POSES, strict=True)]
        yield np.concatenate(by_pose), np.concatenate(turned)


def _nearest_buckets(signatures: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each end of a fixed random direction is a bucket. A signature joins those it leans to most, in its best pose.

    Copies lean the same way, so they meet in some bucket, and are in the same pose there.
    """
    directions = np.random.default_rng(0).standard_normal((_DIRECTIONS, SIDE * SIDE), np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    turned_back = np.concatenate([directions[:, np.argsort(pose)] for pose in _POSES])
    buckets, poses = np.empty((2, len(rows), _BUCKETS_EACH), np.int64)
    step = _block_rows(len(turned_back))
    for top in range(0, len(rows), step):
        leaning = (signatures[rows[top : top + step]] @ turned_back.T).reshape(-1, len(_POSES), _DIRECTIONS)
        nearest = np.argpartition(np.abs(leaning).max(axis=1), -_BUCKETS_EACH)[:, -_BUCKETS_EACH:]
        leaning = np.take_along_axis(leaning, nearest[:, None], axis=2)
        poses[top : top + step] = np.abs(leaning).argmax(axis=1)
        buckets[top : top + step] = 2 * nearest + (leaning.max(axis=1) < -leaning.min(axis=1))
    return buckets, poses
