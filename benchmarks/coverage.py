"""Bias and interval coverage of the headline scores, on simulated members whose true scores are known.

python -m benchmarks.coverage [TRIALS [PATIENTS ...]]
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from medai_nb import your_data
from medai_nb.evaluation import metrics
from medai_nb.evaluation.intervals import Score
from medai_nb.evaluation.out_of_fold import OutOfFold, blend
from medai_nb.evaluation.precision import class_ap
from medai_nb.runs.predictor import Predictor
from medai_nb.tasks.base import Ensemble
from medai_nb.tasks.images import class_losses

STRENGTHS = {"null": 0.0, "weak": 0.7, "strong": 2.7}  # for two classes, AUCs of 0.5, about 0.7 and about 0.98
TASKS = {
    "two classes": ("classes", (0.5, 0.5), ("auc", "sensitivity", "specificity", "accuracy", "log_loss")),
    "a rare class": ("classes", (0.85, 0.15), ("auc", "sensitivity", "specificity", "ap")),
    "four classes": ("classes", (0.4, 0.3, 0.2, 0.1), ("accuracy", "auc")),
    "four grades": ("ordinal", (0.4, 0.3, 0.2, 0.1), ("qwk", "auc")),
}
POPULATION = 50_000


def draw(rng: np.random.Generator, task: str, patients: int, strength: float, n_members: int) -> OutOfFold:
    """Members of unequal sureness and lean. With several of them, each patient also has two similar images."""
    kind, shares, _ = TASKS[task]
    groups = np.arange(patients).repeat(min(n_members, 2))
    truth, steps = rng.choice(len(shares), patients, p=shares)[groups], np.arange(len(shares))
    width, members = 1 if kind == "ordinal" or len(shares) == 2 else len(shares), {}
    own = rng.standard_normal((patients, width))[groups]
    for number in range(n_members):
        noise, sureness = 0.7 * own + 0.7 * rng.standard_normal(own.shape), (1.0, 0.3, 2.0)[number]
        if width == 1:
            above = expit(
                sureness * (noise + strength * (truth[:, None] - steps[1:] + 0.5) - steps[1:] + 1) - number / 3
            )
            members[str(number)] = -np.diff(above, prepend=1, append=0)
        else:
            members[str(number)] = softmax(sureness * (noise + strength * (truth[:, None] == steps)), axis=1)
    return OutOfFold(np.arange(len(truth)), truth, groups, members)


class Quick(your_data.YourData):
    """Only the scores that are asked for, from 200 resamples."""

    resamples = 200

    def __init__(self, names: Sequence[str]):
        self.names = names

    def metrics(self, truth: np.ndarray, answers: pd.DataFrame, fitted: dict) -> dict:
        losses = answers["log_loss"] if "log_loss" in answers else class_losses(truth, answers)
        more = {"log_loss": metrics.mean_loss(losses), "ap": class_ap(truth == 1, answers["p_1"])}
        return {
            name: own for name, own in (your_data.measure(truth, answers, fitted) | more).items() if name in self.names
        }

    def exact(self, oof: OutOfFold, fitted: dict) -> dict[str, float]:
        """What a model that is already fitted scores on these cases."""
        answers = self.postprocess(blend(oof.members, fitted["weights"]), fitted)
        return {name: own(np.ones(len(oof))) for name, own in self.metrics(oof.truth, answers, fitted).items()}


def as_trained(task: Quick, oof: OutOfFold, given: dict) -> tuple[dict[str, Score], dict]:
    answers, fitted = task.cross_fit(oof, **given)
    return task.estimate(oof, answers, fitted), fitted


def as_recalibrated(task: Quick, oof: OutOfFold, given: dict) -> tuple[dict[str, Score], dict]:
    """What `medai evaluate --recalibrate` reports for a run of one member."""
    model = Predictor.__new__(Predictor)  # without a run folder: only its postprocessing is used
    model.task, model.ensemble = task, Ensemble([], given | {"weights": {"0": 1.0}}, None)
    data = SimpleNamespace(truth=oof.truth, cases=pd.DataFrame({"group": oof.groups, "stratum": oof.truth}))
    return model.recalibrated(data, pd.DataFrame({"id": oof.rows, "probabilities": list(oof.members["0"])}))


WAYS = {"1 member": (1, as_trained), "3 members": (3, as_trained), "recalibrated": (1, as_recalibrated)}


def simulate(name: str, patients: int, strength: float, way: str, trials: int) -> dict[str, tuple[float, float]]:
    """Each score's bias and coverage. The truth is what the saved choices score on a very large population.

    One fixed model's AUC has no bias, so its error on the same patients is only their luck. That is taken off.
    """
    (kind, shares, names), (n_members, report) = TASKS[name], WAYS[way]
    rng, outcomes, task, auc = np.random.default_rng(0), defaultdict(list), Quick(names), Quick(["auc"])
    given = {"task": kind, "classes": list(map(str, range(len(shares)))), "sensitivity": 0.9}
    given["positive"] = "1" if len(shares) == 2 else ""
    everyone = draw(rng, name, POPULATION // min(n_members, 2), strength, n_members)
    fixed = given | task.fit_postprocess(everyone[np.arange(1000)], given)
    fixed_truth = auc.exact(everyone, fixed)["auc"]
    for _ in range(trials):
        scores, fitted = report(task, sample := draw(rng, name, patients, strength, n_members), given)
        truth, luck = task.exact(everyone, fitted), {"auc": auc.exact(sample, fixed)["auc"] - fixed_truth}
        for own, score in scores.items():
            if np.isfinite(score.value):
                error = score.value - truth[own] - luck.get(own, 0)
                outcomes[own].append((error, score.low <= truth[own] <= score.high))
    return {own: tuple(np.mean(found, axis=0)) for own, found in outcomes.items()}


if __name__ == "__main__":
    np.seterr(invalid="ignore")  # a small sample may lack a class
    trials, *sizes = map(int, sys.argv[1:] or [400])
    for patients, task, strength, way in product(sizes or (50, 200, 1000), TASKS, STRENGTHS, WAYS):
        found = simulate(task, patients, STRENGTHS[strength], way, trials)
        cells = (f"{name} {bias:+.3f} {covered:.0%}" for name, (bias, covered) in found.items())
        print(f"{task}, {patients} patients, {strength}, {way}:", "; ".join(cells), flush=True)
