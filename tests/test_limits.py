"""Inputs at and past the limits, read in a process that has 2 GB of memory."""

import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import imagecodecs
import numpy as np
import openpyxl
import pytest
from dicom_files import marked, write_dicom, write_slice
from pictures import ADOBE_RGB, profile_of, turned
from PIL import Image
from pydicom import uid

from medai_nb.errors import DataError
from medai_nb.io.box_files import read_predictions
from medai_nb.io.boxes import MAX_BOXES, format_boxes, parse_boxes, parse_column
from medai_nb.io.paths import MAX_TABLE_BYTES
from medai_nb.io.tables import read_table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")

CAPPED_READER = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
from medai_nb.io.images import read_image
from medai_nb.io.series import read_series
from medai_nb.io.tables import read_table
from medai_nb.errors import DataError
try:
    print(globals()[sys.argv[1]](sys.argv[2]).shape)
except DataError as error:
    print(error)
"""
LARGEST = (8000, 10000)


def capped(reader, path):
    """The shape that was read, or the refusal."""
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # each thread's stack and buffers count against the cap
    command = [sys.executable, "-c", CAPPED_READER, reader, path]
    done = subprocess.run(command, capture_output=True, text=True, env=one_thread)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def frames_that_are_not_there(path):
    write_dicom(path, marked(), NumberOfFrames=5000, Rows=512, Columns=512)


def billions_of_frames(path):
    write_dicom(path, marked(), NumberOfFrames=2**31 - 1)


def many_large_frames(path):
    write_dicom(path, marked(), NumberOfFrames=4000, Rows=8000, Columns=8000)


def colour_pixels_that_are_not_there(path):
    pixels = np.zeros((2, 2, 3), np.uint8)
    data = write_dicom(path, pixels, SamplesPerPixel=3, PhotometricInterpretation="RGB").read_bytes()
    path.write_bytes(data[:-16] + struct.pack("<I", 4 * 10**9) + data[-12:])


def huge_jpeg_in_a_small_dicom(path):
    stream = bytearray(imagecodecs.jpeg8_encode(marked(np.uint8)))
    struct.pack_into(">2H", stream, stream.index(b"\xff\xc0") + 5, 60000, 60000)
    write_dicom(path, marked(np.uint8), syntax=uid.JPEGBaseline8Bit, streams=[bytes(stream)])


def deflated_gigabytes(path):
    data = write_dicom(path, marked(), syntax=uid.DeflatedExplicitVRLittleEndian).read_bytes()
    meta_end = 144 + int.from_bytes(data[140:144], "little")
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    megabyte = packer.compress(bytes(10**6)) + packer.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(data[:meta_end] + megabyte * 3000 + packer.flush())


def six_thousand_slices(path):
    data = write_slice(path / "0", 0).read_bytes()
    for number in range(6000):
        (path / str(number)).write_bytes(data)


def gigabytes_of_text(path):
    with path.open("wb") as file:
        file.truncate(12 * MAX_TABLE_BYTES)


def millions_of_rows(path):
    path.write_text("id\n" + "1\n" * 6_000_000)


def wide_header_over_short_rows(path):
    path.write_text(",".join(map(str, range(10_000))) + "\n1,2" * 100_000)


def workbook_that_unpacks_hugely(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(MAX_TABLE_BYTES + 1))


def cell_in_the_far_corner(path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = "id"
    workbook.save(path)


REFUSALS = [
    ("read_series", frames_that_are_not_there, "fewer pixels than its header promises"),
    ("read_series", billions_of_frames, "over the limit of 5000"),
    ("read_series", many_large_frames, "larger than the limit"),
    ("read_series", six_thousand_slices, "6000 DICOM files, over the limit of 5000"),
    ("read_image", billions_of_frames, "2147483647 frames"),
    ("read_image", colour_pixels_that_are_not_there, "fewer pixels than its header promises"),
    ("read_image", huge_jpeg_in_a_small_dicom, "size that its header states"),
    ("read_image", deflated_gigabytes, "limit of 250 MB"),
    ("read_table", gigabytes_of_text, "limit of 300 MB"),
    ("read_table", millions_of_rows, "limit of 5,000,000 rows"),
    ("read_table", wide_header_over_short_rows, "50,000,000 cells"),
    ("read_table", workbook_that_unpacks_hugely, "limit of 300 MB"),
    ("read_table", cell_in_the_far_corner, "limit of 5,000,000 cells"),
]


@pytest.mark.parametrize(("reader", "write", "cause"), REFUSALS)
def test_oversized_inputs_are_refused(tmp_path, reader, write, cause):
    write(tmp_path / "input")
    refusal = capped(reader, tmp_path / "input")
    assert str(tmp_path) in refusal and cause in refusal


def largest_photo(path):
    Image.new("RGB", LARGEST).save(path, "JPEG", exif=turned(6), icc_profile=profile_of(ADOBE_RGB))


def largest_deep_png_with_alpha(path):
    path.write_bytes(imagecodecs.png_encode(np.zeros((*LARGEST, 4), np.uint16), level=1, filter=0))


def largest_radiograph(path):
    write_dicom(path, np.zeros(LARGEST, np.uint16), PhotometricInterpretation="MONOCHROME1")


@pytest.mark.parametrize("write", [largest_photo, largest_deep_png_with_alpha, largest_radiograph])
def test_the_largest_images_fit(tmp_path, write):
    write(tmp_path / "input")
    assert capped("read_image", tmp_path / "input") == "(8000, 10000, 3)"
    (tmp_path / "input").unlink()


def boxes_from_labels(path, count):
    cell = format_boxes(np.tile([100.5, 200.5, 300.5, 400.5], (count, 1)))
    path.with_suffix(".csv").write_text(f'id,boxes\na,"{cell}"\n')
    return parse_column(read_table(path.with_suffix(".csv")), "boxes", parse_boxes)[0]


def boxes_from_submission(path, count):
    path.with_suffix(".csv").write_text("id;PredictionString\na;" + "opacity 0.5 100.5 200.5 300.5 400.5 " * count)
    return read_predictions(path.with_suffix(".csv")).images["a"]["opacity"]


def boxes_from_coco(path, count):
    result = {"image_id": "a", "category_id": 1, "bbox": [100.5, 200.5, 200, 200], "score": 0.5}
    path.with_suffix(".json").write_text(json.dumps([result] * count))
    return read_predictions(path.with_suffix(".json")).images["a"]["1"]


@pytest.mark.parametrize("read", [boxes_from_labels, boxes_from_submission, boxes_from_coco])
def test_boxes_per_image(tmp_path, read):
    assert read(tmp_path / "boxes", MAX_BOXES)[:, :4].tolist() == [[100.5, 200.5, 300.5, 400.5]] * MAX_BOXES
    with pytest.raises(DataError, match=r"boxes\.\w+, .*limit of 10,000 per image"):
        read(tmp_path / "boxes", MAX_BOXES + 1)
