"""What files contain, remembered for as long as they stay untouched."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from medai_nb.errors import DataError
from medai_nb.files import remembered_json
from medai_nb.fingerprints import fingerprint

# Raise this when a reader starts to return something else for the same file.
READER_VERSION = 2


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def remembered(examine: Callable[[Sequence[Path]], Any], files: Sequence[Path], cache: Path) -> Any:
    """`examine(files)`, which returns plain JSON data, from the cache unless one of the files has changed."""
    try:
        stamps = [(os.path.abspath(file), *_stamp(file)) for file in files]
    except OSError as error:
        raise DataError(f"{error.filename} cannot be read: {error.strerror}.") from None
    memo = cache / "scans" / fingerprint(READER_VERSION, examine.__module__, examine.__qualname__, repr(stamps))
    return remembered_json(memo, lambda: examine(files))


def _stamp(file: Path) -> tuple[int, int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
