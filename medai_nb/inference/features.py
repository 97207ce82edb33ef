"""A network's output for every cached array, computed once and kept on disk."""

import json
import shutil
import time
import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from medai_nb import team
from medai_nb.data.cache import GB, ArrayCache
from medai_nb.errors import RunError
from medai_nb.files import read_sealed, write_sealed
from medai_nb.fingerprints import fingerprint
from medai_nb.progress import progress
from medai_nb.threads import thread_map
from medai_nb.training.devices import Device

SAVE_SECONDS = 10


def batches(count: int, image_size: int, device: Device) -> list[range]:
    """Row ranges for inference: large enough to fill a GPU, or small enough to stay in a CPU's cache."""
    # Attention's memory grows with the square of the pixels, so on a CPU large images go in smaller batches.
    pixels = 2**23 if device.where.type != "cpu" else 2**20 if image_size <= 256 else 2**18
    size = max(1, pixels // image_size**2)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def in_batches(network: Callable[[Tensor], Tensor], images: np.ndarray, device: Device) -> np.ndarray:
    """A network's output for images that are already in memory."""
    parts = batches(len(images), images.shape[-2], device)
    return np.concatenate([device.infer(network, images[rows.start : rows.stop]) for rows in parts])


def cached_features(network: Callable[[Tensor], Tensor], arrays: ArrayCache, device: Device) -> np.ndarray:
    """`network` of every row, memory-mapped float16, keyed by its code and weights. A broken pass goes on."""
    name = fingerprint(network, arrays, device.kind)
    store = _Store(arrays.machine.cache / "features" / name, len(arrays))

    def compute(images: np.ndarray) -> np.ndarray:
        return device.infer(network, images).astype(np.float16)

    with team.locked(store.file):
        done = team.by_first(store.resume)
        todo = [rows for rows in batches(len(arrays), arrays[[0]].shape[-2], device) if rows.stop > done]
        outputs = team.merged(map(compute, thread_map(arrays.__getitem__, team.own(todo), 1)), len(todo))
        for features in progress(outputs, "features", len(todo)):
            if team.rank() == 0:
                store.append(features)
        shape = team.by_first(lambda: store.state["shape"])
    return np.memmap(store.file, np.float16, "r", shape=(len(arrays), *shape))


class _Store:
    """Rows appended to a plain file, since a mapped one would crash the process on a full disk.

    A note beside it says how many rows are whole, and their checksum.
    """

    def __init__(self, file: Path, total: int):
        self.file, self.note, self.total = file, file.with_suffix(".done"), total
        self.state: dict[str, Any] = {"rows": 0, "bytes": 0, "checksum": 0, "shape": []}
        self.saved_at = time.monotonic()

    def resume(self) -> int:
        """The number of sound rows. Whatever follows them is cut off."""
        if (note := read_sealed(self.note)) and self.file.exists():
            state = json.loads(bytes(note))
            if _checksum(self.file, state["bytes"], self.file.stat().st_mtime_ns) == state["checksum"]:
                self.state = state
        if self.state["rows"] < self.total:
            with self.file.open("ab") as file:
                file.truncate(self.state["bytes"])
        return self.state["rows"]

    def append(self, features: np.ndarray) -> None:
        state, content = self.state, features.tobytes()
        needed, free = (self.total - state["rows"]) * features[0].nbytes, shutil.disk_usage(self.file.parent).free
        if needed > free:
            raise RunError(
                f"The features need {needed / GB:.1f} GB more, and {self.file.parent} has {free / GB:.1f} GB free. "
                "Free some space or set cache_dir."
            )
        with self.file.open("ab") as file:
            file.write(content)
        state |= {"rows": state["rows"] + len(features), "bytes": state["bytes"] + len(content)}
        state |= {"checksum": zlib.crc32(content, state["checksum"]), "shape": features.shape[1:]}
        if state["rows"] == self.total or time.monotonic() - self.saved_at > SAVE_SECONDS:
            write_sealed(self.note, json.dumps(state).encode())
            self.saved_at = time.monotonic()


@lru_cache
def _checksum(path: Path, count: int, _modified: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 2**22), b""):
            checksum, count = zlib.crc32(block[: max(count, 0)], checksum), count - len(block)
    return checksum
