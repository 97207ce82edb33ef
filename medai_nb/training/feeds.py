"""Batches for the learner. Each is a pure function of seed, epoch and batch number, which makes resuming exact."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from medai_nb import team
from medai_nb.threads import thread_map
from medai_nb.training.devices import Device

LoadBatch = Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, ...]]


@dataclass(frozen=True)
class Feed:
    """`load(rows, rng)` gives one batch: the model's inputs, then the loss's targets.

    An epoch is `count` of the rows (all by default) in random order, or drawn with replacement by `weights`.
    """

    rows: np.ndarray
    load: LoadBatch
    count: int | None = None
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        wanted = self.count or len(self.rows)
        return wanted if self.weights is not None else min(wanted, len(self.rows))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.weights is None:
            return rng.permutation(self.rows)[: len(self)]
        return rng.choice(self.rows, len(self), p=self.weights / self.weights.sum())


@dataclass
class Loader:
    """A feed in the shape of a data loader. Set `epoch` before iterating."""

    feed: Feed
    batch_size: int
    seed: int
    device: Device
    epoch: int = 0

    def __len__(self) -> int:
        # Batches are near-equal in size and never a single row, which batch norm cannot train on.
        return max(1, min(math.ceil(len(self.feed) / self.batch_size), len(self.feed) // 2))

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        batches = enumerate(np.array_split(self.feed.draw(np.random.default_rng([self.seed, self.epoch])), len(self)))
        # Reading ahead keeps a GPU busy; on a CPU it would only take a core from the network.
        on_cpu = self.device.where.type == "cpu"
        for batch in map(self._load, batches) if on_cpu else thread_map(self._load, batches, threads=4):
            yield tuple(tensor.to(self.device.where, non_blocking=tensor.is_pinned()) for tensor in batch)

    def _load(self, numbered: tuple[int, np.ndarray]) -> list[Tensor]:
        number, rows = numbered
        # The processes divide each batch, so its size does not depend on their number. Each needs two rows.
        rows = np.resize(rows, max(len(rows), 2 * team.size()))[team.rank() :: team.size()] if team.size() > 1 else rows
        arrays = self.feed.load(rows, np.random.default_rng([self.seed, self.epoch, number + 1, team.rank()]))
        tensors = [torch.from_numpy(array.astype(np.float32) if array.dtype == float else array) for array in arrays]
        return [tensor.pin_memory() for tensor in tensors] if self.device.where.type == "cuda" else tensors
