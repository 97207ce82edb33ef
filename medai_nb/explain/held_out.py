"""Explanations of out-of-fold predictions, for notebooks and reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.data.dataset import Images, indicators
from medai_nb.evaluation.out_of_fold import OutOfFold, blend
from medai_nb.explain.explanation import Explanation, plot_explanations
from medai_nb.explain.lime import explain
from medai_nb.fingerprints import fingerprint
from medai_nb.io.images import showable
from medai_nb.models.saved import SavedMember
from medai_nb.report.page import Section
from medai_nb.store import remembered_json
from medai_nb.tasks.base import Ensemble, Task, Training

REPORT_CALLS = 200


@dataclass
class HeldOutMembers:
    """Shows altered copies of a validation image to the members of its own fold, and remembers their answers."""

    task: Task
    members: Sequence[SavedMember]
    run: Training
    _loaded: dict[int, tuple[Any, Ensemble]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.data: Images = self.run.data
        self.fold_of = {name: member.fold for member in self.members for name in member.oof["id"].tolist()}

    def knows(self, row: int) -> bool:
        return self.data.cases["id"].iat[row] in self.fold_of

    def read(self, row: int, images: np.ndarray) -> dict[str, np.ndarray]:
        case, fold = self.data.cases.iloc[[row] * len(images)], self.fold_of[self.data.cases["id"].iat[row]]
        stamps = [(member.folder, member.stamp) for member in self.members if member.fold == fold]
        key = fingerprint(stamps, images, case[self.data.metadata], self.run.device.kind)

        def ask() -> dict[str, list[float]]:
            classifier, ensemble = self._members_of(fold)
            return {name: rows.tolist() for name, rows in classifier.run_members(ensemble, images, case)[0].items()}

        answers = remembered_json(self.data.images.machine.cache / "answers" / key, ask)
        return {name: np.array(rows) for name, rows in answers.items()}

    def _members_of(self, fold: int) -> tuple[Any, Ensemble]:
        if fold not in self._loaded:
            own = [member for member in self.members if member.fold == fold]
            self._loaded = {fold: self.task.classifiers(self.task.load(own, {}, self.run.device))}
        return self._loaded[fold]

    def heat_map(self, row: int, label: int) -> Explanation:
        from medai_nb.explain.heat_map import heat_map

        case = self.data.cases.iloc[[row]]
        found = heat_map(*self._members_of(self.fold_of[case["id"].iat[0]]), self.data.images.row(row), case, label)
        return replace(found, name=self.data.classes[label])

    def blended(self, row: int, weights: Mapping[str, float] | None, images: np.ndarray) -> np.ndarray:
        return blend(self.read(row, images), weights)

    def explain(self, row: int, label: int, weights: Mapping[str, float] | None = None) -> Explanation:
        found = explain(partial(self.blended, row, weights), self.data.images.row(row), label, max_calls=REPORT_CALLS)
        return replace(found, name=self.data.classes[label])


def right_and_wrong(data: Images, oof: OutOfFold, probabilities: np.ndarray, count: int = 1) -> list[tuple[int, int]]:
    """(row, predicted class) for right predictions of middling confidence, then for the most confident wrong ones."""
    cases = pd.DataFrame({"sure": probabilities.max(1), "given": probabilities.argmax(1)}, oof.rows).dropna()
    right = indicators(data.truth[cases.index], len(data.classes))[np.arange(len(cases)), cases["given"]] == 1
    # The commonest class is usually "healthy", for which no region is evidence.
    telling = right & (cases["given"] != cases["given"].mode().get(0))
    sure = cases["sure"][telling if telling.any() else right]
    typical = (sure - sure.quantile(0.3)).abs().sort_values(kind="stable")
    ranked = typical.index, cases["sure"][~right].sort_values(ascending=False, kind="stable").index
    return [(row, int(cases["given"][row])) for rows in ranked for row in showable(data.cases["path"][rows], count)]


def explanation_section(task: Task, run: Training, members: Sequence[SavedMember], oof: OutOfFold) -> Section:
    """Heat maps for one right and one wrong prediction of the first member."""
    name = members[0].name
    held_out = HeldOutMembers(task, [member for member in members if member.name == name], run)
    rows = [
        (f"labelled {run.data.names[row]}", [(name, held_out.heat_map(row, given))])
        for row, given in right_and_wrong(run.data, oof, oof.members[name])
    ]
    text = "Heat maps of validation images, for the first member's answer: right, then wrong if it ever was."
    return Section("Explanations", text, plot_explanations(rows) if rows else None)
