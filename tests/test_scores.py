import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

from medai_nb.evaluation import calibration, metrics
from medai_nb.evaluation.cross_fit import cross_fit
from medai_nb.evaluation.intervals import Score, bootstrap, scores_as_json
from medai_nb.evaluation.report import Section, render_report

seeds = st.integers(0, 10_000)


@given(seeds)
def test_auc_agrees_with_scikit_learn_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    truth, scores, counts = np.r_[0, 1, rng.integers(2, size=30)], rng.integers(6, size=32), rng.uniform(0.1, 3, 32)
    assert metrics.auc(truth, scores)(counts) == pytest.approx(roc_auc_score(truth, scores, sample_weight=counts))


def test_the_interval_counts_patients_and_not_images():
    per_patient = np.random.default_rng(0).normal(size=100)
    score = bootstrap(metrics.mean(per_patient.repeat(20)), np.arange(100).repeat(20))
    assert score.high - score.low == pytest.approx(2 * 1.96 * per_patient.std() / 10, rel=0.1)


def test_an_undefined_score_is_null():
    score = bootstrap(metrics.auc(np.ones(4), np.arange(4)), np.arange(4))
    assert scores_as_json({"auc": score}) == {"auc": {"value": None, "low": None, "high": None}}


@given(seeds)
def test_cross_fitting_never_applies_a_fit_to_a_patient_that_it_saw(seed):
    groups = np.random.default_rng(seed).integers(15, size=40)

    def apply(seen, places):
        return pd.DataFrame({"place": places, "leaked": [group in seen for group in groups[places]]})

    table, final = cross_fit(lambda places: set(groups[places]), apply, groups)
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
    identity = {"preset": "fast", "seed": 0, "members": {"a": {"name": "a", "arch": hostile}}}
    config = {"kind": "aptos", "demo": False, "versions": {}, "identity": identity}
    section = Section(hostile, hostile, table=pd.DataFrame({hostile: [hostile]}))
    page = render_report(config, [0], [hostile], {hostile: Score(1, 0, 1)}, [section])
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 7
