"""From decoded samples of any depth, colour space and opacity to 8-bit sRGB."""

import io
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import product

import cv2
import numpy as np
from PIL import Image, ImageCms

from medai_nb.io.levels import Levels

_BAND_PIXELS = 1 << 20
_SAME_LEVEL = 2  # the many editions of the sRGB profile differ by rounding


def bands(pixels: np.ndarray) -> Iterator[slice]:
    """Runs of rows, so that arithmetic in floats needs little memory however large the image is."""
    step = max(1, _BAND_PIXELS // pixels.shape[1])
    return (slice(top, top + step) for top in range(0, len(pixels), step))


def by_bands(convert: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([convert(pixels[band]).astype(np.uint8, copy=False) for band in bands(pixels)])


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        return np.ascontiguousarray(pixels)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def from_pillow(image: Image.Image, levels: Levels) -> np.ndarray:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        return from_deep(np.asarray(image), profile, levels)
    if image.has_transparency_data:
        samples = np.asarray(_in_mode(image, "LA" if image.mode in ("L", "LA") else "RGBA"))
        return _over_black(in_srgb(samples[..., :-1], profile), samples[..., -1:])
    if image.mode == "CMYK" and (transform := _transform(profile, "CMYK")):
        return np.array(transform.apply(image))
    return in_srgb(np.array(_in_mode(image, "L" if image.mode == "L" else "RGB")), profile)


def from_deep(samples: np.ndarray, profile: bytes | None, levels: Levels) -> np.ndarray:
    """Grey or colour with more than 8 bits, and perhaps alpha."""
    has_alpha = samples.ndim == 3 and samples.shape[2] in (2, 4)
    colours = samples[..., :-1] if has_alpha else samples
    is_edited_photo = bool(profile) and colours.dtype == np.uint16 and colours.shape[2:] == (3,)
    low, high = (0, 65535) if is_edited_photo else levels(colours, False)
    gain = 255 / (high - low or 1)
    rgb = in_srgb(by_bands(lambda band: ((_finite(band) - low) * gain + 0.5).clip(0, 255), colours), profile)
    return _over_black(rgb, samples[..., -1:]) if has_alpha else rgb


def in_srgb(pixels: np.ndarray, profile: bytes | None) -> np.ndarray:
    """8-bit grey or RGB, in the colour space of an ICC profile, as RGB."""
    is_colour = pixels.shape[2:] == (3,)
    transform = _transform(profile, "RGB" if is_colour else "L")
    if transform is None:
        return as_rgb(pixels)
    planes = pixels if is_colour else pixels.reshape(pixels.shape[:2])
    return by_bands(lambda band: np.asarray(transform.apply(Image.fromarray(band))), planes)


@lru_cache(maxsize=16)
def _transform(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that changes nothing, or that viewers ignore: a damaged one, or one for other channels."""
    if not profile:
        return None
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = np.array([list(product(range(0, 256, 15), repeat=3))], np.uint8)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe)).astype(int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > _SAME_LEVEL else None


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)  # to its own mode, Pillow would make a copy


def _finite(samples: np.ndarray) -> np.ndarray:
    return np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)


def _over_black(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    opaque = np.float32(np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1)
    for band in bands(rgb):
        rgb[band] = rgb[band] * (alpha[band] / opaque) + 0.5
    return rgb
