"""A run and its task, applied to new inputs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medai_nb.csv_files import read_csv
from medai_nb.data.dataset import Dataset
from medai_nb.data.decoding import read_resized
from medai_nb.errors import DataError, RunError, SettingsError, suggest
from medai_nb.evaluation.cross_fit import CrossFit
from medai_nb.evaluation.intervals import Score, reaching
from medai_nb.evaluation.out_of_fold import blend
from medai_nb.explain.explanation import Explanation
from medai_nb.explain.lime import explain
from medai_nb.io.images import has_burned_in_text
from medai_nb.io.levels import levels_of
from medai_nb.io.uploads import find_images
from medai_nb.runs.folder import SavedRun
from medai_nb.tasks.base import Task

if TYPE_CHECKING:
    from medai_nb.training.devices import Device

RANKS = re.compile("(^|_)(auc|m?ap)(_|$)")


class Predictor:
    """A saved run's members of non-zero weight, loaded. `medai_nb.load` returns one."""

    def __init__(self, run: SavedRun, task: Task, device: "Device"):
        run.require_same_decisions(task.probe_answers)
        weights, order = run.ensemble.get("weights", {}), list(run.config["identity"]["members"])
        used = [member for member in run.members if weights.get(member.name, 1) > 0]
        self.run, self.task = run, task
        self.ensemble = task.load(sorted(used, key=lambda member: order.index(member.name)), run.ensemble, device)

    def predict(self, inputs: Any, *options: Any, **named: Any) -> pd.DataFrame:
        """A table of answers for files, folders, PIL images or RGB arrays, in input order.

        A classifier also takes `metadata`, a table with a row per image. A CT run takes `fractions` or `budget`.
        """
        return pd.concat(self.stream(inputs, *options, **named), ignore_index=True)

    def stream(self, inputs: Any, *options: Any, **named: Any) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, a few at a time."""
        self.require_options(named)
        return map(self.run.marked, self.task.stream(self.ensemble, inputs, *options, **named))

    def submit(self, test: Any, known: pd.DataFrame | None = None, **options: Any) -> pd.DataFrame:
        """The competition's table for a task's test cases. `known` has any outputs that are computed already."""
        table = self.task.submit(self.ensemble, test, pd.DataFrame() if known is None else known, **options)
        return self.run.marked(table) if {"id", "prediction"} < set(table) else table  # a fixed format has no room

    def require_options(self, names: Any) -> None:
        for name in set(names) - set(self.task.options):
            raise SettingsError(f"A run of {self.run.kind} takes no --{name}.")

    def explain(
        self,
        image: Any,
        metadata: pd.DataFrame | None = None,
        *,
        label: str | None = None,
        lime: bool = False,
        seed: int = 0,
    ) -> Explanation:
        """A heat map for the class `label` of one image: by default the class that `predict` gives it.

        `lime` uses LIME, which is more faithful but takes fifty times as long. Its masks follow `seed`.
        """
        from medai_nb.explain.heat_map import heat_map

        classifier, ensemble = self.task.classifiers(self.ensemble)
        (name, *others), (file, *_) = find_images(image)
        if others:
            raise DataError(f"Give one image to explain, not {1 + len(others):,}.")
        if has_burned_in_text(file):
            raise DataError(f"{file} is tagged as having the patient's details burned in, so it is not pictured.")
        options = {} if metadata is None else {"metadata": metadata}
        spec, answer = ensemble.spec, self.predict({name: file}, **options).iloc[0]
        if len(classes := spec["classes"]) == 1 and f"p_{classes[0]}" not in answer:
            raise RunError("This run predicts a number, and only probabilities can be explained.")
        if label is None:  # with several findings or none, the likeliest
            given = str(answer["prediction"])
            label = given if given in classes else max(classes, key=lambda name: answer[f"p_{name}"])
        if label not in classes:
            raise RunError(f"This run has no class {label!r}. {suggest(label, classes)}")
        case = classifier.find(ensemble, [name], [file], metadata) if options else pd.DataFrame(index=[0])

        def probabilities(images: np.ndarray) -> np.ndarray:
            members, _ = classifier.run_members(ensemble, images, case.iloc[[0] * len(images)])
            return blend(members, ensemble.fitted["weights"])

        square = read_resized(file, classifier.resize_for(spec), spec["frame_size"], levels_of(spec))
        number = classes.index(label)
        if lime:
            found = explain(probabilities, square, number, seed)
        else:
            found = heat_map(classifier, ensemble, square, case, number)
        name = f"{label} (demo model)" if self.run.demo else label
        return replace(found, name=name, probability=float(answer.get(f"p_{label}", found.probability)))

    # Labelled data. Outputs and answers are indexed by the row of the data.

    def outputs(self, data: Dataset, rows: np.ndarray) -> pd.DataFrame:
        return pd.concat(self.task.infer(self.ensemble, self.task.cases_of(data, rows)))

    def answers(self, outputs: pd.DataFrame) -> pd.DataFrame:
        return self.task.answers(self.ensemble, outputs)

    def scores(self, data: Dataset, answers: pd.DataFrame) -> dict[str, Score]:
        return self.task.scores(self.ensemble, data, answers.index.unique().to_numpy(), answers)

    def saved_answers(self, data: Dataset, rows: np.ndarray) -> pd.DataFrame:
        """The run's out-of-fold answers for those of these rows that have any."""
        file = self.run.folder / "oof.csv"
        if not file.is_file() or file.is_symlink():
            return pd.DataFrame()
        oof = self.task.saved_answers(self.ensemble, read_csv(file), self.run.members)
        row_of = dict(zip(data.cases["id"].iloc[rows], rows, strict=True))
        oof = oof[oof[self.task.case_column].isin(row_of)]
        return oof.set_axis(oof[self.task.case_column].map(row_of).to_numpy())

    def recalibrated(self, data: Dataset, outputs: pd.DataFrame) -> tuple[dict[str, Score], dict[str, Any]]:
        """The run's scores once its postprocessing is fitted on these cases, and its new ensemble.json."""
        rows, cases = outputs.index.to_numpy(), data.cases.loc[outputs.index]

        def fit(places: np.ndarray) -> dict[str, Any]:
            return {
                **self.ensemble.fitted,
                **self.task.recalibrate(self.ensemble, data, rows[places], outputs.iloc[places]),
            }

        def answers(fitted: dict[str, Any], places: Any) -> pd.DataFrame:
            return self.task.answers(replace(self.ensemble, fitted=fitted), outputs.iloc[places])

        fits = CrossFit(fit, cases["group"].to_numpy(), cases["stratum"].to_numpy())
        held_out = pd.concat(answers(fitted, places) for places, fitted in fits.fits).sort_index(kind="stable")
        # A calibration learns no order, so the scores that only rank are those of the calibrated run itself.
        delivered = self.scores(data, answers(fits.final, slice(None)))
        scores = {name: reaching(score, delivered[name]) for name, score in self.scores(data, held_out).items()}
        return scores | {name: score for name, score in delivered.items() if RANKS.search(name)}, fits.final
