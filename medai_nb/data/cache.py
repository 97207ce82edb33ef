"""Decode each source once, and read it back memory-mapped."""

import io
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from medai_nb.data.digests import READER_VERSION
from medai_nb.errors import DataError, raise_together
from medai_nb.files import atomic
from medai_nb.fingerprints import fingerprint
from medai_nb.machine import Machine
from medai_nb.progress import progress
from medai_nb.threads import thread_map

GB = 10**9
SPARE_DISK = 2 * GB  # left free for checkpoints and everything else


class ArrayCache:
    """Equal-shaped arrays by row number, each stored under its source's content and the recipe that decodes it.

    A row that is not stored (past the size cap, deleted or cut off) is decoded from its source when asked for.
    """

    def __init__(self, decode: Callable[[int], np.ndarray], digests: Sequence[str], recipe: object, machine: Machine):
        self.decode, self.digests, self.recipe, self.machine = decode, digests, recipe, machine
        self.folder = machine.cache / "arrays" / fingerprint(READER_VERSION, recipe)
        self.key = fingerprint(self.folder.name, "".join(digests))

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
        """Estimate the disk needed, then store as many of the missing rows as the cap and the disk allow."""
        self.folder.mkdir(parents=True, exist_ok=True)
        row_bytes = self._example.nbytes
        whole = {file.stem for file in self.folder.glob("*/*.npy") if file.stat().st_size > row_bytes}
        missing = list({digest: row for row, digest in enumerate(self.digests) if digest not in whole}.values())
        fitting = min(len(missing), self._room() // row_bytes) if missing else 0
        if fitting < len(missing):
            print(
                f"Caching {len(missing):,} more arrays would take {len(missing) * row_bytes / GB:,.1f} GB. "
                f"{fitting:,} fit under cache_gb = {self.machine.cache_gb:g} and on the disk; "
                "the others are read from their source files."
            )
        raise_together(filter(None, progress(thread_map(self._store, missing[:fitting]), "decoding", fitting)))
        return self

    def derive(self, change: Callable[[np.ndarray], np.ndarray], *depends_on: object) -> "ArrayCache":
        """A filled cache of `change(array)` for each row, made without decoding the sources again."""
        recipe = self.folder.name, change, depends_on
        return ArrayCache(lambda row: change(self._row(row)), self.digests, recipe, self.machine).fill()

    def subset(self, rows: Sequence[int] | np.ndarray) -> "ArrayCache":
        digests = [self.digests[row] for row in rows]
        return ArrayCache(lambda place: self.decode(rows[place]), digests, self.recipe, self.machine)

    def _row(self, row: int) -> np.ndarray:
        stored = self._stored(row)
        return self.decode(row) if stored is None else stored

    @cached_property
    def _example(self) -> np.ndarray:
        """Any one row, for its shape and type."""
        with suppress(FileNotFoundError, ValueError, EOFError):
            return np.load(self._file(0))
        for row in range(min(len(self), 20)):
            with suppress(DataError):  # it is named later, with the other faulty files
                return self.decode(row)
        return self.decode(0)

    @cached_property
    def _header(self) -> bytes:
        np.save(buffer := io.BytesIO(), np.ascontiguousarray(self._example))
        return buffer.getvalue()[: -self._example.nbytes]

    def _file(self, row: int) -> Path:
        digest = self.digests[row]
        return self.folder / digest[:2] / f"{digest}.npy"

    def _stored(self, row: int) -> np.ndarray | None:
        # Not np.load: it parses each header with `ast`, which on Python 3.11 fails now and then on threads.
        try:
            header, pixels = np.split(np.memmap(self._file(row), np.uint8, "r"), [len(self._header)])
        except (FileNotFoundError, ValueError):
            return None
        if header.tobytes() != self._header or pixels.nbytes != self._example.nbytes:
            return None
        # Copied, so that a large batch does not hold one open file per row.
        return np.array(pixels).view(self._example.dtype).reshape(self._example.shape)

    def _store(self, row: int) -> str:
        """Returns the source's fault, if it has one."""
        try:
            array = self.decode(row)
        except DataError as error:
            return str(error)
        with atomic(self._file(row)) as temporary:
            np.save(temporary, np.ascontiguousarray(array))
        return ""

    def _room(self) -> int:
        used = sum(file.stat().st_size for file in self.folder.parent.glob("*/*/[!.]*.npy"))
        free = shutil.disk_usage(self.folder).free - SPARE_DISK
        return max(0, min(int(self.machine.cache_gb * GB) - used, free))
