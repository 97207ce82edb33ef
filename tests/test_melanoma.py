"""The ideas that the melanoma notebook exports."""

import cv2
import numpy as np
import pandas as pd
import pytest
import skimage.color
import skimage.data
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import take_step
from sklearn.metrics import roc_auc_score

from medai_nb import melanoma
from medai_nb.data.metadata import clean_metadata
from medai_nb.errors import DataError
from medai_nb.presets.melanoma import PRESETS
from medai_nb.training import photometric

SKIN_TYPES = ["", "1", "2", "3", "4", "5", "6"]


@given(st.integers(0, 10_000))
def test_weighted_auc_agrees_with_scikit_learn_s_partial_auc(seed):
    rng = np.random.default_rng(seed)
    truth = np.r_[0, 1, rng.integers(2, size=25)]
    scores = rng.integers(5, size=27) + truth
    # With the classes swapped, sensitivities from 0.6 to 1 are false positive rates up to 0.4.
    standardised = roc_auc_score(1 - truth, -scores, max_fpr=0.4)
    band = 0.08 + (2 * standardised - 1) * (0.4 - 0.08)
    assert melanoma.weighted_auc(truth, scores) == pytest.approx((roc_auc_score(truth, scores) + band) / 1.4)
    assert melanoma.weighted_auc(truth, scores, (0, 0.3, 1), (5, 5)) == pytest.approx(roc_auc_score(truth, scores))


def test_weighted_auc_of_a_perfect_and_a_blind_model():
    assert melanoma.weighted_auc([0, 0, 1], [1, 2, 3]) == pytest.approx(1)
    assert melanoma.weighted_auc([0, 1], [7, 7]) == pytest.approx(0.4143, abs=1e-4)
    assert melanoma.weighted_auc([0, 1], [7, 7], (0, 0.4, 1), (2, 1)) == pytest.approx(0.5857, abs=1e-4)
    with pytest.raises(ValueError, match="both 0 and 1"):
        melanoma.weighted_auc([1, 1], [1, 2])


def test_predictive_values_by_counting():
    # Of 1,000 people, 20 are ill; 19 of those are flagged, and 98 of the 980 others.
    assert melanoma.predictive_values(0.95, 0.9, 0.02) == pytest.approx((19 / 117, 882 / 883))


def test_metadata_in_any_spelling_or_missing():
    typed = pd.DataFrame(
        {"Age_approx": ["70,0", "NA", 0], "Gender": [" M", None, "unknown"], "region": ["BACK", "", None]}
    )
    encoded = melanoma.encode_metadata(clean_metadata(typed))
    assert encoded[0].tolist() == [1, 1, 0, 1, 0, 0, 0, 1, 0, 0]
    assert not encoded[1].any()
    assert encoded[2].any()  # a newborn is not an unknown age
    for wrong, message in (({"age": [200]}, "between 0 and 120"), ({"site": ["torsoo"]}, "Did you mean 'torso'")):
        with pytest.raises(DataError, match=message):
            clean_metadata(pd.DataFrame(wrong))


def test_a_class_without_training_examples_is_never_predicted():
    chances = melanoma.softmax_of_trained(np.array([[0.0, 50, 0]]), {"trained": [True, False, True]})
    fitted = {"classes": ["a", "b", "c"], "calibration": {"slope": 0.1, "offsets": [0, 5, 0]}}
    assert melanoma.calibrate_classes(chances, fitted["calibration"]).tolist() == [[0.5, 0, 0.5]]


@pytest.mark.parametrize(
    ("lab", "skin_type"), [((75, 10, 14), "1"), ((62, 12, 18), "3"), ((45, 14, 20), "5"), ((30, 10, 12), "6")]
)
def test_the_typology_angle_of_a_planted_colour(lab, skin_type):
    portrait = np.zeros((90, 60, 3), np.uint8)
    portrait[25:65, 15:45] = (255 * skimage.color.lab2rgb(np.array(lab, float))).round()
    angle = melanoma.typology_angle(portrait)
    assert angle == pytest.approx(np.degrees(np.arctan((lab[0] - 50) / lab[2])), abs=1.5)
    assert melanoma.skin_type_of(angle) == skin_type


@pytest.mark.parametrize("colour", [(128, 128, 128), (90, 110, 200), (255, 255, 255), (0, 0, 0)])
def test_grey_or_blue_is_no_skin_tone(colour):
    assert melanoma.typology_angle(np.full((9, 9, 3), colour, np.uint8)) is None


def conclusions(melanoma_chance, other_cancer, count=7):
    malignant = melanoma_chance + other_cancer
    row = {"p_melanoma": melanoma_chance, "malignant": malignant, "suspect_melanoma": melanoma_chance > 0.03}
    return pd.DataFrame([row | {"suspect_malignant": malignant > 0.9}] * count)


@given(st.floats(0, 0.5), st.floats(0, 0.5), st.sets(st.sampled_from(SKIN_TYPES[1:])))
def test_skin_tone_never_lowers_the_risk(melanoma_chance, other_cancer, validated):
    order = ["low", "not ruled out", "moderate", "high"]
    levels = [
        order.index(x) for x in melanoma.risk_levels(conclusions(melanoma_chance, other_cancer), SKIN_TYPES, validated)
    ]
    assert min(levels) == levels[1]
    assert melanoma_chance + other_cancer < 0.1 or min(levels) >= 2


@pytest.mark.parametrize(("validated", "low"), [([], ["1", "2"]), (["5"], ["1", "2", "5"]), (list("3456"), SKIN_TYPES)])
def test_low_needs_a_validated_skin_type(validated, low):
    levels = melanoma.risk_levels(conclusions(0.001, 0.001), SKIN_TYPES, validated)
    assert np.array(SKIN_TYPES)[levels == "low"].tolist() == low


def test_a_skin_type_is_validated_by_enough_caught_cancers():
    kinds = np.repeat(["4", "5", "6", ""], [100, 100, 99, 100])
    malignant = np.arange(399) % 4 == 0
    assert melanoma.validated_skin_types(kinds, malignant, flagged=kinds != "5") == ["4"]


def test_batch_clahe_does_what_opencv_s_does():
    grey = cv2.resize(skimage.data.camera(), (1024, 1024)) // 2 + 40  # large, since OpenCV clips to whole pixels
    images = torch.from_numpy(grey).float().expand(1, 3, -1, -1)
    torch.manual_seed(0)
    limit = torch.empty(1).uniform_(1, 4).item()
    torch.manual_seed(0)
    ours = photometric.equalise(images, clip=4, bins=256)[0, 0].numpy()
    assert np.abs(ours - cv2.createCLAHE(limit, (8, 8)).apply(grey)).mean() < 3 < np.abs(ours - grey).mean()


def test_a_change_of_hue_leaves_grey_alone():
    images = torch.full((4, 3, 2, 2), 100.0)
    torch.testing.assert_close(photometric.shift_colour(images, hue_degrees=90, saturation=0.5, value=0), images)


@pytest.mark.parametrize("member", PRESETS["writeup"], ids=lambda member: member.name)
def test_each_writeup_network_takes_a_step(member):
    assert member.views == 1
    model = melanoma.Melanoma().build(member.model_dump(exclude={"pretrained"}) | {"n_outputs": 9})
    take_step(model, lambda model: model(255 * torch.rand(2, 3, 64, 64), torch.rand(2, 10)))


def test_whether_a_fact_was_recorded_says_nothing_about_the_label():
    rng = np.random.default_rng(0)
    ill = rng.random(4000) < 0.5
    sexes = np.where(ill | (rng.random(4000) < 0.3), rng.choice(["female", "male"], 4000), "")
    encoded = melanoma.encode_metadata(
        pd.DataFrame({"sex": sexes, "age": np.where(ill, rng.normal(60, 9, 4000), np.nan)})
    )
    filled = melanoma.fill_blanks(encoded)
    np.testing.assert_allclose(filled[ill].mean(0), filled[~ill].mean(0), atol=0.05)
    np.testing.assert_array_equal(filled[ill], encoded[ill])
