import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medai_nb.data.groups import link_groups
from medai_nb.data.splits import make_folds, own_folds
from medai_nb.errors import DataError


@given(st.integers(0, 10_000), st.integers(2, 5))
def test_no_patient_is_split_and_no_fold_is_empty(seed, n_folds):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(20), rng.integers(1, 5, 20))
    folds = make_folds(groups, rng.integers(3, size=len(groups)), n_folds, seed)
    assert (pd.Series(folds).groupby(groups).nunique() == 1).all()
    assert set(folds) == set(range(n_folds))


def test_a_rare_class_is_spread_evenly():
    strata = np.r_[np.ones(10), np.zeros(90)]
    assert np.bincount(make_folds(np.arange(100), strata, 5, 0)[:10]).tolist() == [2] * 5


def test_links_are_followed_through_other_cases_but_not_through_blanks():
    groups = link_groups(["a", "a", "b", "", ""], ["1", "2", "2", "3", "4"])
    assert groups.tolist() == [0, 0, 0, 1, 2]


def test_too_few_patients():
    with pytest.raises(DataError, match="5 folds need 5 patients"):
        make_folds(np.array([0, 0, 1, 1, 2, 2]), np.zeros(6), 5, 0)


def test_an_own_split_keeps_numeric_order_and_may_not_tear_a_patient():
    cases = pd.DataFrame({"id": list("abcd"), "group": [0, 1, 2, 3], "split": ["10", "2", "2.0", "1"]})
    assert own_folds(cases).tolist() == [2, 1, 1, 0]
    with pytest.raises(DataError, match="a, b"):
        own_folds(cases.assign(group=[0, 0, 2, 3]))
