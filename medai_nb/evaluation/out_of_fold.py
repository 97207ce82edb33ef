"""The members' out-of-fold probabilities side by side, and their weighted mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from medai_nb.data.dataset import Images
from medai_nb.evaluation.metrics import chance_of_truth
from medai_nb.models.saved import SavedMember

LEAST_SHARE = 0.1  # of an equal weight


def blend(probabilities: Mapping[str, np.ndarray], weights: Mapping[str, float] | None = None) -> np.ndarray:
    """The weighted mean of the members that have a row (NaN marks those that do not); equal weights by default."""
    stacked = np.stack(list(probabilities.values()))
    given = np.array([1.0 if weights is None else weights.get(name, 0.0) for name in probabilities])
    present = ~np.isnan(stacked[..., :1])
    shares = given[:, None, None] * present
    shares = np.where(shares.sum(0) > 0, shares, present)  # a fold that has only left-out members uses those
    return (np.nan_to_num(stacked) * shares).sum(0) / shares.sum(0)


def by_member(members: Sequence[SavedMember]) -> dict[str, pd.DataFrame]:
    """Each member's saved probabilities, by id, from all of its folds."""
    tables: dict[str, list[pd.DataFrame]] = {}
    for member in members:
        tables.setdefault(member.name, []).append(member.oof.set_index("id").filter(regex="^p_"))
    return {name: pd.concat(parts) for name, parts in tables.items()}


@dataclass(frozen=True)
class OutOfFold:
    """The scored rows of the finished folds. Each member's array is NaN on folds that it was not trained for.

    `truth` is a class number or a value per row or, with several findings per image, a 0/1 column for each.
    """

    rows: np.ndarray
    truth: np.ndarray
    groups: np.ndarray
    members: dict[str, np.ndarray]

    @classmethod
    def gather(cls, members: Sequence[SavedMember], data: Images) -> "OutOfFold":
        joined = by_member(members)
        rows = np.flatnonzero(data.cases["id"].isin(pd.concat(joined.values()).index))
        ids = data.cases["id"].iloc[rows]
        return cls.of(data, rows, {name: table.reindex(ids).to_numpy(float) for name, table in joined.items()})

    @classmethod
    def of(cls, data: Images, rows: np.ndarray, members: dict[str, np.ndarray]) -> "OutOfFold":
        return cls(rows, data.truth[rows], data.cases["group"].to_numpy()[rows], members)

    @property
    def has_classes(self) -> bool:
        return self.truth.ndim == 1 and self.truth.dtype.kind == "i"

    @property
    def strata(self) -> np.ndarray:
        """A number per row, by which a split of the rows is kept even."""
        return self.truth if self.truth.ndim == 1 else np.nansum(self.truth, axis=1)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: np.ndarray) -> "OutOfFold":
        members = {name: probabilities[places] for name, probabilities in self.members.items()}
        return OutOfFold(self.rows[places], self.truth[places], self.groups[places], members)

    def only(self, *names: str) -> "OutOfFold":
        return replace(self, members={name: self.members[name] for name in names})

    @property
    def complete(self) -> list[str]:
        """The members that have every row, and can therefore be compared."""
        return [name for name, probabilities in self.members.items() if not np.isnan(probabilities).any()]

    def table(self, data: Images, fold_of: np.ndarray, answers: pd.DataFrame) -> pd.DataFrame:
        """oof.csv: id, fold and true label, then the columns that `predict` gives."""
        known = {"id": data.cases["id"].to_numpy()[self.rows], "fold": fold_of[self.rows]}
        return pd.DataFrame(known | {"label": data.names[self.rows]}).join(answers)


def fit_weights(oof: OutOfFold) -> dict[str, float]:
    """Weights that sum to 1 and make the blend's log loss least. Equal, if members cannot be compared row by row.

    A member that earns next to nothing gets none, and so is not run at prediction.
    """
    weights = np.full(len(oof.members), 1 / len(oof.members))
    if len(oof.complete) == len(oof.members):
        right = np.array([chance_of_truth(member, oof.truth) for member in oof.members.values()]) + 1e-9
        for _ in range(200):
            # Expectation maximisation: each row credits the members that gave its true class the most.
            # One imagined row for each member keeps the weights near equal when there are few real ones.
            credit = weights * (right / (weights @ right)).sum(1) + 1
            weights = credit / credit.sum()
        weights[weights < LEAST_SHARE / len(weights)] = 0
        weights /= weights.sum()
    return dict(zip(oof.members, weights.tolist(), strict=True))
