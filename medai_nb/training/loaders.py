"""A fastai DataLoader that reads a whole batch at a time."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from medai_nb import distributed
from medai_nb.threads import thread_map
from medai_nb.training.devices import send
from medai_nb.training.quiet_fastai import DataLoader

LoadBatch = Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, ...]]
Batch = tuple[Tensor, ...]


class BatchLoader(DataLoader):
    """`load(rows, rng)` gives one batch of arrays: the model's inputs, then the loss's targets.

    With `shuffle`, an epoch is `count` of the rows (all by default) in random order, or drawn with replacement by
    `weights`. A batch depends only on the seed, the epoch and its own number, which makes resuming exact.
    `after_batch` changes it on the device, as augmentation does.
    """

    def __init__(
        self,
        rows: np.ndarray,
        load: LoadBatch,
        *,
        count: int | None = None,
        weights: np.ndarray | None = None,
        **options: Any,
    ):
        super().__init__(rows, **options)
        self.load, self.count, self.weights = load, count, weights
        self.seed, self.epoch, self.accumulate, self.is_sharded = 0, 0, 1, False

    @property
    def rows_per_epoch(self) -> int:
        if not self.shuffle or not self.count:
            return self.n
        return self.count if self.weights is not None else min(self.count, self.n)

    def __len__(self) -> int:
        """Batches are near-equal, never a single row (batch norm could not train), and add up to whole steps."""
        wanted = self.accumulate * math.ceil(self.rows_per_epoch / (self.bs * self.accumulate))
        return max(1, min(wanted, self.rows_per_epoch // 2))

    @property
    def rows_per_step(self) -> int:
        """The least number of rows that one process sees in `accumulate` batches."""
        smallest = self.rows_per_epoch // len(self)
        return min(self.accumulate, len(self)) * self._rows_per_process(smallest, distributed.world_size())

    def get_idxs(self) -> list[int]:
        if not self.shuffle:
            return list(range(self.n))
        rng = np.random.default_rng([self.seed, self.epoch])
        if self.weights is None:
            return rng.permutation(self.n)[: self.rows_per_epoch].tolist()
        return rng.choice(self.n, self.rows_per_epoch, p=self.weights / self.weights.sum()).tolist()

    def __iter__(self) -> Iterator[Batch]:
        batches = enumerate(np.array_split(self.dataset[self.get_idxs()], len(self)))
        # Reading ahead keeps a GPU busy; on a CPU it would only take a core from the network.
        on_cpu = self.device.type == "cpu"
        for batch in map(self._read, batches) if on_cpu else thread_map(self._read, batches, threads=4):
            yield self.after_batch(tuple(send(tensor, self.device) for tensor in batch))
        if self.shuffle:
            self.epoch += 1

    def new(self, dataset: np.ndarray | None = None, **changes: Any) -> "BatchLoader":
        """A copy with other rows or options, of which each process reads all."""
        loader = copy.copy(self)
        if dataset is not None:
            changes |= {"dataset": dataset, "n": len(dataset)}
        for name, value in (changes | {"is_sharded": False}).items():
            setattr(loader, name, value)
        return loader

    def to_detach(self, batch: Any, cpu: bool = True, gather: bool = True) -> Any:
        """What fastai keeps of a batch. It is never gathered from the other processes."""
        if isinstance(batch, tuple):
            return tuple(self.to_detach(part, cpu) for part in batch)
        return batch.detach().cpu() if cpu else batch.detach()

    def _read(self, numbered: tuple[int, np.ndarray]) -> list[Tensor]:
        number, rows = numbered
        if self.is_sharded:  # the processes divide each batch equally, so its size does not depend on their number
            processes = distributed.world_size()
            rows = np.resize(rows, processes * self._rows_per_process(len(rows), processes))
            rows = rows[distributed.rank() :: processes]
        arrays = self.load(rows, np.random.default_rng([self.seed, self.epoch, number + 1, distributed.rank()]))
        tensors = [torch.from_numpy(array.astype(np.float32) if array.dtype == float else array) for array in arrays]
        return [tensor.pin_memory() for tensor in tensors] if self.device.type == "cuda" else tensors

    @staticmethod
    def _rows_per_process(count: int, processes: int) -> int:
        return max(2, math.ceil(count / processes))
