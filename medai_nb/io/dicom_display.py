"""From a DICOM frame to the picture that a viewer shows."""

from collections.abc import Callable

import numpy as np
from pydicom.pixels import apply_color_lut

from medai_nb.io.dicom import Header, decimals, lookup_table, reporting_damage, short, text
from medai_nb.io.dicom_pixels import is_colour, padding_mask, physical_values, stored_values, whole_dataset
from medai_nb.io.levels import Levels
from medai_nb.io.tones import by_bands


def displayed(header: Header, frame: int, levels: Levels) -> np.ndarray:
    """One frame as uint8, grey or RGB: modality transform, then window, then inversion."""
    stored, dataset = stored_values(header, frame), header.dataset
    photometric = text(dataset, "PhotometricInterpretation")
    with reporting_damage(header.path):
        if photometric == "PALETTE COLOR":
            colours = apply_color_lut(stored, whole_dataset(header))[..., :3]
            return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        if is_colour(header):
            return (stored >> max(0, (short(dataset, "BitsStored") or 8) - 8)).astype(np.uint8)
        brightness = _brightness_curve(header, frame, stored, levels)
        is_negative = photometric == "MONOCHROME1" or text(dataset, "PresentationLUTShape") == "INVERSE"

        def shown(band: np.ndarray) -> np.ndarray:
            level = brightness(np.nan_to_num(physical_values(header, frame, band), copy=False))
            return (1 - level if is_negative else level) * 255 + 0.5

        return by_bands(shown, stored)


def _brightness_curve(
    header: Header, frame: int, stored: np.ndarray, levels: Levels
) -> Callable[[np.ndarray], np.ndarray]:
    """Physical values to 0..1: by the first VOI table, else the first window, else by `levels`."""
    source = header.group(frame, "FrameVOILUTSequence")
    lowest, highest = physical_values(header, frame, ends := np.array([stored.min(), stored.max()]))
    if table := lookup_table(source, "VOILUTSequence", signed=max(lowest, highest) < 2**15):
        # Not the depth that the descriptor states: tables of 12 bits often claim 16, and the other way round.
        white = 2 ** max(8, int(table.entries.max()).bit_length()) - 1
        return lambda values: table(values) / white
    centres, widths = decimals(source, "WindowCenter"), decimals(source, "WindowWidth")
    if centres and widths and widths[0] > 0:
        return lambda values: _window(values, centres[0], widths[0], text(source, "VOILUTFunction"))
    if stored.dtype == np.uint8 and [lowest, highest] == ends.tolist():  # made for a screen
        return lambda values: values / 255
    padding = padding_mask(header, stored)
    inside = stored if padding is None else stored[~padding]
    low, high = levels(physical_values(header, frame, inside), True) if inside.size else (np.inf, np.inf)
    return lambda values: _ramp(values, low, high)


def _window(values: np.ndarray, centre: float, width: float, function: str) -> np.ndarray:
    """The three window functions of DICOM PS3.3 C.11.2."""
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function == "LINEAR_EXACT" or width < 1:
        return _ramp(values, centre - width / 2, centre + width / 2)
    return _ramp(values, centre - width / 2, centre + width / 2 - 1)


def _ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    if high <= low:
        return (values > low).astype(np.float32)
    return np.clip((values - low) / (high - low), 0, 1)
