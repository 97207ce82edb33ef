"""The notebook, run through papermill as users run it."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import assert_commands_work, member_probabilities, values

import medai_nb
from medai_nb import aptos
from medai_nb.csv_files import read_csv
from medai_nb.demo.fundus import write_demo
from medai_nb.errors import RunError


@pytest.fixture(scope="module")
def run(run_notebook):
    return run_notebook("01_aptos")


@pytest.fixture(scope="module")
def data(run, run_notebook):
    return next((run_notebook.home / ".cache" / "demo").glob("aptos-*"))


def test_the_demo_learns_and_scores_only_competition_photos_of_its_fold(run, data):
    from sklearn.metrics import cohen_kappa_score

    oof, folds = read_csv(run / "oof.csv"), read_csv(run / "folds.csv")
    truth = pd.read_csv(data / "train.csv", dtype={"id_code": str}).set_index("id_code")["diagnosis"]
    assert set(oof["id"]) == set(folds["id"][folds["fold"] == 0]) & set(truth.index)
    kappa = json.loads((run / "metrics.json").read_text())["qwk"]
    assert kappa["value"] == pytest.approx(cohen_kappa_score(truth[oof["id"]], oof["prediction"], weights="quadratic"))
    assert kappa["low"] > 0.7
    assert values(run / "metrics.json")["gain_tiny_blur_over_tiny_none"] > 0  # the planted haze
    assert "Shortcut check" in (run / "report.html").read_text()


def test_a_loaded_run_gives_the_submission_in_input_order(run, data):
    submission = pd.read_csv(run / "submission.csv", dtype={"id_code": str})[::-1]
    predictions = medai_nb.load(run).predict([data / "test_images" / f"{name}.png" for name in submission["id_code"]])
    assert predictions[["id", "prediction"]].to_numpy().tolist() == submission.to_numpy().tolist()
    np.testing.assert_allclose(predictions[[f"p_{grade}" for grade in range(5)]].sum(axis=1), 1)
    assert predictions["note"].str.startswith("demo model").all()


def test_a_run_does_not_load_with_another_preprocessor(run, monkeypatch):
    for name in aptos.PREPROCESSORS:
        monkeypatch.setitem(aptos.PREPROCESSORS, name, np.invert)
    with pytest.raises(RunError, match="edited notebook cell"):
        medai_nb.load(run)


def test_frozen_members_share_one_backbone_and_predict_as_they_validated(run, data, run_notebook):
    frozen = run_notebook("01_aptos", preset="fast", arch="test_vit", pretrained=False, image_size=64, epochs=3, fold=1)
    assert len(list((frozen / "shared").glob("*.safetensors"))) == 1
    model = medai_nb.load(frozen)
    first = next(member for member in model.run.members if member.name == model.ensemble.members[0].name)
    saved = first.oof[:8]
    now = member_probabilities(model, [data / "train_images" / f"{name}.png" for name in saved["id"]])[1][first.name]
    np.testing.assert_allclose(now, saved.filter(regex="^p_"), atol=0.02)


def test_the_commands(run, data, tmp_path):
    write_demo(tmp_path / "other", n_train=50, n_test=2, n_outside_patients=1, seed=1)
    assert assert_commands_work(run, data, data / "test_images", tmp_path / "other", "qwk", tmp_path)["qwk"] > 0.7
