"""A checked table of labelled single images, whichever layout it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from medai_nb.data.cache import ArrayCache
from medai_nb.data.duplicates import copy_sets
from medai_nb.data.folds import link_groups
from medai_nb.data.frames import Frame, describe_pictures
from medai_nb.errors import DataError, first_few
from medai_nb.fingerprints import fingerprint
from medai_nb.machine import Machine

FINDING = "has:"  # starts the name of a 0/1 column, where an image may have several labels


@dataclass(frozen=True, eq=False, repr=False)
class Pictures:
    """`cases` has id, path, label (a number into `classes`), scored, digest, group, stratum and the `metadata` columns.

    It also has the concealed person, and what the shortcut check looks at: bytes, width, height and border. With
    several findings per image, `label` is the rarest of them, or -1. `copies` lists the duplicates, and the column
    twins has the digests of each image and its copies.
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
        return fingerprint(cases, self.classes, *[self.truth] * self.multilabel)

    @property
    def labels(self) -> np.ndarray:
        return self.cases["label"].to_numpy()

    @cached_property
    def multilabel(self) -> bool:
        return f"{FINDING}0" in self.cases

    @cached_property
    def truth(self) -> np.ndarray:
        """`labels` or, with several findings per image, a column for each, NaN where unknown."""
        return self.cases.filter(regex=f"^{FINDING}").to_numpy() if self.multilabel else self.labels

    @cached_property
    def names(self) -> np.ndarray:
        """Each image's label in words."""
        return label_names(self.truth, self.classes)

    def counts(self) -> pd.DataFrame:
        """Images per class, for the scored source and the outside ones."""
        source = self.cases["scored"].map({True: "scored", False: "outside"})
        marks = pd.DataFrame(indicators(self.truth, len(self.classes)) == 1, columns=self.classes)
        return marks.groupby(source.rename("source")).sum()


def indicators(truth: np.ndarray, n_classes: int) -> np.ndarray:
    """A 0/1 column per class, from class numbers or from such columns."""
    return truth if truth.ndim == 2 else (truth[:, None] == np.arange(n_classes)).astype(np.float32)


def label_names(truth: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    names = np.array(classes, object)
    return names[truth] if truth.ndim == 1 else np.array(["|".join(names[row == 1]) or "none" for row in truth], object)


def label_columns(truth: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that `assemble_pictures` takes for these class numbers or findings."""
    if truth.ndim == 1:
        return {"label": truth}
    rarity = np.where(truth == 1, (truth == 1).sum(0), np.inf)
    rarest = np.where((truth == 1).any(1), rarity.argmin(1), -1)
    return {"label": rarest} | {f"{FINDING}{number}": column for number, column in enumerate(truth.T)}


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

    `rows` has id, path and label, and perhaps scored (all by default), patient, person, split and `metadata`.
    """
    rows = rows.assign(scored=rows.get("scored", True)).sort_values(["scored", "id"], ascending=[False, True])
    rows, frames, signatures = describe_pictures(rows, frame, size, machine)
    copy_set = link_groups(rows["digest"], copy_sets(signatures))
    patients = rows.get("patient", pd.Series("", rows.index)).fillna("").str.casefold()
    rows = rows.assign(group=link_groups(copy_set, patients, rows["person"]), stratum=rows["label"])
    rows["twins"] = rows["digest"].groupby(copy_set).agg(set).map(sorted).map(" ".join).to_numpy()[copy_set]
    copies = _describe_copies(rows, copy_set, classes)
    kept = np.flatnonzero(~pd.Series(copy_set).duplicated() | keep_copies)
    cases = rows.iloc[kept].drop(columns=["patient", "tag"], errors="ignore").reset_index(drop=True)
    if cases.loc[cases["scored"], "label"].nunique() < 2:
        raise DataError("Every scored image has the same label, so nothing can be learnt.")
    all_notes = [*notes, *_copy_notes(copies, keep_copies)]
    return Pictures(cases, list(classes), list(metadata), frames.subset(kept), signatures[kept], copies, all_notes)


def _describe_copies(rows: pd.DataFrame, copy_set: np.ndarray, classes: Sequence[str]) -> pd.DataFrame:
    """A row per later copy, beside the first of its set, with conflicting labels first."""
    findings = rows.filter(regex=f"^{FINDING}")
    truth = (findings if findings.shape[1] else rows["label"]).to_numpy()
    named = rows[["id", "path", "digest"]].assign(label=label_names(truth, classes))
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
