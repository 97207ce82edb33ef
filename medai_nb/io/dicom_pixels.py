"""DICOM pixels: stored values, and physical ones."""

import struct
from typing import NamedTuple

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import convert_color_space, pixel_array

from medai_nb.errors import DataError
from medai_nb.io.dicom import Header, decimals, lookup_table, reporting_damage, short, text
from medai_nb.io.paths import check_pixel_count, chosen_frame, open_file
from medai_nb.io.tones import by_bands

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
    chosen_frame(header.path, header.frames, frame)
    with reporting_damage(header.path):
        if header.syntax in _COMPRESSED:
            return _read_compressed(header, frame)
        word = None if is_colour(header) else _WORDS.get(short(header.dataset, "BitsAllocated"))
        if word and header.syntax in _PLAIN:
            return _read_plain(header, frame, word)
        if word and header.syntax == uid.RLELossless:
            return _read_run_lengths(header, frame, word)
        if header.syntax in _LEFT_TO_PYDICOM:
            dataset = whole_dataset(header)
            dataset.file_meta.TransferSyntaxUID = uid.UID(header.syntax)
            pixels = pixel_array(dataset, index=frame, raw=True)
            return _keep_stored_bits(pixels.astype(word), header) if word else _colour_in_rgb(header, pixels)
    raise DataError(f"{header.path} is compressed as {uid.UID(header.syntax).name}, which is not supported.")


def whole_dataset(header: Header) -> pydicom.FileDataset:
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
    return _keep_stored_bits(pixels, header)


def _read_run_lengths(header: Header, frame: int, word: str) -> np.ndarray:
    decoded = bytearray(imagecodecs.dicomrle_decode(_codestream(header, frame), word))
    return _keep_stored_bits(np.frombuffer(decoded, word).reshape(header.shape), header)


def _read_compressed(header: Header, frame: int) -> np.ndarray:
    stream = _codestream(header, frame)
    if _END_OF_IMAGE not in stream.rstrip(b"\0")[-16:]:  # the codecs would fill in the rest without a word
        raise DataError(f"{header.path} is cut off: its compressed pixels end early.")
    wrong_size = DataError(f"{header.path} is damaged: its pixels do not have the size that its header states.")
    claims = _jpeg_2000_claims(stream) if header.syntax in _JPEG_2000 else _jpeg_claims(stream)
    if claims.shape != header.shape:  # the codec would allocate whatever is claimed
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
    if is_colour(header):
        return _colour_in_rgb(header, pixels, claims.colours)
    return _keep_stored_bits(pixels, header, claims.bits)


class _Claims(NamedTuple):
    """What a codestream says of itself. Where it differs from the DICOM header, the codestream is right."""

    shape: tuple[int, ...]
    bits: int = 0
    colours: str = ""


def _jpeg_2000_claims(stream: bytes) -> _Claims:
    start = stream.index(_JPEG_2000_START)
    right, bottom, left, top = struct.unpack_from(">4I", stream, start + 8)
    return _Claims((bottom - top, right - left), bits=(stream[start + 42] & 0x7F) + 1)


def _jpeg_claims(stream: bytes) -> _Claims:
    place, colours = 2, ""
    while (marker := stream[place + 1]) not in _FRAME_MARKERS or stream[place] != 0xFF:
        is_segment = stream[place] == 0xFF and marker not in (0xFF, 0xD8)  # else filling, or the start after SPIFF
        if is_segment and stream.startswith(b"JFIF", place + 4):
            colours = "YBR_FULL"
        elif is_segment and stream.startswith(b"Adobe", place + 4):
            colours = "YBR_FULL" if stream[place + 15] else "RGB"
        place += 2 + int.from_bytes(stream[place + 2 : place + 4], "big") if is_segment else 1
    if stream[place + 10 : place + 17 : 3].upper() == b"RGB":  # the names of the components
        colours = "RGB"
    return _Claims(struct.unpack_from(">2H", stream, place + 5), colours=colours)


def _colour_in_rgb(header: Header, pixels: np.ndarray, colours: str = "") -> np.ndarray:
    if not (colours or text(header.dataset, "PhotometricInterpretation")).startswith("YBR_FULL"):
        return pixels
    return by_bands(lambda band: convert_color_space(band, "YBR_FULL", "RGB"), pixels)


def _codestream(header: Header, frame: int) -> bytes:
    with open_file(header.path) as file:
        file.seek(header.pixel_offset)
        return get_frame(file, frame, number_of_frames=header.frames)


def _decode_jpeg(stream: bytes, header: Header) -> np.ndarray:
    # With equal colour spaces libjpeg converts nothing, so the colours are converted once, by the caller.
    space = "RGB" if is_colour(header) else None
    try:
        return imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)
    except imagecodecs.Jpeg8Error:
        return imagecodecs.jpegsof3_decode(stream)  # slower, but accepts the odd lossless tables of old scanners


def _keep_stored_bits(pixels: np.ndarray, header: Header, bits: int = 0) -> np.ndarray:
    """Give pixels their sign, whatever the codec says, and clear the bits above the stored ones."""
    bits = min(bits or short(header.dataset, "BitsStored") or 32, 8 * pixels.itemsize)
    is_signed = short(header.dataset, "PixelRepresentation") or _air_has_wrapped_round(pixels, header, bits)
    pixels, spare_bits = pixels.view(f"{'i' if is_signed else 'u'}{pixels.itemsize}"), 8 * pixels.itemsize - bits
    if spare_bits and is_signed:
        pixels <<= spare_bits
        pixels >>= spare_bits
    elif spare_bits:
        pixels &= 2**bits - 1
    return pixels


def _air_has_wrapped_round(pixels: np.ndarray, header: Header, bits: int) -> bool:
    """Some CT holds signed values but says unsigned. Air and fat then crowd the top of the scale, far above bone."""
    dataset, top = header.dataset, 2**bits
    is_ct = text(dataset, "Modality") == "CT" and text(dataset, "PhotometricInterpretation") == "MONOCHROME2"
    has_room_for_air = min(decimals(dataset, "RescaleIntercept"), default=0) < -500
    if not is_ct or bits < 12 or (bits == 12 and has_room_for_air):
        return False
    some = pixels.view(f"u{pixels.itemsize}")[::3, ::3] & (top - 1)
    if some.max() < top // 2:
        return False
    crowd_from = top - (1100 if bits == 12 else 3100)
    crowd = ((some >= crowd_from) & (some < top - 1)).sum()  # metal may well sit at the very top
    between = np.bincount(some[(some > 0.4 * top) & (some < crowd_from)], minlength=1)
    return crowd > 0.02 * some.size and crowd > 10 * (between.sum() - between.max())  # the commonest is padding


def physical_values(header: Header, frame: int, stored: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Stored values through the frame's own modality table or rescale, as float32: for CT, Hounsfield units."""
    out = np.empty(stored.shape, np.float32) if out is None else out
    with reporting_damage(header.path):
        source = header.group(frame, "PixelValueTransformationSequence")
        if table := lookup_table(source, "ModalityLUTSequence", signed=stored.dtype.kind == "i"):
            out[...] = table(stored)
            return out
        slope, intercept = decimals(source, "RescaleSlope"), decimals(source, "RescaleIntercept")
    out[...] = stored
    if slope and slope[0] not in (0, 1):  # some exporters write 0 for "none"
        out *= slope[0]
    if intercept and intercept[0]:
        out += intercept[0]
    return out


def padding_mask(header: Header, stored: np.ndarray) -> np.ndarray | None:
    padding = header.padding(signed=stored.dtype.kind == "i")
    return None if padding is None else (stored >= padding[0]) & (stored <= padding[1])
