"""The images that a submission must answer for: all those of the test split, with or without labels."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.dataset import Images
from medai_nb.data.decoding import image_cache
from medai_nb.data.file_index import describe_faults
from medai_nb.data.groups import key_columns, without_placeholder
from medai_nb.data.joining import is_submission, list_folder
from medai_nb.data.listing import Listing
from medai_nb.data.patients import find_keys
from medai_nb.data.resize import Resize
from medai_nb.data.splits import TEST_PARTS, find_split
from medai_nb.errors import reject
from medai_nb.fingerprints import fingerprint
from medai_nb.parameters import Settings


@dataclass(frozen=True)
class TestImages:
    """`images` has the ids as typed, path and person and, once checked, each one's digest and signature."""

    images: pd.DataFrame
    metadata: pd.DataFrame | None = None  # in the same order

    @property
    def key(self) -> str:
        return fingerprint(self.images[["id", "digest"]], self.metadata)


def list_test(folder: Path, settings: Settings) -> TestImages | None:
    """In the order of test.csv or a sample submission, or else by file name."""
    listing = list_folder(folder, only_test=True)
    is_usable = settings.fold_column.lower() == "none" or listing.find(settings.fold_column)
    is_test = np.isin(find_split(listing, settings.fold_column if is_usable else "")[0], TEST_PARTS)
    return images_to_submit(listing, is_test, settings)


def images_to_submit(listing: Listing, is_test: np.ndarray, settings: Settings) -> TestImages | None:
    """A table of the test split gives the ids and their order."""
    tables = [source for source in listing.sources if source.role == "test"]
    tables.sort(key=lambda source: (source.table.path.stem.lower() != "test", not is_submission(source.table.path)))
    if tables:
        first = tables[0]
        if first.faults and not settings.skip_missing:
            reject([describe_faults(first.table, first.id_column, first.faults.values())])
        ids = pd.Series(first.table.frame[first.id_column].to_numpy(), first.places).drop(-1, errors="ignore")
        ids = ids[~ids.index.duplicated()]
    else:
        files, typed = listing.images["file"][is_test], listing.images["typed"][is_test]
        names = files.str.rsplit("/", n=1).str[-1]
        ids = typed.where(typed != "", names if names.is_unique else files.str.split("/", n=1).str[-1])
    if ids.empty:
        return None
    own = listing.only(ids.index.to_numpy())
    group_column = settings.group_column if own.find(settings.group_column) else ""
    person = key_columns(find_keys(own, group_column, np.zeros(len(own))), len(own))["person"]
    metadata = own.table.frame if any(column.distinct for column in own.columns if not column.is_folder) else None
    return TestImages(pd.DataFrame({"id": ids.to_numpy(), "path": own.paths, "person": person}), metadata)


def with_test(data: Images, folder: Path, settings: Settings) -> Images:
    """The data, with the images that a submission must answer for."""
    return replace(data, to_submit=read_test(folder, settings, data.resize))


def read_test(folder: Path, settings: Settings, resize: Resize) -> TestImages | None:
    return (test := list_test(folder, settings)) and checked(test, settings, resize)


def checked(test: TestImages, settings: Settings, resize: Resize) -> TestImages:
    """Decoded now, so that a faulty file is named before training. The digests tell when a submission is stale."""
    _, looks, signatures = image_cache(list(test.images["path"]), resize, settings.cache_size, settings.machine)
    images = test.images.join(looks, how="inner").assign(signature=list(signatures))
    person = images["person"] + " " + without_placeholder(images["patient_tag"])
    return replace(test, images=images.assign(person=person))
