"""Decode each source once, and read it back from one small file."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from medai_nb import distributed
from medai_nb.errors import DataError, reject
from medai_nb.fingerprints import fingerprint
from medai_nb.machine import Machine
from medai_nb.progress import progress
from medai_nb.store import read_array, write_array
from medai_nb.threads import thread_map

GB = 10**9
SPARE_DISK = 2 * GB  # left free for checkpoints and everything else


class ArrayCache:
    """Equal-shaped arrays by row number, each stored under its source's content and the recipe that decodes it.

    A row that is not stored (past the size cap, deleted or damaged) is decoded from its source when asked for.
    """

    def __init__(self, decode: Callable[[int], np.ndarray], digests: Sequence[str], recipe: object, machine: Machine):
        self.decode, self.digests, self.recipe, self.machine = decode, digests, recipe, machine
        self.folder = machine.cache / "arrays" / fingerprint(recipe)
        self.key = fingerprint(self.folder.name, "".join(digests))
        self.faulty: set[str] = set()  # the digests of the sources that `fill` could not decode

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, rows: Iterable[int]) -> np.ndarray:
        rows = list(rows)
        arrays = [self._stored(row) for row in rows]
        missing = [place for place, array in enumerate(arrays) if array is None]
        for place, array in zip(missing, thread_map(self.decode, (rows[place] for place in missing)), strict=True):
            arrays[place] = array
        return np.stack(arrays)  # type: ignore[arg-type]

    def fill(self) -> "ArrayCache":
        """Store as many of the missing rows as the cap and the disk allow, and name every faulty source."""
        rows = distributed.shard(distributed.on_main_process(self._rows_to_store))
        outcomes = progress(thread_map(self._store, rows), "decoding", len(rows))
        faults = distributed.all_gather([(row, fault) for row, fault in zip(rows, outcomes, strict=True) if fault])
        self.faulty = {self.digests[row] for row, _ in faults}
        # Files with the same bytes, such as empty ones, were decoded as one.
        rows = [row for row, digest in enumerate(self.digests) if digest in self.faulty]
        reject(filter(None, map(self._store, rows)))
        return self

    def derive(
        self, change: Callable[[np.ndarray], np.ndarray], *depends_on: object, store: bool = True
    ) -> "ArrayCache":
        """`change(array)` for each row, made without decoding the sources again. Without `store`, on every reading."""
        recipe = self.folder.name, change, depends_on
        derived = ArrayCache(lambda row: change(self.row(row)), self.digests, recipe, self.machine)
        return derived.fill() if store else derived

    def subset(self, rows: Sequence[int] | np.ndarray) -> "ArrayCache":
        digests = [self.digests[row] for row in rows]
        return ArrayCache(lambda place: self.decode(rows[place]), digests, self.recipe, self.machine)

    def _rows_to_store(self) -> list[int]:
        self.folder.mkdir(parents=True, exist_ok=True)
        stored = {entry.name for entry in _entries(self.folder)}
        missing = list({digest: row for row, digest in enumerate(self.digests) if digest not in stored}.values())
        fitting = min(len(missing), self._room() // self._row_bytes) if missing else 0
        if fitting < len(missing):
            print(
                f"Caching {len(missing):,} more arrays would take {len(missing) * self._row_bytes / GB:,.1f} GB. "
                f"{fitting:,} fit under cache_gb = {self.machine.cache_gb:g} and on the disk; "
                "the others are read from their source files."
            )
        return missing[:fitting]

    @cached_property
    def _row_bytes(self) -> int:
        for row in range(len(self)):
            with suppress(DataError):  # it is named later, with the other faulty files
                return self.row(row).nbytes
        return 1

    def row(self, row: int) -> np.ndarray:
        stored = self._stored(row)
        return self.decode(row) if stored is None else stored

    def _file(self, row: int) -> Path:
        digest = self.digests[row]
        return self.folder / digest[:2] / digest

    def _stored(self, row: int) -> np.ndarray | None:
        return read_array(self._file(row))

    def _store(self, row: int) -> str:
        """Returns the source's fault, if it has one."""
        try:
            array = self.decode(row)
        except DataError as error:
            return str(error)
        write_array(self._file(row), array)
        return ""

    def _room(self) -> int:
        used = sum(entry.stat().st_size for folder in self.folder.parent.iterdir() for entry in _entries(folder))
        free = shutil.disk_usage(self.folder).free - SPARE_DISK
        return max(0, min(int(self.machine.cache_gb * GB) - used, free))


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    """A recipe's finished files. Hidden ones are still being written, and may vanish."""
    for below in folder.glob("??"):
        with os.scandir(below) as entries:
            yield from (entry for entry in entries if not entry.name.startswith("."))
