"""A run: one set of settings on one data set, in one folder that any number of calls can add to."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from medai_nb import __version__
from medai_nb.data.folds import folds_from_column, make_folds
from medai_nb.errors import RunError, first_few
from medai_nb.evaluation.intervals import Score, scores_as_json
from medai_nb.evaluation.report import Section, render_report
from medai_nb.files import locked, read_csv, read_json, write_csv, write_json, write_text
from medai_nb.fingerprints import fingerprint
from medai_nb.inference.saved import FORMAT_VERSION, Probe, SavedMember, SavedRun, read_config
from medai_nb.parameters import Settings
from medai_nb.runs.donors import Donors
from medai_nb.runs.stages import Job, Stage, Trained, complete
from medai_nb.training.devices import choose_device

LIBRARIES = ("torch", "timm", "fastai", "numpy")


class Data(Protocol):
    """What a run needs of a data set."""

    @property
    def cases(self) -> pd.DataFrame:
        """One row per unit that folds divide: id, group, digest, stratum, and perhaps split and scored."""

    @property
    def key(self) -> str:
        """A fingerprint of the content: files, labels and groups, but no paths."""

    @property
    def notes(self) -> list[str]:
        """What the reader noticed about the data."""


@dataclass(frozen=True)
class Results:
    """What a notebook concludes from the finished members. `fitted` goes into ensemble.json."""

    oof: pd.DataFrame
    scores: dict[str, Score]
    sections: list[Section]
    fitted: dict[str, Any] = field(default_factory=dict)

    def section(self, title: str) -> Section:
        return next(section for section in self.sections if section.title == title)

    def picture(self, title: str) -> Any:
        return self.section(title).picture


class Run:
    def __init__(self, settings: Settings, data: Data):
        self.settings, self.data = settings, data
        self.device = choose_device(settings.machine)
        self.donors = Donors(settings.init_from, settings.notebook)
        identity = settings.identity | {"data": data.key, "init_from": self.donors.key}
        self.key = fingerprint(identity)
        default = settings.machine.outputs / settings.notebook / f"{settings.preset}-{self.key[:8]}"
        self.folder = Path(settings.out_dir).expanduser().absolute() if settings.out_dir else default
        with locked(self.folder / "config.json"):
            # Made first, so that data which cannot be split leave the folder free for another try.
            new_folds = None if (self.folder / "folds.csv").exists() else self._new_folds()
            self._claim_folder(identity)
            if new_folds is not None:
                write_csv(self.folder / "folds.csv", data.cases[["id", "group"]].assign(fold=new_folds))
            self.fold_of = self._saved_folds()
        self.n_folds = int(self.fold_of.max()) + 1
        self.folds = settings.requested_folds(self.n_folds)

    def __repr__(self) -> str:
        root = self.settings.machine.root
        shown = os.path.relpath(self.folder, root) if self.folder.is_relative_to(root) else self.folder
        return f"{shown}: fold {', '.join(map(str, self.folds))} of {self.n_folds}, on {self.device}"

    def train(
        self,
        function: Callable[[Job], Trained],
        *,
        part: str = "",
        probe: Probe | None = None,
        only: Callable[[Any], object] = lambda member: True,
    ) -> Stage:
        """Call `function` for each chosen member on each requested fold, unless that result is already saved.

        The stage's key covers the function and all that it names, so an edit to any of those trains anew.
        `part` names a stage that is not the last; the last one needs a `probe`. `only` picks its members.
        """
        names = tuple(member.name for member in self.settings.ensemble if only(member))
        stage = Stage(self.folder, names, self.n_folds, part, fingerprint(self.key, function, probe))
        jobs = [self._job(stage, member, fold) for fold in self.folds for member in filter(only, self.settings.chosen)]
        for job in jobs:
            complete(job, function, probe, seen=set(self.data.cases["digest"].iloc[job.train]))
        return stage

    def publish(self, stage: Stage | list[Stage], summarise: Callable[[list[SavedMember]], Results]) -> Results:
        """Rebuild the top-level files from every finished member of the last stage, or of several side by side."""
        stages = stage if isinstance(stage, list) else [stage]
        with locked(self.folder / "ensemble.json"):
            members = [member for one in stages for member in one.finished()]
            results = summarise(members)
            folds = sorted({member.fold for member in members})
            ensemble = {
                "stage": "+".join(one.key for one in stages),
                "members": [member.folder.relative_to(self.folder).as_posix() for member in members],
                "folds": folds,
            } | results.fitted
            config = read_config(self.folder)
            page = render_report(config, folds, self.data.notes, results.scores, results.sections)
            previous = self.folder / "ensemble.json"
            if previous.exists() and read_json(previous) != ensemble:
                (self.folder / "submission.csv").unlink(missing_ok=True)
            write_csv(self.folder / "oof.csv", results.oof)
            write_json(self.folder / "metrics.json", scores_as_json(results.scores))
            write_text(self.folder / "report.html", page)
            write_json(self.folder / "ensemble.json", ensemble)
        return results

    def submit(self, predict: Callable[[SavedRun], pd.DataFrame], choices: object = None) -> pd.DataFrame:
        """Write `predict`'s table as submission.csv.

        It is computed again only if the members, something that `predict` names, or the `choices` have changed.
        Those are the parameters that `predict` reads and that are not part of the run's identity.
        """
        with locked(self.folder / "ensemble.json"):
            saved = SavedRun(self.folder)
            weights = [member.stamp for member in saved.members]
            key = fingerprint(predict, choices, saved.ensemble, weights, str(self.device))
            memo = self.settings.machine.cache / "submissions" / f"{key}.csv"
            if not memo.exists():
                write_csv(memo, predict(saved))
            write_text(self.folder / "submission.csv", memo.read_text(encoding="utf-8"))
        return pd.read_csv(memo, dtype=str, keep_default_na=False)

    def _job(self, stage: Stage, member: Any, fold: int) -> Job:
        train, valid = np.flatnonzero(self.fold_of != fold), np.flatnonzero(self.fold_of == fold)
        seed = int(fingerprint(self.settings.seed, member.name, fold, stage.part)[:8], 16)
        donor = self.donors.pick(member.name, fold, set(self.data.cases["digest"].iloc[valid]))
        folder = stage.folder(member.name, fold)
        return Job(member, fold, train, valid, seed, self.device, folder, donor, self.donors.weights_file)

    def _claim_folder(self, identity: dict[str, Any]) -> None:
        if (self.folder / "config.json").exists():
            config = read_config(self.folder)
            differences = _differences(config["identity"], identity)
            if differences or config["kind"] != self.settings.notebook:
                raise RunError(
                    f"{self.folder} holds a run with other settings or data ({first_few(differences)}). "
                    "Choose another out_dir, or leave it empty."
                )
            return
        ours = ("folds.csv", "ensemble.json", "oof.csv", "metrics.json", "submission.csv", "report.html")
        if taken := [name for name in ours if (self.folder / name).exists()]:
            raise RunError(f"{self.folder} is not a run folder, but holds {first_few(taken)}. Choose another out_dir.")
        config = {
            "format_version": FORMAT_VERSION,
            "kind": self.settings.notebook,
            "demo": self.settings.demo,
            "identity": identity,
            "versions": {"medai_nb": __version__} | {name: version(name) for name in LIBRARIES},
        }
        write_json(self.folder / "config.json", config)

    def _saved_folds(self) -> np.ndarray:
        file, cases = self.folder / "folds.csv", self.data.cases
        saved = read_csv(file)
        if list(saved["id"]) != list(cases["id"]) or (saved.groupby("group")["fold"].nunique() > 1).any():
            raise RunError(f"{file} has been changed. To use a split of your own, set fold_column.")
        return saved["fold"].to_numpy()

    def _new_folds(self) -> pd.Series:
        """Outside cases follow a scored case of their group if there is one. The rest, fold -1, always train."""
        cases, settings = self.data.cases, self.settings
        scored = cases[cases["scored"]] if "scored" in cases else cases
        folds = folds_from_column(scored) if "split" in cases else self.donors.folds_of(scored, settings.n_folds)
        if folds is None:
            folds = make_folds(
                scored["group"].to_numpy(), scored["stratum"].to_numpy(), settings.n_folds, settings.seed
            )
        return cases["group"].map(dict(zip(scored["group"], folds, strict=True))).fillna(-1).astype(int)


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The names of the settings that differ, at any depth."""
    names = []
    for name in sorted(old.keys() | new.keys()):
        before, now = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(now, dict):
            names += _differences(before, now)
        elif before != now:
            names.append(name)
    return list(dict.fromkeys(names))
