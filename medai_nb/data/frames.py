"""From image files to the square frames that networks take: decoded once, checked and cached."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from medai_nb import team
from medai_nb.data.cache import ArrayCache
from medai_nb.data.dicom import is_dicom, read_header, text
from medai_nb.data.digests import file_digest, remembered
from medai_nb.data.duplicates import signature
from medai_nb.data.images import image_size, read_image
from medai_nb.data.patients import conceal, without_placeholder
from medai_nb.errors import DataError, raise_together, reject
from medai_nb.machine import Machine
from medai_nb.progress import progress
from medai_nb.threads import thread_map

DARK = 7  # grey values up to this count as black
FILES_PER_MEMO = 256

Frame = Callable[[np.ndarray, int], np.ndarray]  # any RGB image to size x size x 3


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    shrinking = width * height < image.shape[0] * image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


def squash(image: np.ndarray, size: int) -> np.ndarray:
    """The plainest frame: the whole image, stretched to a square."""
    return resize(image, size, size)


def read_frame(path: str | Path, frame: Frame, size: int) -> np.ndarray:
    """The one way from a file to an array, in training and in prediction."""
    framed = frame(read_image(path, min_side=size), size)
    if framed.max() <= DARK:
        raise DataError(f"{path} is all black.")
    return framed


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


def frame_cache(
    paths: Sequence[str | Path], frame: Frame, size: int, machine: Machine
) -> tuple[ArrayCache, pd.DataFrame]:
    """Decode every file once, and name all that are missing, unreadable or black. The table has their headers."""
    files = [Path(path) for path in paths]
    raise_together(f"{file} does not exist." for file in files if not file.is_file())
    chunks = [files[start : start + FILES_PER_MEMO] for start in range(0, len(files), FILES_PER_MEMO)]
    examined = team.share(lambda chunk: remembered(read_headers, chunk, machine.cache), chunks)
    headers = pd.DataFrame([row for chunk in progress(examined, "checking files", len(chunks)) for row in chunk])
    recipe = read_frame, frame, size
    return ArrayCache(
        lambda row: read_frame(files[row], frame, size), list(headers["digest"]), recipe, machine
    ).fill(), headers


def describe_pictures(
    rows: pd.DataFrame, frame: Frame, size: int, machine: Machine
) -> tuple[pd.DataFrame, ArrayCache, np.ndarray]:
    """The sound rows with their headers, border and concealed person, and those rows' frames and signatures.

    The person is the table's, or else the file's own PatientID.
    """
    rows = rows[rows["path"].notna()].reset_index(drop=True)
    if rows.empty:
        raise DataError("None of the images was found.")
    frames, headers = frame_cache(list(rows["path"]), frame, size, machine)
    if not (sound := np.flatnonzero(~headers["digest"].isin(frames.faulty))).size:
        raise DataError("None of the images can be read.")
    named = rows.get("person", pd.Series("", rows.index)).fillna("").map(conceal)
    rows = pd.concat([rows, headers], axis=1).assign(
        person=named.mask(named == "", without_placeholder(headers["tag"]))
    )
    frames = frames.subset(sound)
    looks = frames.derive(_look, signature)[range(len(frames))]
    return rows.iloc[sound].reset_index(drop=True).assign(border=looks[:, 0]), frames, looks[:, 1:]


def read_headers(files: Sequence[Path]) -> list[dict[str, Any]]:
    """Each file's digest, bytes, width, height and concealed PatientID tag."""

    def header(file: Path) -> dict[str, Any]:
        try:
            width, height = image_size(file)
            tag = conceal(text(read_header(file).dataset, "PatientID")) if is_dicom(file) else ""
        except DataError:  # named when it is decoded, together with the other faulty files
            width, height, tag = 0, 0, ""
        return {"digest": file_digest(file), "bytes": file.stat().st_size, "width": width, "height": height, "tag": tag}

    return list(thread_map(header, files))


def _look(framed: np.ndarray) -> np.ndarray:
    """The share of the frame that is black, then its signature."""
    border = (cv2.cvtColor(framed, cv2.COLOR_RGB2GRAY) <= DARK).mean()
    return np.r_[border, signature(framed)].astype(np.float32)
