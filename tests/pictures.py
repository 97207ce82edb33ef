"""A small picture whose content is known, and colour spaces by their definitions."""

import imagecodecs
import numpy as np
from PIL import Image

# The red, green and blue primaries as x and y, from each space's definition. All three have the white D65.
SRGB = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
DISPLAY_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
ADOBE_RGB = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
D65 = (0.3127, 0.329)
GAMMA = 2.2


def picture():
    pixels = np.full((32, 48, 3), (20, 60, 200), np.uint8)
    pixels[:8, :16] = (250, 10, 10)
    return pixels


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def profile_of(primaries):
    with_luminance = np.c_[np.reshape(primaries, (3, 2)), np.ones(3)].ravel().tolist()
    return imagecodecs.cms_profile("rgb", whitepoint=[*D65, 1], primaries=with_luminance, gamma=GAMMA)


def srgb_levels(linear):
    linear = linear.clip(0, 1)
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def seen_in_srgb(pixels, primaries):
    def to_xyz(primaries):
        x, y = np.reshape([*primaries, *D65], (4, 2)).T
        xyz = np.array([x, y, 1 - x - y]) / y
        return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])

    return srgb_levels((pixels / 255) ** GAMMA @ np.linalg.solve(to_xyz(SRGB), to_xyz(primaries)).T)
