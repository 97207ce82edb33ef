"""The exported helpers, in other people's PyTorch code."""

import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from medai_nb import aptos, food, rsna_pe, siim_covid

COFFEE = skimage.data.coffee()[::4, 100:500:4]


@pytest.mark.parametrize("leading", [(), (1,), (2,), (2, 1), (2, 3, 1), (2, 3)])
def test_wso_takes_any_windows_and_leading_dimensions(leading):
    hu = 300 * torch.randn(*leading, 8, 8)
    windowed = rsna_pe.WSO({"brain": (40, 80), "bone": (600, 2800)})(hu)
    assert windowed.shape == (*(leading[:-1] if leading[-1:] == (1,) else leading), 2, 8, 8)
    brain = torch.sigmoid((hu.reshape(-1, 8, 8)[-1] - 40) * 4 / 80)
    expected = (brain - brain.mean()) / brain.std(correction=0)
    torch.testing.assert_close(windowed.reshape(-1, 2, 8, 8)[-1, 0], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_preprocess_takes_a_pil_image(mode):
    image = Image.fromarray(COFFEE).convert(mode)
    assert np.array_equal(
        aptos.preprocess(image, "clahe", 64), aptos.preprocess(np.array(image.convert("RGB")), "clahe", 64)
    )


def test_a_tensor_of_grades_stays_a_tensor():
    codes = aptos.encode_ordinal(torch.tensor([0, 3]))
    torch.testing.assert_close(codes, torch.tensor([[0.0, 0, 0, 0], [1, 1, 1, 0]]))
    torch.testing.assert_close(aptos.grade_probabilities(codes), torch.eye(5)[[0, 3]])


class LooksAtACorner(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.ending = ending

    def forward(self, images):
        roughness = images[:, :, 60:, :40].diff().abs().reshape(len(images), -1).mean(1, keepdim=True)
        return self.ending(100 * roughness - 3)


@pytest.mark.parametrize(
    "ending",
    [
        lambda logit: logit,
        lambda logit: logit.sigmoid()[:, 0],
        lambda logit: torch.cat([0 * logit, logit], dim=1),
        lambda logit: torch.cat([0 * logit, logit], dim=1).softmax(1),
    ],
    ids=["a logit", "a sigmoid", "two logits", "a softmax"],
)
def test_explain_takes_any_module_and_a_pil_image(ending):
    found = food.explain(LooksAtACorner(ending), Image.fromarray(COFFEE), label=1)
    logit = 100 * np.abs(np.diff(COFFEE[60:, :40] / 255, axis=1)).mean() - 3
    assert found.probability == pytest.approx(1 / (1 + np.exp(-logit)), abs=0.02)
    assert found.weights.argmax() in found.segments[60:, :40]


def test_explain_gives_the_weights_of_plain_lime():
    def predict(images):
        chance = 1 / (1 + np.exp(3 - np.abs(np.diff(images[:, 60:, :40] / 2.55, axis=2)).mean((1, 2, 3))))
        return np.c_[1 - chance, chance]

    np.testing.assert_allclose(food.explain(predict, COFFEE, 1).weights, food.plain_lime(predict, COFFEE, 1), atol=0.02)


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid()], ids=["logits", "probabilities"])
def test_second_opinion_takes_modules(ending):
    torch.manual_seed(0)
    layers, cases = [nn.Linear(3, 2) for _ in "ab"], torch.randn(5, 3)
    models = [nn.Sequential(nn.Dropout(0.5), layer, ending) for layer in layers]
    expected = ((layers[0](cases) + layers[1](cases)) / 2).sigmoid().detach()
    np.testing.assert_allclose(rsna_pe.second_opinion(models, cases, (1, 1)), expected, atol=1e-6)
    assert models[0].training


@pytest.mark.parametrize(
    "call",
    [
        lambda: aptos.grade_probabilities([[3.2, 0.4, -1.5, -4]]),
        lambda: rsna_pe.second_opinion([lambda case: torch.tensor([2.5])], [0], (1,)),
        lambda: rsna_pe.make_consistent([-2.0] * 9, [0.5]),
        lambda: siim_covid.none_probability([1.7]),
        lambda: siim_covid.weighted_boxes_fusion([[[0, 0, 1, 1]]], [[-0.3]], [[0]]),
        lambda: food.explain(lambda images: np.tile([-1.0, 2.0], (len(images), 1)), COFFEE),
    ],
)
def test_logits_are_refused_as_probabilities(call):
    with pytest.raises(ValueError, match=r"logits|0 to 1"):
        call()


@given(st.integers(0, 2**32 - 1))
def test_the_compiled_fusion_equals_the_notebook_s(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 12, 3)
    opinions = [np.c_[rng.uniform([0, 0, 0.5, 0.5], [0.4, 0.4, 1, 1], (n, 4)), rng.uniform(0.01, 1, n)] for n in counts]
    fused = siim_covid.fuse(list(zip("abc", opinions, strict=True)), {})
    np.testing.assert_allclose(fused, siim_covid.plain_fusion(opinions), atol=1e-9)
