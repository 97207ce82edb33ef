"""A network's output for every cached array, computed once and kept on disk."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from torch import Tensor

from medai_nb import distributed
from medai_nb.data.cache import GB, ArrayCache
from medai_nb.errors import RunError
from medai_nb.fingerprints import fingerprint
from medai_nb.progress import progress
from medai_nb.store import append_rows, map_array
from medai_nb.threads import thread_map
from medai_nb.training.devices import Device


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
    file = arrays.machine.cache / "features" / fingerprint(network, arrays, device.kind)

    def compute(images: np.ndarray) -> np.ndarray:
        return device.infer(network, images).astype(np.float16)

    with distributed.locked(file):
        done = distributed.on_main_process(lambda: 0 if (stored := map_array(file)) is None else len(stored))
        todo = [rows for rows in batches(len(arrays), arrays[[0]].shape[-2], device) if rows.stop > done]
        own = map(compute, thread_map(arrays.__getitem__, distributed.shard(todo), 1))
        for features in progress(distributed.merge_shards(own, len(todo)), "features", len(todo)):
            if distributed.rank() == 0:
                _require_room(file.parent, (len(arrays) - done) * features[0].nbytes)
                append_rows(file, features)
            done += len(features)
    if (stored := map_array(file)) is None:
        raise RunError(f"{file} was damaged while it was written. Run this again.")
    return stored


def _require_room(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise RunError(
            f"The features need {needed / GB:.1f} GB more, and {folder} has {free / GB:.1f} GB free. "
            "Free some space or set cache_dir."
        )
