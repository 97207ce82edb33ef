"""Any image file as the RGB picture that a viewer shows."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from medai_nb.data.dicom import (
    SIGNATURE_BYTES,
    NotAnImage,
    claims_dicom,
    has_dicom_signature,
    is_dicom,
    read_header,
    text,
)
from medai_nb.data.dicom_pixels import displayed
from medai_nb.data.inputs import (
    MAX_PIXELS,
    PICTURE_SUFFIXES,
    PathLike,
    check_pixel_count,
    open_file,
    read_bytes,
    walk_files,
)
from medai_nb.errors import DataError

# Pillow knows many more formats, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "AVIF", "JPEG2000")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"GIF87a", b"GIF89a")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")
_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
_PNG_BIT_DEPTH_BYTE = 24
_PNG_END = b"IEND"


def read_image(path: PathLike, *, min_side: int | None = None) -> np.ndarray:
    """H x W x 3 uint8 RGB, upright. With `min_side`, a JPEG may come smaller, but no side shrinks below that."""
    if has_dicom_signature(read_bytes(path, SIGNATURE_BYTES)):
        return _as_rgb(displayed(read_header(path)))
    with _open_picture(path) as image:
        check_pixel_count(path, *image.size)
        orientation = _orientation(image)
        data = read_bytes(path)
        if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
            return _upright(_decode_jpeg(path, data, min(image.size), min_side), orientation)
        if image.format == "PNG" and _PNG_END not in data:
            raise DataError(f"{path} is cut off: the PNG has no end marker.")
        if image.format == "PNG" and data[_PNG_BIT_DEPTH_BYTE] == 16:
            return _upright(_from_deep(imagecodecs.png_decode(data)), orientation)
        if isinstance(image, TiffImageFile):
            return _decode_tiff(image, data, orientation)
        return _upright(_decode_with_pillow(image), orientation)


def image_size(path: PathLike) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    if has_dicom_signature(read_bytes(path, SIGNATURE_BYTES)):
        rows, columns = read_header(path).shape
        return columns, rows
    with _open_picture(path) as image:
        lies_on_its_side = _orientation(image) >= 5 and image.format != "TIFF"  # Pillow turns a TIFF itself
        return (image.height, image.width) if lies_on_its_side else image.size


def list_images(folder: PathLike) -> list[Path]:
    """The images below a folder, in natural order. Damaged ones are listed too, so that reading reports them."""
    return [path for path in walk_files(folder) if _is_image(path)]


def has_burned_in_text(path: PathLike) -> bool:
    """Whether a DICOM header says that the pixels show text that identifies the patient."""
    return is_dicom(path) and text(read_header(path).dataset, "BurnedInAnnotation").upper() == "YES"


def showable(paths: Any, count: int) -> list[Any]:
    """The keys of the first few files in a mapping or pandas column that are not tagged as having text burned in."""
    return list(islice((key for key, path in paths.items() if not has_burned_in_text(path)), count))


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return True
    try:
        if claims_dicom(path):
            return bool(read_header(path))
        return _has_picture_signature(read_bytes(path, 16))
    except NotAnImage:
        return False
    except DataError:
        return claims_dicom(path)


def _has_picture_signature(start: bytes) -> bool:
    is_bitmap = start[:2] == b"BM" and start[6:10] == bytes(4)
    return start.startswith(_SIGNATURES) or is_bitmap or start[8:12] in (b"WEBP", b"avif")


@contextmanager
def _open_picture(path: PathLike) -> Iterator[Image.Image]:
    """Open a picture by its header, and name the file in whatever goes wrong while it is open."""
    try:
        with open_file(path) as file, Image.open(file, formats=_FORMATS) as image:
            yield image
    except (DataError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise DataError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it.") from error
    except UnidentifiedImageError as error:
        raise DataError(f"{path} {_why_unknown(read_bytes(path, 16))}.") from error
    except Exception as error:  # each codec has its own exception types
        raise DataError(f"{path} is damaged or cut off ({error}).") from error


def _why_unknown(start: bytes) -> str:
    if not start:
        return "is empty"
    if start[4:12] in _HEIC_BRANDS:
        return "is a HEIC photo, which is not supported. Export it as JPEG"
    if _has_picture_signature(start):
        return "is cut off, damaged, or a rare variant of its format"
    return f"is not an image in a known format (DICOM, {', '.join(_FORMATS)})"


def _orientation(image: Image.Image) -> int:
    if image.format == "PNG" and "exif" not in image.info:
        return 1  # Pillow would decode all the pixels to look behind them
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError):  # viewers show a photo whose EXIF block is damaged
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation. OpenCV does it several times faster than a strided NumPy copy."""
    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if flip is None else cv2.flip(pixels, flip)


def _decode_jpeg(path: PathLike, data: bytes, shorter_side: int, min_side: int | None) -> np.ndarray:
    allowed = (flag for factor, flag in _REDUCTIONS.items() if min_side and shorter_side // factor >= min_side)
    flags = next(allowed, cv2.IMREAD_COLOR) | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise DataError(f"{path} is cut off or damaged: the JPEG cannot be decoded to its end.")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)


def _decode_tiff(image: TiffImageFile, data: bytes, orientation: int) -> np.ndarray:
    tags = image.tag_v2
    is_deep = max(tags.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    if not is_deep or image.mode == "CMYK":
        with Image.open(io.BytesIO(data)) as unmapped:  # from a path, Pillow maps the file and garbles turned ones
            return _decode_with_pillow(unmapped)
    pixels = imagecodecs.tiff_decode(data)  # Pillow would drop the low byte of 16-bit colour
    if pixels.ndim == 3 and tags.get(ExifTags.Base.PlanarConfiguration) == 2:
        pixels = np.moveaxis(pixels, 0, -1)
    rgb = _upright(_from_deep(pixels), orientation)
    zero_is_white = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return 255 - rgb if zero_is_white else rgb


def _decode_with_pillow(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return _from_deep(np.asarray(image))
    if image.has_transparency_data:
        rgba = np.asarray(image.convert("RGBA"))
        return _over_black(rgba[..., :3], rgba[..., 3:] / np.float32(255))
    if image.mode == "L":
        return _as_rgb(np.asarray(image))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _from_deep(pixels: np.ndarray) -> np.ndarray:
    """Grey or colour with more than 8 bits, and perhaps alpha, as 8-bit RGB."""
    if pixels.ndim == 2 or pixels.shape[2] == 3:
        return _as_rgb(_to_8_bits(pixels))
    opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
    return _over_black(_as_rgb(_to_8_bits(pixels[..., :-1])), pixels[..., -1:] / np.float32(opaque))


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """White is the top of the fewest bits that hold the brightest pixel, so 12-bit data in 16 keep their contrast."""
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    if low >= 0 and pixels.dtype.kind in "iu":
        low, high = 0, 2 ** max(8, int(high).bit_length()) - 1
    elif low >= 0 and high <= 1:
        low, high = 0, 1
    return ((values - low) * (255 / (high - low or 1)) + 0.5).astype(np.uint8)


def _over_black(rgb: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    return (rgb * opacity + 0.5).astype(np.uint8)


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        return np.ascontiguousarray(pixels)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
