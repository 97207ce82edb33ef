"""Every image of a folder, with all that its tables and its folders say about it. Nothing is interpreted yet."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.words import plain
from medai_nb.errors import DataError
from medai_nb.io.tables import Table


@dataclass(frozen=True, eq=False)
class Column:
    """A cell for each image, indexed by its row in `source`. It is empty for the images that are not `listed` there."""

    name: str
    cells: pd.Series
    source: Path
    listed: np.ndarray
    is_folder: bool = False  # the names of the folders at one depth
    is_joined: bool = False  # from a table of patients or studies, which names no image
    varies: bool = False  # between the rows of one image, whose values are then joined by bars

    @classmethod
    def of(cls, table: Table, name: str, rows: np.ndarray, **kind: bool) -> "Column":
        """`rows` has each image's place in the table, or -1."""
        cells = np.r_[table.frame[name].to_numpy(object), [""]][rows]
        row_numbers = np.r_[table.frame.index, 0][rows]
        return cls(name, pd.Series(cells, row_numbers, object, name), table.path, rows >= 0, **kind)

    @property
    def table(self) -> Table:
        return Table(self.source, self.cells.to_frame(self.name))

    @property
    def heading(self) -> str:
        """Its name, without the table that tells it from a namesake."""
        return self.name.removesuffix(f" in {self.source.name}")

    @property
    def values(self) -> np.ndarray:
        return self.cells.to_numpy()

    @property
    def distinct(self) -> list[str]:
        return [cell for cell in self.cells.unique() if cell]

    def naming(self, images: pd.Series) -> "Column":
        """For messages: each row's number is followed by its image's name."""
        rows = [f"{row} ({name})" if name else row for row, name in zip(self.cells.index, images, strict=True)]
        return replace(self, cells=self.cells.set_axis(rows))

    def only(self, kept: np.ndarray) -> "Column":
        return replace(self, cells=self.cells.iloc[kept], listed=self.listed[kept])


@dataclass(frozen=True, eq=False)
class Source:
    """A table that names images. `places` has each of its rows' image, or -1 and then a cause in `faults`."""

    table: Table
    id_column: str
    places: np.ndarray
    faults: dict[int, str]
    role: str


@dataclass(frozen=True, eq=False)
class Listing:
    """`images` has each file's path from the folder, and the split that its folder or its table is named for."""

    folder: Path
    images: pd.DataFrame  # file, role, and typed: what a table calls it, if any does
    columns: list[Column]
    sources: list[Source] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.images)

    @property
    def paths(self) -> list[Path]:
        return [self.folder / file for file in self.images["file"]]

    @property
    def table(self) -> Table:
        """All the tables' columns side by side."""
        cells = {column.name: column.values for column in self.columns if not column.is_folder}
        return Table(self.folder, pd.DataFrame(cells, range(1, len(self) + 1)))

    def only(self, kept: np.ndarray) -> "Listing":
        return replace(self, images=self.images.iloc[kept], columns=[column.only(kept) for column in self.columns])

    def find(self, *names: str) -> Column | None:
        """The column of the first of these names that has one, whatever its case, spaces and underscores."""
        for name in names:
            alike = [column for column in self.columns if plain(column.name) == plain(name) and name]
            if found := [column for column in alike if column.name == name] or alike:
                return found[0]
        return None

    def named(self, name: str, parameter: str) -> Column:
        """The column that the user named. If there is none, the error lists them all."""
        if found := self.find(name, "folder 1" if name == "folder" else ""):
            return found
        headings = pd.DataFrame(columns=list(dict.fromkeys(column.name for column in self.columns)))
        Table(self.sources[0].table.path if self.sources else self.folder, headings).column(name, parameter=parameter)
        raise DataError(f"There is no column {name!r} for {parameter}.")

    def all_named(self, names: str | Sequence[str], parameter: str) -> list[Column]:
        """For a parameter that takes one column, or several with commas between them."""
        listed: Iterable[str] = names
        if isinstance(names, str):
            listed = [names] if self.find(names) else names.split(",")
        return [self.named(name.strip(), parameter) for name in listed]
