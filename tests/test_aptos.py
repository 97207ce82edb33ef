"""The ideas that the retinopathy notebook exports."""

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import take_step
from sklearn.metrics import cohen_kappa_score

from medai_nb import aptos
from medai_nb.evaluation.out_of_fold import OutOfFold, blend
from medai_nb.presets.aptos import PRESETS

grades = st.lists(st.integers(0, 4), min_size=1, max_size=40)


@pytest.fixture(scope="module")
def retina():
    return skimage.data.retina()


def test_the_margin_goes_and_the_shape_stays():
    image = np.full((300, 500, 3), 5, np.uint8)
    image[100:200, 250:450] = 200, 100, 50
    framed = aptos.preprocess(image, "none", 64)
    assert (framed[16:48] == (200, 100, 50)).all()
    assert not framed[:16].any() and not framed[48:].any()


@pytest.mark.parametrize("method", ["none", "blur", "clahe", "clahe_l"])
@pytest.mark.parametrize("image", [np.zeros((30, 50, 3), np.uint8), np.full((1, 700, 3), 99, np.uint8)])
def test_odd_images_still_give_a_square(method, image):
    result = aptos.preprocess(image, method, 96)
    assert (result.shape, result.dtype) == ((96, 96, 3), np.uint8)


def test_the_quick_blur_is_the_published_one(retina):
    square = aptos.preprocess(retina, "none", 512)
    expected = cv2.addWeighted(square, 4, cv2.GaussianBlur(square, (0, 0), 10), -4, 128)
    assert np.abs(aptos.preprocess(retina, "blur", 512).astype(int) - expected).mean() < 1.5


def test_clahe_treats_channels_alone_and_clahe_l_keeps_the_colour(retina):
    plain, each, lightness = (aptos.preprocess(retina, method, 256) for method in ("none", "clahe", "clahe_l"))
    np.testing.assert_array_equal(each[..., 1], cv2.createCLAHE(2, (8, 8)).apply(plain[..., 1].copy()))
    change = np.abs(skimage.color.rgb2lab(lightness) - skimage.color.rgb2lab(plain))[64:192, 64:192].mean((0, 1))
    assert change[0] > 2 > change[1:].max()


def test_wrong_input_is_refused(retina):
    with pytest.raises(ValueError, match="Did you mean 'clahe'"):
        aptos.preprocess(retina, "clache", 64)
    with pytest.raises(ValueError, match="uint8"):
        aptos.preprocess(retina / 255, "none", 64)
    for bad in (5, -1, 1.5, np.nan):
        with pytest.raises(ValueError, match="0 to 4"):
            aptos.encode_ordinal([0, bad])


@given(grades)
def test_decoding_undoes_encoding(values):
    codes = aptos.encode_ordinal(values)
    assert codes.sum(1).tolist() == values
    np.testing.assert_array_equal(aptos.grade_probabilities(codes), np.eye(5)[values])


def test_answers_out_of_order_are_clamped():
    np.testing.assert_allclose(aptos.grade_probabilities([[0.6, 0.8, 0.3, 0.1]]), np.array([[4, 0, 5, 2, 1]]) / 12)


@given(grades, st.integers(0, 1000))
def test_kappa_is_scikit_learn_s_over_all_five_grades(values, seed):
    truth, predicted = [0, 4, *values], np.random.default_rng(seed).choice([0, 1, 4], len(values) + 2)
    expected = cohen_kappa_score(truth, predicted, labels=range(5), weights="quadratic")
    assert aptos.quadratic_kappa(truth, predicted) == pytest.approx(expected)


def test_thresholds_find_a_planted_shift():
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=3000)
    cuts = aptos.fit_thresholds(0.6 * truth + 1 + rng.normal(0, 0.12, 3000), truth)
    assert cuts == pytest.approx([1.3, 1.9, 2.5, 3.1], abs=0.1)


def test_a_useless_member_is_left_out_and_two_good_ones_are_kept():
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=400)
    members = {name: 0.7 * np.eye(5)[truth] + 0.3 * rng.dirichlet([0.2] * 5, 400) for name in "ab"}
    oof = OutOfFold(np.arange(400), truth, np.arange(400), members | {"noise": rng.dirichlet([0.2] * 5, 400)})
    assert aptos.select_members(oof) == {"a": 1, "b": 1, "noise": 0}
    fitted = aptos.fit_decisions(oof, {"sensitivity": 0.8})
    table = aptos.decide(blend(oof.members, fitted["weights"]), fitted)
    assert table["refer"][truth >= 2].mean() == pytest.approx(0.8, abs=0.01)
    np.testing.assert_allclose(table[["p_2", "p_3", "p_4"]].sum(axis=1), table["referable"])


def test_a_row_is_blended_from_the_members_that_have_it():
    members = {"a": np.array([[1, 0], [np.nan, np.nan]]), "b": np.array([[0.0, 1], [0, 1]])}
    np.testing.assert_allclose(blend(members, {"a": 3, "b": 1}), [[0.75, 0.25], [0, 1]])


@pytest.mark.parametrize("arch", ["resnet34.a1_in1k", "tf_efficientnet_b6.ns_jft_in1k"])
def test_the_writeup_grid_is_the_published_one_and_takes_a_step(arch):
    members = [member for member in PRESETS["writeup"] if member.arch == arch and member.labels == "ordinal"]
    assert [(m.preprocess, m.head_epochs, m.epochs) for m in members] == [
        (name, 10, 20) for name in aptos.PREPROCESSORS
    ]
    model = aptos.Retinopathy().build(members[0].model_dump(exclude={"pretrained"}) | {"n_outputs": 4})
    take_step(model, lambda model: model(255 * torch.rand(2, 3, 64, 64)))
