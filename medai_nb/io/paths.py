"""Input files: find them in the order that a person expects, open them, and refuse oversized ones."""

import io
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from medai_nb.errors import DataError

PathLike = str | os.PathLike[str]

MAX_PIXELS = 80_000_000
MAX_TABLE_BYTES = 300_000_000  # ISIC 2024 has 257 MB

DICOM_SUFFIXES = frozenset({".dcm", ".dicom", ".ima"})
PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif"}
    | {".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k"}
)
IMAGE_SUFFIXES = DICOM_SUFFIXES | PICTURE_SUFFIXES
_LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "dicomdir"})
_DIGITS = re.compile(r"(\d+)")


def without_extension(name: str) -> str:
    """An image's name as an id. Other endings stay: in `1.2.840` the last number is no extension."""
    stem, extension = os.path.splitext(name)
    return stem if extension.lower() in IMAGE_SUFFIXES else name


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by an operating system or an office program."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10 and ignores case."""
    pieces = _DIGITS.split(name.casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


def list_entries(folder: PathLike) -> list[os.DirEntry[str]]:
    """The files and folders directly inside `folder`."""
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not is_litter(entry.name)]
    except FileNotFoundError:
        raise DataError(f"{folder}: there is no such folder.") from None
    except NotADirectoryError:
        raise DataError(f"{folder} is a file, but a folder is needed.") from None
    except OSError as error:
        raise DataError(f"{folder} cannot be opened: {error.strerror}.") from error
    return sorted(kept, key=lambda entry: natural_key(entry.name))


def is_folder(entry: os.DirEntry[str]) -> bool:
    """Unlike `entry.is_dir`, it does not fail on a link that leads round in a circle."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def walk_files(
    folder: PathLike, skip: Callable[[Path], bool] | None = None, _ancestors: frozenset[str] = frozenset()
) -> Iterator[Path]:
    """Every file below `folder`, but for the folders to `skip`. Links are followed, though never round in a circle."""
    real = os.path.realpath(folder)
    if real in _ancestors:
        return
    for entry in list_entries(folder):
        if is_folder(entry):
            if not (skip and skip(Path(entry.path))):
                yield from walk_files(entry.path, skip, _ancestors | {real})
        elif entry.is_symlink() or entry.is_file():  # a broken link is kept, so that reading it reports it
            yield Path(entry.path)


class Upload(type(Path())):  # type: ignore[misc]
    """A file that is only in memory. The readers take it in place of a path, so it never touches a disk."""

    data: bytes

    @classmethod
    def of(cls, data: bytes) -> "Upload":
        upload = cls("The upload")
        upload.data = data
        return upload


def open_file(path: PathLike) -> BinaryIO:
    return io.BytesIO(path.data) if isinstance(path, Upload) else open(path, "rb")


def read_bytes(path: PathLike, count: int = -1) -> bytes:
    """The first `count` bytes of a file, or all of them."""
    try:
        with open_file(path) as file:
            return file.read(count)
    except OSError as error:
        raise unopenable(path, error) from error


def read_table_bytes(path: PathLike) -> bytes:
    """All of a table or prediction file, if it is within the limit."""
    try:
        with open_file(path) as file:
            if (size := file.seek(0, os.SEEK_END)) > MAX_TABLE_BYTES:
                raise DataError(f"{path} has {size // 10**6} MB, over the limit of {MAX_TABLE_BYTES // 10**6} MB.")
            file.seek(0)
            return file.read()
    except OSError as error:
        raise unopenable(path, error) from error


def unopenable(path: PathLike, error: OSError) -> DataError:
    if isinstance(error, FileNotFoundError):
        return DataError(f"{path}: there is no such file.")
    if os.path.isdir(path):
        return DataError(f"{path} is a folder, but a file is needed.")
    return DataError(f"{path} cannot be opened: {error.strerror}.")


def check_pixel_count(path: PathLike, width: int, height: int) -> None:
    """Refuse an image by its header, before memory is spent on it."""
    if width * height > MAX_PIXELS:
        raise DataError(
            f"{path} has {width} x {height} pixels, over the limit of {MAX_PIXELS // 10**6} megapixels. "
            "Shrink it or cut it into tiles."
        )


def chosen_frame(path: PathLike, count: int, frame: int | None) -> int:
    if frame is None and count > 1:
        raise DataError(
            f"{path} has {count} frames, and one image is needed. Save the frames that you want as files of their "
            "own, such as with read_image(path, frame=0), or read a CT volume with read_series."
        )
    if not 0 <= (frame or 0) < count:
        raise DataError(f"{path} has {count} frame(s), counted from 0, so no frame {frame}.")
    return frame or 0
