"""The ideas that the food notebook exports."""

import itertools

import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import given
from hypothesis import strategies as st
from lime.lime_image import LimeImageExplainer
from networks import take_step
from scipy.special import expit

from medai_nb import food
from medai_nb.data.resize import squash
from medai_nb.evaluation.out_of_fold import OutOfFold, fit_weights
from medai_nb.explain.lime import mask_block
from medai_nb.presets.food import PRESETS, FoodSettings

PHOTO = squash(skimage.data.astronaut(), 64)
GRID = np.arange(64)[:, None] // 16 * 4 + np.arange(64) // 16


def two_classes(chances):
    return np.c_[1 - chances, chances]


def shown(images):
    """Which of the grid's squares still have their texture."""
    same = (images == PHOTO).all(3)
    return np.stack([same[:, number == GRID].all(1) for number in range(16)], axis=1)


def tangled(images):
    seen = shown(images)
    return two_classes(expit(seen @ np.linspace(-2, 3, 16) + 3 * seen[:, 3] * seen[:, 9] - 8))


@given(st.integers(1, 130), st.integers(0, 100))
def test_every_pair_of_segments_is_balanced_in_a_block(n_segments, seed):
    signs = mask_block(n_segments, np.random.default_rng(seed)) * 2 - 1
    np.testing.assert_array_equal(signs.T @ signs, len(signs) * np.eye(n_segments))
    assert not signs.sum(0).any()


def test_the_weights_are_nearer_lime_s_exact_answer_than_lime_s_own_thousand_samples():
    masks = np.array(list(itertools.product([1, 0], repeat=16)))
    chances = expit(masks @ np.linspace(-2, 3, 16) + 3 * masks[:, 3] * masks[:, 9] - 8)
    root_weights = np.exp(-((1 - np.sqrt(masks.mean(1))) ** 2) / 0.25**2) ** 0.25
    exact = np.linalg.lstsq(np.c_[masks, np.ones(len(masks))] * root_weights[:, None], chances * root_weights)[0][:16]
    stock = LimeImageExplainer(random_state=0).explain_instance(PHOTO, tangled, segmentation_fn=lambda _: GRID)
    ours = food.explain(tangled, PHOTO, label=1, segments=GRID)
    theirs = [weight for _, weight in sorted(stock.local_exp[1])]
    assert np.linalg.norm(ours.weights - exact) < np.linalg.norm(theirs - exact)
    assert not ours.doubts


def test_the_same_seed_gives_the_same_map():
    first, again, other = (food.explain(tangled, PHOTO, 1, seed, segments=GRID).weights for seed in (3, 3, 4))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("grey", [False, True])
def test_a_planted_patch_is_found_in_few_calls_and_deleting_it_beats_random_order(grey):
    image = np.random.default_rng(0).integers(100, 110, (80, 120) if grey else (80, 120, 3), dtype=np.uint8)
    image[10:30, 80:105] = 125
    counted = []

    def predict(images):
        counted.append(len(images))
        return two_classes(expit((images[:, 10:30, 80:105].mean((1, 2, 3)) - 118) / 2))

    found, cause = food.explain(predict, image), np.zeros((80, 120), bool)
    cause[6:34, 76:109] = True
    assert (found.label, found.calls) == (1, sum(counted))
    assert found.calls <= 500
    assert found.share_outside(cause) < 0.2
    at_random = [np.random.default_rng(seed).permutation(len(found.weights)) for seed in range(5)]
    areas = [food.deletion_curve(predict, found, order).mean() for order in (np.argsort(-found.weights), *at_random)]
    assert areas[0] < np.mean(areas[1:]) / 2


def test_noise_and_silence_are_not_passed_off_as_explanations():
    rng = np.random.default_rng(0)
    noise = food.explain(lambda images: two_classes(rng.random(len(images))), PHOTO)
    assert {"poor fit", "unstable"} <= set(noise.doubts)
    assert "Do not trust" in noise.plot().axes[1].get_title()
    assert "no region matters" in food.explain(lambda images: two_classes(np.full(len(images), 0.7)), PHOTO).doubts
    assert "too few segments" in food.explain(tangled, PHOTO, segments=GRID // 8).doubts


def test_logits_are_refused():
    with pytest.raises(ValueError, match="probabilities"):
        food.explain(lambda images: np.full((len(images), 2), 3.0), PHOTO)


def test_a_timm_model_is_explained_as_it_is_and_left_unchanged():
    import timm

    model = timm.create_model("test_resnet", num_classes=3)
    assert food.explain(model, PHOTO, max_calls=40).calls <= 40
    assert model.training


def test_weights_recover_a_planted_mixture():
    rng = np.random.default_rng(0)
    members = {name: rng.dirichlet([0.3] * 5, 4000) for name in "abc"}
    truth = (np.log(0.7 * members["a"] + 0.3 * members["b"]) + rng.gumbel(size=(4000, 5))).argmax(1)
    weights = fit_weights(OutOfFold(np.arange(4000), truth, np.arange(4000), members))
    assert list(weights.values()) == pytest.approx([0.7, 0.3, 0], abs=0.04)


def test_the_writeup_validates_on_a_tenth():
    settings = FoodSettings.of(preset="writeup", fold=9)
    assert (settings.n_folds, settings.cache_size, len(settings.ensemble)) == (10, 244, 5)


@pytest.mark.parametrize("member", PRESETS["writeup"], ids=lambda member: member.name)
def test_each_writeup_network_takes_a_step(member):
    import timm

    assert member.arch in timm.list_pretrained()
    take_step(
        food.Food().build(member.model_dump(exclude={"pretrained"}) | {"n_outputs": 80}),
        lambda model: model(255 * torch.rand(2, 3, 96, 96)),
    )
