"""A run: one set of settings on one data set, in one folder that any number of calls can add to."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from medai_nb import __version__, distributed
from medai_nb.csv_files import write_csv
from medai_nb.data.splits import make_folds, own_folds
from medai_nb.errors import DataError, RunError, SettingsError, first_few, suggest
from medai_nb.evaluation.checks import Check
from medai_nb.evaluation.intervals import Score, scores_as_json
from medai_nb.files import as_json, read_json, write_json, write_text
from medai_nb.fingerprints import fingerprint
from medai_nb.models.saved import Probe, SavedMember
from medai_nb.report.page import Results, Section, render_report
from medai_nb.runs import seen
from medai_nb.runs.claim import claim_folder, require_claim
from medai_nb.runs.folder import FORMAT_VERSION, SavedRun, probe_decisions
from medai_nb.runs.predictor import Predictor
from medai_nb.runs.warm_start import WarmStart
from medai_nb.store import read_sealed, write_sealed
from medai_nb.tasks.base import ONLY_FOR_TRAINING, Task
from medai_nb.training.devices import choose_device
from medai_nb.training.jobs import Job, Stage, Trained, complete

if TYPE_CHECKING:
    from medai_nb.training.learner import MemberLearner

LIBRARIES = ("torch", "timm", "fastai", "numpy")


class Run:
    """`fit`, `publish` and `submit`, in that order, are all that a notebook or `medai_nb.train` does with one.

    `data` and `check` are the task's own, where a notebook has already looked at them. `callbacks` are fastai's.
    """

    def __init__(
        self,
        task: Task,
        settings: Any,
        data: Any = None,
        check: Check | None = None,
        callbacks: Sequence[Any] = (),
    ):
        self.task, self.settings, self.callbacks = task, settings, list(callbacks)
        self.data = data = task.read(settings) if data is None else data
        self.check = check or task.check(data, settings)
        self.warnings = list(self.check.warnings)
        self.stages: list[Stage] = []
        self._test_outputs = pd.DataFrame()  # computed for the test scores, and used again for the submission
        self.device = choose_device(settings.machine)
        self.warm_start = WarmStart(settings.init_from, settings.notebook)
        self._met = self.warm_start.met(data.cases, data.signatures, settings.same_patients)
        if data.test:
            self.warm_start.require_unseen(data.test.cases, data.test.signatures, settings.same_patients)
        self.config = self._config()
        self.key = fingerprint(self.config["identity"])
        self._callbacks_key = fingerprint(self.callbacks)  # now, since training changes them
        default = settings.machine.outputs / settings.notebook / f"{settings.preset}-{self.key[:8]}"
        self.folder = Path(settings.out_dir).expanduser().absolute() if settings.out_dir else default
        self.fold_of = distributed.on_main_process(
            lambda: claim_folder(self.folder, self.config, data.cases, self._new_folds)
        )
        self.n_folds = int(self.fold_of.max()) + 1
        self.folds = settings.requested_folds(self.n_folds)
        self._refuse_a_single_class()
        if self.warm_start.unchecked:
            self._warn(
                "init_from is an exported run, which does not record its training cases. "
                "If it saw these patients, the scores are too good."
            )

    def __repr__(self) -> str:
        root = self.settings.machine.root
        folder = self.folder.relative_to(root) if self.folder.is_relative_to(root) else self.folder
        processes = f", in {count} processes" if (count := distributed.world_size()) > 1 else ""
        return f"{folder}: fold {', '.join(map(str, self.folds))} of {self.n_folds}, on {self.device}{processes}"

    @property
    def scores(self) -> dict[str, Score]:
        """Those that `publish` has saved, the headline first."""
        saved = read_json(self.folder / "metrics.json")
        return {name: Score(*np.array(list(score.values()), float).tolist()) for name, score in saved.items()}

    def summary(self, count: int = 4) -> str:
        """The first few scores and where the report is. It fails unless the run is whole."""
        saved = SavedRun(self.folder)
        lines = [f"{name}: {score}" for name, score in self.scores.items()][:count]
        lines.append(self.task.rules(saved.ensemble))
        if saved.demo:
            lines.append("These scores are on generated data, and show only that the code learns.")
        return "\n".join([*filter(None, lines), f"The report is {self.folder / 'report.html'}"])

    def learner(self, member: str | None = None, fold: int | None = None) -> "MemberLearner":
        """A new, untrained fastai Learner to try things on: by default the first member's, on the first fold.

        Nothing that you do with it is saved. To keep a way of training, put it into the task's `fit`.
        """
        members = {one.name: one for one in self.settings.ensemble}
        if member and member not in members:
            raise SettingsError(f"This run has no member {member!r}. {suggest(member, members)}")
        chosen, fold = members[member] if member else self.settings.chosen[0], self.folds[0] if fold is None else fold
        if not 0 <= fold < self.n_folds:
            raise SettingsError(f"There is no fold {fold}: the folds are numbered 0 to {self.n_folds - 1}.")
        job = self._job(Stage(self.folder, (), self.n_folds, "", ""), chosen, fold)
        torch.manual_seed(job.seed)
        return self.task.learner(job)

    def fit(self) -> None:
        """Train each chosen member on each requested fold, unless it is saved already."""
        self.stages = []
        self.task.train(self)

    def train_stage(
        self,
        function: Callable[[Job], Trained],
        *,
        part: str = "",
        probe: Probe | None = None,
        only: Callable[[Any], object] = lambda member: True,
    ) -> Stage:
        """Call `function` for each job whose result is not saved. `only` picks the members.

        The stage's key covers the function and all that it names, so an edit to any of those trains anew.
        `part` names a stage that another builds on. Any other makes finished members, and needs a `probe`.
        """
        names = tuple(member.name for member in self.settings.ensemble if only(member))
        key = fingerprint(self.key, self.data.decoding, function, probe, self._callbacks_key)
        self.stages.append(stage := Stage(self.folder, names, self.n_folds, part, key))
        jobs = [self._job(stage, member, fold) for fold in self.folds for member in filter(only, self.settings.chosen)]
        for job in jobs:
            with distributed.locked(job.folder):
                distributed.on_main_process(lambda: require_claim(self.folder, self.config))
                complete(job, function, probe, seen=self._digests(job.train))
        return stage

    @property
    def members(self) -> list[SavedMember]:
        """Those that are finished, also by other processes."""
        return [member for stage in self.stages if not stage.part for member in stage.finished()]

    def publish(self) -> Results:
        """Rebuild the top-level files from every finished member. A test split is scored only then."""
        if not self.stages:
            raise RunError("Call fit before publish. It trains nothing that is saved already.")
        with distributed.locked(self.folder / "ensemble.json"):
            members = distributed.on_main_process(lambda: self.members)
            histories = (member.history for stage in self.stages for member in stage.finished())
            if steering := sorted({name for history in histories for name in history.get("steered_by", ())}):
                self._warn(
                    f"{first_few(steering)} steered training by the validation cases, so their scores are too good."
                )
            results = self.task.summarise(self, members)
            fitted = json.loads(as_json(results.fitted))  # as `load` will find it
            ensemble = {
                "stage": "+".join(stage.key for stage in self.stages if not stage.part),
                "members": [member.folder.relative_to(self.folder).as_posix() for member in members],
                "folds": sorted({member.fold for member in members}),
                "probe": probe_decisions(self.task.probe_answers, fitted),
            } | fitted
            if shortcut := self.check.shortcut:
                results.scores["auc_shortcut"] = shortcut.auc
            if self.data.test:
                results = replace(results, scores=self._test_scores(SavedRun(self.folder, ensemble)) | results.scores)
            distributed.on_main_process(lambda: self._write(ensemble, members, results))
        return results

    def submit(self) -> pd.DataFrame | None:
        """Write submission.csv, as the saved run predicts it, and return its first rows."""
        if (test := self.data.to_submit) is None:
            print("There is no test set, so there is no submission.")
            return None
        options = self.settings.submission_options
        with distributed.locked(self.folder / "ensemble.json"):

            def as_text(predictor: Predictor) -> str:
                return predictor.submit(test, self._test_outputs, **options).to_csv(index=False, lineterminator="\n")

            content = self._remembered(as_text, SavedRun(self.folder), test, options)
            distributed.on_main_process(lambda: write_text(self.folder / "submission.csv", content))
        return pd.read_csv(io.StringIO(content), dtype={0: str}, keep_default_na=False, nrows=5).round(3)

    def _test_scores(self, saved: SavedRun) -> dict[str, Score]:
        test, self._test_outputs = self.data.test, pd.DataFrame()

        def score(predictor: Predictor) -> dict[str, Score]:
            self._test_outputs = predictor.outputs(test, np.arange(len(test)))
            return predictor.scores(test, predictor.answers(self._test_outputs))

        return {f"test_{name}": Score(*score) for name, score in self._remembered(score, saved, test.key).items()}

    def _remembered(self, compute: Callable[[Predictor], Any], saved: SavedRun, *inputs: Any) -> Any:
        """The plain data that `compute` gives. It runs again only if the members, the code or the inputs change."""
        stamps = [member.stamp for member in saved.members]
        key = fingerprint(inputs, self.task, Predictor, self.data.decoding, saved.ensemble, stamps, self.device.kind)
        memo = self.settings.machine.cache / "submissions" / key
        if stored := distributed.on_main_process(lambda: bytes(read_sealed(memo) or b"")):
            return json.loads(stored)
        content = compute(Predictor(saved, self.task, self.device))
        distributed.on_main_process(lambda: write_sealed(memo, json.dumps(content).encode()))
        return content

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)
            print(warning)

    def _method(self, folds: list[int]) -> list[str]:
        """How the scores were made, in the terms of what really happened."""
        cases, test = self.data.cases[np.isin(self.fold_of, folds)], self.data.test
        unit = "patient" if cases["has_patient"].all() else "group"
        where = f"Out of fold, on fold {', '.join(map(str, folds))} of {self.n_folds}"
        paragraphs = [
            f"{where if self.n_folds > 1 else 'On your validation split'}: each case is scored only by models that "
            f"never trained on its {unit}. The 95% intervals count those {cases['group'].nunique():,} {unit}s; they "
            "leave out the luck of the training run."
        ]
        if test:
            held_out = (
                f"The scores that start with test_ are the saved run's on your {len(test):,} test {test.unit}, in "
                f"{test.cases['group'].nunique():,} groups. Those trained, calibrated and chose nothing. The other "
                "scores and all the figures are made as follows."
            )
            paragraphs.insert(0, held_out)
        return paragraphs

    def _write(self, ensemble: dict[str, Any], members: list[SavedMember], results: Results) -> None:
        folds, shortcut, earlier = ensemble["folds"], self.check.shortcut, self.warm_start.run
        notes = [note for note in (*self.data.notes, *self.warnings) if not shortcut or note != shortcut.sentence]
        sections = [Section("Shortcut check", shortcut.sentence), *results.sections] if shortcut else results.sections
        method = list(filter(None, [*self._method(folds), self.task.rules(ensemble)]))
        page = render_report(self.config, members, method, notes, results.scores, sections)
        seen.record(self.folder, self.data.cases, self.data.signatures, earlier.folder if earlier else None)
        previous = self.folder / "ensemble.json"
        if previous.exists() and previous.read_text(errors="replace") != as_json(ensemble):
            (self.folder / "submission.csv").unlink(missing_ok=True)
        write_json(self.folder / "config.json", self.config)  # the folder may be of an earlier format
        write_json(self.folder / "data.json", self.check.as_json())
        write_csv(self.folder / "oof.csv", results.oof)
        write_text(self.folder / "scored.txt", "\n".join(sorted(self._digests(np.isin(self.fold_of, folds)))))
        write_json(self.folder / "metrics.json", scores_as_json(results.scores))
        write_text(self.folder / "report.html", page)
        write_json(previous, ensemble)

    def _refuse_a_single_class(self) -> None:
        for fold in self.folds if "label" in self.data.cases else ():
            if not self.data.is_varied(np.flatnonzero(self.fold_of != fold)):
                raise DataError(
                    f"Outside fold {fold} every image has the same label, so its models could learn nothing. "
                    "A class needs images of at least two patients, in different folds."
                )

    def _digests(self, rows: np.ndarray) -> set[str]:
        """Of these cases and of their copies, also those that were left out."""
        return set(" ".join(self.data.cases.get("twins", self.data.cases["digest"]).iloc[rows]).split())

    def _job(self, stage: Stage, member: Any, fold: int) -> Job:
        train, valid = np.flatnonzero(self.fold_of != fold), np.flatnonzero(self.fold_of == fold)
        seed = int(fingerprint(self.settings.seed, member.name, fold, stage.part)[:8], 16)
        earlier = self.warm_start.pick(member.name, fold, self._digests(valid).union(*self._met[valid]))
        start = {"warm_start": earlier, "weights_file": self.warm_start.weights_file}
        given: dict[str, Any] = {"data": self.data, "settings": self.settings, "callbacks": self.callbacks, **start}
        return Job(member, fold, train, valid, seed, self.device, stage.folder(member.name, fold), **given)

    def _config(self) -> dict[str, Any]:
        identity = self.settings.identity | {"data": self.data.key, "init_from": self.warm_start.key}
        if self.task.replaced:
            identity["task_class"] = type(self.task).__name__
        if self.callbacks:
            identity["callbacks"] = [getattr(one, "__name__", type(one).__name__) for one in self.callbacks]
        return {
            "format_version": FORMAT_VERSION,
            "kind": self.settings.notebook,
            "needs_task": type(self.task).__name__ if self.task.replaced - ONLY_FOR_TRAINING else "",
            "demo": self.settings.demo,
            "identity": identity,
            "versions": {"medai_nb": __version__} | {name: version(name) for name in LIBRARIES},
        }

    def _new_folds(self) -> pd.Series:
        """Outside cases follow a scored case of their group if there is one. The rest, fold -1, always train."""
        cases, settings = self.data.cases, self.settings
        scored = cases[cases["scored"]]
        folds = own_folds(scored) if "split" in cases else self.warm_start.folds_of(scored, settings.n_folds)
        if folds is None:
            folds = make_folds(
                scored["group"].to_numpy(), scored["stratum"].to_numpy(), settings.n_folds, settings.seed
            )
        return cases["group"].map(dict(zip(scored["group"], folds, strict=True))).fillna(-1).astype(int)
