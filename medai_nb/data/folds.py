"""Folds that never split a patient."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from medai_nb.errors import DataError, first_few


def link_groups(*keys: Sequence[object] | np.ndarray) -> np.ndarray:
    """Number the cases so that two which share a value of any key, directly or through others, share a number.

    An empty string links nothing. The numbers say nothing about the values, so they are safe to save.
    """
    n_cases = len(keys[0])
    cases = pd.Series(np.arange(n_cases))
    links = []
    for key in map(np.asarray, keys):
        first_alike = cases.groupby(key).transform("first").to_numpy()
        links.append(np.where(key.astype(str) == "", cases, first_alike))
    return connect(n_cases, np.tile(cases, len(keys)), np.concatenate(links))


def connect(n_cases: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the cases so that `first[i]` and `second[i]` always share a number."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(first)), (first, second)), shape=(n_cases, n_cases)))[1]


def make_folds(groups: np.ndarray, strata: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """The fold of each case: groups stay whole, and each stratum is spread as evenly as that allows."""
    from sklearn.model_selection import StratifiedGroupKFold

    n_groups = len(set(groups))
    if n_groups < n_folds:
        raise DataError(f"{n_folds} folds need {n_folds} patients, but the data have {n_groups}. Lower n_folds.")
    strata = pd.factorize(strata)[0]
    if np.bincount(strata).max() < n_folds:
        strata = np.zeros_like(strata)
    folds = np.empty(len(groups), int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = StratifiedGroupKFold(n_folds, shuffle=True, random_state=seed).split(strata, strata, groups)
        for fold, (_, valid) in enumerate(splits):
            folds[valid] = fold
    if len(set(folds)) < n_folds:
        raise DataError(f"The {n_groups} patients cannot fill {n_folds} folds evenly. Lower n_folds.")
    return folds


def folds_from_column(cases: pd.DataFrame) -> np.ndarray:
    """The user's own split: its distinct values, in order, become folds 0, 1, 2 and so on."""
    split = cases["split"].str.casefold()
    numbers = pd.to_numeric(split.str.replace(",", "."), errors="coerce")
    folds = pd.factorize(numbers if numbers.notna().all() else split, sort=True)[0]
    if folds.max() == 0:
        raise DataError("fold_column holds a single value, so nothing is left to train on.")
    torn = pd.Series(folds).groupby(cases["group"].to_numpy()).transform("nunique").to_numpy() > 1
    if torn.any():
        raise DataError(
            f"fold_column puts one patient, or copies of one image, into several folds: {first_few(cases['id'][torn])}."
        )
    return folds
