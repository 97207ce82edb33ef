"""A checked table of single images with one label each, whichever layout it came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from medai_nb.data.cache import ArrayCache
from medai_nb.data.digests import file_digest, remembered
from medai_nb.data.duplicates import copy_sets, signature
from medai_nb.data.folds import link_groups
from medai_nb.data.images import image_size, read_image
from medai_nb.errors import DataError, first_few, raise_together
from medai_nb.fingerprints import fingerprint
from medai_nb.machine import Machine
from medai_nb.progress import progress
from medai_nb.threads import thread_map

DARK = 7  # grey values up to this count as black
FILES_PER_MEMO = 256

Frame = Callable[[np.ndarray, int], np.ndarray]  # any RGB image to size x size x 3


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    shrinking = width * height < image.shape[0] * image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


def squash(image: np.ndarray, size: int) -> np.ndarray:
    """The plainest frame: the whole image, stretched to a square."""
    return resize(image, size, size)


def read_frame(path: str | Path, frame: Frame, size: int) -> np.ndarray:
    """The one way from a file to an array, in training and in prediction."""
    framed = frame(read_image(path, min_side=size), size)
    if framed.max() <= DARK:
        raise DataError(f"{path} is all black.")
    return framed


@dataclass(frozen=True, eq=False, repr=False)
class Pictures:
    """`cases` has id, path, label (a number into `classes`), scored, digest, group, stratum and the `metadata` columns.

    It also has what the shortcut check looks at: bytes, width, height and border. `copies` lists the duplicates.
    """

    cases: pd.DataFrame
    classes: list[str]
    metadata: list[str]
    frames: ArrayCache
    signatures: np.ndarray
    copies: pd.DataFrame
    notes: list[str]

    def __len__(self) -> int:
        return len(self.cases)

    def __repr__(self) -> str:
        summary = f"{len(self):,} images in {self.cases['group'].nunique():,} groups that folds keep whole"
        return "\n".join([summary, *self.notes])

    @cached_property
    def key(self) -> str:
        cases = self.cases[["id", "digest", "label", "group", "scored", *self.metadata]], self.cases.get("split")
        return fingerprint(cases, self.classes)

    @property
    def labels(self) -> np.ndarray:
        return self.cases["label"].to_numpy()

    def counts(self) -> pd.DataFrame:
        """Images per class, for the scored source and the outside ones."""
        source = self.cases["scored"].map({True: "scored", False: "outside"})
        table = pd.crosstab(source.rename("source"), self.cases["label"]).reindex(columns=range(len(self.classes)))
        return table.fillna(0).astype(int).set_axis(self.classes, axis=1)


def frame_cache(
    paths: Sequence[str | Path], frame: Frame, size: int, machine: Machine
) -> tuple[ArrayCache, pd.DataFrame]:
    """Decode every file once, and name all that are missing, unreadable or black. The table has their headers."""
    files = [Path(path) for path in paths]
    raise_together(f"{file} does not exist." for file in files if not file.is_file())
    chunks = [files[start : start + FILES_PER_MEMO] for start in range(0, len(files), FILES_PER_MEMO)]
    found = [row for chunk in progress(chunks, "checking files") for row in remembered(_examine, chunk, machine.cache)]
    headers = pd.DataFrame(found)
    recipe = read_frame, frame, size
    return ArrayCache(
        lambda row: read_frame(files[row], frame, size), list(headers["digest"]), recipe, machine
    ).fill(), headers


def assemble_pictures(
    rows: pd.DataFrame,
    classes: Sequence[str],
    frame: Frame,
    size: int,
    machine: Machine,
    *,
    metadata: Sequence[str] = (),
    notes: Sequence[str] = (),
    keep_copies: bool = False,
) -> Pictures:
    """Check and cache the images, and keep one of each set of copies, from the scored source if there is one.

    `rows` has id, path and label, and perhaps scored (all by default), patient, split and the `metadata` columns.
    """
    rows = rows.assign(scored=rows.get("scored", True)).sort_values(["scored", "id"], ascending=[False, True])
    rows = rows.reset_index(drop=True)
    frames, headers = frame_cache(list(rows["path"]), frame, size, machine)
    looks = frames.derive(_look, signature)[range(len(frames))]
    rows = pd.concat([rows, headers], axis=1).assign(border=looks[:, 0], stratum=rows["label"])
    copy_set = link_groups(rows["digest"], copy_sets(looks[:, 1:]))
    rows["group"] = link_groups(copy_set, rows.get("patient", pd.Series("", rows.index)).fillna("").str.casefold())
    copies = _describe_copies(rows, copy_set, classes)
    kept = np.flatnonzero(~pd.Series(copy_set).duplicated() | keep_copies)
    cases = rows.iloc[kept].drop(columns="patient", errors="ignore").reset_index(drop=True)
    if cases.loc[cases["scored"], "label"].nunique() < 2:
        raise DataError("Every scored image has the same label, so nothing can be learnt.")
    all_notes = [*notes, *_copy_notes(copies, keep_copies)]
    return Pictures(cases, list(classes), list(metadata), frames.subset(kept), looks[kept, 1:], copies, all_notes)


def _examine(files: Sequence[Path]) -> list[dict[str, Any]]:
    def header(file: Path) -> dict[str, Any]:
        try:
            width, height = image_size(file)
        except DataError:  # named when it is decoded, together with the other faulty files
            width = height = 0
        return {"digest": file_digest(file), "bytes": file.stat().st_size, "width": width, "height": height}

    return list(thread_map(header, files))


def _look(framed: np.ndarray) -> np.ndarray:
    """The share of the frame that is black, then its signature."""
    border = (cv2.cvtColor(framed, cv2.COLOR_RGB2GRAY) <= DARK).mean()
    return np.r_[border, signature(framed)].astype(np.float32)


def _describe_copies(rows: pd.DataFrame, copy_set: np.ndarray, classes: Sequence[str]) -> pd.DataFrame:
    """A row per later copy, beside the first of its set, with conflicting labels first."""
    named = rows[["id", "path", "digest"]].assign(label=np.array(classes)[rows["label"]])
    first = named.groupby(copy_set).transform("first")
    pairs = first.join(named.add_suffix("_copy"))[pd.Series(copy_set).duplicated()]
    pairs = pairs.assign(exact=pairs["digest"] == pairs["digest_copy"], conflict=pairs["label"] != pairs["label_copy"])
    return pairs.drop(columns=["digest", "digest_copy"]).sort_values("conflict", ascending=False, kind="stable")


def _copy_notes(copies: pd.DataFrame, kept: bool) -> list[str]:
    if copies.empty:
        return []
    fate = "kept in their originals' folds" if kept else "left out"
    notes = [f"Copies of other images, {fate}: {len(copies)} ({copies['exact'].sum()} exact)."]
    conflicts = copies.loc[copies["conflict"], ["id", "label", "id_copy", "label_copy"]].to_numpy()
    if len(conflicts):
        notes.append(
            "Their labels conflict: "
            + first_few(("{} is {} but {} is {}".format(*row) for row in conflicts), 5, "; ")
            + "."
        )
    return notes
