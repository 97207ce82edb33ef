"""Writing that survives a crash: a file or folder appears whole or not at all."""

import glob
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from medai_nb.errors import SettingsError

SIGNATURE = "Drawn by medai_nb"  # in the pictures that may be drawn over


def require_writable(folder: Path, parameter: str) -> None:
    """Find out now, rather than in the middle of the work. The folder is not made yet."""
    try:
        with tempfile.TemporaryFile(dir=next(place for place in (folder, *folder.parents) if place.exists())):
            pass
    except OSError as error:
        raise SettingsError(
            f"Nothing can be written to {folder} ({error.strerror}). Set {parameter} to a folder that you may write to."
        ) from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary
        os.replace(temporary, path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write does not say which disk is full
        raise
    finally:
        _remove(temporary)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold `path` against other processes. The system releases the lock if this one is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(timeout=5)
    except Timeout:
        print(f"Waiting for another process that is working on {path.name}")
        lock.acquire()
    try:
        for half_written in path.parent.glob(f".{'[0-9a-f]' * 8}-{glob.escape(path.name)}*"):
            _remove(half_written)
        yield
    finally:
        lock.release()


def any_lock_is_held(folder: Path) -> bool:
    """Whether another process holds something directly inside `folder`."""
    try:
        for file in folder.glob(".*.lock"):
            with FileLock(file, timeout=0):
                pass
    except Timeout:
        return True
    return False


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(text.encode())


def as_json(content: Any) -> str:
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def write_json(path: Path, content: Any) -> None:
    write_text(path, as_json(content))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def is_run(folder: Path) -> bool:
    try:
        return "format_version" in read_json(folder / "config.json")
    except (OSError, ValueError, TypeError):
        return False
