"""Chest radiographs, with boxes or without labels, and what their files say about them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.data.boxed_images import BoxedImages
from medai_nb.data.decoding import image_cache
from medai_nb.data.duplicates import similar_pairs
from medai_nb.data.groups import conceal, link_groups, without_placeholder
from medai_nb.data.resize import squash
from medai_nb.errors import DataError, raise_together
from medai_nb.fingerprints import fingerprint
from medai_nb.io.dicom import is_dicom, read_header, text
from medai_nb.io.digests import remembered
from medai_nb.io.images import image_size
from medai_nb.machine import Machine
from medai_nb.threads import thread_map

_LATERAL = re.compile(r"(?<![a-z])(ll|rl|lat|lateral)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Radiographs(BoxedImages):
    """Its cases also have study. The label is the study's class.

    `known` has path, study and patient for every labelled file, those left out included. It is never saved.
    """

    known: pd.DataFrame
    unlabelled: "Unlabelled | None" = None

    @property
    def summary(self) -> str:
        return f"{self.cases['study'].nunique():,} studies; {super().summary}"

    def as_labelled(self, rows: Sequence[int] | np.ndarray) -> pd.DataFrame:
        """These cases, with the width and height that their boxes were given in."""
        cases = self.cases.iloc[rows]
        return cases.assign(width=[size[0] for size in cases["size"]], height=[size[1] for size in cases["size"]])


@dataclass(frozen=True, eq=False, repr=False)
class Unlabelled:
    """`cases` has id, path, digest, width and height of the images that may get pseudo labels."""

    cases: pd.DataFrame
    dropped: pd.DataFrame  # id, path and reason

    def __len__(self) -> int:
        return len(self.cases)

    def __repr__(self) -> str:
        reasons = [f"{count:,} dropped: {reason}" for reason, count in self.dropped["reason"].value_counts().items()]
        return "\n".join([f"{len(self):,} unlabelled images can be used", *reasons])

    @cached_property
    def key(self) -> str:
        return fingerprint(self.cases[["id", "digest"]])


def describe(files: Sequence[Path], cache: Path | None = None) -> pd.DataFrame:
    """Each file's width and height and, if it is DICOM, its study, patient and whether it is a view from the side."""
    table = pd.DataFrame(remembered(_read_tags, files, cache) if cache else _read_tags(files))
    few = table["study"].nunique() <= 10  # these may well be one patient's
    return table if few else table.assign(patient=without_placeholder(table["patient"]))


def _read_tags(files: Sequence[Path]) -> list[dict[str, Any]]:
    def read(file: Path) -> dict[str, Any]:
        try:
            width, height = image_size(file)
        except DataError as error:
            return {"fault": str(error)}
        tags = dict.fromkeys(("StudyInstanceUID", "PatientID", "ViewPosition", "SeriesDescription"), "")
        if is_dicom(file):
            dataset = read_header(file).dataset
            tags = {keyword: text(dataset, keyword) for keyword in tags}
        lateral = bool(_LATERAL.search(tags["ViewPosition"] or tags["SeriesDescription"]))
        people = {"study": tags["StudyInstanceUID"], "patient": tags["PatientID"]}
        return {"width": width, "height": height, "lateral": lateral} | people

    found = list(thread_map(read, files))
    raise_together(row["fault"] for row in found if "fault" in row)
    table = pd.DataFrame(found)
    return table.assign(patient=table["patient"].map(conceal)).to_dict("records")


def screen_unlabelled(rows: pd.DataFrame, data: Radiographs, machine: Machine) -> Unlabelled:
    """Drop what must not be learnt from. `rows` has id, path, excluded, and the columns of `describe`.

    A labelled patient may be in any validation fold, so nothing that leads back to one may stay.
    """
    size = data.side
    (looks, digests), (known_looks, known_digests) = (
        _looks(table["path"], size, machine) for table in (rows, data.known)
    )
    copy = digests.isin(known_digests).to_numpy(copy=True)
    copy[similar_pairs(looks, known_looks)[:, 0]] = True
    both = pd.concat([rows, data.known])
    circle = link_groups(both["study"].to_numpy(), both["patient"].to_numpy())
    labelled = np.r_[copy, np.ones(len(data.known), bool)]
    reasons = {
        "a copy of a labelled image": copy,
        "same study or patient as a labelled image": np.isin(circle[: len(rows)], circle[labelled]),
        "a lateral view": rows["lateral"],
        "on the exclusion list": rows["excluded"],
        "a copy of another unlabelled image": digests.duplicated(),
    }
    rows = rows.assign(digest=digests, reason=np.select(list(reasons.values()), list(reasons), ""))
    usable = rows.loc[rows["reason"] == "", ["id", "path", "digest", "width", "height"]]
    return Unlabelled(usable.reset_index(drop=True), rows.loc[rows["reason"] != "", ["id", "path", "reason"]])


def _looks(paths: pd.Series, size: int, machine: Machine) -> tuple[np.ndarray, pd.Series]:
    _, headers, signatures = image_cache(list(paths), squash, size, machine)
    return signatures, headers["digest"]
