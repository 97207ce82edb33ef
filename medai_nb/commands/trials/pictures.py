"""Single images and their classes, grades or findings, for `medai evaluate`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.classification.ensemble import OutOfFold, blend
from medai_nb.classification.predictor import ImagePredictor, over_frames
from medai_nb.commands.trials import Renames
from medai_nb.data.folds import link_groups
from medai_nb.data.frames import read_headers
from medai_nb.data.labels import from_lists, numbered, tidy
from medai_nb.data.layouts.labelled import list_labelled
from medai_nb.data.patients import without_placeholder
from medai_nb.errors import DataError, first_few
from medai_nb.evaluation import metrics
from medai_nb.evaluation.intervals import Score, bootstrap


def _renamed(names: pd.Series, renames: Renames) -> pd.Series:
    ours = {theirs.casefold(): name for theirs, name in renames.items()}
    return tidy(names).map(lambda name: ours.get(name.casefold(), name))


class PictureTrial:
    notebook = "your_data"

    def __init__(self, model: ImagePredictor, settings: Any, table: str, renames: Renames):
        self.model, self.renames, fitted = model, renames, model.run.ensemble
        multilabel = fitted.get("task") == "multilabel"
        settings = settings.model_copy(update={"task": "multilabel" if multilabel else "classes"})
        self.listing = list_labelled(settings.data_path, settings, table or settings.table, model.label_columns)
        self.truth, self.notes = self._findings() if multilabel else self._classes(), self.listing.choices
        rows = self.listing.rows.reset_index(drop=True)
        headers = pd.DataFrame(read_headers(list(rows["path"])))
        groups = link_groups(rows["patient"], headers["digest"], without_placeholder(headers["tag"]))
        self.cases, self.grouped_by = rows.assign(digest=headers["digest"], group=groups), set[str]()

    def column(self, name: str) -> np.ndarray:
        table, column = self.listing.columns.named(name, "--by")
        self.grouped_by.add(column)
        return table.frame[column].to_numpy()

    def varied(self, rows: np.ndarray) -> bool:
        return len(np.unique(np.nan_to_num(self.truth[rows]), axis=0)) > 1

    def predict(self, rows: np.ndarray) -> pd.DataFrame:
        metadata, weights = self._metadata().iloc[rows], self.model.run.ensemble["weights"]

        def blended(frames: list[np.ndarray], part: slice) -> np.ndarray:
            return blend(self.model.member_probabilities(frames, metadata.iloc[part]), weights)

        return pd.DataFrame(
            np.concatenate(list(over_frames(blended, self.model.read_frame, list(self.cases["path"][rows]))))
        )

    def fit(self, rows: np.ndarray, raw: pd.DataFrame) -> dict[str, Any]:
        fitted = self.model.run.ensemble
        seen = OutOfFold(rows, self.truth[rows], self.cases["group"].to_numpy()[rows], {"blend": raw.to_numpy()})
        return self.model.decisions.fit(seen, fitted | {"offsets": True}) | {"weights": fitted["weights"]}

    def finish(self, raw: pd.DataFrame, fitted: Mapping[str, Any]) -> pd.DataFrame:
        return self.model.decisions.conclude({"blend": raw.to_numpy()}, {**fitted, "weights": {"blend": 1.0}})

    def recall(self, oof: pd.DataFrame) -> pd.DataFrame:
        as_given = self.finish(pd.DataFrame(np.full((1, len(self.model.classes)), 0.5)), self.model.run.ensemble)
        return oof.set_index("id")[list(as_given)].astype(as_given.dtypes)

    def scores(self, rows: np.ndarray, answers: pd.DataFrame) -> dict[str, Score]:
        truth = self.truth[rows]
        measures = self.model.decisions.measure(truth, answers, self.model.run.ensemble)
        if "accuracy" in measures:  # the score that recalibrating improves
            chances = answers[[f"p_{name}" for name in self.model.classes]].to_numpy()
            measures["log_loss"] = metrics.class_log_loss(truth, chances)
        return {name: bootstrap(metric, self.cases["group"].to_numpy()[rows]) for name, metric in measures.items()}

    def _classes(self) -> np.ndarray:
        table, heading = self.listing.labels[0]
        names = table.frame[heading]
        if len(self.listing.labels) > 1:
            one_hot = self.listing.read_labels("classes")
            names = pd.Series(np.array(one_hot.classes)[one_hot.truth], names.index)
        try:
            return numbered(_renamed(names, self.renames), self.model.classes, heading, self.model.spellings)
        except DataError as error:
            raise DataError(f"{table.path}: {error} Map their names to ours with --rename THEIRS=OURS.") from None

    def _findings(self) -> np.ndarray:
        """A finding that these data do not have is unknown, rather than absent."""
        (table, heading), *others = self.listing.labels
        if others or not table.frame[heading].str.fullmatch(r"[01]?(\.0)?").all():
            labels = self.listing.read_labels("multilabel") if others else from_lists(table.frame[heading])
            theirs = pd.DataFrame(labels.truth, columns=labels.classes)
        else:
            theirs = pd.DataFrame({heading: table.flags(heading, allow_empty=True)})
        names = _renamed(pd.Series(theirs.columns), self.renames).str.casefold().to_numpy()
        ours = theirs.T.groupby(names).max().T.reindex(columns=[name.casefold() for name in self.model.classes])
        if ours.isna().all(axis=None):
            raise DataError(
                f"None of {first_few(theirs)} is among the run's findings, {first_few(self.model.classes)}. "
                "Map their names to ours with --rename THEIRS=OURS."
            )
        return ours.to_numpy(float)

    def _metadata(self) -> pd.DataFrame:
        columns = {name: table.frame[name].to_numpy() for table, name in reversed(self.listing.columns.columns)}
        table = pd.DataFrame(columns).rename(columns=dict(self.renames))
        try:
            return self.model.clean_metadata(table)
        except DataError:  # --by site means the hospital, where the model would look for a body site
            return self.model.clean_metadata(table.drop(columns=list(self.grouped_by), errors="ignore"))
