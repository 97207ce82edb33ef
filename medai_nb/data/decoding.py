"""From image files to squares: each is decoded once, looked over and cached."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from medai_nb import distributed
from medai_nb.data.cache import ArrayCache
from medai_nb.data.duplicates import flatness, signature, without_common_drawings
from medai_nb.data.groups import conceal
from medai_nb.data.resize import DARK, Resize, resize
from medai_nb.errors import DataError, raise_together, reject
from medai_nb.fingerprints import fingerprint
from medai_nb.io.dicom import is_dicom, read_header, text
from medai_nb.io.digests import file_digest, remembered, unless_changed
from medai_nb.io.images import image_size, read_image, value_range
from medai_nb.io.levels import Levels, Range, common_range, own_range
from medai_nb.machine import Machine
from medai_nb.progress import progress
from medai_nb.threads import thread_map

FILES_PER_MEMO = 256
LEVELS_SAMPLE = 100
LOOK_SIDE = 256  # at most; an image is looked over at this size, whatever size is cached


def read_resized(
    path: str | Path, resize: Resize, size: int, levels: Levels = own_range, may_be_black: bool = False
) -> np.ndarray:
    """From a file to an array, as in training."""
    square = resize(read_image(path, min_side=size, levels=levels), size)
    if square.max() <= DARK and not may_be_black:
        raise DataError(f"{path} is all black.")
    return square


def measure_levels(paths: Sequence[str | Path], machine: Machine) -> Range | None:
    """The range that a data set's 16-bit images share, from an even sample of its files. None if it has none."""
    some = [Path(path) for path in paths[:: len(paths) // LEVELS_SAMPLE + 1] if Path(path).is_file()]
    return common_range(list(filter(None, remembered(_value_ranges, some, machine.cache))))


def _value_ranges(files: Sequence[Path]) -> list[Range | None]:
    return list(thread_map(value_range, files))


def readable(paths: Sequence[Any], read: Callable[[Any], Any]) -> list[bool]:
    """Which files, or other sources, `read` takes. The others are named together, but for those that are None."""

    def fault(path: Any) -> str:
        try:
            if path is not None:
                read(path)
        except DataError as error:
            return str(error)
        return ""

    faults = list(progress(thread_map(fault, paths), "checking files", len(paths)))
    reject(filter(None, faults))
    return [path is not None and not found for path, found in zip(paths, faults, strict=True)]


def image_cache(
    paths: Sequence[str | Path], resize: Resize, size: int, machine: Machine, levels: Levels = own_range
) -> tuple[ArrayCache, pd.DataFrame, np.ndarray]:
    """Decode every file once, and name all that are missing or unreadable.

    It returns the sound ones' images, a table of their headers and looks indexed by place, and their signatures.
    """
    files = [Path(path) for path in paths]
    raise_together(f"{file} does not exist." for file in files if not (file.is_file() or file.is_symlink()))
    chunks = [files[start : start + FILES_PER_MEMO] for start in range(0, len(files), FILES_PER_MEMO)]
    examined = distributed.map_shared(lambda chunk: remembered(_read_headers, chunk, machine.cache), chunks)
    headers = pd.DataFrame([row for chunk in progress(examined, "checking files", len(chunks)) for row in chunk])
    digests, read = list(headers["digest"]), partial(read_image, min_side=size, levels=levels)
    looks_so_far: dict[str, np.ndarray] = {}

    def decode(row: int) -> np.ndarray:
        return unless_changed(read(files[row]), files[row], digests[row])

    def resize_and_look(row: int) -> np.ndarray:
        looks_so_far[digests[row]] = _look(image := decode(row))
        return resize(image, size)

    def look(row: int) -> np.ndarray:
        return looks_so_far[digests[row]] if digests[row] in looks_so_far else _look(decode(row))

    faulty = ArrayCache(resize_and_look, digests, (read, resize), machine).fill().faulty
    if not (sound := np.flatnonzero(~headers["digest"].isin(faulty))).size:
        raise DataError("None of the images can be read.")
    images = ArrayCache(lambda row: resize(decode(row), size), digests, (read, resize), machine).subset(sound)
    looks = ArrayCache(look, digests, (read, _look), machine).subset(sound).fill()[range(len(sound))]
    table = headers.iloc[sound].assign(border=looks[:, 0], pixels=[own.tobytes().hex() for own in looks[:, 2:6]])
    return images, table, without_common_drawings(looks[:, 6:], looks[:, 1])


def _read_headers(files: Sequence[Path]) -> list[dict[str, Any]]:
    """Each file's digest, bytes, width and height, and its concealed PatientID and study."""

    def header(file: Path) -> dict[str, Any]:
        found = {"digest": fingerprint(file), "bytes": 0, "width": 0, "height": 0, "patient_tag": "", "study_tag": ""}
        with suppress(DataError, OSError):  # named when it is decoded, together with the other faulty files
            found |= {"digest": file_digest(file), "bytes": file.stat().st_size}
            found["width"], found["height"] = image_size(file)
            if is_dicom(file):
                dataset = read_header(file).dataset
                found["patient_tag"] = conceal(text(dataset, "PatientID"))
                found["study_tag"] = conceal(text(dataset, "StudyInstanceUID"))
        return found

    return list(thread_map(header, files))


def _look(image: np.ndarray) -> np.ndarray:
    """The share of the image that is black, its flatness, a digest of its pixels in four numbers, and its signature."""
    digest = np.frombuffer(hashlib.sha256(image.tobytes()).digest()[:8], np.uint16)
    shrink = min(1, LOOK_SIDE / max(image.shape))
    small = resize(image, *(max(1, round(side * shrink)) for side in image.shape[1::-1]))
    border = cv2.inRange(small, (0, 0, 0), (DARK,) * 3).mean() / 255
    return np.r_[border, flatness(small), digest, signature(small)].astype(np.float32)
