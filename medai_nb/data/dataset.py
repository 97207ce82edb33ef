"""A checked table of labelled cases, whichever layout it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from medai_nb.data.cache import ArrayCache
from medai_nb.data.metadata import kinds_of
from medai_nb.data.resize import Resize
from medai_nb.data.splits import ROLES, overlapping
from medai_nb.errors import DataError, first_few
from medai_nb.fingerprints import fingerprint
from medai_nb.io.levels import Range

BANDS = (0.2, 0.4, 0.6, 0.8)  # the quantiles at which values are cut, so that folds get the same mix
FINDING = "has:"  # starts the name of a 0/1 column, where a case may have several labels


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """`cases` has a row for each thing that folds divide: id, digest, group, stratum and, if the user gives one, split.

    It also has the concealed person and has_patient, and scored, which is False for outside cases. Test cases are in a
    data set of their own, so that nothing can train on them by mistake.
    """

    unit: ClassVar[str] = "cases"

    cases: pd.DataFrame
    signatures: np.ndarray  # a row per case, by which a copy is known
    task: str = "classes"
    classes: list[str] = field(default_factory=list)
    positive: str = ""  # the class that is looked for, if that is plain
    metadata: list[str] = field(default_factory=list)  # the columns of `cases` that a model may read
    levels: Range | None = None  # the values of 16-bit images that are black and white; None for each image's own
    grouped_by: list[str] = field(default_factory=list)
    parameters: dict[str, str] = field(default_factory=dict)  # those that would say outright what was decided
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    test: Self | None = None
    to_submit: Any = None  # the cases that a submission must answer for, with or without labels

    def __len__(self) -> int:
        return len(self.cases)

    def __repr__(self) -> str:
        summary = f"{len(self):,} {self.unit} in {self.cases['group'].nunique():,} groups that folds keep whole"
        alike = [f"{self.unit.capitalize()} stay in one group if they share {' or '.join(self.grouped_by)}."]
        return "\n".join([summary, *(alike if self.grouped_by else []), *self.notes])

    @property
    def key(self) -> str:
        """A fingerprint of the content: files, labels and groups, but no paths."""
        raise NotImplementedError

    @property
    def decoding(self) -> str:
        """A fingerprint of the code and the settings that turn its files into arrays."""
        raise NotImplementedError

    @property
    def paths(self) -> list[Any]:
        """A file of each case."""
        return list(self.cases["path"])

    def is_varied(self, rows: np.ndarray) -> bool:
        """Whether these cases have more than one label."""
        return len(np.unique(np.nan_to_num(truth_of(self.cases.iloc[rows])), axis=0)) > 1

    def take(self, rows: np.ndarray) -> Self:
        cases = self.cases.iloc[rows].reset_index(drop=True)
        return replace(
            self, cases=cases.assign(group=pd.factorize(cases["group"], sort=True)[0]), signatures=self.signatures[rows]
        )

    def hold_out(self, leave_out: bool) -> Self:
        """Honour the column split: the test cases move to `test`, and whatever would leak into a later part goes."""
        split, leaking = self.cases["split"], overlapping(self.cases, leave_out)
        is_test, notes, warnings = (split == "test").to_numpy(), list(self.notes), list(self.warnings)
        if leaking.any():
            warnings.append(
                f"Left out, since a copy or another image of their group is held out: {leaking.sum():,} {self.unit} "
                f"({first_few(self.cases['id'][leaking])})."
            )
        if not (kept := ~leaking & ~is_test).any() or (split[kept] == "val").all():
            raise DataError("The split leaves nothing to train on. To pool all the cases, set fold_column to none.")
        data = self.take(np.flatnonzero(kept))
        if count := (data.cases["split"] == "val").sum():
            notes.append(f"Your {count:,} validation {self.unit} are the one fold, and the others always train.")
        elif set(data.cases["split"]) <= set(ROLES):
            data = replace(data, cases=data.cases.drop(columns="split"))
        else:
            notes.append("The folds are your own.")
        if is_test.any():
            notes.append(f"Your {is_test.sum():,} labelled test {self.unit} are held out, and scored last.")
        return replace(
            data, notes=notes, warnings=warnings, test=self.take(np.flatnonzero(is_test)) if is_test.any() else None
        )

    def decided(self) -> dict[str, Any]:
        """What was found and decided, as plain data."""
        return {
            "images": len(self),
            "groups": self.cases["group"].nunique(),
            "task": self.task,
            "classes": self.classes,
            "positive": self.positive or None,
            "test_images": len(self.test) if self.test else 0,
            "metadata": kinds_of(self.cases[self.metadata]),
            "grouped_by": self.grouped_by,
            "parameters": {name: value for name, value in self.parameters.items() if value},
        }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Images(Dataset):
    """Its cases also have path, label (a number into `classes`), and bytes, width, height and border.

    With several findings per image, `label` is the rarest of them, or -1; for regression, it is the band of the column
    value. `copies` lists the pairs of copies, and the column twins has the digests of each image and of those that were
    dropped as identical.
    """

    unit: ClassVar[str] = "images"

    images: ArrayCache
    resize: Resize  # what made them
    copies: pd.DataFrame
    label_columns: list[str] = field(default_factory=list)
    context: dict[str, Any] = field(default_factory=dict)  # what else a run should remember of these data

    @property
    def key(self) -> str:
        cases = self.cases[["id", "digest", "label", "group", "scored", *self.metadata]], self.cases.get("split")
        if self.task in ("multilabel", "regression"):  # `label` does not say it all
            return fingerprint(cases, self.classes, self.truth)
        return fingerprint(cases, self.classes)

    @property
    def decoding(self) -> str:
        return self.images.folder.name

    @property
    def side(self) -> int:
        """Of the cached squares."""
        return len(self.images.row(0))

    @property
    def labels(self) -> np.ndarray:
        return self.cases["label"].to_numpy()

    @property
    def multilabel(self) -> bool:
        return self.task == "multilabel"

    @cached_property
    def truth(self) -> np.ndarray:
        """`labels`; for regression, the values; with several findings per image, a column for each, NaN if unknown."""
        return truth_of(self.cases)

    @cached_property
    def names(self) -> np.ndarray:
        """Each image's label in words."""
        return label_names(self.truth, self.classes)

    def likeliest(self, outputs: Any) -> Any:
        """From an array or tensor with a column per class to answers in the form of `truth`."""
        return outputs[:, 0] if self.task == "regression" else outputs > 0.5 if self.multilabel else outputs.argmax(1)

    def take(self, rows: np.ndarray) -> Self:
        return replace(super().take(rows), images=self.images.subset(rows))

    @property
    def question(self) -> dict[str, Any]:
        """What is asked of each image, and the headings that a table of answers would have."""
        asked = {"task": self.task, "classes": self.classes, "positive": self.positive}
        headings = {"label_columns": self.label_columns, "id_column": self.parameters.get("id_column", "")}
        return asked | headings | self.context

    def counts(self) -> pd.DataFrame:
        """Images per class, for the scored source and the outside ones."""
        source = self.cases["scored"].map({True: "scored", False: "outside"})
        marks = pd.DataFrame(indicators(self.truth, len(self.classes)) == 1, columns=self.classes)
        return marks.groupby(source.rename("source")).sum()


def is_measured(truth: np.ndarray) -> bool:
    """Whether it holds a value for each image, and neither class numbers nor findings."""
    return truth.ndim == 1 and truth.dtype.kind == "f"


def indicators(truth: np.ndarray, n_classes: int) -> np.ndarray:
    """A 0/1 column per class, from class numbers or from such columns."""
    return truth if truth.ndim == 2 else (truth[:, None] == np.arange(n_classes)).astype(np.float32)


def label_names(truth: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    if is_measured(truth):
        return np.array([f"{value:.6g}" for value in truth], object)
    names = np.array(classes, object)
    return names[truth] if truth.ndim == 1 else np.array(["|".join(names[row == 1]) or "none" for row in truth], object)


def label_columns(truth: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of the cases for these class numbers, values or findings."""
    if is_measured(truth):
        return {"label": np.digitize(truth, np.unique(np.quantile(truth, BANDS)), right=True), "value": truth}
    if truth.ndim == 1:
        return {"label": truth}
    rarity = np.where(truth == 1, (truth == 1).sum(0), np.inf)
    rarest = np.where((truth == 1).any(1), rarity.argmin(1), -1)
    return {"label": rarest} | {f"{FINDING}{number}": column for number, column in enumerate(truth.T)}


def truth_of(cases: pd.DataFrame) -> np.ndarray:
    """The inverse of `label_columns`."""
    findings = cases.filter(regex=f"^{FINDING}")
    return (findings if findings.shape[1] else cases.get("value", cases["label"])).to_numpy()
