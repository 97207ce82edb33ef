"""DICOM headers. pydicom parses them; this module knows where each frame's attributes are kept."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, FileDataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag

from medai_nb.errors import DataError
from medai_nb.io.paths import DICOM_SUFFIXES, PathLike, open_file, read_bytes, unopenable

SIGNATURE_BYTES = 132
MAX_INFLATED_BYTES = 250_000_000  # holds the largest colour image
_DEFLATED = uid.DeflatedExplicitVRLittleEndian.encode()
_PIXEL_TAGS = frozenset({0x7FE00008, 0x7FE00009, 0x7FE00010})
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")
_FIRST_VRS = (b"UL", b"OB", b"UI", b"CS", b"DA", b"TM", b"SH", b"SQ", b"UN")
_USUAL_HEADER_BYTES = 1 << 15

# Only these elements are kept from a header. Skipping the rest saves a good part of the time to read a series.
_KEYWORDS = """
    TransferSyntaxUID MediaStorageSOPClassUID SOPClassUID SOPInstanceUID SeriesInstanceUID SeriesNumber
    InstanceNumber PatientID BurnedInAnnotation ImagePositionPatient ImageOrientationPatient PixelSpacing
    Rows Columns NumberOfFrames SamplesPerPixel PhotometricInterpretation BitsAllocated BitsStored
    PixelRepresentation PixelPaddingValue PixelPaddingRangeLimit RescaleSlope RescaleIntercept ModalityLUTSequence
    WindowCenter WindowWidth VOILUTFunction VOILUTSequence PresentationLUTShape StudyInstanceUID ViewPosition
    Modality SeriesDescription SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
"""
_TAGS = {keyword: Tag(keyword) for keyword in _KEYWORDS.split()}
_KEPT_TAGS = [int(tag) for tag in _TAGS.values()]  # plain numbers compare faster than pydicom's tags


def has_dicom_signature(start: bytes) -> bool:
    """Whether the first bytes of a file are DICOM's: the marker, or without a preamble a likely first element."""
    if start[128:132] == b"DICM":
        return True
    if len(start) < 16 or start[:2] not in _FIRST_GROUPS or start[3] != 0:
        return False
    return start[4:6] in _FIRST_VRS or int.from_bytes(start[4:8], "little") <= 128


def is_dicom(path: PathLike) -> bool:
    """Whether a file's content is DICOM, with or without the preamble."""
    try:
        return has_dicom_signature(read_bytes(path, SIGNATURE_BYTES))
    except DataError:
        return False


def claims_dicom(path: Path) -> bool:
    """Whether a file is DICOM or is named as one, so that a damaged slice is reported rather than passed over."""
    return path.suffix.lower() in DICOM_SUFFIXES or is_dicom(path)


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Parsers and codecs fail on damaged files with every type of exception, and may quote the patient's data."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise unopenable(path, error) from error
        raise DataError(f"{path} is a damaged or cut-off DICOM file ({type(error).__name__}).") from None


def has(dataset: Dataset, keyword: str) -> bool:
    return dataset.get_item(_TAGS[keyword]) is not None


# The three functions below take values from the raw elements. pydicom's validated conversion costs more than
# parsing the file, and it warns about the harmless faults that anonymisers leave, quoting the values.


def text(dataset: Dataset, keyword: str) -> str:
    """A text element, with backslashes between its values; empty if absent."""
    element = dataset.get_item(_TAGS[keyword])
    value = None if element is None else element.value
    if isinstance(value, bytes):
        return value.decode("latin-1").strip("\0 ")
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value)


def decimals(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    """The values of a decimal or integer string; none if absent."""
    return tuple([float(value) for value in text(dataset, keyword).replace(",", ".").split("\\") if value.strip()])


def short(dataset: Dataset, keyword: str) -> int | None:
    """The bits of a 16-bit element, as an unsigned number."""
    element = dataset.get_item(_TAGS[keyword])
    if element is None or element.value in (None, b""):
        return None
    if isinstance(element, RawDataElement) and element.value:
        return int.from_bytes(element.value[:2], "little" if element.is_little_endian else "big")
    return int(element.value) & 0xFFFF


@dataclass(frozen=True, eq=False)
class LookupTable:
    first: int  # the value that the first entry stands for
    entries: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.entries.take(np.rint(values).astype(np.int32) - self.first, mode="clip")


def lookup_table(dataset: Dataset, sequence: str, signed: bool) -> LookupTable | None:
    """A sequence's first table, if it has any entries. pydicom's functions wrap round in long and in signed ones."""
    item = next(iter(dataset[sequence].value), Dataset()) if has(dataset, sequence) else Dataset()
    if not (data := item.get("LUTData")):
        return None
    count, first = (number & 0xFFFF for number in item["LUTDescriptor"].value[:2])
    entries = np.atleast_1d(data)
    if isinstance(data, bytes):
        is_packed = len(data) - (count or 2**16) in (0, 1)  # a byte for each entry
        word = ">u2" if dataset.original_encoding[1] is False else "<u2"
        entries = np.frombuffer(data, "u1")[: count or None] if is_packed else np.frombuffer(data, word)
    return LookupTable(first - 2**16 * (signed and first >= 2**15), (entries.astype(int) & 0xFFFF).astype(np.float32))


@dataclass(frozen=True, eq=False)
class Header:
    """What this package needs to know of a DICOM file, short of its pixels."""

    path: Path
    dataset: Dataset
    syntax: str
    shape: tuple[int, int]  # rows, columns
    frames: int
    pixel_offset: int  # where the pixel data's value starts in the file
    pixel_length: int
    is_enhanced: bool

    def group(self, frame: int, sequence: str) -> Dataset:
        """Where a frame's attributes of one kind are: its own functional group, the shared one, or the top level."""
        if self.is_enhanced:
            own = self.dataset.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
            for groups in (*own, *self.dataset.get("SharedFunctionalGroupsSequence", [])):
                if groups.get(sequence):
                    return groups[sequence][0]
        return self.dataset

    def padding(self, signed: bool) -> tuple[int, int] | None:
        """The lowest and highest stored value that mark pixels outside the image."""
        value, limit = short(self.dataset, "PixelPaddingValue"), short(self.dataset, "PixelPaddingRangeLimit")
        if value is None:
            return None
        ends = [value, value if limit is None else limit]
        if signed:  # the pixels decide: the element's own VR is often wrong
            ends = [end - 0x10000 if end >= 0x8000 else end for end in ends]
        return min(ends), max(ends)


class NotAnImage(DataError):
    """A sound DICOM file of another kind, such as a report or a directory."""


def read_header(path: PathLike) -> Header:
    """Read an image's header, and none of its pixels."""
    path = path if isinstance(path, Path) else Path(path)
    start = read_bytes(path, _USUAL_HEADER_BYTES)
    if not has_dicom_signature(start):
        raise DataError(f"{path} is {'not a DICOM file' if start else 'empty'}.")
    if _DEFLATED in start:
        _check_inflated_size(path)
    with suppress(Exception):  # parsing from memory is faster; a longer or damaged header gets a second reading
        return _parse_header(path, io.BytesIO(start))
    with reporting_damage(path), open_file(path) as file:
        return _parse_header(path, file)


def _check_inflated_size(path: Path) -> None:
    """pydicom inflates a deflated file whole, even for its header, and it may grow a thousandfold."""
    with reporting_damage(path), open_file(path) as file:
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, _vr, _length: tag.group != 2)
        if text(meta, "TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
            return
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while not inflater.eof and (packed := file.read(1024)):
            size += len(inflater.decompress(packed))
            if size > MAX_INFLATED_BYTES:
                raise DataError(
                    f"{path} inflates to more than the limit of {MAX_INFLATED_BYTES // 10**6} MB. Save it uncompressed."
                )


def _parse_header(path: Path, file: BinaryIO) -> Header:
    pixel_element: list[tuple[str | None, int]] = []

    def at_pixels(tag: BaseTag, vr: str | None, length: int) -> bool:
        if int(tag) in _PIXEL_TAGS:
            pixel_element.append((vr, length))
            return True
        return False

    dataset = read_partial(file, at_pixels, force=True, specific_tags=_KEPT_TAGS)
    rows, columns = short(dataset, "Rows"), short(dataset, "Columns")
    if not (pixel_element and rows and columns):
        raise _without_pixels(path, dataset)
    vr, length = pixel_element[-1]
    dataset.buffer = None  # or each header of a series would keep its file's bytes alive
    return Header(
        path=path,
        dataset=dataset,
        syntax=text(dataset.file_meta, "TransferSyntaxUID") or _syntax_as_parsed(dataset),
        shape=(rows, columns),
        frames=max(1, int(max(decimals(dataset, "NumberOfFrames"), default=1))),
        pixel_offset=file.tell() + (12 if vr else 8),  # pydicom stops before the element's tag and length
        pixel_length=length,
        is_enhanced=any(has(dataset, f"{kind}FunctionalGroupsSequence") for kind in ("Shared", "PerFrame")),
    )


def _syntax_as_parsed(dataset: Dataset) -> str:
    is_implicit, is_little_endian = dataset.original_encoding
    if is_implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian


def _without_pixels(path: Path, dataset: FileDataset) -> DataError:
    if text(dataset.file_meta, "MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
        return NotAnImage(f"{path} is a DICOM directory, without an image.")
    if has(dataset, "SOPInstanceUID") and not has(dataset, "Rows"):  # the class comes earlier, so it is not cut off
        kind = uid.UID(text(dataset, "SOPClassUID")).name
        if kind and "Image Storage" not in kind:
            return NotAnImage(f"{path} is a DICOM file without an image ({kind}).")
    return DataError(f"{path} has no pixel data: the file is cut off, or holds only a header.")
