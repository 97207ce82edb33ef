"""What `predict` takes: files, folders, and pictures that are already in memory."""

import io
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from medai_nb.errors import DataError
from medai_nb.io.images import list_images, read_image
from medai_nb.io.paths import Upload, without_extension

Source = str | Path | np.ndarray | Image.Image
Inputs = Source | Iterable[Source] | Mapping[str, Path]


def find_images(inputs: Inputs) -> tuple[list[str], list[Path]]:
    """Ids and files, in input order. A mapping gives its own ids.

    An id is the file's name or, below a folder, its path from there, without the extension. Files that would share
    an id go by their whole paths, and a picture in memory by its place among the inputs.
    """
    if isinstance(inputs, Mapping):
        return list(inputs), list(inputs.values())
    one = isinstance(inputs, str | PathLike | Image.Image) or (isinstance(inputs, np.ndarray) and _is_picture(inputs))
    named: list[tuple[str, Path]] = []
    for place, item in enumerate([inputs] if one else inputs):  # type: ignore[arg-type]
        named += _named(item, place)
    if not named:
        raise DataError(f"No images were found in {inputs}.")
    files_of: dict[str, set[Path]] = {}
    for name, file in named:
        files_of.setdefault(name, set()).add(file)
    return [name if len(files_of[name]) == 1 else str(file) for name, file in named], [file for _, file in named]


def as_array(image: np.ndarray | Image.Image) -> np.ndarray:
    """A PIL image as `read_image` would give its file: upright, in sRGB and 8 bits. An array stays as it is."""
    return read_image(_as_file(image)) if isinstance(image, Image.Image) else np.asarray(image)


def _is_picture(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4))


def _named(item: Any, place: int) -> list[tuple[str, Path]]:
    if isinstance(item, Upload):
        return [("upload", item)]
    if isinstance(item, np.ndarray | Image.Image):
        return [(str(place), _as_file(item))]
    path = Path(item).expanduser()
    if path.is_dir():
        return [(without_extension(file.relative_to(path).as_posix()), file) for file in list_images(path)]
    return [(without_extension(path.name), path)]


def _as_file(picture: np.ndarray | Image.Image) -> Upload:
    """Encoded without loss, so that it takes the same way to the network as a file does."""
    if isinstance(picture, np.ndarray):
        if picture.dtype != np.uint8 or picture.ndim < 2 or picture.shape[2:] not in ((), (3,)):
            raise DataError(
                f"An array must be grey or RGB uint8, height x width x 3, not {picture.dtype} of shape "
                f"{picture.shape}. The model scales the values itself."
            )
        picture = Image.fromarray(picture)
    upright = ImageOps.exif_transpose(picture)
    kind = "PNG" if upright.has_transparency_data else "TIFF"
    upright.save(buffer := io.BytesIO(), kind, icc_profile=upright.info.get("icc_profile"))
    return Upload.of(buffer.getvalue())
