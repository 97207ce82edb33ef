"""What files contain, remembered for as long as they stay untouched."""

import hashlib
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from medai_nb.errors import DataError
from medai_nb.fingerprints import fingerprint
from medai_nb.store import remembered_json

Decoded = TypeVar("Decoded")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def unless_changed(decoded: Decoded, path: Path, digest: str) -> Decoded:
    """What was just decoded from a file, if that still has the content that it was checked and named by."""
    if file_digest(path) != digest:
        raise DataError(f"{path} has changed since it was checked. Run again once the files stay as they are.")
    return decoded


def remembered(examine: Callable[[Sequence[Path]], Any], files: Sequence[Path], cache: Path) -> Any:
    """`examine(files)`, which returns plain JSON data, from the cache unless one of the files has changed."""
    try:
        stamps = [(os.path.abspath(file), *_stamp(file)) for file in files]
    except OSError as error:
        raise DataError(f"{error.filename} cannot be read: {error.strerror}.") from None
    memo = cache / "scans" / fingerprint(_code_key(examine), repr(stamps))
    return remembered_json(memo, lambda: examine(files))


_code_key = lru_cache(fingerprint)


def _stamp(file: Path) -> tuple[int, int, int]:
    status = file.stat() if file.exists() else file.lstat()  # a broken link is named by its reader
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
