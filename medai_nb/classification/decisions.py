"""All that is learnt after the networks, and the one honest way to score it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.classification.ensemble import OutOfFold
from medai_nb.evaluation.cross_fit import cross_fit
from medai_nb.evaluation.intervals import Metric, Score, bootstrap

Fitted = Mapping[str, Any]  # plain data: it becomes ensemble.json


@dataclass(frozen=True)
class Decisions:
    """A notebook's three functions. Its scores, its predictor and `medai evaluate` all go through them."""

    fit: Callable[[OutOfFold, Fitted], dict[str, Any]]  # weights, calibration and thresholds, from what is given
    conclude: Callable[[Mapping[str, np.ndarray], Fitted], pd.DataFrame]  # members' probabilities to users' columns
    measure: Callable[[np.ndarray, pd.DataFrame, Fitted], dict[str, Metric]]  # from the truth and those columns

    def cross_fit(self, oof: OutOfFold, **given: Any) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Each row's conclusion from choices that never saw its patient, and the choices made on all rows."""
        return cross_fit(
            lambda places: given | self.fit(oof[places], given),
            lambda fitted, places: self.conclude(oof[places].members, fitted),
            oof.groups,
        )

    def scores(self, oof: OutOfFold, conclusions: pd.DataFrame, fitted: Fitted) -> dict[str, Score]:
        measures = self.measure(oof.truth, conclusions, fitted)
        return {name: bootstrap(metric, oof.groups) for name, metric in measures.items()}
