"""Radiographs and their boxes, for `medai evaluate`."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.commands.trials import Renames
from medai_nb.data.box_text import STUDY_CLASSES, parse_opacities, rescale
from medai_nb.data.digests import file_digest
from medai_nb.data.folds import link_groups
from medai_nb.data.joined import look_up
from medai_nb.data.layouts import siim_covid
from medai_nb.evaluation.box_scores import class_metrics
from medai_nb.evaluation.calibration import fit_classes, fit_each
from medai_nb.evaluation.intervals import Score, bootstrap
from medai_nb.inference import readings
from medai_nb.inference.readings import CLASS_PROBABILITIES, Verdict
from medai_nb.threads import thread_map


class RadiographTrial:
    notebook = "siim_covid"

    def __init__(self, model: Any, settings: Any, table: str, renames: Renames):
        self.model, self.folder = model, settings.data_path
        rows, boxes_of = siim_covid.list_train(self.folder, settings, renames)
        self.notes = [f"Left out as unread: {rows['unread'].sum():,} images."] * bool(rows["unread"].any())
        rows = rows[~rows["unread"]].reset_index(drop=True)
        digests = list(thread_map(file_digest, map(Path, rows["path"])))
        self.cases = rows.assign(digest=digests, group=link_groups(rows["study"], rows["patient"], digests))
        self.truth = [boxes_of[name] for name in rows["id"]]

    def column(self, name: str) -> np.ndarray:
        return look_up(self.folder, name, self.cases["id"], self.cases["study"])

    def varied(self, rows: np.ndarray) -> bool:
        return self.cases["label"][rows].nunique() > 1

    def predict(self, rows: np.ndarray) -> pd.DataFrame:
        verdicts = chain.from_iterable(own for _, own in self.model.verdicts(self.cases.iloc[rows]))
        return pd.Series(list(verdicts)).to_frame("verdict")

    def fit(self, rows: np.ndarray, raw: pd.DataFrame) -> dict[str, Any]:
        clear, verdicts = np.array([[len(self.truth[row]) == 0] for row in rows], float), list(raw["verdict"])
        calibration = {"none": fit_each(np.array([[verdict.none] for verdict in verdicts]), clear)}
        if verdicts[0].classes is not None:
            classes = np.array([verdict.classes for verdict in verdicts])
            calibration["classes"] = fit_classes(classes, self.cases["label"].to_numpy()[rows])
        return {"calibration": calibration}

    def finish(self, raw: pd.DataFrame, fitted: Mapping[str, Any]) -> pd.DataFrame:
        return pd.Series([readings.calibrated(one, fitted.get("calibration")) for one in raw["verdict"]]).to_frame(
            "verdict"
        )

    def recall(self, oof: pd.DataFrame) -> pd.DataFrame:
        oof = oof.merge(self.cases[["id", "width", "height"]], on="id")
        classes = oof[CLASS_PROBABILITIES].to_numpy(float) if f"p_{STUDY_CLASSES[0]}" in oof else [None] * len(oof)
        boxes = [rescale(parse_opacities(row.opacities), 1 / row.width, 1 / row.height) for row in oof.itertuples()]
        verdicts = list(map(Verdict, boxes, oof["p_none"], classes, boxes, oof["p_none"]))
        return pd.Series(verdicts, oof["id"]).to_frame("verdict")

    def scores(self, rows: np.ndarray, answers: pd.DataFrame) -> dict[str, Score]:
        cases = self.cases.iloc[rows]
        measures = class_metrics(cases, [self.truth[row] for row in rows], list(answers["verdict"]))
        return {name: bootstrap(metric, cases["group"].to_numpy()) for name, metric in measures.items()}
