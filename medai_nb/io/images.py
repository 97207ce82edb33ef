"""Any image file as the RGB picture that a viewer shows."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import ImageFileDirectory_v2, TiffImageFile

from medai_nb.errors import DataError
from medai_nb.io.dicom import (
    SIGNATURE_BYTES,
    NotAnImage,
    claims_dicom,
    has_dicom_signature,
    is_dicom,
    read_header,
    text,
)
from medai_nb.io.dicom_display import displayed
from medai_nb.io.levels import Levels, Range, own_range
from medai_nb.io.paths import (
    MAX_PIXELS,
    PICTURE_SUFFIXES,
    PathLike,
    check_pixel_count,
    chosen_frame,
    open_file,
    read_bytes,
    walk_files,
)
from medai_nb.io.tones import as_rgb, from_deep, from_pillow, in_srgb

# Pillow knows many more formats, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "AVIF", "JPEG2000")
_SIGNATURES = (
    *(b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a"),
    *(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),  # TIFF and BigTIFF
    *(b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"),  # JPEG 2000, in its container or bare
)
_HEIC_BRANDS = frozenset({b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx"})
_AVIF_BRANDS = frozenset({b"avif", b"avis"})
_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
_PNG_BIT_DEPTH_BYTE = 24
_PNG_SIGNATURE_BYTES = 8
_JPEG_END = b"\xff\xd9"


def read_image(
    path: PathLike, *, min_side: int | None = None, frame: int | None = None, levels: Levels = own_range
) -> np.ndarray:
    """H x W x 3 uint8 sRGB, upright. With `min_side`, a JPEG may come smaller, but no side shrinks below that.

    A file of several frames or pages needs `frame`, counted from 0. `levels` scales values deeper than 8 bits.
    """
    if has_dicom_signature(read_bytes(path, SIGNATURE_BYTES)):
        header = read_header(path)
        return as_rgb(displayed(header, chosen_frame(path, header.frames, frame), levels))
    with _open_picture(path) as (image, file):
        check_pixel_count(path, *image.size)
        if page := chosen_frame(path, _frame_count(image), frame):
            image.seek(page)
        orientation = _orientation(image, file)
        if isinstance(image, TiffImageFile):
            return _decode_tiff(path, image, orientation, levels)
        if image.format in ("JPEG", "MPO") and image.mode != "CMYK":
            pixels = _decode_jpeg(path, image, file.tell(), min_side)
        elif image.format == "PNG" and read_bytes(path, SIGNATURE_BYTES)[_PNG_BIT_DEPTH_BYTE] == 16:
            pixels = from_deep(imagecodecs.png_decode(read_bytes(path)), image.info.get("icc_profile"), levels)
        else:
            pixels = from_pillow(image, levels)
        return _upright(pixels, orientation)


def value_range(path: PathLike) -> Range | None:
    """The image's own range of values, if it takes one to show it. None also for a faulty file."""
    found: list[Range] = []

    def measure(samples: np.ndarray, physical: bool) -> Range:
        found.append(own_range(samples, physical))
        return found[0]

    with suppress(DataError):
        start = read_bytes(path, SIGNATURE_BYTES)
        is_shallow_png = start.startswith(b"\x89PNG") and start[_PNG_BIT_DEPTH_BYTE:][:1] != b"\x10"
        if not (is_shallow_png or start.startswith(b"\xff\xd8")):  # not worth decoding: nor has a JPEG over 8 bits
            read_image(path, levels=measure)
    return found[0] if found else None


def _frame_count(image: Any) -> int:
    """A JPEG's or HEIC's further images are previews and depth maps, and so are a TIFF's pages of another size."""
    if image.format in ("MPO", "HEIF") or not getattr(image, "is_animated", False):
        return 1
    count, size = image.n_frames, image.size
    image.seek(1)
    is_stack = image.size == size
    image.seek(0)
    return count if is_stack else 1


def image_size(path: PathLike) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    if has_dicom_signature(read_bytes(path, SIGNATURE_BYTES)):
        rows, columns = read_header(path).shape
        return columns, rows
    with _open_picture(path) as (image, file):
        lies_on_its_side = _orientation(image, file) >= 5 and image.format != "TIFF"  # Pillow turns a TIFF itself
        return (image.height, image.width) if lies_on_its_side else image.size


def list_images(folder: PathLike) -> list[Path]:
    """The images below a folder, in natural order. Damaged ones are listed too, so that reading reports them."""
    return [path for path in walk_files(folder) if is_image(path)]


def has_burned_in_text(path: PathLike) -> bool:
    """Whether a DICOM header says that the pixels show text that identifies the patient."""
    return is_dicom(path) and text(read_header(path).dataset, "BurnedInAnnotation").upper() == "YES"


def showable(paths: Any, count: int) -> list[Any]:
    """The keys of the first few files in a mapping or pandas column that are not tagged as having text burned in."""
    return list(islice((key for key, path in paths.items() if not has_burned_in_text(path)), count))


def is_image(path: Path) -> bool:
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return True
    try:
        if claims_dicom(path):
            return bool(read_header(path))
        return _has_picture_signature(read_bytes(path, SIGNATURE_BYTES))
    except NotAnImage:
        return False
    except DataError:
        return claims_dicom(path)


def _has_picture_signature(start: bytes) -> bool:
    is_bitmap = start[:2] == b"BM" and start[6:10] == bytes(4)
    has_known_brand = bool(_brands(start) & (_HEIC_BRANDS | _AVIF_BRANDS))
    return start.startswith(_SIGNATURES) or is_bitmap or start[8:12] == b"WEBP" or has_known_brand


def _brands(start: bytes) -> set[bytes]:
    """The formats that the first box of a HEIC, AVIF or video file lists."""
    end = min(len(start), int.from_bytes(start[:4], "big")) if start[4:8] == b"ftyp" else 0
    return {start[place : place + 4] for place in range(8, end, 4)}


@contextmanager
def _open_picture(path: PathLike) -> Iterator[tuple[Image.Image, BinaryIO]]:
    """Open a picture by its header, and name the file in whatever goes wrong while it is open."""
    is_heic = _brands(read_bytes(path, SIGNATURE_BYTES)) & _HEIC_BRANDS
    try:
        # An open file, not a path: from a path, Pillow maps a TIFF into memory and garbles a turned one.
        with (
            open_file(path) as file,
            _open_heic(path, file) if is_heic else Image.open(file, formats=_FORMATS) as image,
        ):
            yield image, file
    except (DataError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise DataError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it.") from error
    except UnidentifiedImageError as error:
        raise DataError(f"{path} {_why_unknown(read_bytes(path, SIGNATURE_BYTES))}.") from error
    except Exception as error:  # each codec has its own exception types
        raise DataError(f"{path} is damaged or cut off ({error}).") from error


def _why_unknown(start: bytes) -> str:
    if not start:
        return "is empty"
    if _has_picture_signature(start):
        return "is cut off, damaged, or a rare variant of its format"
    return f"is not an image in a known format (DICOM, HEIC, {', '.join(_FORMATS)})"


def _open_heic(path: PathLike, file: BinaryIO) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise DataError(
            f"{path} is a HEIC photo, which needs the extra `heic`: pip install '.[heic]' in the checkout."
        ) from None
    return HeifImageFile(file)


def _orientation(image: Image.Image, file: BinaryIO) -> int:
    """The EXIF orientation that is still to apply. libheif turns a HEIC itself, and its tag then reads 1."""
    if image.format == "PNG" and (exif := _png_exif(file)):
        image.info["exif"] = exif
    try:
        # The PNG class's own method would decode all the pixels to look behind them.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError, struct.error):  # viewers show a photo whose EXIF block is damaged
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def _png_exif(file: BinaryIO) -> bytes:
    """Hop from chunk to chunk: the EXIF block may follow the pixels, and only the last chunk proves the file whole."""
    exif = b""
    file.seek(_PNG_SIGNATURE_BYTES)
    while len(start := file.read(8)) == 8 and start[4:].isalpha():
        length, kind = struct.unpack(">I4s", start)
        if kind == b"IEND":
            return exif
        following = file.tell() + length + 4  # after the checksum
        if kind == b"eXIf":
            exif = file.read(length)
        file.seek(following)
    raise EOFError("the PNG has no end marker")


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation. OpenCV does it several times faster than a strided NumPy copy."""
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if flip is None else cv2.flip(pixels, flip)


def _decode_jpeg(path: PathLike, image: Image.Image, header_end: int, min_side: int | None) -> np.ndarray:
    data = read_bytes(path)
    if data.rfind(_JPEG_END) < header_end:  # a thumbnail in the header has an end marker of its own
        raise EOFError("the JPEG has no end marker")
    allowed = (flag for factor, flag in _REDUCTIONS.items() if min_side and min(image.size) // factor >= min_side)
    flags = next(allowed, cv2.IMREAD_COLOR) | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise EOFError("the JPEG cannot be decoded to its end")
    profile = image.info.get("icc_profile")
    if profile and image.mode == "L":
        return in_srgb(cv2.extractChannel(pixels, 0), profile)
    return in_srgb(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels), profile)


class _StrictBytes(io.BytesIO):
    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if len(data) < (size or 0):
            raise EOFError("the TIFF ends within its tags")
        return data


def _require_whole_tags(data: bytes) -> None:
    """Tags may come last. Pillow only warns if they end early, and the orientation or the profile is then lost."""
    is_big_tiff = b"+" in data[2:4]
    tags, file = ImageFileDirectory_v2(data[: 16 if is_big_tiff else 8]), _StrictBytes(data)
    file.seek(tags.next)
    tags.load(file)


def _decode_tiff(path: PathLike, image: TiffImageFile, orientation: int, levels: Levels) -> np.ndarray:
    _require_whole_tags(read_bytes(path))
    tags = image.tag_v2
    is_deep = max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    if not is_deep or image.mode == "CMYK":
        return from_pillow(image, levels)
    samples = imagecodecs.tiff_decode(read_bytes(path), image.tell())  # Pillow would drop the low byte of 16-bit colour
    if samples.ndim == 3 and tags.get(ExifTags.Base.PlanarConfiguration) == 2:
        samples = np.moveaxis(samples, 0, -1)
    if image.mode.startswith("RGB") and tags.get(ExifTags.Base.ExtraSamples) in ((0,), (1,)):
        samples = samples[..., :3]  # the fourth is not alpha, or the colours are already multiplied by it
    rgb = _upright(from_deep(samples, image.info.get("icc_profile"), levels), orientation)
    zero_is_white = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return 255 - rgb if zero_is_white else rgb
