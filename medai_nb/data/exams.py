"""A checked table of CT exams and their slices, whichever layout it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from medai_nb import distributed
from medai_nb.data.cache import ArrayCache
from medai_nb.data.dataset import Dataset
from medai_nb.data.decoding import measure_levels
from medai_nb.data.duplicates import SIDE, grain
from medai_nb.data.groups import KEY, conceal, key_columns, make_groups
from medai_nb.errors import DataError, first_few, reject
from medai_nb.fingerprints import fingerprint
from medai_nb.io.dicom import is_dicom
from medai_nb.io.digests import file_digest, remembered, unless_changed
from medai_nb.io.images import image_size
from medai_nb.io.levels import levels_of
from medai_nb.io.scans import Scan, load_slice
from medai_nb.io.series import SliceRef, scan_series
from medai_nb.machine import Machine
from medai_nb.progress import progress

LARGEST_SIZE = 512


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Exams(Dataset):
    """Its cases also have start, stop and side: each exam's slices are consecutive rows of `slices`."""

    unit: ClassVar[str] = "exams"

    slices: pd.DataFrame  # id, exam, path, frame, digest, position (0 to 1), label
    labels: pd.DataFrame  # a row per exam, a 0/1 column per exam label; NaN where unknown
    slice_label: str
    dicom: bool
    competition: bool  # whether the PE competition's rules and metric apply

    @property
    def summary(self) -> str:
        found = f"{self.slices['label'].mean():.1%} of them, in {self.positive_share.astype(bool).sum():,} exams"
        return f"{len(self.slices):,} slices, with {self.slice_label} on {found}"

    @property
    def paths(self) -> list[Any]:
        return list(self.slices["path"][self.cases["start"]])

    def is_varied(self, rows: np.ndarray) -> bool:
        return self.slices["label"][self.slices_of(rows)].nunique() > 1

    def take(self, rows: np.ndarray) -> Self:
        data, counts = super().take(rows), (self.cases["stop"] - self.cases["start"]).to_numpy()[rows]
        return replace(
            data,
            cases=data.cases.assign(start=counts.cumsum() - counts, stop=counts.cumsum()),
            slices=self.slices.iloc[self.slices_of(rows)]
            .assign(exam=np.arange(len(rows)).repeat(counts))
            .reset_index(drop=True),
            labels=self.labels.iloc[rows].reset_index(drop=True),
        )

    def decided(self) -> dict[str, Any]:
        return super().decided() | {
            "images": len(self.slices),
            "exams": len(self),
            "test_images": len(self.test.slices) if self.test else 0,
        }

    @property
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

    @cached_property
    def decoding(self) -> str:
        return fingerprint(load_slice, levels_of({"levels": self.levels}))

    def read(self, row: int, size: int) -> np.ndarray:
        path, frame, digest = (self.slices[name].iat[row] for name in ("path", "frame", "digest"))
        pixels = load_slice(path, int(frame), self.dicom, size, levels_of({"levels": self.levels}))
        return unless_changed(pixels, Path(path), digest)

    def arrays(self, size: int, machine: Machine) -> ArrayCache:
        """Every slice at this size, decoded once."""
        digests = self.slices["digest"].tolist()
        return ArrayCache(lambda row: self.read(row, size), digests, (self.decoding, size), machine).fill()


def assemble_exams(
    rows: pd.DataFrame,
    machine: Machine,
    *,
    slice_label: str = "",
    labels: pd.DataFrame | None = None,
    competition: bool = False,
    **about: Any,
) -> Exams:
    """Check and order the files of each exam.

    `rows` has a row per slice: exam, id, path, and perhaps label, split and the key columns. Pictures stay in the order
    of the rows; DICOM slices are ordered by position. `labels` is indexed by exam. `about` has fields of a Dataset.
    """
    rows = pd.DataFrame({"split": "", **key_columns([], len(rows))}).assign(**rows.reset_index(drop=True))
    parts, cases, notes = [], [], list(about.pop("notes", ()))
    for number, (name, exam, found) in enumerate(_sound_exams(rows, machine)):
        position = np.linspace(0, 1, len(exam)) if len(exam) > 1 else 0.5
        ordered = exam.iloc[found["order"]].reindex(columns=["id", "path", "label"])
        parts.append(ordered.assign(exam=number, frame=0, digest=found["digests"], position=position))
        case = {
            "id": name,
            "digest": fingerprint(found["digests"]),
            "count": len(exam),
            "study_tag": "",
            "scored": True,
        }
        cases.append(case | {field: found[field] for field in ("side", "dicom", "patient_tag", "grain")})
        notes += [f"Exam {name}: {note}" for note in found["notes"]]
    table, slices = pd.DataFrame(cases), pd.concat(parts, ignore_index=True)
    if table["dicom"].nunique() > 1:
        raise DataError(f"Some exams are DICOM, but these are pictures: {first_few(table['id'][~table['dicom']])}.")
    table = table.assign(stop=table["count"].cumsum(), start=lambda cases: cases["stop"] - cases["count"])
    table = table.join(per_exam(rows, list(rows.filter(regex=f"^(split|person|has_patient)$|^{KEY}"))), on="id")
    signatures = np.array(table.pop("grain").tolist(), np.float32)
    signatures /= np.linalg.norm(signatures, axis=1, keepdims=True).clip(SIDE / 2)
    table, grouped_by = make_groups(table, signatures)
    if (copies := table["digest"].duplicated(keep=False)).any():
        notes.append(f"These exams are copies of one another and stay in one fold: {first_few(table['id'][copies])}.")
    labels = (pd.DataFrame() if labels is None else labels).reindex(table["id"]).reset_index(drop=True)
    table["stratum"] = (
        slices.groupby("exam")["label"].max().fillna(0) + 2 * labels.get("indeterminate", 0) * competition
    )
    dicom, learns = bool(table["dicom"].iat[0]), table["split"].to_numpy()[slices["exam"]] != "test"
    return Exams(
        cases=table.drop(columns=["count", "dicom"]),
        signatures=signatures,
        slices=slices,
        labels=labels,
        slice_label=slice_label,
        dicom=dicom,
        competition=competition,
        task="multilabel",
        classes=[slice_label, *labels],
        levels=None if dicom else measure_levels(list(slices["path"][learns]), machine),
        grouped_by=grouped_by,
        notes=notes,
        **about,
    )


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
    findings = list(progress(distributed.map_shared(examine, exams), "checking exams", len(exams)))
    reject(found["fault"] for found in findings if "fault" in found)
    pairs = zip(exams, findings, strict=True)
    if not (sound := [(exam["exam"].iat[0], exam, found) for exam, found in pairs if "fault" not in found]):
        raise DataError("No exam can be read.")
    return sound


def _examine(files: Sequence[Path]) -> dict[str, Any]:
    """The grain of the middle slice tells an exam again under a new header, or in another lossless compression."""
    dicom = is_dicom(files[0])
    found: dict[str, Any] = {"dicom": dicom, "patient_tag": "", "notes": []}
    if dicom:
        series, place = scan_series(files), {file: number for number, file in enumerate(files)}
        order, side = [place[ref.path] for ref in series.slices], max(series.shape)
        found |= {"patient_tag": conceal(series.patient), "notes": series.notes}
    else:
        order, side = list(range(len(files))), max(image_size(files[0]))
    found["grain"] = grain(load_slice(files[order[len(order) // 2]], 0, dicom, 128)[0]).tolist()
    return found | {"order": order, "side": int(side), "digests": [file_digest(files[number]) for number in order]}
