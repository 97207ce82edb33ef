from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from medai_nb import your_data
from medai_nb.evaluation import calibration, metrics
from medai_nb.evaluation.cross_fit import CrossFit
from medai_nb.evaluation.intervals import Score, estimate, scores_as_json
from medai_nb.evaluation.out_of_fold import OutOfFold
from medai_nb.report.page import Section, render_report

seeds = st.integers(0, 10_000)


@given(seeds)
def test_auc_agrees_with_scikit_learn_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    truth, scores, counts = np.r_[0, 1, rng.integers(2, size=30)], rng.integers(6, size=32), rng.uniform(0.1, 3, 32)
    assert metrics.auc(truth, scores)(counts) == pytest.approx(roc_auc_score(truth, scores, sample_weight=counts))


def test_the_interval_counts_patients_and_not_images():
    per_patient = np.random.default_rng(0).normal(size=100)
    score = estimate(metrics.mean_loss(10 + per_patient.repeat(20)), np.arange(100).repeat(20))
    assert score.high - score.low == pytest.approx(2 * 1.96 * per_patient.std() / 10, rel=0.1)


def test_an_undefined_score_is_null():
    score = estimate(metrics.auc(np.ones(4), np.arange(4)), np.arange(4))
    assert scores_as_json({"auc": score}) == {"auc": {"value": None, "low": None, "high": None}}


@given(seeds)
def test_cross_fitting_never_applies_a_fit_to_a_patient_that_it_saw(seed):
    groups = np.random.default_rng(seed).integers(15, size=40)

    def apply(seen, places):
        return pd.DataFrame({"place": places, "leaked": [group in seen for group in groups[places]]})

    fits = CrossFit(lambda places: set(groups[places]), groups, groups % 3)
    table, final = fits.held_out(apply), fits.final
    assert table["place"].tolist() == list(range(40))
    assert not table["leaked"].any()
    assert final == set(groups)


def test_calibration_recovers_a_planted_distortion():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (8000, 3))
    truth = rng.random(logits.shape) < expit(logits)
    fitted = calibration.fit_each(expit(2 * logits + 1), truth)
    assert [fitted["slope"], *fitted["offsets"]] == pytest.approx([0.5, -0.5, -0.5, -0.5], abs=0.08)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert calibration.fit_classes(softmax(logits / 2, axis=1), labels)["slope"] == pytest.approx(2, abs=0.1)


@given(seeds, st.floats(0.05, 1))
def test_the_operating_point_is_the_highest_that_reaches_the_sensitivity(seed, wanted):
    rng = np.random.default_rng(seed)
    truth, scores = np.r_[1, rng.integers(2, size=30)], rng.random(31)
    threshold = calibration.threshold_at(wanted, truth, scores)
    assert (scores[truth == 1] >= threshold).mean() >= wanted - 1e-9 > (scores[truth == 1] > threshold).mean() - 1e-9


def test_users_text_stays_text_in_the_report():
    hostile = "<script>alert(1)</script>"
    identity = {"preset": "fast", "seed": 0}
    config = {"kind": "aptos", "demo": False, "versions": {}, "identity": identity}
    section = Section(hostile, hostile, table=pd.DataFrame({hostile: [hostile]}))
    page = render_report(
        config,
        [SimpleNamespace(fold=0, settings={"name": "a", "arch": hostile})],
        [hostile],
        [hostile],
        {hostile: Score(1, 0, 1)},
        [section],
    )
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 8


@pytest.mark.parametrize(("hits", "cases"), [(1, 1), (0, 7), (20, 20), (12, 30), (150, 400)])
def test_a_proportion_has_wilson_s_interval(hits, cases):
    score = estimate(metrics.proportion(np.arange(cases) < hits), np.arange(cases))
    assert score[1:] == pytest.approx(tuple(binomtest(hits, cases).proportion_ci(method="wilson")), abs=1e-6)


def test_ten_alike_images_of_a_patient_are_worth_one():
    for hits in (np.arange(40) < 25, np.ones(40, bool)):
        many = estimate(metrics.proportion(hits.repeat(10)), np.arange(40).repeat(10))
        assert many == pytest.approx(estimate(metrics.proportion(hits), np.arange(40)))


def test_a_flawless_auc_is_not_certain_and_one_positive_is_too_few():
    ranks = np.arange(30)
    assert 0.6 < estimate(metrics.auc(ranks >= 25, ranks), ranks).low < 0.9
    assert str(estimate(metrics.auc(ranks >= 29, ranks), ranks)) == "too few cases"


@given(seeds)
def test_the_reported_auc_is_that_of_the_delivered_model(seed):
    rng = np.random.default_rng(seed)
    truth, risk = np.r_[0, 1, rng.integers(2, size=48)], rng.uniform(0.49, 0.51, 50)
    oof = OutOfFold(np.arange(50), truth, np.arange(50), {"only": np.c_[1 - risk, risk]})
    table, fitted = your_data.YourData().cross_fit(
        oof, task="classes", classes=["0", "1"], positive="1", sensitivity=0.9
    )
    assert your_data.measure(truth, table, fitted)["auc"](np.ones(50)) == pytest.approx(roc_auc_score(truth, risk))


def test_ranks_come_from_the_fit_that_never_saw_the_row():
    """Each fit knows its own rows by heart, and has a scale of its own."""
    truth, noise = np.arange(400) % 2, np.random.default_rng(0).random(400)
    fits = CrossFit(lambda places: places, np.arange(400), truth)
    ranked = fits.ranked(lambda known: (noise + np.isin(range(400), known) * (truth - 0.5) + known.sum())[:, None])
    assert roc_auc_score(truth, ranked) == pytest.approx(roc_auc_score(truth, noise), abs=0.01)


def test_one_patient_with_all_the_loss_does_not_make_its_interval_absurd():
    losses = np.r_[0.3, np.random.default_rng(0).uniform(1e-5, 1e-3, 29)]
    score = estimate(metrics.mean_loss(losses), np.arange(30))
    assert score.low < losses.mean() < score.high <= 0.3
