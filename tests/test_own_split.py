"""The user's test split, through whole notebooks: it changes nothing of a run, and is scored first."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from commands import medai, table, values
from sklearn.metrics import roc_auc_score

import medai_nb
from medai_nb.demo import own, rsna_pe, siim_covid


def add_split(file, patients, parts):
    """The patients take the parts in turn. Returns the table."""
    labels = pd.read_csv(file, dtype=str)
    labels["split"] = np.array(parts)[pd.factorize(patients(labels))[0] % len(parts)]
    labels.to_csv(file, index=False)
    return labels


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    own.write_demo(folder := tmp_path_factory.mktemp("photos"), n_train=200)
    (folder / "test.csv").unlink()
    shutil.rmtree(folder / "test")
    add_split(folder / "labels.csv", lambda labels: labels["Patient ID"], ["train", "train", "train", "val", "test"])
    return folder


@pytest.fixture(scope="module")
def run(run_notebook, photos):
    return run_notebook("06_your_data", data_dir=photos, preset="demo", fold="all")


def test_the_test_scores_come_first_and_are_those_of_the_saved_model(run, photos, tmp_path):
    labels = pd.read_csv(photos / "labels.csv").query("split == 'test'")
    answers = medai_nb.load(run).predict([photos / "photos" / name for name in labels["File"]], labels)
    scores, submission = values(run / "metrics.json"), table(run / "submission.csv")
    assert next(iter(scores)) == "test_auc"
    assert scores["test_auc"] == pytest.approx(roc_auc_score(labels["Diagnosis"] == "melanoma", answers["p_melanoma"]))
    assert list(submission["id"]) == list(labels["File"])
    np.testing.assert_allclose(submission["p_melanoma"], answers["p_melanoma"], atol=1e-3)
    assert table(run / "folds.csv")["fold"].value_counts().to_dict() == {-1: 120, 0: 40}
    assert "Scored 40 cases" in medai("evaluate", run, photos, "-o", tmp_path / "scores.json")
    assert values(tmp_path / "scores.json")["auc"] == pytest.approx(scores["test_auc"])


def test_other_test_labels_change_the_test_scores_and_nothing_else(run, photos, run_notebook, tmp_path):
    labels = pd.read_csv(shutil.copytree(photos, tmp_path / "data") / "labels.csv", dtype=str)
    first, second = labels["Diagnosis"].unique()
    swapped = labels["Diagnosis"].map({first: second, second: first})
    labels["Diagnosis"] = labels["Diagnosis"].mask(labels["split"] == "test", swapped)
    labels.to_csv(tmp_path / "data" / "labels.csv", index=False)
    again = run_notebook("06_your_data", data_dir=tmp_path / "data", preset="demo", fold="all")
    for name in ("ensemble.json", "oof.csv", "submission.csv"):
        assert (again / name).read_text() == (run / name).read_text()
    assert values(again / "metrics.json")["test_auc"] == pytest.approx(1 - values(run / "metrics.json")["test_auc"])


def test_the_run_keeps_what_check_prints(run, photos):
    saved, printed = json.loads((run / "data.json").read_text()), json.loads(medai("check", photos, "--json"))
    assert saved | {"warnings": []} == printed | {"warnings": []}  # the shortcut's AUC depends on the frame's size
    assert (saved["parameters"]["fold_column"], saved["test_images"]) == ("split", 40)


def test_a_test_split_does_not_come_in_through_init_from(run, photos, run_notebook, tmp_path):
    file = shutil.copytree(photos, tmp_path / "data") / "labels.csv"
    add_split(file, lambda labels: labels["Patient ID"], ["test", "train", "train", "val", "train"])
    said = run_notebook("06_your_data", fails=True, data_dir=file.parent, preset="demo", init_from=run)
    assert "init_from has learnt from 40 of the test cases" in said


def test_ct_exams(run_notebook, tmp_path):
    rsna_pe.write_demo(tmp_path, n_train=24, n_test=1)
    labels = add_split(tmp_path / "train.csv", lambda labels: labels["StudyInstanceUID"], ["train", "train", "test"])
    run = run_notebook("02_rsna_pe", data_dir=tmp_path, preset="demo", epochs=1, series_epochs=1, n_folds=2)
    assert set(table(run / "folds.csv")["id"]) == set(labels.query("split == 'train'")["StudyInstanceUID"])
    assert next(iter(values(run / "metrics.json"))) == "test_log_loss"


def test_radiographs(run_notebook, tmp_path):
    siim_covid.write_demo(tmp_path, n_train=60, n_test=4, n_external=0)
    add_split(tmp_path / "train_study_level.csv", lambda labels: labels["id"], ["train", "train", "train", "test"])
    run = run_notebook("03_siim_covid", data_dir=tmp_path, preset="demo", epochs=1, n_folds=2, overlap="leave_out")
    found = json.loads((run / "data.json").read_text())
    assert found["images"] == len(table(run / "folds.csv")) < 50
    assert next(iter(values(run / "metrics.json"))).startswith("test_")
