"""A run: one set of settings on one data set, in one folder that any number of calls can add to."""

import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from medai_nb import __version__, team
from medai_nb.csv_files import read_csv, write_csv
from medai_nb.data.folds import folds_from_column, make_folds
from medai_nb.errors import DataError, RunError, first_few
from medai_nb.evaluation.intervals import Score, scores_as_json
from medai_nb.evaluation.report import Section, render_report
from medai_nb.files import as_json, locked, read_json, read_sealed, write_json, write_sealed, write_text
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
        """One row per unit that folds divide: id, group, digest, stratum, and perhaps split, scored and twins."""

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
    """`warnings` go into the report, after the data's own notes."""

    def __init__(self, settings: Settings, data: Data, warnings: Sequence[str] = ()):
        self.settings, self.data, self.warnings = settings, data, list(warnings)
        self.device = choose_device(settings.machine)
        self.donors = Donors(settings.init_from, settings.notebook)
        identity = settings.identity | {"data": data.key, "init_from": self.donors.key}
        self.key = fingerprint(identity)
        default = settings.machine.outputs / settings.notebook / f"{settings.preset}-{self.key[:8]}"
        self.folder = Path(settings.out_dir).expanduser().absolute() if settings.out_dir else default
        self.fold_of = team.by_first(lambda: self._open_folder(identity))
        self.n_folds = int(self.fold_of.max()) + 1
        self.folds = settings.requested_folds(self.n_folds)
        self._refuse_a_single_class()
        if self.donors.unchecked:
            self.warnings.append(
                "init_from is an exported run, which does not record its training cases. "
                "If it saw these patients, the scores are too good."
            )
            print(self.warnings[-1])

    def __repr__(self) -> str:
        processes = f", in {team.size()} processes" * (team.size() > 1)
        return f"{self._shown}: fold {', '.join(map(str, self.folds))} of {self.n_folds}, on {self.device}{processes}"

    @property
    def _shown(self) -> Path:
        root = self.settings.machine.root
        return Path(os.path.relpath(self.folder, root)) if self.folder.is_relative_to(root) else self.folder

    def summary(self, count: int = 4) -> str:
        """The first few scores and where the report is. It fails unless the run is whole."""
        saved, scores = SavedRun(self.folder), read_json(self.folder / "metrics.json")
        lines = [f"{name}: {Score(*np.array(list(score.values()), float))}" for name, score in scores.items()][:count]
        caution = ["These scores are on generated data, and show only that the code learns."] * saved.demo
        return "\n".join([*lines, *caution, f"The report is {self.folder / 'report.html'}"])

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
            complete(job, function, probe, seen=self._digests(job.train))
        return stage

    def publish(self, stage: Stage | list[Stage], summarise: Callable[[list[SavedMember]], Results]) -> Results:
        """Rebuild the top-level files from every finished member of the last stage, or of several side by side."""
        stages = stage if isinstance(stage, list) else [stage]
        with team.locked(self.folder / "ensemble.json"):
            members = team.by_first(lambda: [member for one in stages for member in one.finished()])
            results = summarise(members)
            team.by_first(lambda: self._write("+".join(one.key for one in stages), members, results))
        return results

    def submit(self, predictor: Callable[..., Any], test: Any, **options: Any) -> pd.DataFrame | None:
        """Write `predictor(saved run, device).submit(test, **options)` as submission.csv, and return its first rows.

        It is computed again only if the members, the predictor's code, the test set or the options have changed.
        """
        if test is None:
            print("There is no test set, so there is no submission.")
            return None
        with team.locked(self.folder / "ensemble.json"):
            saved = SavedRun(self.folder)
            weights = [member.stamp for member in saved.members]
            key = fingerprint(predictor, test, options, saved.ensemble, weights, self.device.kind)
            memo = self.settings.machine.cache / "submissions" / key
            content = team.by_first(lambda: bytes(read_sealed(memo) or b""))
            if not content:
                table = predictor(saved, self.device).submit(test, **options)
                content = table.to_csv(index=False, lineterminator="\n").encode()
                team.by_first(lambda: write_sealed(memo, content))
            team.by_first(lambda: write_text(self.folder / "submission.csv", content.decode()))
        return pd.read_csv(io.BytesIO(content), dtype={0: str}, keep_default_na=False, nrows=5).round(3)

    def _write(self, stage: str, members: list[SavedMember], results: Results) -> None:
        folds = sorted({member.fold for member in members})
        names = [member.folder.relative_to(self.folder).as_posix() for member in members]
        ensemble = {"stage": stage, "members": names, "folds": folds} | results.fitted
        notes = [*self.data.notes, *self.warnings]
        page = render_report(read_config(self.folder), folds, notes, results.scores, results.sections)
        previous = self.folder / "ensemble.json"
        if previous.exists() and previous.read_text(errors="replace") != as_json(ensemble):
            (self.folder / "submission.csv").unlink(missing_ok=True)
        write_csv(self.folder / "oof.csv", results.oof)
        write_text(self.folder / "scored.txt", "\n".join(sorted(self._digests(np.isin(self.fold_of, folds)))))
        write_json(self.folder / "metrics.json", scores_as_json(results.scores))
        write_text(self.folder / "report.html", page)
        write_json(previous, ensemble)

    def _open_folder(self, identity: dict[str, Any]) -> np.ndarray:
        with locked(self.folder / "config.json"):
            # Made first, so that data which cannot be split leave the folder free for another try.
            new_folds = None if (self.folder / "folds.csv").exists() else self._new_folds()
            self._claim_folder(identity)
            if new_folds is not None:
                write_csv(self.folder / "folds.csv", self.data.cases[["id", "group"]].assign(fold=new_folds))
            return self._saved_folds()

    def _refuse_a_single_class(self) -> None:
        for fold in self.folds if "label" in self.data.cases else ():
            if self.data.cases["label"][self.fold_of != fold].nunique() < 2:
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
        donor = self.donors.pick(member.name, fold, self._digests(valid))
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
