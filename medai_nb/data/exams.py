"""A checked table of CT exams and their slices, whichever layout it came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb import team
from medai_nb.data.cache import ArrayCache
from medai_nb.data.dicom import is_dicom
from medai_nb.data.digests import file_digest, remembered
from medai_nb.data.folds import link_groups
from medai_nb.data.images import image_size
from medai_nb.data.patients import conceal, without_placeholder
from medai_nb.data.scans import Scan, load_slice
from medai_nb.data.series import SliceRef, scan_series
from medai_nb.errors import DataError, first_few, reject
from medai_nb.fingerprints import fingerprint
from medai_nb.machine import Machine
from medai_nb.progress import progress

LARGEST_SIZE = 512


@dataclass(frozen=True, eq=False, repr=False)
class Exams:
    """Exams are numbered by their row in `cases`, and each one's slices are consecutive rows of `slices`."""

    cases: pd.DataFrame  # id, start, stop, side, digest, group, stratum, the concealed person and perhaps split
    slices: pd.DataFrame  # id, exam, path, frame, digest, position (0 to 1), label
    labels: pd.DataFrame  # a row per exam, a 0/1 column per exam label; NaN where unknown
    slice_label: str
    dicom: bool
    competition: bool  # whether the PE competition's rules and metric apply
    notes: list[str]

    def __len__(self) -> int:
        return len(self.cases)

    def __repr__(self) -> str:
        summary = f"{len(self):,} exams with {len(self.slices):,} slices"
        if self.slice_label:
            summary += f"; {self.slice_label} on {self.slices['label'].mean():.1%} of slices"
            summary += f" and in {self.positive_share.astype(bool).sum():,} exams"
        more = [f"And {len(self.notes) - 5} more notes."] * (len(self.notes) > 5)
        return "\n".join([summary, *self.notes[:5], *more])

    @cached_property
    def key(self) -> str:
        cases = self.cases[["id", "digest", "group"]], self.cases.get("split")
        return fingerprint(cases, self.slices["label"], self.slice_label, self.labels, list(self.labels))

    @cached_property
    def positive_share(self) -> np.ndarray:
        """The share of each exam's slices that are positive."""
        return self.slices.groupby("exam")["label"].mean().to_numpy()

    @property
    def native_size(self) -> int:
        """The usual side of the slices, up to 512 pixels."""
        return min(int(self.cases["side"].median()), LARGEST_SIZE)

    def span(self, exam: int) -> slice:
        return slice(self.cases["start"].iat[exam], self.cases["stop"].iat[exam])

    def slices_of(self, exams: Sequence[int] | np.ndarray) -> np.ndarray:
        """The slice rows of these exams, exam by exam."""
        return np.concatenate([np.r_[self.span(exam)] for exam in exams])

    def scan(self, exam: int) -> Scan:
        rows = self.slices.iloc[self.span(exam)]
        refs = [SliceRef(Path(path), frame, name) for path, frame, name in rows[["path", "frame", "id"]].to_numpy()]
        return Scan(self.cases["id"].iat[exam], refs, self.dicom)

    def read(self, row: int, size: int) -> np.ndarray:
        return load_slice(self.slices["path"].iat[row], int(self.slices["frame"].iat[row]), self.dicom, size)

    def arrays(self, size: int, machine: Machine) -> ArrayCache:
        """Every slice at this size, decoded once."""
        return ArrayCache(
            lambda row: self.read(row, size), self.slices["digest"].tolist(), (load_slice, size), machine
        ).fill()


def assemble_exams(
    rows: pd.DataFrame,
    machine: Machine,
    *,
    slice_label: str = "",
    labels: pd.DataFrame | None = None,
    competition: bool = False,
    notes: Sequence[str] = (),
) -> Exams:
    """Check and order the files of each exam.

    `rows` has a row per slice: exam, id, path, and perhaps label, patient and split. Pictures stay in the order of
    the rows; DICOM slices are ordered by position. `labels` is indexed by exam.
    """
    rows = rows.reset_index(drop=True)
    parts, cases, all_notes = [], [], list(notes)
    for number, (name, exam, found) in enumerate(_sound_exams(rows, machine)):
        position = np.linspace(0, 1, len(exam)) if len(exam) > 1 else 0.5
        ordered = exam.iloc[found["order"]].reindex(columns=["id", "path", "label"])
        parts.append(ordered.assign(exam=number, frame=0, digest=found["digests"], position=position))
        case = {"id": name, "digest": fingerprint(found["digests"]), "count": len(exam)}
        cases.append(case | {field: found[field] for field in ("side", "dicom", "tagged_patient")})
        all_notes += [f"Exam {name}: {note}" for note in found["notes"]]
    table, slices = pd.DataFrame(cases), pd.concat(parts, ignore_index=True)
    if table["dicom"].nunique() > 1:
        raise DataError(f"Some exams are DICOM, but these are pictures: {first_few(table['id'][~table['dicom']])}.")
    table = table.assign(stop=table["count"].cumsum(), start=lambda cases: cases["stop"] - cases["count"])
    table = table.join(per_exam(rows, [column for column in ("patient", "split") if column in rows]), on="id")
    table["person"] = (
        table["patient"].map(conceal) if "patient" in table else without_placeholder(table["tagged_patient"])
    )
    table["group"] = _group_numbers(table, all_notes)
    labels = (pd.DataFrame() if labels is None else labels).reindex(table["id"]).reset_index(drop=True)
    table["stratum"] = (
        slices.groupby("exam")["label"].max().fillna(0) + 2 * labels.get("indeterminate", 0) * competition
    )
    dicom = bool(table["dicom"].iat[0])
    table = table.drop(columns=["count", "dicom", "patient", "tagged_patient"], errors="ignore")
    return Exams(table, slices, labels, slice_label, dicom, competition, all_notes)


def per_exam(rows: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """The value that each exam has in each column, which all of its slices must agree on."""
    distinct = rows[["exam", *columns]].drop_duplicates().set_index("exam")
    for column in columns if distinct.index.has_duplicates else ():
        counts = distinct[column].groupby("exam").nunique(dropna=False)
        if (counts > 1).any():
            raise DataError(
                f"The slices of one exam disagree on {column}, in exam {first_few(counts.index[counts > 1])}."
            )
    return distinct


def _sound_exams(rows: pd.DataFrame, machine: Machine) -> list[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Each exam's name, its rows and what its files say. All faulty exams are named together."""

    def examine(exam: pd.DataFrame) -> dict[str, Any]:
        try:
            found = remembered(_examine, [Path(path) for path in exam["path"]], machine.cache)
        except DataError as error:
            return {"fault": str(error)}
        several = f"Exam {exam['exam'].iat[0]} has multi-frame files, but a table of slices needs one file per slice."
        return found if len(found["order"]) == len(exam) else {"fault": several}

    exams = [exam for _, exam in rows.groupby("exam")]
    findings = list(progress(team.share(examine, exams), "checking exams", len(exams)))
    reject(found["fault"] for found in findings if "fault" in found)
    pairs = zip(exams, findings, strict=True)
    if not (sound := [(exam["exam"].iat[0], exam, found) for exam, found in pairs if "fault" not in found]):
        raise DataError("No exam can be read.")
    return sound


def _examine(files: Sequence[Path]) -> dict[str, Any]:
    dicom = is_dicom(files[0])
    found: dict[str, Any] = {"dicom": dicom, "tagged_patient": "", "notes": []}
    if dicom:
        series, place = scan_series(files), {file: number for number, file in enumerate(files)}
        order, side = [place[ref.path] for ref in series.slices], max(series.shape)
        found |= {"tagged_patient": conceal(series.patient), "notes": series.notes}
    else:
        order, side = list(range(len(files))), max(image_size(files[0]))
    return found | {"order": order, "side": int(side), "digests": [file_digest(files[number]) for number in order]}


def _group_numbers(cases: pd.DataFrame, notes: list[str]) -> np.ndarray:
    """Exams belong together if the table or their DICOM tags give one patient, or if their files are copies."""
    copies = cases["digest"].duplicated(keep=False)
    if copies.any():
        notes.append(f"These exams are copies of one another and stay in one fold: {first_few(cases['id'][copies])}.")
    return link_groups(cases["digest"], cases["person"])
