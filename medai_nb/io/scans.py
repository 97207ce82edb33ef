"""One CT exam as the models see it: ordered slices, one way round, square, in Hounsfield units."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from medai_nb.errors import DataError, DataWarning, reject
from medai_nb.io.dicom import claims_dicom
from medai_nb.io.images import list_images, read_image
from medai_nb.io.levels import Levels, own_range
from medai_nb.io.series import SliceRef, find_series, read_slice, scan_series
from medai_nb.threads import thread_map

HU_RANGE = (-1024, 3000)  # below air there is only padding, and above this only metal
# Pictures are already windowed. Reading them as a soft-tissue window lets the same networks take them.
PICTURE_RANGE = (-160, 240)


def load_slice(path: str | Path, frame: int, dicom: bool, size: int, levels: Levels = own_range) -> np.ndarray:
    if dicom:
        low, hu = HU_RANGE[0], read_slice(Path(path), frame).clip(*HU_RANGE)
    else:
        low, high = PICTURE_RANGE
        grey = cv2.cvtColor(read_image(path, min_side=size, levels=levels), cv2.COLOR_RGB2GRAY)
        hu = grey.astype(np.float32) * ((high - low) / 255) + low
    return square_slice(hu, size, low)


def square_slice(hu: np.ndarray, size: int, fill: float) -> np.ndarray:
    """(1, size, size) int16. A slice that is not square is padded, never stretched."""
    side = max(hu.shape)
    square = np.pad(hu, [((side - n) // 2, (side - n + 1) // 2) for n in hu.shape], constant_values=fill)
    resized = cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA if side > size else cv2.INTER_LINEAR)
    return resized.round().astype(np.int16)[None]


@dataclass(frozen=True, eq=False)
class Scan:
    id: str
    slices: Sequence[SliceRef]
    dicom: bool

    def pixels(self, size: int, levels: Levels = own_range) -> np.ndarray:
        slices = thread_map(lambda ref: load_slice(ref.path, ref.frame, self.dicom, size, levels), self.slices)
        return np.stack(list(slices))


class KeptPixels:
    """`Scan.pixels` for several readers: the latest exam stays decoded, and earlier ones while they fit in `room`."""

    def __init__(self, room: int = 0, levels: Levels = own_range):
        self.room, self.latest = room, lru_cache(maxsize=1)(lambda scan, size: scan.pixels(size, levels))
        self.kept: dict[tuple[Scan, int], np.ndarray] = {}

    def __call__(self, scan: Scan, size: int) -> np.ndarray:
        if (scan, size) in self.kept:
            return self.kept[scan, size]
        pixels = self.latest(scan, size)
        if pixels.nbytes <= self.room:
            self.kept[scan, size], self.room = pixels, self.room - pixels.nbytes
        return pixels


ScanInputs = str | Path | Iterable[str | Path]


def find_scans(inputs: ScanInputs) -> list[Scan]:
    """Every exam in or below the folders, in the order given: each DICOM series, or else each folder of pictures.

    Files given one by one make up one exam per parent folder.
    """
    paths = [Path(path).expanduser() for path in ([inputs] if isinstance(inputs, str | Path) else inputs)]
    exams: list[tuple[str, list[Path]]] = []
    loose: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        if path.is_dir():
            exams += _exams_below(path)
        elif not path.exists():
            raise DataError(f"{path} does not exist.")
        else:
            if path.parent not in loose:
                exams.append((path.absolute().parent.name, loose[path.parent]))
            loose[path.parent].append(path)
    names = _distinct([name for name, _ in exams])
    scans, faults = [], []
    for name, (_, files) in zip(names, exams, strict=True):
        try:
            scans.append(_scan(name, files))
        except DataError as error:
            faults.append(str(error))
    reject(faults)
    return scans


def _exams_below(folder: Path) -> Iterator[tuple[str, list[Path]]]:
    groups = find_series(folder)
    if not groups:
        by_folder: dict[Path, list[Path]] = defaultdict(list)
        for file in list_images(folder):
            by_folder[file.parent].append(file)
        groups = list(by_folder.values())
    if not groups:
        raise DataError(f"{folder} holds no DICOM series and no pictures.")
    for files in groups:
        here = files[0].parent == folder
        yield folder.resolve().name if here else files[0].parent.relative_to(folder).as_posix(), files


def _distinct(names: list[str]) -> list[str]:
    total, so_far, distinct = Counter(names), Counter[str](), []
    for name in names:
        so_far[name] += 1
        distinct.append(name if total[name] == 1 else f"{name}#{so_far[name]}")
    return distinct


def _scan(name: str, files: list[Path]) -> Scan:
    if not claims_dicom(files[0]):
        return Scan(name, [SliceRef(file, 0, file.stem) for file in files], dicom=False)
    series = scan_series(files)
    for note in series.notes:
        warnings.warn(f"{name}: {note}", DataWarning, stacklevel=4)
    return Scan(name, series.slices, dicom=True)
