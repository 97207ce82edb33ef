"""A look at a data set before training. The readers refuse what cannot be used; this tells what deserves care."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.data.boxed_images import BoxedImages
from medai_nb.data.dataset import Dataset, Images, indicators, is_measured
from medai_nb.data.duplicates import similar_pairs
from medai_nb.data.exams import Exams
from medai_nb.data.splits import own_folds
from medai_nb.errors import as_options, first_few
from medai_nb.evaluation.shortcuts import Shortcut, find_shortcut

SHORTCUTS = ["bytes", "width", "height", "border"]
MOST_LINES = 25
NOTHING_READ: dict[str, Any] = {
    "images": 0,
    "groups": 0,
    "task": None,
    "classes": [],
    "positive": None,
    "test_images": 0,
    "metadata": {},
    "grouped_by": [],
    "parameters": {},
}


@dataclass
class Check:
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    decided: dict[str, Any] = field(default_factory=dict)  # see Dataset.decided
    shortcut: Shortcut | None = None  # its rows count the scored cases, which come first

    def __str__(self) -> str:
        lines = list(self.findings)
        if parameters := self.decided.get("parameters"):
            lines.append(f"To say all this outright: {as_options(parameters)}")
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([*lines, *(f"Fault: {fault}" for fault in self.faults)])

    def as_json(self) -> dict[str, Any]:
        """What `medai check --json` prints, and a run keeps as data.json."""
        return NOTHING_READ | self.decided | {"warnings": self.warnings, "faults": self.faults}


def check_images(data: Images, n_folds: int) -> Check:
    scored = data.cases["scored"].to_numpy()
    if is_measured(truth := data.truth[scored]):
        median = np.median(truth)
        marks = pd.DataFrame({f"{data.classes[0]} above its median ({median:.6g})": truth > median}, dtype=float)
    else:
        marks = pd.DataFrame(indicators(truth, len(data.classes)), columns=data.classes)
    check, groups = _begin(data), data.cases["group"].to_numpy()[scored]
    _add_balance(check, data, marks, groups, n_folds)
    if data.to_submit:
        test = data.to_submit.images  # id and, as far as they are known, digest, person and signature
        copies = test["digest"].isin(data.cases["digest"]).to_numpy(copy=True)
        if "signature" in test:
            copies[similar_pairs(np.stack(test["signature"]), data.signatures)[:, 0]] = True
        _add_overlap(check, data, test, copies)
        check.decided["test_images"] = max(len(test), check.decided["test_images"])
    features = data.cases.loc[scored, SHORTCUTS].to_numpy(float)
    _add_shortcut(check, find_shortcut("File size, image size and border", features, marks, groups, data.positive))
    return check


def check_boxes(data: BoxedImages, n_folds: int) -> Check:
    check = check_images(data, n_folds)
    check.findings.insert(1, data.summary)
    return check


def check_exams(data: Exams, n_folds: int) -> Check:
    marks = data.labels.assign(**{f"any {data.slice_label}": (data.positive_share > 0).astype(float)})
    check, cases = _begin(data), data.cases
    check.findings[0] += f"; {data.summary}"
    _add_balance(check, data, marks, cases["group"].to_numpy(), n_folds)
    if data.to_submit:
        test = data.to_submit.exams
        _add_overlap(check, data, test.cases, test.cases["digest"].isin(cases["digest"]).to_numpy())
        check.decided["test_images"] += len(test.slices)
    features = np.c_[cases["stop"] - cases["start"], cases["side"]]
    source = "The number and size of the slices"
    _add_shortcut(check, find_shortcut(source, features, marks.iloc[:, -1:], cases["group"].to_numpy()))
    return check


def _begin(data: Dataset) -> Check:
    lines = repr(data).splitlines()
    more = [f"And {len(lines) - MOST_LINES} more notes."] if len(lines) > MOST_LINES else []
    check = Check(lines[:MOST_LINES] + more, list(data.warnings), decided=data.decided())
    if not (has_patient := data.cases["has_patient"][data.cases["scored"]]).all():
        which = f" for {(~has_patient).sum():,} {data.unit}" if has_patient.any() else ""
        check.warnings.append(
            f"No patient ids were found{which}. If a patient has several {data.unit} in different groups, the scores "
            "will be too good. group_column names the patient."
        )
    return check


def _add_balance(check: Check, data: Dataset, marks: pd.DataFrame, groups: np.ndarray, n_folds: int) -> None:
    counts, patients = (marks == 1).sum(), (marks == 1).groupby(groups).any().sum()
    each = first_few((f"{name} {count:,}" for name, count in counts.items()), 30)
    check.findings.append(f"{data.unit.capitalize()} per label: {each}.")
    if "split" in data.cases:  # and it must be one that a run could use
        n_folds = own_folds(data.cases[data.cases["scored"]]).max() + 1
    if len(rare := patients[patients.between(1, n_folds - 1)]):
        check.warnings.append(
            f"Fewer patients than folds have {first_few(f'{name} ({count})' for name, count in rare.items())}. "
            "Some folds cannot score that label, and a model may never have seen it."
        )


def _add_overlap(check: Check, data: Dataset, test: pd.DataFrame, copies: np.ndarray) -> None:
    trained = set(" ".join(data.cases["person"]).split())
    known = np.array([not trained.isdisjoint(person.split()) for person in test["person"]], bool)
    found = {"are copies of training ones": copies, "are of a patient who is in the training set too": known}
    for what, rows in found.items():
        if rows.any():
            check.warnings.append(f"Test {data.unit} that {what}: {rows.sum():,} ({first_few(test['id'][rows])}).")
    check.findings.append(f"The test set has {len(test):,} {data.unit}.")


def _add_shortcut(check: Check, shortcut: Shortcut) -> None:
    check.shortcut = shortcut
    if np.isfinite(shortcut.auc.value):
        (check.warnings if shortcut.is_clear else check.findings).append(shortcut.sentence)
