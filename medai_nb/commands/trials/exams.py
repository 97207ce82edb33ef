"""CT exams and their slices, for `medai evaluate`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.commands.trials import Renames
from medai_nb.data.joined import look_up
from medai_nb.data.layouts import ct
from medai_nb.evaluation.calibration import fit_each
from medai_nb.evaluation.exam_scores import ScoredExams
from medai_nb.evaluation.intervals import Score, bootstrap
from medai_nb.inference.exams import opinion_table, table_opinions


class ExamTrial:
    notebook = "rsna_pe"

    def __init__(self, model: Any, settings: Any, table: str, renames: Renames):
        self.model, self.folder, spec = model, settings.data_path, model.spec
        settings = settings.model_copy(update={"slice_table": table or settings.slice_table})
        names = spec["exam_labels"] if spec["rules"] else ["indeterminate"]
        data = ct.read_labelled_exams(self.folder, settings, names, usual_label=spec["slice_label"])
        labels = data.labels.rename(columns=dict(renames))
        self.known = [name for name in spec["exam_labels"] if name in labels]
        labels, competition = labels.reindex(columns=spec["exam_labels"]), data.competition and spec["rules"]
        self.data = replace(data, labels=labels, slice_label=spec["slice_label"], competition=competition)
        self.cases, self.notes = data.cases, data.notes[:10]

    def column(self, name: str) -> np.ndarray:
        return look_up(self.folder, name, self.cases["id"])

    def varied(self, rows: np.ndarray) -> bool:
        return self.data.slices["label"][self.data.slices_of(rows)].nunique() > 1

    def predict(self, rows: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"opinion": list(self.model.opinions([self.data.scan(row) for row in rows]))})

    def fit(self, rows: np.ndarray, raw: pd.DataFrame) -> dict[str, Any]:
        exams, slices = zip(*raw["opinion"], strict=True)
        present = self.data.slices["label"].to_numpy()[self.data.slices_of(rows), None]
        for_exams = fit_each(np.array(exams), self.data.labels.to_numpy(float)[rows])
        return {"calibration": {"exam": for_exams, "slices": fit_each(np.concatenate(slices)[:, None], present)}}

    def finish(self, raw: pd.DataFrame, fitted: Mapping[str, Any]) -> pd.DataFrame:
        return pd.DataFrame({"opinion": [self.model.finish(opinion, fitted) for opinion in raw["opinion"]]})

    def recall(self, oof: pd.DataFrame) -> pd.DataFrame:
        return pd.Series(table_opinions(oof, self.model.spec)).to_frame("opinion")

    def scores(self, rows: np.ndarray, answers: pd.DataFrame) -> dict[str, Score]:
        from medai_nb.rsna_pe import log_loss  # here, since it loads torch

        scored = ScoredExams(
            self.data, rows, opinion_table(map(self.data.scan, rows), answers["opinion"], self.model.spec)
        )
        loss = log_loss(self.data, dict(zip(rows, answers["opinion"], strict=True)))
        return {"log_loss": bootstrap(loss, scored.groups)} | scored.scores(self.known)
