"""From 16-bit values to grey."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medai_nb import read_image
from medai_nb.data.decoding import image_cache, measure_levels, read_resized
from medai_nb.data.resize import squash
from medai_nb.errors import DataError
from medai_nb.io.levels import levels_of, own_range
from medai_nb.machine import Machine

RAMP = np.tile(np.linspace(0, 1, 64), (64, 1))


def saved(path, values):
    Image.fromarray(np.asarray(values).astype(np.uint16)).save(path)
    return path


@given(st.integers(0, 30_000), st.integers(200, 35_000), st.integers(0, 65_535))
def test_no_single_pixel_moves_the_range(low, width, stray):
    pixels = (low + width * RAMP).astype(np.uint16)
    before = own_range(pixels)
    pixels[5, 5] = stray
    assert own_range(pixels) == before


@pytest.mark.parametrize(("low", "high"), [(0, 1900), (0, 2050), (31_744, 33_000), (20_000, 20_300), (0, 65_535)])
def test_any_scanner_s_range_keeps_its_contrast_beside_a_marker(tmp_path, low, high):
    pixels = low + (high - low) * RAMP
    pixels[:2, :5] = 65_535
    assert np.abs(read_image(saved(tmp_path / "a.png", pixels))[2:, :, 0] - 255 * RAMP[2:]).max() <= 1.5


def test_one_tissue_has_one_grey_throughout_a_data_set_and_in_prediction(tmp_path):
    files = [saved(tmp_path / f"{top}.tif", np.where(RAMP < 0.5, 1000, top * RAMP)) for top in (1200, 2040, 2050, 4000)]
    levels = measure_levels(files, machine := Machine(root=tmp_path))
    frames = image_cache(files, squash, 64, machine, levels_of({"levels": levels}))[0][range(4)]
    assert len(set(frames[:, 0, 0, 0])) == 1
    assert np.diff(frames[:, 0, -1, 0].astype(int)).min() >= 0
    assert np.array_equal(read_resized(files[0], squash, 64, levels_of({"levels": list(levels)})), frames[0])


@pytest.mark.parametrize(
    ("shared", "own"), [([0, 65_535], (0, 4095)), ([0, 4095], (0, 65_535)), ([0, 999], (9000, 9999))]
)
def test_an_image_on_another_scale_keeps_its_contrast(tmp_path, shared, own):
    file = saved(tmp_path / "a.png", own[0] + np.ptp(own) * RAMP)
    assert np.abs(read_image(file, levels=levels_of({"levels": shared}))[..., 0] - 255 * RAMP).max() <= 1


def test_ordinary_photos_need_no_range(tmp_path):
    Image.new("L", (8, 8), 90).save(tmp_path / "a.tif")
    assert measure_levels([tmp_path / "a.tif"], Machine(root=tmp_path)) is None


def test_a_stack_needs_its_page_named_but_a_pyramid_does_not(tmp_path):
    pages = np.stack([RAMP, 1 - RAMP]).astype(np.float32)
    tifffile.imwrite(tmp_path / "stack.tif", pages, photometric="minisblack")
    with pytest.raises(DataError, match="has 2 frames"):
        read_image(tmp_path / "stack.tif")
    assert read_image(tmp_path / "stack.tif", frame=1)[0, 0, 0] == 255
    for page in (pages[0], pages[0, ::2, ::2]):
        tifffile.imwrite(tmp_path / "pyramid.tif", page, append=True)
    assert read_image(tmp_path / "pyramid.tif").shape == (64, 64, 3)


def test_a_file_that_changes_after_its_check_is_not_cached_under_its_old_name(tmp_path):
    files = [saved(tmp_path / "a.png", 900 * RAMP)]
    frames, *_ = image_cache(files, squash, 16, Machine(root=tmp_path, cache_gb=0))
    saved(files[0], 900 * RAMP.T)
    with pytest.raises(DataError, match="has changed since it was checked"):
        frames[[0]]
