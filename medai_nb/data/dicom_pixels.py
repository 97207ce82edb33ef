"""DICOM pixels: stored values, physical values and the picture that a viewer shows."""

import struct
from collections.abc import Callable

import imagecodecs
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, convert_color_space, pixel_array

from medai_nb.data.dicom import Header, decimals, has, reporting_damage, short, text
from medai_nb.data.inputs import check_pixel_count, open_file
from medai_nb.data.tones import bands, by_bands
from medai_nb.errors import DataError

_PLAIN = frozenset({uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian})
_JPEG = frozenset(uid.JPEGTransferSyntaxes)
_JPEG_LS = frozenset(uid.JPEGLSTransferSyntaxes)
_JPEG_2000 = frozenset(uid.JPEG2000TransferSyntaxes)
_COMPRESSED = _JPEG | _JPEG_LS | _JPEG_2000
_LEFT_TO_PYDICOM = _PLAIN | {uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless}
_WORDS: dict[int | None, str] = {8: "u1", 16: "<u2"}
_END_OF_IMAGE = b"\xff\xd9"  # the same marker in all three JPEG families
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC} | {0xF7}  # JPEG's, and that of JPEG-LS
_UNDEFINED_LENGTH = 0xFFFFFFFF


def stored_values(header: Header, frame: int = 0) -> np.ndarray:
    """One frame as stored: rows x columns, or rows x columns x 3 in RGB."""
    check_pixel_count(header.path, header.shape[1], header.shape[0])
    if not 0 <= frame < header.frames:
        raise DataError(f"{header.path} has {header.frames} frame(s), counted from 0, so no frame {frame}.")
    with reporting_damage(header.path):
        if header.syntax in _COMPRESSED:
            return _read_compressed(header, frame)
        word = None if is_colour(header) else _WORDS.get(short(header.dataset, "BitsAllocated"))
        if word and header.syntax in _PLAIN:
            return _read_plain(header, frame, word)
        if word and header.syntax == uid.RLELossless:
            return _read_run_lengths(header, frame, word)
        if header.syntax in _LEFT_TO_PYDICOM:
            dataset = _whole_dataset(header)
            dataset.file_meta.TransferSyntaxUID = uid.UID(header.syntax)
            return _colour_in_rgb(header, pixel_array(dataset, index=frame, raw=True))
    raise DataError(f"{header.path} is compressed as {uid.UID(header.syntax).name}, which is not supported.")


def _whole_dataset(header: Header) -> pydicom.FileDataset:
    with open_file(header.path) as file:
        is_sized = header.pixel_length != _UNDEFINED_LENGTH and header.syntax != uid.DeflatedExplicitVRLittleEndian
        if is_sized and file.seek(0, 2) < header.pixel_offset + header.pixel_length:
            raise _cut_off(header)
        file.seek(0)
        return pydicom.dcmread(file, force=True)


def _cut_off(header: Header) -> DataError:
    return DataError(f"{header.path} is cut off: it holds fewer pixels than its header promises.")


def is_colour(header: Header) -> bool:
    return (short(header.dataset, "SamplesPerPixel") or 1) > 1


def _read_plain(header: Header, frame: int, word: str) -> np.ndarray:
    pixels = np.empty(header.shape, word)
    with open_file(header.path) as file:
        file.seek(header.pixel_offset + frame * pixels.nbytes)
        is_whole = file.readinto(pixels.data) == pixels.nbytes  # type: ignore[attr-defined]
        is_whole &= file.seek(0, 2) >= header.pixel_offset + header.pixel_length
    if not is_whole or header.pixel_length < header.frames * pixels.nbytes:
        raise _cut_off(header)
    return _keep_stored_bits(pixels, header.dataset)


def _read_run_lengths(header: Header, frame: int, word: str) -> np.ndarray:
    decoded = bytearray(imagecodecs.dicomrle_decode(_codestream(header, frame), word))
    return _keep_stored_bits(np.frombuffer(decoded, word).reshape(header.shape), header.dataset)


def _read_compressed(header: Header, frame: int) -> np.ndarray:
    stream = _codestream(header, frame)
    if _END_OF_IMAGE not in stream.rstrip(b"\0")[-16:]:  # the codecs would fill in the rest without a word
        raise DataError(f"{header.path} is cut off: its compressed pixels end early.")
    wrong_size = DataError(f"{header.path} is damaged: its pixels do not have the size that its header states.")
    if _claimed_shape(stream, header.syntax) != header.shape:  # the codec would allocate whatever is claimed
        raise wrong_size
    if header.syntax in _JPEG:
        pixels = _decode_jpeg(stream, header)
    elif header.syntax in _JPEG_LS:
        pixels = imagecodecs.jpegls_decode(stream)
    else:
        pixels = imagecodecs.jpeg2k_decode(stream)  # undoes YBR_ICT and YBR_RCT itself
    if pixels.shape == (3, *header.shape):
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.shape != header.shape + (3,) * is_colour(header):
        raise wrong_size
    return _colour_in_rgb(header, pixels) if is_colour(header) else _keep_stored_bits(pixels, header.dataset)


def _claimed_shape(stream: bytes, syntax: str) -> tuple[int, ...]:
    """The rows and columns in a codestream's own header."""
    if syntax in _JPEG_2000:
        right, bottom, left, top = struct.unpack_from(">4I", stream, stream.index(_JPEG_2000_START) + 8)
        return bottom - top, right - left
    place = 2
    while (marker := stream[place + 1]) not in _FRAME_MARKERS or stream[place] != 0xFF:
        is_segment = stream[place] == 0xFF and marker not in (0xFF, 0xD8)  # else filling, or the start after SPIFF
        place += 2 + int.from_bytes(stream[place + 2 : place + 4], "big") if is_segment else 1
    return struct.unpack_from(">2H", stream, place + 5)


def _colour_in_rgb(header: Header, pixels: np.ndarray) -> np.ndarray:
    if not text(header.dataset, "PhotometricInterpretation").startswith("YBR_FULL"):
        return pixels
    return by_bands(lambda band: convert_color_space(band, "YBR_FULL", "RGB"), pixels)


def _codestream(header: Header, frame: int) -> bytes:
    with open_file(header.path) as file:
        file.seek(header.pixel_offset)
        return get_frame(file, frame, number_of_frames=header.frames)


def _decode_jpeg(stream: bytes, header: Header) -> np.ndarray:
    # With equal colour spaces libjpeg converts nothing, so the header alone decides whether to convert.
    space = "RGB" if is_colour(header) else None
    try:
        return imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)
    except imagecodecs.Jpeg8Error:
        return imagecodecs.jpegsof3_decode(stream)  # slower, but accepts the odd lossless tables of old scanners


def _keep_stored_bits(pixels: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Give pixels the header's sign, whatever the codec says, and clear the bits above BitsStored."""
    kind = "i" if short(dataset, "PixelRepresentation") else "u"
    pixels = pixels.view(f"{kind}{pixels.itemsize}")
    spare_bits = 8 * pixels.itemsize - (short(dataset, "BitsStored") or 8 * pixels.itemsize)
    if spare_bits > 0 and kind == "u":
        pixels &= np.iinfo(pixels.dtype).max >> spare_bits
    elif spare_bits > 0:
        pixels <<= spare_bits
        pixels >>= spare_bits
    return pixels


def physical_values(header: Header, frame: int, stored: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Stored values through the frame's own modality table or rescale, as float32: for CT, Hounsfield units."""
    out = np.empty(stored.shape, np.float32) if out is None else out
    with reporting_damage(header.path):
        source = header.group(frame, "PixelValueTransformationSequence")
        if _has_table(source, "ModalityLUTSequence"):
            out[...] = apply_modality_lut(stored.astype(np.int64), source)
            return out
        slope, intercept = decimals(source, "RescaleSlope"), decimals(source, "RescaleIntercept")
    out[...] = stored
    if slope and slope[0] not in (0, 1):  # some exporters write 0 for "none"
        out *= slope[0]
    if intercept and intercept[0]:
        out += intercept[0]
    return out


def _has_table(dataset: Dataset, sequence: str) -> bool:
    """Some programs write the sequence, and even its item, with nothing in it."""
    return has(dataset, sequence) and any(item.get("LUTData") for item in dataset[sequence].value[:1])


def padding_mask(header: Header, stored: np.ndarray) -> np.ndarray | None:
    padding = header.padding()
    return None if padding is None else (stored >= padding[0]) & (stored <= padding[1])


def displayed(header: Header) -> np.ndarray:
    """The middle frame as uint8, grey or RGB: modality transform, then window, then inversion."""
    frame = (header.frames - 1) // 2
    stored = stored_values(header, frame)
    dataset = header.dataset
    photometric = text(dataset, "PhotometricInterpretation")
    with reporting_damage(header.path):
        if photometric == "PALETTE COLOR":
            colours = apply_color_lut(stored, _whole_dataset(header))[..., :3]
            return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        if is_colour(header):
            return (stored >> max(0, (short(dataset, "BitsStored") or 8) - 8)).astype(np.uint8)
        brightness = _brightness_curve(header, frame, stored)
        is_negative = photometric == "MONOCHROME1" or text(dataset, "PresentationLUTShape") == "INVERSE"

        def shown(band: np.ndarray) -> np.ndarray:
            level = brightness(_finite_values(header, frame, band))
            return (1 - level if is_negative else level) * 255 + 0.5

        return by_bands(shown, stored)


def _finite_values(header: Header, frame: int, stored: np.ndarray) -> np.ndarray:
    return np.nan_to_num(physical_values(header, frame, stored), copy=False)


def _brightness_curve(header: Header, frame: int, stored: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Physical values to 0..1: by the first VOI table, else the first window, else the range of the image."""
    source = header.group(frame, "FrameVOILUTSequence")
    if _has_table(source, "VOILUTSequence"):
        white = 2 ** source.VOILUTSequence[0].LUTDescriptor[2] - 1
        return lambda values: _ramp(apply_voi(np.rint(values).astype(np.int64), source).astype(np.float32), 0, white)
    centres, widths = decimals(source, "WindowCenter"), decimals(source, "WindowWidth")
    if centres and widths and widths[0] > 0:
        return lambda values: _window(values, centres[0], widths[0], text(source, "VOILUTFunction"))
    low, high = _value_range(header, frame, stored)
    return lambda values: _ramp(values, low, high)


def _value_range(header: Header, frame: int, stored: np.ndarray) -> tuple[float, float]:
    ends: list[float] = []
    is_made_for_a_screen = stored.dtype == np.uint8
    for band in bands(stored):
        values, padding = _finite_values(header, frame, stored[band]), padding_mask(header, stored[band])
        is_made_for_a_screen = is_made_for_a_screen and np.array_equal(values, stored[band])
        inside = values if padding is None else values[~padding]
        ends += [float(inside.min()), float(inside.max())] if inside.size else []
    return (0, 255) if is_made_for_a_screen else (min(ends, default=np.inf), max(ends, default=np.inf))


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
