"""A network's output for every cached array, computed once and kept on disk."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from torch import Tensor

from medai_nb.data.cache import GB, ArrayCache
from medai_nb.errors import RunError
from medai_nb.files import locked, read_json, write_json
from medai_nb.fingerprints import fingerprint
from medai_nb.progress import progress
from medai_nb.threads import thread_map
from medai_nb.training.devices import Device

SAVE_SECONDS = 30


def batches(count: int, image_size: int, device: Device) -> list[range]:
    """Row ranges for inference: large enough to fill a GPU, or small enough to stay in a CPU's cache."""
    pixels = 2**18 if device.where.type == "cpu" else 2**23
    size = max(1, pixels // image_size**2)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def in_batches(network: Callable[[Tensor], Tensor], images: np.ndarray, device: Device) -> np.ndarray:
    """A network's output for images that are already in memory."""
    parts = batches(len(images), images.shape[-2], device)
    return np.concatenate([device.infer(network, images[rows.start : rows.stop]) for rows in parts])


def cached_features(network: Callable[[Tensor], Tensor], arrays: ArrayCache, device: Device) -> np.ndarray:
    """`network` of every row, memory-mapped float16, keyed by its code and weights. A broken pass goes on."""
    file = arrays.machine.cache / "features" / f"{fingerprint(network, arrays, str(device))}.npy"
    counter = file.with_suffix(".json")
    with locked(file):
        try:
            done, store = read_json(counter), np.load(file, mmap_mode="r+")
        except (FileNotFoundError, ValueError, EOFError):
            write_json(counter, 0)
            done, store = 0, _allocate(file, (len(arrays), *device.infer(network, arrays[[0]]).shape[1:]))
        todo = [rows for rows in batches(len(arrays), arrays[[0]].shape[-2], device) if rows.stop > done]
        saved_at = time.monotonic()
        for rows, images in zip(progress(todo, "features"), thread_map(arrays.__getitem__, todo, 1), strict=True):
            store[rows.start : rows.stop] = device.infer(network, images)
            if rows.stop == len(arrays) or time.monotonic() - saved_at > SAVE_SECONDS:
                store.flush()
                write_json(counter, rows.stop)
                saved_at = time.monotonic()
    return np.load(file, mmap_mode="r")


def _allocate(file: Path, shape: tuple[int, ...]) -> np.memmap:
    needed, free = 2 * np.prod(shape, dtype=float), shutil.disk_usage(file.parent).free
    if needed > free:
        raise RunError(
            f"The features need {needed / GB:.1f} GB, and {file.parent} has {free / GB:.1f} GB free. "
            "Free some space or set cache_dir."
        )
    return np.lib.format.open_memmap(file, "w+", np.float16, shape)
