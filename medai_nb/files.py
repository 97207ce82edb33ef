"""Writing that survives a crash: a file or folder appears whole or not at all."""

import glob
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout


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


def write_sealed(path: Path, content: bytes) -> None:
    """For the cache: the content and its checksum."""
    with atomic(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.write(zlib.crc32(content).to_bytes(4))


def read_sealed(path: Path) -> memoryview | None:
    """None if the file is missing or damaged. A damaged one is removed, so that it is made again."""
    try:
        whole = memoryview(path.read_bytes())
    except FileNotFoundError:
        return None
    if len(whole) > 4 and zlib.crc32(whole[:-4]).to_bytes(4) == whole[-4:]:
        return whole[:-4]
    path.unlink(missing_ok=True)
    return None


def remembered_json(path: Path, compute: Callable[[], Any]) -> Any:
    """The plain data that `compute` returns, kept in the cache at `path`."""
    if stored := read_sealed(path):
        return json.loads(bytes(stored))
    write_sealed(path, json.dumps(content := compute()).encode())
    return content
