"""The base for tasks that answer for a whole series of slices, and for each slice in it."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from medai_nb.data.decoding import readable
from medai_nb.data.exams import Exams
from medai_nb.data.layouts import ct, rsna_pe
from medai_nb.data.listing import Listing
from medai_nb.errors import DataError, RunError, SettingsError, first_few
from medai_nb.evaluation.calibration import calibrate_each, fit_each
from medai_nb.evaluation.checks import Check, check_exams
from medai_nb.evaluation.exam_scores import ScoredExams
from medai_nb.evaluation.intervals import Metric, Score, estimate
from medai_nb.evaluation.opinions import Opinion, opinion_table, table_opinions
from medai_nb.io.scans import Scan, ScanInputs, find_scans
from medai_nb.models.saved import Spec
from medai_nb.tasks.base import Ensemble, Task


class SeriesTask(Task):
    """A member's spec has `slice_label`, `exam_labels`, `dicom`, and `rules`: whether the competition's apply."""

    options: ClassVar[tuple[str, ...]] = ("fractions", "budget")
    case_column: ClassVar[str] = "exam"
    reads_single_files: ClassVar[bool] = False

    @abstractmethod
    def opinions(
        self, ensemble: Ensemble, scans: Sequence[Scan], fractions: Sequence[float] = (), budget: float | None = None
    ) -> Iterable[Opinion]:
        """The members' joint opinion of each scan."""

    @abstractmethod
    def postprocess(self, opinion: Opinion, spec: Spec) -> Opinion: ...

    @abstractmethod
    def metrics(self, data: Exams, opinions: Mapping[int, Opinion]) -> dict[str, Metric]:
        """The headline scores, from the final opinions by exam number."""

    def check(self, data: Exams, settings: Any) -> Check:
        return check_exams(data, settings.n_folds)

    def read_for(self, ensemble: Ensemble, source: Path, settings: Any, by: Sequence[str]) -> tuple[Exams, Listing]:
        spec = ensemble.spec
        if source.is_file():
            settings = settings.model_copy(update={"slice_table": source.name})
        listing = ct.list_slices(settings.data_path, settings, nothing_else=source.is_file())
        names = spec["exam_labels"] if spec["rules"] else ["indeterminate"]
        data = ct.read_labelled_exams(listing, settings, names, usual_label=spec["slice_label"])
        labels = data.labels.rename(columns=settings.label_map).reindex(columns=spec["exam_labels"])
        competition = data.competition and spec["rules"]
        return replace(data, labels=labels, slice_label=spec["slice_label"], competition=competition), listing

    # Predicting

    def stream(self, ensemble: Ensemble, inputs: Any, *cascade: Any, **named: Any) -> Iterator[pd.DataFrame]:
        """A row per slice for every exam in or below the folders. `fractions` or `budget` turn on the cascade."""
        cases = pd.DataFrame({"scan": _as_scans(inputs)})
        return map(partial(self.answers, ensemble), self.infer(ensemble, cases, *cascade, **named))

    def readable(self, inputs: Sequence[Path]) -> list[Scan]:
        scans = find_scans(inputs)
        return [scan for scan, kept in zip(scans, readable(scans, partial(Scan.pixels, size=32)), strict=True) if kept]

    def cases_of(self, data: Exams, rows: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"scan": list(map(data.scan, rows))}, rows)

    def infer(self, ensemble: Ensemble, cases: pd.DataFrame, *cascade: Any, **named: Any) -> Iterator[pd.DataFrame]:
        scans = list(cases["scan"])
        _require_same_kind(scans, ensemble.spec)
        for place, opinion in enumerate(self.opinions(ensemble, scans, *cascade, **named)):
            yield cases.iloc[[place]].assign(opinion=[opinion])

    def answers(self, ensemble: Ensemble, outputs: pd.DataFrame) -> pd.DataFrame:
        opinions = list(outputs["opinion"])
        if calibration := ensemble.fitted.get("calibration"):  # only a run that has been recalibrated has one
            opinions = [
                (calibrate_each(exam, calibration["exam"]), calibrate_each(slices, calibration["slices"]))
                for exam, slices in opinions
            ]
        final = [self.postprocess(opinion, ensemble.spec) for opinion in opinions]
        table = opinion_table(outputs["scan"], final, ensemble.spec)
        return table.set_axis(outputs.index.repeat([len(scan.slices) for scan in outputs["scan"]]))

    def find_test(
        self, ensemble: Ensemble, folder: Path | None, inputs: Sequence[Path], settings: Any
    ) -> rsna_pe.TestExams:
        if not ensemble.spec["rules"]:
            raise SettingsError("This run has labels of its own, so there is no competition format. Drop --submission.")
        if folder and (test := rsna_pe.read_test(folder, ensemble.spec["exam_labels"], settings)):
            return test
        scans = [replace(scan, id=scan.id.split("/")[-2:][0]) for scan in find_scans(inputs)]  # <study>/<series>
        if (studies := pd.Index([scan.id for scan in scans])).has_duplicates:
            repeated = first_few(studies[studies.duplicated()])
            raise DataError(f"A submission needs one series per study, but {repeated} has more.")
        return rsna_pe.TestExams(scans, [])

    def submit(self, ensemble: Ensemble, test: rsna_pe.TestExams, known: pd.DataFrame, **options: Any) -> pd.DataFrame:
        """It uses the cascade, so outputs of the whole ensemble are of no use. `folds` keeps each member to one."""
        if folds := options.pop("folds", None):
            members = [member for member in ensemble.members if folds[member.name] == member.fold]
            if missing := set(folds.items()) - {(member.name, member.fold) for member in members}:
                raise RunError(f"This pairing also needs these members and folds trained: {sorted(missing)}.")
            ensemble = replace(ensemble, members=members)
        cascade = options or {"fractions": ensemble.fitted.get("fractions") or self.settings_class.of().fractions}  # type: ignore[attr-defined]
        answers = pd.concat(self.stream(ensemble, test.scans, **cascade))
        return rsna_pe.submission_table(answers, ensemble.spec["exam_labels"], test.ids)

    # Scoring

    def scores(self, ensemble: Ensemble, data: Exams, rows: np.ndarray, answers: pd.DataFrame) -> dict[str, Score]:
        scored = ScoredExams(data, rows, answers)
        opinions = dict(zip(rows, table_opinions(answers, ensemble.spec).values(), strict=True))
        headline = {name: estimate(metric, scored.groups) for name, metric in self.metrics(data, opinions).items()}
        known = [name for name in ensemble.spec["exam_labels"] if data.labels[name].notna().any()]
        return headline | scored.scores(known)

    def recalibrate(self, ensemble: Ensemble, data: Exams, rows: np.ndarray, outputs: pd.DataFrame) -> dict[str, Any]:
        exams, slices = zip(*outputs["opinion"], strict=True)
        present = data.slices["label"].to_numpy()[data.slices_of(rows), None]
        for_exams = fit_each(np.array(exams), data.labels.to_numpy(float)[rows])
        return {"calibration": {"exam": for_exams, "slices": fit_each(np.concatenate(slices)[:, None], present)}}


def _as_scans(inputs: ScanInputs | Sequence[Scan]) -> list[Scan]:
    given: list[Any] = [inputs] if isinstance(inputs, str | Path) else list(inputs)
    return given if given and isinstance(given[0], Scan) else find_scans(given)


def _require_same_kind(scans: Sequence[Scan], spec: Spec) -> None:
    """Windowed pictures and Hounsfield units are different scales; a model would answer, but wrongly."""
    kinds = {True: "DICOM slices", False: "windowed pictures (PNG or JPEG)"}
    for scan in scans:
        if scan.dicom != spec["dicom"]:
            raise DataError(f"This model learnt from {kinds[spec['dicom']]}, but {scan.id} holds {kinds[scan.dicom]}.")
