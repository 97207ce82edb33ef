"""From the cells of a table to the files that they name."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from medai_nb.data.splits import role_of_path
from medai_nb.errors import first_few, reject
from medai_nb.io.digests import file_digest
from medai_nb.io.paths import IMAGE_SUFFIXES, PathLike, walk_files, without_extension
from medai_nb.io.tables import Table, folded

Spelling = Callable[[str], str]

NO_SUCH_FILE = "No such file"


def _name_alone(cell: str) -> str:
    return re.split(r"[/\\]", unquote(cell))[-1]


# Ways in which a whole column may differ from the files' own names, the most faithful first.
SPELLINGS: tuple[Spelling, ...] = (
    str,
    lambda cell: cell.removesuffix("_image"),  # Kaggle
    lambda cell: unquote(cell.rpartition("?d=")[2].partition("?")[0]),  # an address
    _name_alone,  # the files have moved to another folder
    lambda cell: re.sub("^[0-9a-f]{8}-", "", _name_alone(cell)),  # Label Studio renames what is uploaded
    lambda cell: "0*" + re.sub(r"^0+|\.0$", "", cell),  # a spreadsheet has dropped the leading zeros
)


def _key(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", folded(without_extension(path))) if part not in ("", ".", "..")]


class FileIndex:
    """Files by their paths from a folder. A cell names a file if one of the two paths ends with the other."""

    def __init__(self, folder: Path, files: Sequence[str]):
        self.folder, self.files = folder, files
        self._by_end: dict[str, list[int]] = defaultdict(list)
        self._by_path: dict[str, list[int]] = defaultdict(list)
        for place, parts in enumerate(map(_key, files)):
            self._by_path["/".join(parts)].append(place)
            for end in ("/".join(parts[start:]) for start in range(len(parts))):
                self._by_end[end].append(place)
            if parts[-1].isdecimal():
                self._by_end["0*" + parts[-1].lstrip("0")].append(place)
        self._by_folder = lru_cache(maxsize=256)(self._sort_by_folder)

    def matches(self, cell: str) -> list[int]:
        parts = _key(cell)
        if found := self._by_end.get("/".join(parts)):
            return found
        ends = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next((self._by_path[end] for end in ends if end in self._by_path), [])

    def best_spelling(self, cells: Iterable[str]) -> tuple[int, Spelling]:
        """The way of reading these distinct cells that finds a file for most of them, and for how many."""
        cells = list(cells)
        counts = [len({found[0] for cell in cells if (found := self.matches(spell(cell)))}) for spell in SPELLINGS]
        faithful = next(place for place, count in enumerate(counts) if count == max(counts) or (count and place < 3))
        # A few missing files are no reason to doubt the folders, or a namesake elsewhere would stand in for them.
        chosen = len(counts) - 1 if counts[-1] > counts[faithful] else faithful
        return counts[chosen], SPELLINGS[chosen]

    def resolve(self, table: Table, column: str, spell: Spelling, role: str = "") -> tuple[list[int], dict[int, str]]:
        """Each row's file, or -1 and then, by row number, the cause. `role` is the split in the table's name."""
        places, faults = [], {}
        for number, (row, cell) in enumerate(table.frame[column].items()):
            found = self.matches(spell(cell))
            if len(found) > 1:
                found = self._narrow(spell(cell), table, list(table.frame.iloc[number]), role)
            if self._leads_elsewhere(cell, table.path.parent, found):
                faults[row] = f"Paths must be relative to {self.folder} and stay inside it\0row {row}"
            elif len(found) > 1:
                choices = first_few((self.files[place] for place in found), 3, " or ")
                faults[row] = f"Several files match, so give the path with its extension\0row {row} ({choices})"
            elif not found:
                faults[row] = f"{NO_SUCH_FILE} below {self.folder}\0row {row} ({cell})"
            places.append(-1 if row in faults else found[0])
        return places, faults

    def _sort_by_folder(self, cell: str) -> dict[str, list[int]]:
        folders = defaultdict(list)
        for place in self.matches(cell):
            for name in set(_key(self.files[place])[:-1]):
                folders[name].append(place)
        return folders

    def _narrow(self, cell: str, table: Table, row: list[str], role: str) -> list[int]:
        """Of several namesakes, those that the rest of the row, the table's place and its name point to."""
        in_folder = self._by_folder(cell)
        hinted = [in_folder[name] for name in map(folded, row) if name in in_folder]
        found = min(hinted, key=len) if hinted else self.matches(cell)
        typed = cell.replace("\\", "/").removeprefix("./")
        home = Path(os.path.relpath(table.path.parent, self.folder)).as_posix()
        tests: list[Callable[[str], bool]] = [
            lambda file: set(_key(file)) >= {name for name in map(folded, row) if name in in_folder},
            lambda file: file.startswith(f"{home}/"),
            lambda file: role_of_path(file) in (role or "train", role),
            lambda file: os.path.normpath(f"{home}/{typed}") in (file, without_extension(file)) and "/" in typed,
            lambda file: f"/{file}".endswith(f"/{typed}"),
            lambda file: folded(f"/{file}").endswith(folded(f"/{typed}")),
            lambda file: f"/{without_extension(file)}".endswith(f"/{typed}"),
            lambda file: file == typed or file.startswith("jpeg/"),  # ISIC has DICOM files, and these copies of them
        ]
        for test in tests if len(found) < 100 else ():
            found = [place for place in found if test(self.files[place])] or found
        if 1 < len(found) < 5 and len({file_digest(self.folder / self.files[place]) for place in found}) == 1:
            return found[:1]
        return found

    def _leads_elsewhere(self, cell: str, home: Path, found: list[int]) -> bool:
        """A path to a file outside the folder must not be taken for a namesake inside it."""
        if not (cell.startswith(("/", "..")) or ":" in cell[:2] or "/../" in cell):
            return False
        target = os.path.join(home, cell)
        if not found:
            return cell.startswith("..") or os.path.isfile(target)
        return (
            cell[0] == "."
            and os.path.isfile(target)
            and not os.path.samefile(target, self.folder / self.files[found[0]])
        )


def describe_faults(table: Table, column: str, faults: Iterable[str]) -> str:
    rows = defaultdict(list)
    for cause, row in (fault.split("\0") for fault in faults):
        rows[cause].append(row)
    return f"{table.path}, column {column!r}. " + " ".join(f"{cause}: {first_few(own)}." for cause, own in rows.items())


def resolve_files(table: Table, column: str, folder: PathLike) -> list[Path | None]:
    """The file below `folder` that each row names. It is None for a row whose fault was collected."""
    files = [
        file for file in walk_files(folder) if file.suffix.lower() in IMAGE_SUFFIXES or not file.suffix[1:].isalpha()
    ]
    index = FileIndex(Path(folder), [file.relative_to(folder).as_posix() for file in files])
    places, faults = index.resolve(table, column, index.best_spelling(set(table.text(column)))[1])
    if faults:
        reject([describe_faults(table, column, faults.values())])
    return [files[place] if place >= 0 else None for place in places]
