"""A look at a data set before training. The readers refuse what cannot be used; this tells what deserves care."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from medai_nb.data.duplicates import similar_pairs
from medai_nb.data.exams import Exams
from medai_nb.data.pictures import Pictures, indicators
from medai_nb.errors import first_few
from medai_nb.evaluation import metrics
from medai_nb.evaluation.intervals import bootstrap
from medai_nb.evaluation.shortcuts import SHORTCUTS, guess_from

MOST_SHORTCUT_ROWS = 3000


@dataclass
class Check:
    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join([*self.facts, *(f"Warning: {warning}" for warning in self.warnings)])


def check_pictures(data: Pictures, test: pd.DataFrame | None, n_folds: int) -> Check:
    """`test` has the test images' id and, as far as they are known, their digest, person and signature."""
    scored = data.cases["scored"].to_numpy()
    marks = pd.DataFrame(indicators(data.truth[scored], len(data.classes)), columns=data.classes)
    check = Check(repr(data).splitlines())
    _add_balance(check, marks, data.cases["group"].to_numpy()[scored], "Images", n_folds)
    if not data.cases["group"].duplicated().any() and (data.cases["person"] == "").all():
        check.warnings.append(
            "No patient ids were found. If a patient has several images, the scores will be too good."
        )
    if test is not None:
        copies = test["digest"].isin(data.cases["digest"]).to_numpy(copy=True) if "digest" in test else None
        if copies is not None and "signature" in test:
            copies[similar_pairs(np.stack(test["signature"]), data.signatures)[:, 0]] = True
        _add_overlap(check, test, data.cases, copies, "images")
    features = data.cases.loc[scored, SHORTCUTS].to_numpy(float)
    _add_shortcut(check, "File size, image size and border", features, marks, data.cases["group"].to_numpy()[scored])
    return check


def check_exams(data: Exams, test: Exams | None, n_folds: int) -> Check:
    marks = data.labels.assign(**{f"any {data.slice_label}": (data.positive_share > 0).astype(float)})
    check, cases = Check(repr(data).splitlines()[:1]), data.cases
    _add_balance(check, marks, cases["group"].to_numpy(), "Exams", n_folds)
    check.facts += [*data.notes[:20], *[f"And {len(data.notes) - 20} more notes."] * (len(data.notes) > 20)]
    if test is not None:
        _add_overlap(check, test.cases, cases, test.cases["digest"].isin(cases["digest"]).to_numpy(), "exams")
    features = np.c_[cases["stop"] - cases["start"], cases["side"]]
    _add_shortcut(check, "The number and size of the slices", features, marks.iloc[:, -1:], cases["group"].to_numpy())
    return check


def _add_balance(check: Check, marks: pd.DataFrame, groups: np.ndarray, unit: str, n_folds: int) -> None:
    counts, patients = (marks == 1).sum(), (marks == 1).groupby(groups).any().sum()
    check.facts.append(f"{unit} per label: {first_few((f'{name} {count:,}' for name, count in counts.items()), 30)}.")
    if len(rare := patients[patients.between(1, n_folds - 1)]):
        check.warnings.append(
            f"Fewer patients than folds have {first_few(f'{name} ({count})' for name, count in rare.items())}. "
            "Some folds cannot score that label, and a model may never have seen it."
        )


def _add_overlap(check: Check, test: pd.DataFrame, train: pd.DataFrame, copies: np.ndarray | None, unit: str) -> None:
    known = test["person"].isin(set(train["person"]) - {""}).to_numpy()
    found = {"are copies of training ones": copies, "are of a patient who is in the training set too": known}
    for what, rows in found.items():
        if rows is not None and rows.any():
            check.warnings.append(f"Test {unit} that {what}: {rows.sum():,} ({first_few(test['id'][rows])}).")
    check.facts.append(f"The test set has {len(test):,} {unit}.")


def _add_shortcut(check: Check, source: str, features: np.ndarray, marks: pd.DataFrame, groups: np.ndarray) -> None:
    rng = np.random.default_rng(0)
    rows = np.sort(rng.permutation(len(groups))[:MOST_SHORTCUT_ROWS])
    truth, numbers = marks.to_numpy(float)[rows], pd.factorize(groups[rows])[0]
    if numbers.max() < 2:
        return
    guesses = guess_from(features[rows], truth, (rng.permutation(numbers.max() + 1) % 3)[numbers], trees=30)
    score = bootstrap(metrics.mean_auc(truth, guesses), numbers, resamples=200)
    sentence = f"{source} alone give a shortcut AUC of {score}, where chance is 0.5."
    is_clear, common = score.low > 0.55, np.flatnonzero(np.minimum((truth == 1).sum(0), (truth == 0).sum(0)) >= 20)
    if not is_clear and truth.shape[1] > 2 and common.size:  # the mean can hide a shortcut to one label
        each = {marks.columns[n]: metrics.known_auc(truth[:, n], guesses[:, n]) for n in common}
        label = max(each, key=lambda name: each[name](np.ones(len(rows))))
        # A higher bar, since the best of many is partly luck.
        if is_clear := (best := bootstrap(each[label], numbers, resamples=200)).low > 0.7:
            sentence += f" For the label {label}, it is {best}."
    if is_clear:
        check.warnings.append(f"{sentence} A network may lean on that, and score lower elsewhere.")
    elif np.isfinite(score.value):
        check.facts.append(sentence)
