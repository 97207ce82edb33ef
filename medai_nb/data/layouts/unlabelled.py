"""The images that a submission must answer for."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from medai_nb.data.frames import Frame, describe_pictures
from medai_nb.data.images import list_images
from medai_nb.data.layouts import ID_COLUMNS, PATIENT_COLUMNS, pooling
from medai_nb.data.tables import Table, find_table, read_table
from medai_nb.errors import DataError
from medai_nb.fingerprints import fingerprint
from medai_nb.parameters import Settings


@dataclass(frozen=True)
class TestImages:
    """`images` has the ids as typed and their paths and, once checked, each one's digest, person and signature."""

    images: pd.DataFrame
    table: Table | None = None  # in the same order

    @property
    def key(self) -> str:
        return fingerprint(self.images[["id", "digest"]], self.metadata)

    @property
    def metadata(self) -> pd.DataFrame | None:
        """The table without any id column, since it is already in the images' order."""
        if self.table is None:
            return None
        return self.table.frame.drop(columns=list(set(filter(None, map(self.table.find, ID_COLUMNS)))))


def list_test(folder: Path, id_column: str = "") -> TestImages | None:
    """Those that test.csv or a sample submission lists, or else all in the test folder, by file name."""
    if file := find_table(folder, "test") or find_table(folder, "sample_submission", "sample"):
        if not len(table := read_table(file)):
            raise DataError(f"{file} lists no images.")
        column = (id_column and table.find(id_column)) or table.column("", *ID_COLUMNS, parameter="id_column")
        paths = pooling.files_of(table, column, folder, pooling.split_folder(folder, "test"))
        return TestImages(pd.DataFrame({"id": table.text(column, unique=True), "path": paths}), table)
    place = pooling.named_split(folder, "test")
    if not place or not (files := list_images(place)):
        return None
    names = [file.name for file in files]
    ids = names if len(set(names)) == len(names) else [file.relative_to(place).as_posix() for file in files]
    return TestImages(pd.DataFrame({"id": ids, "path": files}))


def read_test(folder: Path, settings: Settings, frame: Frame, id_column: str = "") -> TestImages | None:
    """Decoded now, so that a faulty file is named before training. The digests tell when a submission is stale."""
    if not (test := list_test(folder, id_column or settings.id_column)):
        return None
    patient = test.table and test.table.find(*filter(None, (settings.group_column, *PATIENT_COLUMNS)))
    rows = test.images.assign(person=test.table.frame[patient].to_numpy() if test.table and patient else "")
    rows, _, signatures = describe_pictures(rows, frame, settings.frame_size, settings.machine)
    return replace(test, images=rows.assign(signature=list(signatures)))
