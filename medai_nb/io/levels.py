"""Which stored values of a 16-bit or floating-point image become black and white."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

Range = tuple[float, float]
Levels = Callable[[np.ndarray, bool], Range]  # from the samples, and whether they are a DICOM file's physical values

MOST_SAMPLES = 250_000
HEADROOM = 0.1  # above a data set's range, so that a rare bright finding still stands out


def own_range(samples: np.ndarray, physical: bool = False) -> Range:
    """One image's range, without hot pixels, markers and other stray values."""
    values = np.sort(samples.flat[:: samples.size // MOST_SAMPLES | 1].astype(float))
    if not (values := values[np.isfinite(values)]).size:
        return 0, 1
    low, high = values[len(values) // 200], values[-1 - len(values) // 200]
    if high > low:
        values = values[abs(values - (low + high) / 2) <= high - low]
    stray = min(3, len(values) // 1000)
    low, high = values[stray], values[-1 - stray]
    return (low, high) if physical else _towards_full_scale(low, high, samples.dtype)


def _towards_full_scale(low: float, high: float, dtype: np.dtype) -> Range:
    """An image that fills much of its type's scale was made for it. The change is gradual, so no pixel tips it."""
    top, doubtful = (1.0, (0.1, 0.3)) if dtype.kind == "f" else (65535.0, (0.5, 0.75))
    if low < -0.05 * top or high > 1.05 * top:
        return low, high
    share = float(np.interp((high - low) / top, doubtful, (0, 1)))
    return (1 - share) * low, (1 - share) * high + share * top


def common_range(ranges: Sequence[Range]) -> Range | None:
    """One range for a whole data set, so that equal values look equal in all of its images."""
    if not ranges:
        return None
    lows, highs = np.transpose(ranges)
    low, high = np.quantile(lows, 0.05, method="lower"), np.quantile(highs, 0.95, method="higher")
    return float(low), float(high + HEADROOM * (high - low))


def levels_of(spec: Mapping[str, Any]) -> Levels:
    """The rule that a model was trained with."""
    if "levels" not in spec:
        return _brightest_pixel
    return partial(_shared_range, tuple(spec["levels"])) if spec["levels"] else own_range


def _shared_range(shared: Range, samples: np.ndarray, physical: bool) -> Range:
    """The data set's range, unless the image is on another scale and would be nearly all black or white in it."""
    (low, high), width = own_range(samples, physical), shared[1] - shared[0]
    fewer_bits = low >= 0 and shared[0] >= 0 and 12 * high < shared[1]
    elsewhere = high < shared[0] - width or low > shared[1] + width or high - low > 3 * width
    return (low, high) if fewer_bits or elsewhere else shared


def _brightest_pixel(samples: np.ndarray, physical: bool) -> Range:
    """The rule of the models of releases 0.1 and 0.2, whose descriptions name none."""
    values = np.nan_to_num(samples, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    if physical or low < 0:
        return low, high
    if samples.dtype.kind in "iu":
        return 0, 2 ** max(8, int(high).bit_length()) - 1
    return (0, 1) if high <= 1 else (low, high)
