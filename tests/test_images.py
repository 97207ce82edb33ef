import io
import struct
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from pictures import ADOBE_RGB, DISPLAY_P3, picture, profile_of, seen_in_srgb, srgb_levels, turned
from PIL import Image, ImageCms

from medai_nb.errors import DataError
from medai_nb.io.images import image_size, list_images, read_image
from medai_nb.io.paths import Upload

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
LOSSLESS_ENOUGH["AVIF"] = {"quality": 100, "subsampling": "4:4:4", "speed": 10}
FILES = Path(__file__).parent / "files"


def saved(pixels, format, **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file, format, **LOSSLESS_ENOUGH.get(format, {}) | options)
    return file.getvalue()


def assert_close(actual, expected, tolerance=3):
    assert actual.shape == expected.shape and actual.dtype == np.uint8
    assert actual.flags.c_contiguous and actual.flags.writeable
    assert np.abs(actual.astype(int) - expected).max() <= tolerance


@pytest.mark.parametrize("orientation", AS_STORED)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_exif_orientation(tmp_path, format, orientation, mode):
    path = tmp_path / "眼底 é.dat"
    upright = Image.fromarray(picture()).convert(mode)
    path.write_bytes(saved(AS_STORED[orientation](np.asarray(upright)), format, exif=turned(orientation)))
    for source in (path, Upload.of(path.read_bytes())):
        assert_close(read_image(source), np.asarray(upright.convert("RGB")))
        assert image_size(source) == (48, 32)


@pytest.mark.parametrize("deep", [False, True])
def test_png_orientation_after_the_pixels(deep):
    upright = picture()[..., 0]
    data = saved(np.rot90(upright.astype(np.uint16) * 257 if deep else upright), "PNG", exif=turned(6))
    start, end = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4
    moved = Upload.of(data[:start] + data[end:-12] + data[start:end] + data[-12:])
    assert_close(read_image(moved), np.dstack([upright] * 3), 0)
    assert image_size(moved) == (48, 32)


@pytest.mark.parametrize("name", ["turned.heic", "turned_10_bit.heic", "wide_gamut.heic"])
def test_heic(tmp_path, name):
    (tmp_path / "фото").write_bytes((FILES / name).read_bytes())
    assert list_images(tmp_path) == [tmp_path / "фото"]
    for source in (tmp_path / "фото", Upload.of((FILES / name).read_bytes())):
        assert_close(read_image(source), picture() if "turned" in name else seen_in_srgb(picture(), DISPLAY_P3))
        assert image_size(source) == (48, 32)


def test_heic_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DataError, match=r"turned\.heic.*the extra `heic`"):
        read_image(FILES / "turned.heic")


@pytest.mark.parametrize("primaries", [DISPLAY_P3, ADOBE_RGB])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "palette", "alpha", "deep"])
def test_wide_gamuts_become_srgb(primaries, format):
    pixels, profile = np.full((8, 8, 3), (120, 70, 50), np.uint8), profile_of(primaries)
    if format == "deep":
        tifffile.imwrite(file := io.BytesIO(), pixels.astype(np.uint16) * 257, iccprofile=profile)
        data = file.getvalue()
    elif mode := {"palette": "P", "alpha": "RGBA"}.get(format):
        data = saved(Image.fromarray(pixels).convert(mode, palette=Image.Palette.ADAPTIVE), "PNG", icc_profile=profile)
    else:
        data = saved(pixels, format, icc_profile=profile)
    expected = seen_in_srgb(pixels, primaries)
    assert np.abs(expected - pixels).max() > 6
    assert_close(read_image(Upload.of(data)), expected, 2)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_grey_profile_is_applied(format):
    data = saved(np.full((8, 8), 51, np.uint8), format, icc_profile=imagecodecs.cms_profile("gray", gamma=1.0))
    assert_close(read_image(Upload.of(data)), srgb_levels(np.full((8, 8, 3), 0.2)), 1)


def press_profile():
    """A press on which black ink alone counts, and takes the lightness from 100 to 0: an ICC 2 lut8 table."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", 65536, 0, 0, 0, 65536, 0, 0, 0, 65536)
    table = b"mft1\0\0\0\0\x04\x03\x02\0" + identity + ramp * 4 + bytes([255, 128, 128, 0, 128, 128]) * 8 + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_a_cmyk_profile_is_applied(format):
    data = saved(Image.new("CMYK", (8, 8), (200, 0, 0, 102)), format, icc_profile=press_profile())
    assert_close(read_image(Upload.of(data)), srgb_levels(np.full((8, 8, 3), ((60 + 16) / 116) ** 3)))


def test_srgb_damaged_and_unfitting_profiles_change_nothing():
    noise = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)
    for profile in (ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"junk", press_profile()):
        assert_close(read_image(Upload.of(saved(noise, "PNG", icc_profile=profile))), noise, 0)


def test_a_photo_is_rgb_in_every_format(tmp_path):
    formats = ["AVIF", "BMP", "JPEG", "JPEG2000", "PNG", "TIFF", "WEBP"]
    for format in formats:
        (tmp_path / format).write_bytes(saved(picture(), format))
        assert_close(read_image(tmp_path / format), picture())
    assert {path.name for path in list_images(tmp_path)} == set(formats)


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
        (np.array([[0, 13107, 65535]], np.uint16), {"bigtiff": True}, [[0, 51, 255]]),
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


def whole_files():
    noise = np.random.default_rng(0).integers(256, size=(24, 40, 3), dtype=np.uint8)
    deep = noise[..., 0].astype(np.uint16) * 257
    tags = {"exif": turned(6), "icc_profile": profile_of(ADOBE_RGB)}
    return {
        **{format: saved(noise, format, **tags) for format in ("JPEG", "PNG", "TIFF", "WEBP", "AVIF")},
        **{format: saved(noise, format) for format in ("BMP", "GIF", "JPEG2000")},
        "progressive JPEG": saved(noise, "JPEG", progressive=True),
        "JPEG with a thumbnail": saved(noise, "JPEG", exif=turned(6).tobytes() + saved(noise[:8, :8], "JPEG")),
        "CMYK JPEG": saved(Image.fromarray(noise).convert("CMYK"), "JPEG", progressive=True),
        "lossy WebP": saved(noise, "WEBP", lossless=False),
        "TIFF with its tags last": saved(noise, "TIFF", compression="tiff_lzw", **tags),
        "deep PNG": saved(deep, "PNG"),
        "deep TIFF": saved(deep, "TIFF"),
        "deep TIFF with its tags last": saved(deep, "TIFF", compression="tiff_lzw", exif=turned(6)),
        "HEIC": (FILES / "turned.heic").read_bytes(),
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data", [pytest.param(data, id=name) for name, data in whole_files().items()])
def test_cut_off_files_are_never_half_read(data):
    for min_side in (None, 8):
        whole = read_image(Upload.of(data), min_side=min_side)
        for length in [*range(0, len(data), 13), *range(len(data) - 40, len(data))]:
            try:
                pixels = read_image(Upload.of(data[:length]), min_side=min_side)
            except DataError as error:
                assert "The upload" in str(error)
            else:  # only a closing mark or filling is lost
                assert len(data) - length < 40 and np.array_equal(pixels, whole), length


@pytest.mark.parametrize("name", ["JPEG", "JPEG with a thumbnail", "PNG"])
def test_a_download_that_ends_in_zeros_is_refused(name):
    data = whole_files()[name]
    with pytest.raises(DataError, match="cut off"):
        read_image(Upload.of(data[:-500] + bytes(5000)))


@pytest.mark.parametrize("read", [read_image, image_size])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no such file"), (b"", "empty"), (b"<html>404</html>", "not an image"), (b"\0\0\0\x18ftypheic", "cut off")],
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
    code = "import sys, medai_nb.io.images, medai_nb.io.series; assert not {'torch', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
