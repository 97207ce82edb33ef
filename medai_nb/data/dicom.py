"""DICOM headers. pydicom parses them; this module knows where each frame's facts are kept."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag

from medai_nb.data.inputs import DICOM_SUFFIXES, PathLike, read_bytes, unopenable
from medai_nb.errors import DataError

SIGNATURE_BYTES = 132
_PIXEL_TAGS = frozenset({0x7FE00008, 0x7FE00009, 0x7FE00010})
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")
_FIRST_VRS = (b"UL", b"OB", b"UI", b"CS", b"DA", b"TM", b"SH", b"SQ", b"UN")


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


@cache
def _tag(keyword: str) -> BaseTag:
    return Tag(keyword)


# The three functions below take values from the raw elements. pydicom's validated conversion costs more than
# parsing the file, and it warns about the harmless faults that anonymisers leave, quoting the values.


def text(dataset: Dataset, keyword: str) -> str:
    """A text element, with backslashes between its values; empty if absent."""
    element = dataset.get_item(_tag(keyword))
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
    element = dataset.get_item(_tag(keyword))
    if element is None or element.value in (None, b""):
        return None
    if isinstance(element, RawDataElement) and element.value:
        return int.from_bytes(element.value[:2], "little" if element.is_little_endian else "big")
    return int(element.value) & 0xFFFF  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Header:
    """All of a DICOM file that comes before its pixels."""

    path: Path
    dataset: Dataset
    syntax: str
    shape: tuple[int, int]  # rows, columns
    frames: int
    pixel_offset: int  # where the pixel data's value starts in the file
    pixel_length: int
    is_enhanced: bool

    def group(self, frame: int, sequence: str) -> Dataset:
        """Where a frame's facts of one kind are: its own functional group, the shared one, or the top level."""
        if self.is_enhanced:
            own = self.dataset.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
            for groups in (*own, *self.dataset.get("SharedFunctionalGroupsSequence", [])):
                if groups.get(sequence):
                    return groups[sequence][0]
        return self.dataset

    def padding(self) -> tuple[int, int] | None:
        """The lowest and highest stored value that mark pixels outside the image."""
        value, limit = short(self.dataset, "PixelPaddingValue"), short(self.dataset, "PixelPaddingRangeLimit")
        if value is None:
            return None
        ends = [value, value if limit is None else limit]
        if short(self.dataset, "PixelRepresentation"):  # decides the sign: the element's own VR is often wrong
            ends = [end - 0x10000 if end >= 0x8000 else end for end in ends]
        return min(ends), max(ends)


class NotAnImage(DataError):
    """A sound DICOM file of another kind, such as a report or a directory."""


def read_header(path: PathLike) -> Header:
    """Read an image's header, and none of its pixels."""
    path = path if isinstance(path, Path) else Path(path)
    pixel_element: list[tuple[str | None, int]] = []

    def at_pixels(tag: BaseTag, vr: str | None, length: int) -> bool:
        if tag in _PIXEL_TAGS:
            pixel_element.append((vr, length))
            return True
        return False

    with reporting_damage(path), open(path, "rb") as file:
        if not has_dicom_signature(file.read(SIGNATURE_BYTES)):
            raise DataError(f"{path} is {'not a DICOM file' if os.path.getsize(path) else 'empty'}.")
        file.seek(0)
        dataset = read_partial(file, at_pixels, force=True)
        rows, columns = short(dataset, "Rows"), short(dataset, "Columns")
        if not (pixel_element and rows and columns):
            raise _without_pixels(path, dataset)
        vr, length = pixel_element[-1]
        return Header(
            path=path,
            dataset=dataset,
            syntax=text(dataset.file_meta, "TransferSyntaxUID") or _syntax_as_parsed(dataset),
            shape=(rows, columns),
            frames=max(1, int(max(decimals(dataset, "NumberOfFrames"), default=1))),
            pixel_offset=file.tell() + (12 if vr else 8),  # pydicom stops before the element's tag and length
            pixel_length=length,
            is_enhanced=any(_tag(f"{kind}FunctionalGroupsSequence") in dataset for kind in ("Shared", "PerFrame")),
        )


def _syntax_as_parsed(dataset: Dataset) -> str:
    is_implicit, is_little_endian = dataset.original_encoding
    if is_implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian


def _without_pixels(path: Path, dataset: Dataset) -> DataError:
    sop_class = text(dataset, "SOPClassUID") or text(dataset.file_meta, "MediaStorageSOPClassUID")
    kind = uid.UID(sop_class).name
    is_whole = len(dataset) > 0 and sop_class and "Image Storage" not in kind and _tag("Rows") not in dataset
    if is_whole:
        return NotAnImage(f"{path} is a DICOM file without an image ({kind}).")
    return DataError(f"{path} has no pixel data: the file is cut off, or holds only a header.")
