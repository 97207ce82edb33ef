import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medai_nb.data.images import image_size, list_images, read_image
from medai_nb.errors import DataError

# How a camera stores an upright picture under each EXIF orientation.
AS_STORED = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: np.rot90,
    7: lambda upright: np.rot90(upright, 2).swapaxes(0, 1),
    8: lambda upright: np.rot90(upright, -1),
}
LOSSLESS_ENOUGH = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}


def picture():
    pixels = np.full((32, 48, 3), (20, 60, 200), np.uint8)
    pixels[:8, :16] = (250, 10, 10)
    return pixels


def assert_close(actual, expected, tolerance=3):
    assert actual.shape == expected.shape and actual.dtype == np.uint8
    assert actual.flags.c_contiguous and actual.flags.writeable
    assert np.abs(actual.astype(int) - expected).max() <= tolerance


@pytest.mark.parametrize("orientation", AS_STORED)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_exif_orientation(tmp_path, format, orientation, mode):
    path = tmp_path / "眼底 é.dat"
    upright = Image.fromarray(picture()).convert(mode)
    exif = Image.Exif()
    exif[274] = orientation
    stored = Image.fromarray(AS_STORED[orientation](np.asarray(upright)))
    stored.save(path, format, exif=exif, **LOSSLESS_ENOUGH.get(format, {}))
    assert_close(read_image(path), np.asarray(upright.convert("RGB")))
    assert image_size(path) == (48, 32)


@pytest.mark.parametrize(("mode", "format"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "PNG"), ("P", "GIF")])
def test_colour_modes(tmp_path, mode, format):
    image = Image.fromarray(picture()).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(tmp_path / "a", format, **LOSSLESS_ENOUGH.get(format, {}))
    assert_close(read_image(tmp_path / "a"), picture())


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_transparency_lies_over_black(tmp_path, dtype, scale):
    rgba = np.array([[[255, 100, 50, 255], [255, 100, 50, 51], [255, 100, 50, 0]]], dtype) * scale
    (tmp_path / "a").write_bytes(imagecodecs.png_encode(rgba))
    assert read_image(tmp_path / "a").tolist() == [[[255, 100, 50], [51, 20, 10], [0, 0, 0]]]


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
@pytest.mark.parametrize("colour", [False, True])
def test_a_16_bit_ramp_survives(tmp_path, bits, encode, colour):
    levels = np.arange(256).reshape(8, 32)
    expected = np.dstack([levels, 255 - levels, levels] if colour else [levels] * 3)
    deep = np.rint(expected / 255 * (2**bits - 1)).astype(np.uint16)
    (tmp_path / "a").write_bytes(encode(deep if colour else deep[..., 0].copy()))
    assert_close(read_image(tmp_path / "a"), expected, 0)


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        (np.array([[0, 0.2, 0.4]], np.float32), {}, [[0, 51, 102]]),
        (np.array([[-1000, -800, 0]], np.int16), {}, [[0, 51, 255]]),
        (np.array([[0, 13107, 65535]], np.uint16), {"byteorder": ">"}, [[0, 51, 255]]),
        (np.array([[0, 13107, 65535]], np.uint16), {"photometric": "miniswhite"}, [[255, 204, 0]]),
        (np.array([[0, 13107, 65535]], np.uint16), {"extratags": [(274, "H", 1, 8)]}, [[255], [51], [0]]),
    ],
)
def test_scientific_tiff(tmp_path, pixels, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    assert read_image(tmp_path / "a.tif")[..., 0].tolist() == expected


@given(st.integers(1, 200), st.integers(1, 200), st.integers(1, 100))
def test_reduced_jpeg_is_as_small_as_allowed(tmp_path_factory, width, height, min_side):
    path = tmp_path_factory.getbasetemp() / "reduced.jpg"
    Image.new("RGB", (width, height), (200, 30, 90)).save(path)
    pixels = read_image(path, min_side=min_side)
    side, full = min(pixels.shape[:2]), min(width, height)
    assert min(min_side, full) <= side <= max(2 * min_side, -(-full // 8))
    assert np.abs(pixels - np.array([200, 30, 90])).max() <= 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "format", ["JPEG", "progressive", "PNG", "TIFF", "BMP", "WEBP", "GIF", "deep PNG", "deep TIFF"]
)
def test_cut_off_files_are_never_half_read(tmp_path, format):
    path = tmp_path / "cut.img"
    noise = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    image = Image.fromarray(noise[..., 0].astype(np.uint16) * 257 if "deep" in format else noise)
    image.save(path, format.replace("progressive", "JPEG").split()[-1], progressive=format == "progressive")
    data = path.read_bytes()
    for share in (0.001, 0.02, 0.5, 0.99):
        path.write_bytes(data[: int(share * len(data))])
        for min_side in (None, 8):
            with pytest.raises(DataError, match=r"cut\.img"):
                read_image(path, min_side=min_side)


@pytest.mark.parametrize("read", [read_image, image_size])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no such file"), (b"", "empty"), (b"<html>404</html>", "not an image"), (b"\0\0\0\x18ftypheic", "HEIC")],
)
def test_other_files_are_refused_with_the_cause(tmp_path, read, content, cause):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(DataError, match=rf"a\.jpg.*{cause}"):
        read(tmp_path / "a.jpg")


@pytest.mark.parametrize("side", [9000, 60000])
def test_pixel_limit_is_read_from_the_header(tmp_path, side):
    data = bytearray(imagecodecs.jpeg8_encode(picture()))
    size_at = data.index(b"\xff\xc0") + 5
    data[size_at : size_at + 4] = side.to_bytes(2, "big") * 2
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(DataError, match="limit of 80 megapixels"):
        read_image(tmp_path / "a")


def test_list_images(tmp_path):
    images = ["1/b.PNG", "2.jpg", "10.jpg", "no_extension", "scan.1.2"]
    for name in [*images, "._2.jpg", ".cache/a.png", "__MACOSX/a.png", "Thumbs.db"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(picture()).save(tmp_path / name, "PNG")
    for name in ("train.csv", "README", ".DS_Store"):
        (tmp_path / name).write_text("BMI,age\n1,2\n")
    (tmp_path / "1" / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / name for name in images]
    with pytest.raises(DataError, match="no such folder"):
        list_images(tmp_path / "absent")


def test_image_readers_import_neither_torch_nor_pandas():
    code = "import sys, medai_nb.data.images, medai_nb.data.series; assert not {'torch', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
