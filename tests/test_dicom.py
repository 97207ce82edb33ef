import io
import struct

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK
from dicom_files import item, marked, write_dicom
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from medai_nb.errors import DataError
from medai_nb.io.dicom import is_dicom, read_header
from medai_nb.io.dicom_pixels import physical_values, stored_values
from medai_nb.io.images import has_burned_in_text, image_size, list_images, read_image
from medai_nb.io.paths import Upload
from medai_nb.io.series import read_slice

COLOUR = {"SamplesPerPixel": 3, "PlanarConfiguration": 0}


def grey(path):
    return read_image(path)[..., 0]


def test_real_files_agree_with_simpleitk(samples):
    files = list_images(samples / "dicom_cases")
    assert len(files) == 25
    for path in files:
        header = read_header(path)
        assert read_image(path, frame=0).shape == (*image_size(path)[::-1], 3)
        if path.stem == "chest_ct_deflated":  # compared below instead
            continue
        reference = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path, imageIO="GDCMImageIO"))
        stored = np.stack([stored_values(header, frame) for frame in range(header.frames)])
        if header.dataset.PhotometricInterpretation == "MONOCHROME1":  # SimpleITK inverts the stored values
            stored = 2**header.dataset.BitsStored - 1 - stored
        ours = stored  # and ignores modality tables
        if "modality_lut" not in path.stem:
            ours = np.stack([physical_values(header, frame, pixels) for frame, pixels in enumerate(stored)])
        is_lossy = path.stem in ("chest_ct_jpeg_extended", "chest_cr_mono1_j2k")
        assert np.abs(ours - reference.astype(float)).max() <= (2.01 if is_lossy else 0.01), path.name


def test_lossless_encodings_of_one_slice_look_the_same(samples):
    files = [path for path in (samples / "dicom_cases").glob("chest_ct_*") if "baseline" not in path.stem]
    assert len({read_image(path).tobytes() for path in files if "extended" not in path.stem}) == 1


def test_real_files_that_are_cut_off_are_refused(samples, tmp_path):
    for path in (samples / "dicom_cases").glob("*.dcm"):
        data = path.read_bytes()
        for share in (0.5, 0.97):
            (tmp_path / path.name).write_bytes(data[: int(share * len(data))])
            with pytest.raises(DataError, match=path.name):
                read_image(tmp_path / path.name)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cut_at_any_byte_is_refused(tmp_path):
    data = write_dicom(tmp_path / "whole", marked()).read_bytes()
    for length in range(len(data)):
        (tmp_path / "cut.dcm").write_bytes(data[:length])
        with pytest.raises(DataError, match=r"cut\.dcm"):
            read_image(tmp_path / "cut.dcm")
        assert tmp_path / "cut.dcm" in list_images(tmp_path), length


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode),
        (uid.JPEGLosslessSV1, lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True)),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode),
        (uid.RLELossless, lambda pixels: struct.pack("<2I56x", 1, 64) + imagecodecs.packbits_encode(pixels)),
        (uid.DeflatedExplicitVRLittleEndian, None),
    ],
)
def test_compressed_files_are_never_half_read(tmp_path, syntax, encode):
    noise = np.random.default_rng(0).integers(256, size=(16, 24), dtype=np.uint8)
    stream = encode and bytes(encode(noise))
    data = write_dicom(tmp_path / "a", noise, syntax=syntax, streams=stream and [stream]).read_bytes()
    assert np.abs(grey(Upload.of(data)).astype(int) - noise).max() <= (16 if syntax == uid.JPEGBaseline8Bit else 0)
    cut_files = [data[:length] for length in range(0, len(data) - 10, 7)]
    for length in range(2, len(stream or "") - 2, 37):  # a whole file around a stream that ends early
        cut_files.append(write_dicom(tmp_path / "a", noise, syntax=syntax, streams=[stream[:length]]).read_bytes())
    for cut in cut_files:
        with pytest.raises(DataError, match="The upload"):
            read_image(Upload.of(cut))


def test_a_signed_ct_slice_is_shown_in_the_units_that_the_models_get(tmp_path):
    window = {"WindowCenter": 40, "WindowWidth": 400, "VOILUTFunction": "LINEAR_EXACT"}
    path = write_dicom(tmp_path / "a", np.array([[0, 944, 1264]], np.int16), RescaleIntercept=-1024, **window)
    assert read_slice(path).tolist() == [[-1024, -80, 240]]
    assert grey(path).tolist() == [[0, 51, 255]]


def test_png_and_dicom_keep_a_marked_corner_in_place(tmp_path):
    pixels = np.zeros((4, 6), np.uint8)
    pixels[0, -1] = 255
    (tmp_path / "png").write_bytes(imagecodecs.png_encode(pixels))
    for path in (tmp_path / "png", write_dicom(tmp_path / "dicom", pixels)):
        assert np.array_equal(grey(path), pixels) and image_size(path) == (6, 4)


def test_a_large_image_has_one_range_from_top_to_bottom(tmp_path):
    rows = np.arange(2551, dtype=np.uint16)[:, None]
    assert np.abs(grey(write_dicom(tmp_path / "a", np.tile(rows, 1000))) - rows / 10).max() <= 0.501


def test_recognised_by_content(tmp_path):
    data = write_dicom(tmp_path / "scan.jpg", marked(np.uint8), syntax=uid.ImplicitVRLittleEndian).read_bytes()
    (tmp_path / "bare").write_bytes(data[132:])
    (tmp_path / "words.dcm").write_text("no image here " * 20)
    assert [is_dicom(tmp_path / name) for name in ("scan.jpg", "bare", "words.dcm", "absent")] == [1, 1, 0, 0]
    assert np.array_equal(grey(tmp_path / "bare"), marked())


def test_a_long_header_is_read_to_its_end(tmp_path):
    path = write_dicom(tmp_path / "a", marked(np.uint8), ICCProfile=bytes(100_000))
    assert np.array_equal(grey(path), marked())


@pytest.mark.parametrize("shape", [None, "INVERSE"])
def test_monochrome1_is_inverted_once(tmp_path, shape):
    pixels = marked(np.uint16) * 170
    window = {"BitsStored": 12, "WindowCenter": 2048, "WindowWidth": 4096}
    negative = {"PhotometricInterpretation": "MONOCHROME1", "PresentationLUTShape": shape}
    expected = np.rint(pixels / 4095 * 255)
    assert np.array_equal(grey(write_dicom(tmp_path / "a", pixels, **window)), expected)
    assert np.array_equal(grey(write_dicom(tmp_path / "b", 4095 - pixels, **window, **negative)), expected)


@given(st.integers(-500, 500), st.integers(2, 2000), st.sampled_from(["LINEAR", "LINEAR_EXACT", "SIGMOID"]))
def test_window_follows_the_standard_after_the_rescale(tmp_path_factory, centre, width, function):
    pixels = marked() * 40
    tags = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [centre, 0], "WindowWidth": [width, 9]}
    path = write_dicom(tmp_path_factory.getbasetemp() / "window", pixels, VOILUTFunction=function, **tags)
    hu = 2.0 * pixels - 1000
    with np.errstate(over="ignore"):
        expected = {
            "LINEAR": (hu - (centre - 0.5)) / (width - 1) + 0.5,
            "LINEAR_EXACT": (hu - centre) / width + 0.5,
            "SIGMOID": 1 / (1 + np.exp(-4 * (hu - centre) / width)),
        }[function]
    assert np.abs(grey(path) - 255 * expected.clip(0, 1)).max() <= 0.501


def test_modality_table_comes_before_voi_table(tmp_path):
    def table(values, first):
        dataset = item()
        dataset.add_new("LUTDescriptor", "US", [len(values), first, 16])
        dataset.add_new("LUTData", "US", values)
        return [dataset]

    tables = {"ModalityLUTSequence": table([12, 10, 11], 1), "VOILUTSequence": table([0, 257 * 100, 65535], 10)}
    path = write_dicom(tmp_path / "a", np.array([[0, 1, 2, 3, 9]], np.uint16), **tables)
    assert grey(path).tolist() == [[255, 255, 0, 100, 100]]


def test_padding_does_not_spoil_the_default_window(tmp_path):
    path = write_dicom(tmp_path / "a", np.array([[-2000, 100, 151, 355]], np.int16), PixelPaddingValue=-2000)
    assert grey(path).tolist() == [[0, 0, 51, 255]]


def test_bits_above_bits_stored_are_ignored(tmp_path):
    words = np.array([[0x0FFF, 0x8001, 0x0800]], np.uint16)
    for signed, expected in enumerate([[4095, 1, 2048], [-1, 1, -2048]]):
        path = write_dicom(tmp_path / "a", words, BitsStored=12, PixelRepresentation=signed)
        assert stored_values(read_header(path)).tolist() == [expected]


@pytest.mark.parametrize("kind", ["RGB", "YBR_FULL", "JPEG", "JPEG 2000", "JPEG-LS"])
def test_colour_is_converted_once(tmp_path, kind):
    rgb = np.full((16, 24, 3), (255, 0, 0), np.uint8)
    pixels, photometric, syntax, stream = {
        "RGB": (rgb, "RGB", uid.ExplicitVRLittleEndian, None),
        "YBR_FULL": (np.full_like(rgb, (76, 85, 255)), "YBR_FULL", uid.ExplicitVRLittleEndian, None),
        "JPEG": (rgb, "YBR_FULL_422", uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode(rgb, 95, subsampling="422")),
        "JPEG 2000": (rgb, "YBR_RCT", uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(rgb, codecformat="j2k")),
        "JPEG-LS": (rgb, "RGB", uid.JPEGLSLossless, imagecodecs.jpegls_encode(rgb)),
    }[kind]
    streams = stream and [bytes(stream)]
    path = write_dicom(
        tmp_path / "a", pixels, syntax=syntax, streams=streams, PhotometricInterpretation=photometric, **COLOUR
    )
    assert np.abs(read_image(path).astype(int) - rgb).max() <= 2


def test_palette(tmp_path):
    palette = {"PhotometricInterpretation": "PALETTE COLOR"}
    for colour, entries in {"Red": [65535, 0], "Green": [0, 0], "Blue": [0, 32896]}.items():
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [2, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = np.array(entries, "<u2").tobytes()
    path = write_dicom(tmp_path / "a", np.array([[0, 1]], np.uint8), **palette)
    assert read_image(path).tolist() == [[[255, 0, 0], [0, 0, 128]]]


@pytest.mark.parametrize("compressed", [False, True])
def test_one_of_several_frames_must_be_asked_for(tmp_path, compressed):
    frames = np.stack([marked(np.uint8) + 50 * frame for frame in range(3)])
    streams = [bytes(imagecodecs.jpeg8_encode(frame, lossless=True)) for frame in frames]
    encoding = {"syntax": uid.JPEGLosslessSV1, "streams": streams} if compressed else {}
    path = write_dicom(tmp_path / "a", frames, NumberOfFrames=3, **encoding)
    assert np.array_equal(read_image(path, frame=2)[..., 0], frames[2])
    with pytest.raises(DataError, match="has 3 frames"):
        read_image(path)


def test_refusals_name_their_cause(tmp_path):
    with pytest.raises(DataError, match="megapixels"):
        read_image(write_dicom(tmp_path / "huge", marked(), Rows=60000, Columns=60000))
    with pytest.raises(DataError, match=r"MPEG2.*not supported"):
        read_image(write_dicom(tmp_path / "film", marked(), syntax=uid.MPEG2MPML, streams=[b"film"]))
    report = write_dicom(tmp_path / "a.dcm", marked(), SOPClassUID=uid.BasicTextSRStorage, Rows=None, PixelData=None)
    with pytest.raises(DataError, match="without an image"):
        read_image(report)
    assert report not in list_images(tmp_path)


def test_burned_in_text(tmp_path):
    for value, expected in (("YES", True), ("NO", False), (None, False)):
        assert has_burned_in_text(write_dicom(tmp_path / "a", marked(), BurnedInAnnotation=value)) is expected
    (tmp_path / "b.png").write_bytes(imagecodecs.png_encode(marked(np.uint8)))
    assert not has_burned_in_text(tmp_path / "b.png")


@pytest.mark.parametrize("tagged", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize("stream_options", [{}, {"keep_rgb": True}], ids=["JFIF", "RGB stream"])
def test_a_jpeg_stream_s_own_colour_space_beats_the_tag(tmp_path, tagged, stream_options):
    rgb = np.array([[[0, 0, 0], [128, 128, 128], [255, 0, 0]]], np.uint8).repeat(16, 0).repeat(16, 1)
    Image.fromarray(rgb).save(stream := io.BytesIO(), "JPEG", quality=98, subsampling=0, **stream_options)
    tags = {"PhotometricInterpretation": tagged, **COLOUR}
    path = write_dicom(tmp_path / "a", rgb, syntax=uid.JPEGBaseline8Bit, streams=[stream.getvalue()], **tags)
    assert np.abs(read_image(path).astype(int) - rgb).max() <= 3


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_jpeg_2000_keeps_a_precision_above_bits_stored(tmp_path, dtype):
    pixels = marked(dtype) * 600 - dtype(7000 * (dtype == np.int16))
    stream = bytes(imagecodecs.jpeg2k_encode(pixels, codecformat="j2k"))
    path = write_dicom(tmp_path / "a", pixels, syntax=uid.JPEG2000Lossless, streams=[stream], BitsStored=12)
    assert np.array_equal(stored_values(read_header(path)), pixels)
    assert np.array_equal(pydicom.dcmread(path).pixel_array, pixels)


def head_ct():
    """Air, brain, a skull, a metal clip and the scanner's padding."""
    hu = np.random.default_rng(0).integers(-1010, -990, (64, 64))
    hu[12:52, 12:52], hu[16:48, 16:48], hu[30:33, 30:33], hu[:6, :6] = 1200, 40, 2000, -2000
    return hu


@pytest.mark.parametrize("bits", [12, 16])
def test_signed_ct_that_says_unsigned_is_read_as_signed(tmp_path, bits):
    stored = (head_ct() % 2**bits).astype(np.uint16)
    path = write_dicom(tmp_path / "a", stored, Modality="CT", BitsStored=bits, RescaleIntercept=0)
    assert np.array_equal(read_slice(path), head_ct().clip(-1024))


@pytest.mark.parametrize(("bits", "intercept"), [(12, -1024), (12, 0), (16, 0)])
def test_ct_that_is_truly_unsigned_stays_so(tmp_path, bits, intercept):
    stored = np.linspace(0, 2**bits - 1, 64 * 64).reshape(64, 64).astype(np.uint16)
    stored[:20] = 2**bits - 1  # a large implant
    path = write_dicom(tmp_path / "a", stored, Modality="CT", BitsStored=bits, RescaleIntercept=intercept)
    assert np.array_equal(stored_values(read_header(path)), stored)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("descriptor", "first", "top", "word"),
    [
        ([1024, 0, 8], 0, 255, "<u2"),
        ([1024, 0, 8], 0, 255, "u1"),
        ([1024, 2**16 - 500, 16], -500, 65535, "<u2"),
        ([1024, 0, 16], 0, 4095, "<u2"),
        ([1024, 0, 8], 0, 65535, "<u2"),
        ([4096, 0, 12], 0, 4095, "<u2"),
    ],
    ids=["long", "long and packed", "negative start", "shallower", "deeper", "shorter"],
)
def test_a_voi_table_goes_by_its_entries(tmp_path, syntax, descriptor, first, top, word):
    curve, table = np.linspace(0, 1, 1024) ** 2, item()
    table.add_new("LUTDescriptor", "US", descriptor)
    table.add_new("LUTData", "OW", np.rint(top * curve).astype(word).tobytes())
    places = np.arange(0, 1024, 8).reshape(8, 16)
    path = write_dicom(
        tmp_path / "a", places.astype(np.uint16), syntax=syntax, RescaleIntercept=first, VOILUTSequence=[table]
    )
    assert np.abs(grey(path) - 255 * curve[places]).max() <= 1


def test_a_hot_pixel_does_not_darken_an_image_without_a_window(tmp_path):
    pixels = np.tile(np.arange(100, 2100, 20, dtype=np.uint16), (100, 1))
    clean = grey(write_dicom(tmp_path / "a", pixels))
    pixels[0, 0] = 65535
    assert np.array_equal(grey(write_dicom(tmp_path / "b", pixels))[1:], clean[1:])
