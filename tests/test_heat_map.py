"""Heat maps of networks whose reasons are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from medai_nb.explain.heat_map import heat_map
from medai_nb.food import Food
from medai_nb.models.classifiers import Classifier, ImageFeatures, WholeNetwork
from medai_nb.tasks.base import Ensemble, Loaded
from medai_nb.training.devices import EXACT

SPEC = {"preprocess": "none", "image_size": 224, "n_outputs": 2, "views": 1, "frozen": False}
CASE = pd.DataFrame(index=[0])
SPOT = np.s_[32:96, 128:192]


def photo(with_spot=True):
    image = np.random.default_rng(0).integers(110, 130, (224, 224, 3), np.uint8)
    if with_spot:
        image[SPOT] = np.random.default_rng(1).integers(256, size=(64, 64, 1))
    return image


def spotter(pooling):
    """A network with random weights, and a head that tells the photo with the spot from the one without."""
    torch.manual_seed(0)
    backbone = ImageFeatures("test_vit" if pooling == "deep" else "test_convnext", 224, pooling).eval()
    plain, spotted = backbone(torch.from_numpy(np.stack([photo(False), photo()]))).detach()
    head, direction = nn.Linear(backbone.width, 2), 3 * (spotted - plain) / (spotted - plain).square().sum()
    head.weight.data, head.bias.data = torch.stack([0 * direction, direction]), torch.tensor([1.5, -direction @ plain])
    return Classifier(backbone, head)


class Roughness(nn.Module):
    def forward(self, images):
        roughness = images.diff(dim=3).abs().flatten(1).mean(1)
        return torch.stack([0 * roughness, 80 * (roughness - 0.03)], dim=1)


def explained(*models, weights=None, label=1):
    members = [Loaded(str(number), 0, SPEC, model) for number, model in enumerate(models)]
    ensemble = Ensemble(members, {"weights": weights} if weights else {}, EXACT)
    return heat_map(Food(), ensemble, photo(), CASE, label), ensemble


@pytest.mark.parametrize("pooling", ["deep", "mean_max", "summary", "your own"])
def test_the_evidence_lies_on_the_planted_cause(pooling):
    model = WholeNetwork(Roughness(), SPEC) if pooling == "your own" else spotter(pooling)
    found, against = explained(model)[0], explained(model, label=0)[0]
    assert found.weights.argmax() in found.segments[SPOT]
    assert found.lost > 0.3
    np.testing.assert_allclose(against.weights, -found.weights, atol=1e-3)


def test_the_weights_add_up_to_what_hiding_everything_costs_the_blend():
    found, ensemble = explained(spotter("mean_max"), WholeNetwork(Roughness(), SPEC), weights={"0": 0.8, "1": 0.2})
    members = Food().run_members(ensemble, [found.image, found.hidden], CASE.iloc[[0, 0]])[0]
    shown, hidden = (0.8 * members["0"] + 0.2 * members["1"])[:, 1]
    assert found.probability == pytest.approx(shown, abs=1e-4)
    assert found.weights.sum() == pytest.approx(shown - hidden, rel=0.1)


def test_a_network_that_ignores_the_image_is_not_trusted():
    model = spotter("mean_max")
    nn.init.zeros_(model.head.weight)
    assert "Do not trust: no region matters" in explained(model)[0].caption()
