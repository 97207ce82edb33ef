"""The heads that share one pass of a frozen backbone."""

import json

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn import functional

import medai_nb
from medai_nb.cli.export import export_run
from medai_nb.demo import save_image
from medai_nb.errors import SettingsError
from medai_nb.evaluation.out_of_fold import OutOfFold, fit_weights
from medai_nb.models.classifiers import ImageFeatures, RidgeHead
from medai_nb.training import ridge
from medai_nb.training.devices import EXACT
from medai_nb.your_data import YourData


def fitted(features, targets, groups=None, n_outputs=3, loss=functional.cross_entropy):
    """A ridge head, as a function from features to logits."""
    head = RidgeHead(features.shape[1], n_outputs, {"dropout": 0.0, "frozen": True})
    groups = np.arange(len(targets)) if groups is None else groups
    ridge.fit_ridge_head(head, features.astype(np.float32).__getitem__, targets, groups, loss)
    return lambda new: head(torch.from_numpy(new).float()).detach()


def three_classes(count, rng, width=200):
    labels = np.arange(count) % 3
    return rng.normal(size=(count, width)) + 0.4 * (np.arange(width) % 3 == labels[:, None]), labels


@settings(max_examples=10)
@given(st.integers(12, 80), st.integers(3, 150), st.sampled_from(ridge.PENALTIES))
def test_the_weights_are_those_of_scikit_learn_but_for_one_slope(count, width, penalty):
    features, labels = three_classes(count, np.random.default_rng(count), width)
    standard = (features - features.mean(0)) / features.std(0)
    theirs = Ridge(alpha=penalty * width).fit(standard, np.eye(3)[labels]).predict(standard)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ridge, "PENALTIES", (penalty,))
        ours = fitted(features * 7 + 3, labels)(features * 7 + 3).numpy()
    assert np.corrcoef((ours - ours.mean(0)).ravel(), (theirs - theirs.mean(0)).ravel())[0, 1] > 0.99999


@pytest.mark.parametrize("most_rows", [3000, 100])
def test_its_probabilities_hold_on_new_rows_also_when_solved_in_shares(most_rows, monkeypatch):
    monkeypatch.setattr(ridge, "MOST_ROWS", most_rows)
    rng = np.random.default_rng(0)
    head, (features, labels) = fitted(*three_classes(300, rng, width=60)), three_classes(3000, rng, width=60)
    sureness, answers = head(features).softmax(1).max(1)
    accuracy = (answers.numpy() == labels).mean()
    assert accuracy > 0.75
    assert sureness.mean() == pytest.approx(accuracy, abs=0.1)


def test_copies_of_a_patient_do_not_make_it_sure_of_random_labels():
    rng, patients = np.random.default_rng(0), np.arange(60).repeat(4)
    features, labels = rng.normal(size=(60, 300))[patients], rng.integers(3, size=60)[patients]
    new = rng.normal(size=(500, 300))
    assert fitted(features, labels, patients)(new).softmax(1).amax(1).mean() < 0.5
    assert fitted(features, labels)(new).softmax(1).amax(1).mean() > 0.6  # as it would be without the groups


@pytest.mark.parametrize("count", [1, 2, 40])
def test_few_rows_constant_features_and_unknown_findings_give_finite_logits(count):
    features = np.c_[np.random.default_rng(0).normal(size=(count, 5)), np.ones(count)]
    targets = np.c_[features[:, 0] > 0, np.zeros(count), np.full(count, np.nan)].astype(np.float32)

    def loss(logits, known):
        return YourData().loss(logits, known, spec={"task": "multilabel"})

    assert fitted(features, targets, np.zeros(count), loss=loss)(features).isfinite().all()


def test_a_member_that_adds_nothing_gets_no_weight():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=500)
    members = {"good": 0.1 + 0.8 * np.eye(2)[truth], "noise": rng.dirichlet([1, 1], 500)}
    assert fit_weights(OutOfFold(np.arange(500), truth, np.arange(500), members)) == {"good": 1, "noise": 0}


@pytest.mark.parametrize("arch", ["test_vit", "test_resnet", "test_convnext"])
@pytest.mark.parametrize("pooling", ["deep", "summary", "mean_max"])
def test_neither_the_grid_nor_the_kernels_nor_the_batch_change_the_pooled_features(arch, pooling):
    plain, with_grid = (ImageFeatures(arch, 160, pooling, grid=grid).eval() for grid in (False, True))
    with_grid.load_state_dict(plain.state_dict())
    images = np.random.default_rng(0).integers(256, size=(3, 160, 160, 3), dtype=np.uint8)
    features = EXACT.infer(with_grid, images[1:2])
    np.testing.assert_allclose(features[0, : plain.width], plain(torch.from_numpy(images))[1].detach(), atol=1e-3)
    assert 0 < (features.shape[1] - plain.width) / with_grid.channels <= 81


def test_a_ridge_head_does_not_stand_in_for_your_own_code():
    class OwnLoss(YourData):
        def loss(self, logits, *targets, spec):
            return nn.functional.cross_entropy(logits, targets[0], label_smoothing=0.1)

    assert [member.ridge for member in YourData().settings(preset="fast").ensemble] == [False, True, False]
    assert not any(member.ridge for member in OwnLoss().settings(preset="fast").ensemble)
    with pytest.raises(SettingsError, match="frozen"):
        YourData().settings(preset="demo", ridge=True)


def test_three_heads_find_a_spot_in_one_pass_and_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for number in range(120):
        image, (top, left) = rng.integers(90, 130, (64, 64, 3), np.uint8), rng.integers(48, size=2)
        image[top : top + 14, left : left + 14] = (220, 40, 40) if number % 2 else (40, 40, 220)
        save_image(tmp_path / "data" / ("red" if number % 2 else "blue") / f"{number}.png", image)
    run = medai_nb.train("data", arch="test_vit", pretrained=False, image_size=64, n_folds=2)
    assert [member.name for member in run.members[:3]] == ["test_vit", "test_vit_ridge", "test_vit_attention"]
    for member in run.members:
        assert ((member.oof["p_red"] > 0.5) == member.oof["id"].str.contains("red")).mean() > 0.9
    assert len([file for file in (tmp_path / ".cache" / "features").iterdir() if file.name[0] != "."]) == 1
    assert all(json.loads((run.folder / "ensemble.json").read_text())["weights"].values())
    model, passes = medai_nb.load(run.folder), []
    model.ensemble.members[0].model.backbone.register_forward_hook(lambda *_: passes.append(1))
    assert model.predict("data/red/1.png")["prediction"].tolist() == ["red"]
    assert len(passes) == 1
    export_run(run.folder, tmp_path / "model.onnx", onnx=True)  # it refuses a graph that answers differently
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node].count("Conv") == 1
