"""Predictions for CT exams, lined up with the truth: baselines and scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from medai_nb.data.exams import Exams
from medai_nb.evaluation import metrics
from medai_nb.evaluation.intervals import Score, difference, estimate


@dataclass(frozen=True)
class ScoredExams:
    """`oof` has a row per slice of `exams`, in order: p_<slice label>, then each p_<exam label>."""

    data: Exams
    exams: np.ndarray
    oof: pd.DataFrame

    @cached_property
    def rows(self) -> np.ndarray:
        return self.data.slices_of(self.exams)

    @property
    def groups(self) -> np.ndarray:
        return self.data.cases["group"].to_numpy()[self.exams]

    @property
    def slice_truth(self) -> np.ndarray:
        return self.data.slices["label"].to_numpy()[self.rows]

    @property
    def slice_probabilities(self) -> np.ndarray:
        return self.oof[f"p_{self.data.slice_label}"].to_numpy()

    @cached_property
    def by_exam(self) -> pd.DataFrame:
        """Each exam's probabilities, with that of its most suspect slice."""
        return self.oof.groupby("exam", sort=False).max(numeric_only=True)

    @property
    def exam_truth(self) -> np.ndarray:
        return (self.data.positive_share[self.exams] > 0).astype(float)

    @property
    def exam_probabilities(self) -> np.ndarray:
        """The chance of a finding anywhere in the exam."""
        if self.data.competition:
            return (1 - self.by_exam["p_negative_exam_for_pe"] - self.by_exam["p_indeterminate"]).clip(0).to_numpy()
        return self.by_exam[f"p_{self.data.slice_label}"].to_numpy()

    @property
    def slice_groups(self) -> np.ndarray:
        return self.data.cases["group"].to_numpy()[self.data.slices["exam"]][self.rows]

    def baselines(self, fold_of: np.ndarray) -> dict[str, Score]:
        """What less than the whole model achieves. `oof` needs the column slice_model_alone."""
        truth = self.slice_truth
        both, alone = metrics.auc(truth, self.slice_probabilities), metrics.auc(truth, self.oof["slice_model_alone"])
        measures = {
            "slice_auc_slice_model_alone": alone,
            "slice_auc_position_alone": metrics.auc(truth, position_alone(self.data, fold_of)[self.rows]),
            "slice_auc_gain_from_transformer": difference(both, alone),
        }
        return {name: estimate(metric, self.slice_groups) for name, metric in measures.items()}

    def scores(self, exam_labels: Sequence[str]) -> dict[str, Score]:
        """Those that need no competition. An exam is called positive when any of its slices is above 0.5."""
        by_slice = {
            "slice_auc": metrics.auc(self.slice_truth, self.slice_probabilities),
            "slice_log_loss": metrics.mean_loss(metrics.log_losses(self.slice_truth, self.slice_probabilities)),
        }
        called = self.by_exam[f"p_{self.data.slice_label}"].to_numpy() > 0.5
        by_exam = {
            "exam_auc": metrics.auc(self.exam_truth, self.exam_probabilities),
            "exam_sensitivity": metrics.sensitivity(self.exam_truth, called),
            "exam_specificity": metrics.specificity(self.exam_truth, called),
        }
        scores = {name: estimate(metric, self.slice_groups) for name, metric in by_slice.items()}
        scores |= {name: estimate(metric, self.groups) for name, metric in by_exam.items()}
        return scores | {f"auc_{name}": self._label_auc(name) for name in exam_labels}

    def _label_auc(self, name: str) -> Score:
        truth = self.data.labels[name].to_numpy(float)[self.exams]
        return estimate(metrics.auc(truth, self.by_exam[f"p_{name}"].to_numpy()), self.groups)


def position_alone(data: Exams, fold_of: np.ndarray, width: float = 0.03) -> np.ndarray:
    """A baseline that never sees a pixel: how often slices at that height are positive in the other folds."""
    steps = np.linspace(0, 1, 101)
    nearness = np.exp(-0.5 * ((steps[:, None] - steps) / width) ** 2)
    step, truth = (data.slices["position"].to_numpy() * 100).round().astype(int), data.slices["label"].to_numpy()
    slice_fold, rates = fold_of[data.slices["exam"]], np.empty(len(step))
    for fold in np.unique(fold_of):
        known = slice_fold != fold
        positives, counts = np.bincount(step[known], truth[known], 101), np.bincount(step[known], minlength=101)
        rates[~known] = (nearness @ positives / (nearness @ counts + 1e-9))[step[~known]]
    return rates
