"""CT series: which files belong together, in which order, and their Hounsfield units."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medai_nb.errors import DataError, DataWarning, first_few
from medai_nb.io.dicom import Header, NotAnImage, claims_dicom, decimals, read_header, reporting_damage, text
from medai_nb.io.dicom_pixels import is_colour, padding_mask, physical_values, stored_values
from medai_nb.io.geometry import Plane, Stack, locate, require_axial, stack, to_standard_view
from medai_nb.io.paths import PathLike, check_pixel_count, walk_files
from medai_nb.threads import thread_count, thread_map

MAX_SLICES = 5000
MAX_VOXELS = MAX_SLICES * 512 * 512
AIR_HU = -1024.0


@dataclass(frozen=True, eq=False)
class Series:
    hu: np.ndarray  # (slices, rows, columns) float32, ascending along the slice normal
    ids: list[str]
    paths: list[Path]
    spacing: tuple[float, float, float]  # mm between slices, rows and columns; NaN where unknown
    notes: list[str]


class SliceRef(NamedTuple):
    path: Path
    frame: int
    id: str


@dataclass(frozen=True)
class SeriesIndex:
    slices: list[SliceRef]  # feet to head
    shape: tuple[int, int]  # rows and columns as stored
    patient: str
    notes: list[str]


class _SeriesKey(NamedTuple):
    """Some anonymisers give every series the same UID, so the number and the patient count as well."""

    uid: str
    number: str
    patient: str


def read_series(folder: PathLike, *, series: str | int | None = None) -> Series:
    """Read the series in a folder, or in one multi-frame file. `series` picks one of several by number or UID."""
    folder = Path(folder)
    files = [folder] if folder.is_file() else list(filter(claims_dicom, walk_files(folder)))
    if series is None:
        _check_file_count(folder, files)
    slices = _stack_of(_choose_series(folder, _image_headers(files), series))
    volume = _read_volume(slices.planes)
    for note in slices.notes:
        warnings.warn(f"{folder}: {note}", DataWarning, stacklevel=2)
    paths = [plane.header.path for plane in slices.planes]
    return Series(volume, _slice_ids(slices.planes), paths, _spacing(slices), slices.notes)


def scan_series(files: Sequence[Path]) -> SeriesIndex:
    """Order the files of one axial series from feet to head, by their headers alone."""
    if not files:
        raise DataError("A series needs at least one DICOM file, but none was given.")
    _check_file_count(Path(files[0]).parent, files)
    headers = [read_header(path) for path in files]
    groups = _group_by_series(headers)
    if len(groups) > 1:
        raise DataError(f"{headers[0].path.parent} mixes {_describe(groups)}. Put each in a folder of its own.")
    slices = _stack_of(headers)
    require_axial(slices.planes[0])
    planes = slices.planes[::-1] if slices.normal[2] < 0 and slices.planes[0].position else slices.planes
    refs = [SliceRef(plane.header.path, plane.frame, id) for plane, id in zip(planes, _slice_ids(planes), strict=True)]
    return SeriesIndex(refs, headers[0].shape, _patient_id(headers[0]), slices.notes)


def find_series(folder: PathLike) -> list[list[Path]]:
    """The DICOM images below a folder, grouped by parent folder and series."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for path in filter(claims_dicom, walk_files(folder)):
        by_folder[path.parent].append(path)
    return [group for files in by_folder.values() for group in _split_by_series(files)]


def read_slice(path: PathLike, frame: int = 0) -> np.ndarray:
    """One axial slice in Hounsfield units, in the standard view, with air in place of padding."""
    path = Path(path)
    with reporting_damage(path):
        header = _remembered_header(path, path.stat().st_mtime_ns) if frame else read_header(path)
    _require_grey(header)
    stored = stored_values(header, frame)
    hu = physical_values(header, frame, stored)
    padding = padding_mask(header, stored)
    if padding is not None:
        hu[padding] = AIR_HU
    np.maximum(hu, AIR_HU, out=hu)  # many scanners pad with values far below air, and do not declare it
    return to_standard_view(hu, locate(header, frame))


@lru_cache(maxsize=4)
def _remembered_header(path: Path, _modified: int) -> Header:
    """A multi-frame header describes every frame, so parsing it for each one would take quadratic time."""
    return read_header(path)


def _check_file_count(folder: Path, files: Sequence[Path]) -> None:
    """Counting is quicker than parsing thousands of headers only to refuse them."""
    if len(files) > MAX_SLICES:
        raise DataError(
            f"{folder} holds {len(files)} DICOM files, over the limit of {MAX_SLICES} slices per series. "
            "If they are several series, put each in a folder of its own."
        )


def _image_headers(files: Iterable[Path]) -> list[Header]:
    headers = []
    for path in files:  # parsing holds the interpreter lock, so threads would only slow it down
        try:
            headers.append(read_header(path))
        except NotAnImage:
            continue
    return headers


def _series_key(header: Header) -> _SeriesKey:
    dataset = header.dataset
    return _SeriesKey(text(dataset, "SeriesInstanceUID"), text(dataset, "SeriesNumber"), text(dataset, "PatientID"))


def _patient_id(header: Header) -> str:
    patient = text(header.dataset, "PatientID")
    return patient if patient.isascii() else str(header.dataset.PatientID)  # decoded by the file's character set


def _group_by_series(headers: Iterable[Header]) -> dict[_SeriesKey, list[Header]]:
    groups = defaultdict(list)
    for header in headers:
        groups[_series_key(header)].append(header)
    return groups


def _split_by_series(files: list[Path]) -> list[list[Path]]:
    """A damaged file joins the largest series, so that scanning that one reports it and the others stay usable."""
    groups: dict[_SeriesKey, list[Path]] = defaultdict(list)
    damaged = []
    for path in files:
        try:
            key = _series_key(read_header(path))
        except NotAnImage:
            continue
        except DataError:
            damaged.append(path)
        else:
            groups[key].append(path)
    if not groups:
        return [damaged] if damaged else []
    max(groups.values(), key=len).extend(damaged)
    return list(groups.values())


def _choose_series(folder: Path, headers: list[Header], wanted: str | int | None) -> list[Header]:
    groups = _group_by_series(headers)
    if not groups:
        raise DataError(f"{folder} holds no DICOM images.")
    chosen = [group for key, group in groups.items() if wanted is None or str(wanted) in (key.uid, key.number)]
    if len(chosen) == 1:
        return chosen[0]
    problem = "" if wanted is None else f"series={wanted!r} matches {len(chosen)} series. "
    raise DataError(
        f"{problem}{folder} holds {_describe(groups)}. "
        "Choose one with series=<number or UID>, or put each in a folder of its own."
    )


def _describe(groups: dict[_SeriesKey, list[Header]]) -> str:
    descriptions = (
        f"number {key.number or 'none'}, UID {key.uid or 'none'} ({len(group)} file(s), such as {group[0].path.name})"
        for key, group in groups.items()
    )
    return f"{len(groups)} series: {first_few(descriptions, 12, '; ')}"


def _require_grey(header: Header) -> None:
    if is_colour(header):
        raise DataError(f"{header.path} is a colour picture, which has no Hounsfield units.")


def _stack_of(headers: Sequence[Header]) -> Stack:
    folder = headers[0].path.parent
    count = sum(header.frames for header in headers)
    if count > MAX_SLICES:
        raise DataError(f"{folder} holds a series of {count} slices, over the limit of {MAX_SLICES}.")
    rows, columns = Counter(header.shape for header in headers).most_common(1)[0][0]
    odd = [header.path.name for header in headers if header.shape != (rows, columns)]
    if odd:
        raise DataError(f"{folder}: the size of {first_few(odd)} differs from the series' {rows} x {columns} pixels.")
    check_pixel_count(headers[0].path, columns, rows)
    for header in headers:
        _require_grey(header)
    return stack([locate(header, frame) for header in headers for frame in range(header.frames)])


def _slice_ids(planes: Sequence[Plane]) -> list[str]:
    uids = {plane.header: text(plane.header.dataset, "SOPInstanceUID") for plane in planes}
    uses = Counter(uids.values())
    names = {header: uid if uid and uses[uid] == 1 else header.path.name for header, uid in uids.items()}
    return [names[plane.header] + (f"_{plane.frame}" if plane.header.frames > 1 else "") for plane in planes]


def _spacing(slices: Stack) -> tuple[float, float, float]:
    first = slices.planes[0]
    with reporting_damage(first.header.path):
        within = decimals(first.header.group(first.frame, "PixelMeasuresSequence"), "PixelSpacing")
    between_rows, between_columns = within if len(within) == 2 else (np.nan, np.nan)
    return slices.step, between_rows, between_columns


def _read_volume(planes: Sequence[Plane]) -> np.ndarray:
    first = planes[0].header
    if len(planes) * first.shape[0] * first.shape[1] > MAX_VOXELS:
        raise DataError(f"{first.path.parent} holds a series larger than the limit, {MAX_SLICES} slices of 512 x 512.")
    for header in {plane.header for plane in planes if plane.header.frames > 1}:
        stored_values(header, header.frames - 1)  # a header may promise frames that the file lacks
    try:
        volume = np.empty((len(planes), *first.shape), np.float32)
    except MemoryError as error:
        raise DataError(f"{first.path.parent} holds a series that does not fit in memory ({error}).") from None

    def fill(places: np.ndarray) -> None:
        for place in places:
            header, frame = planes[place].header, planes[place].frame
            physical_values(header, frame, stored_values(header, frame), out=volume[place])

    # One run of slices per thread: a task per slice would cost as much as reading a plain slice does.
    list(thread_map(fill, np.array_split(np.arange(len(planes)), min(thread_count(), len(planes)))))
    return volume
