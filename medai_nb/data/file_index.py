"""From the cells of a table to the files that they name."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from medai_nb.data.inputs import IMAGE_SUFFIXES, PathLike, walk_files
from medai_nb.data.tables import Table, folded
from medai_nb.errors import first_few, reject


def resolve_files(table: Table, column: str, folder: PathLike) -> list[Any]:
    """The file that each row names: a path relative to `folder`, or a name below it, with or without extension.

    It is None for a row whose fault was collected.
    """
    index = FileIndex(Path(folder))
    files: list[Path | None] = []
    faults: dict[str, list[str]] = defaultdict(list)
    for row, cell in zip(table.frame.index, table.text(column), strict=True):
        files.append(None)
        name = PureWindowsPath(cell)  # understands both kinds of slash
        if name.anchor or ".." in name.parts:
            faults[f"Paths must be relative to {folder} and stay inside it"].append(f"row {row}")
            continue
        matches = index.look_up(name.as_posix())
        if not matches:
            faults[f"No such file below {folder}"].append(f"row {row} ({cell})")
        elif len(matches) > 1:
            faults["Several files match, so give the path with its extension"].append(
                f"row {row} ({first_few(matches, 3, ' or ')})"
            )
        else:
            files[-1] = Path(folder, matches[0])
    if faults:
        details = " ".join(f"{cause}: {first_few(rows)}." for cause, rows in faults.items())
        reject([f"{table.path}, column {column!r}. {details}"])
    return files


class FileIndex:
    """The files below a folder, by every way in which a cell may name them."""

    def __init__(self, folder: Path) -> None:
        self._by_name: dict[str, list[str]] = defaultdict(list)
        depth = len(folder.parts)
        for path in walk_files(folder):
            relative = "/".join(path.parts[depth:])
            self._by_name[folded(path.name)].append(relative)
            if path.suffix.lower() in IMAGE_SUFFIXES:  # an id never means the notes file beside the image
                self._by_name[folded(path.stem)].append(relative)

    def share_found(self, names: Iterable[str]) -> float:
        found = [bool(self.look_up(name.replace("\\", "/"))) for name in names]
        return sum(found) / max(len(found), 1)

    def look_up(self, name: str) -> list[str]:
        """The closest matches: the exact path, else the exact end of a path, else either in another case."""
        candidates = self._by_name.get(folded(name.rpartition("/")[2]), [])
        if name in candidates:
            return [name]
        for spell in (str, folded):
            ending = spell(f"/{name}")
            matches = [file for file in candidates if any(spell(form).endswith(ending) for form in _forms(file))]
            if matches:
                return matches
        return []


def _forms(file: str) -> tuple[str, str]:
    return f"/{file}", f"/{file.removesuffix(PurePosixPath(file).suffix)}"
