"""Labelled data lined up with a loaded run, for each of the three shapes that a prediction can have."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd

from medai_nb.evaluation.intervals import Score

Renames = Mapping[str, str]  # from the data's names of labels and columns to the run's


class Trial(Protocol):
    """`cases` has id, digest and group. `rows` number the cases. Answers, raw or final, have a row per case."""

    cases: pd.DataFrame
    notes: list[str]

    def column(self, name: str) -> np.ndarray: ...
    def varied(self, rows: np.ndarray) -> bool: ...
    def predict(self, rows: np.ndarray) -> pd.DataFrame: ...
    def fit(self, rows: np.ndarray, raw: pd.DataFrame) -> dict[str, Any]: ...
    def finish(self, raw: pd.DataFrame, fitted: Mapping[str, Any]) -> pd.DataFrame: ...
    def recall(self, oof: pd.DataFrame) -> pd.DataFrame: ...  # final answers by id
    def scores(self, rows: np.ndarray, answers: pd.DataFrame) -> dict[str, Score]: ...
