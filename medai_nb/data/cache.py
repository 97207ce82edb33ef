"""Decode each source once, and read it back from one small file."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from medai_nb import team
from medai_nb.data.digests import READER_VERSION
from medai_nb.errors import DataError, reject
from medai_nb.files import read_sealed, write_sealed
from medai_nb.fingerprints import fingerprint
from medai_nb.machine import Machine
from medai_nb.progress import progress
from medai_nb.threads import thread_map

GB = 10**9
SPARE_DISK = 2 * GB  # left free for checkpoints and everything else
HEADER_BYTES = 64


class ArrayCache:
    """Equal-shaped arrays by row number, each stored under its source's content and the recipe that decodes it.

    A row that is not stored (past the size cap, deleted or damaged) is decoded from its source when asked for.
    """

    def __init__(self, decode: Callable[[int], np.ndarray], digests: Sequence[str], recipe: object, machine: Machine):
        self.decode, self.digests, self.recipe, self.machine = decode, digests, recipe, machine
        self.folder = machine.cache / "arrays" / fingerprint(READER_VERSION, recipe)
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
        rows = team.own(team.by_first(self._rows_to_store))
        outcomes = progress(thread_map(self._store, rows), "decoding", len(rows))
        faults = team.gathered([(row, fault) for row, fault in zip(rows, outcomes, strict=True) if fault])
        self.faulty = {self.digests[row] for row, _ in faults}
        # Files with the same bytes, such as empty ones, were decoded as one.
        rows = [row for row, digest in enumerate(self.digests) if digest in self.faulty]
        reject(filter(None, map(self._store, rows)))
        return self

    def derive(self, change: Callable[[np.ndarray], np.ndarray], *depends_on: object) -> "ArrayCache":
        """A filled cache of `change(array)` for each row, made without decoding the sources again."""
        recipe = self.folder.name, change, depends_on
        return ArrayCache(lambda row: change(self._row(row)), self.digests, recipe, self.machine).fill()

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
                return self._row(row).nbytes
        return 1

    def _row(self, row: int) -> np.ndarray:
        stored = self._stored(row)
        return self.decode(row) if stored is None else stored

    def _file(self, row: int) -> Path:
        digest = self.digests[row]
        return self.folder / digest[:2] / digest

    def _stored(self, row: int) -> np.ndarray | None:
        # Not .npy: np.load parses each header with `ast`, which on Python 3.11 fails now and then on threads.
        if not (content := read_sealed(self._file(row))):
            return None
        dtype, shape = json.loads(bytes(content[:HEADER_BYTES]))
        return np.frombuffer(content[HEADER_BYTES:], dtype).reshape(shape)

    def _store(self, row: int) -> str:
        """Returns the source's fault, if it has one."""
        try:
            array = self.decode(row)
        except DataError as error:
            return str(error)
        header = json.dumps([array.dtype.str, array.shape]).ljust(HEADER_BYTES).encode()
        write_sealed(self._file(row), header + array.tobytes())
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
