"""The cache's one kind of file: any content, followed by its checksum. A damaged file counts as missing."""

import json
import os
import zlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from medai_nb.files import atomic

SEAL_BYTES, HEADER_BYTES = 4, 64


def write_sealed(path: Path, content: bytes) -> None:
    with atomic(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.write(zlib.crc32(content).to_bytes(SEAL_BYTES))


def read_sealed(path: Path) -> memoryview | None:
    """None if the file is missing or damaged. A damaged one is removed, so that it is made again."""
    try:
        whole = memoryview(path.read_bytes())
    except FileNotFoundError:
        return None
    if len(whole) > SEAL_BYTES and zlib.crc32(whole[:-SEAL_BYTES]).to_bytes(SEAL_BYTES) == whole[-SEAL_BYTES:]:
        return whole[:-SEAL_BYTES]
    path.unlink(missing_ok=True)
    return None


def remembered_json(path: Path, compute: Callable[[], Any]) -> Any:
    """The plain data that `compute` returns, kept in the cache at `path`."""
    if stored := read_sealed(path):
        return json.loads(bytes(stored))
    write_sealed(path, json.dumps(content := compute()).encode())
    return content


def write_array(path: Path, array: np.ndarray) -> None:
    """Not .npy: np.load parses each header with `ast`, which on Python 3.11 fails now and then on threads."""
    write_sealed(path, json.dumps([array.dtype.str, array.shape[1:]]).ljust(HEADER_BYTES).encode() + array.tobytes())


def read_array(path: Path) -> np.ndarray | None:
    if not (content := read_sealed(path)):
        return None
    dtype, row_shape = json.loads(bytes(content[:HEADER_BYTES]))
    return np.frombuffer(content[HEADER_BYTES:], dtype).reshape(-1, *row_shape)


def append_rows(path: Path, rows: np.ndarray) -> None:
    """By plain writing, since a mapped file would crash the process on a full disk. The caller holds a lock."""
    if not path.exists():
        return write_array(path, rows)
    with path.open("r+b") as file:
        file.seek(-SEAL_BYTES, os.SEEK_END)
        checksum = zlib.crc32(content := rows.tobytes(), int.from_bytes(file.read()))
        file.seek(-SEAL_BYTES, os.SEEK_END)
        file.write(content + checksum.to_bytes(SEAL_BYTES))


def map_array(path: Path) -> np.ndarray | None:
    """`read_array` for one that may not fit into memory."""
    if not path.exists():
        return None
    if not _is_sound(path, size := path.stat().st_size, path.stat().st_mtime_ns):
        path.unlink(missing_ok=True)
        return None
    with path.open("rb") as file:
        dtype, row_shape = json.loads(file.read(HEADER_BYTES))
    count = (size - HEADER_BYTES - SEAL_BYTES) // np.dtype(dtype).itemsize
    return np.memmap(path, dtype, "r", HEADER_BYTES, count).reshape(-1, *row_shape)


@lru_cache
def _is_sound(path: Path, size: int, _modified: int) -> bool:
    checksum, left = 0, size - SEAL_BYTES
    with path.open("rb") as file:
        while left > 0 and (block := file.read(min(left, 2**22))):
            checksum, left = zlib.crc32(block, checksum), left - len(block)
        return size > HEADER_BYTES and file.read() == checksum.to_bytes(SEAL_BYTES)
