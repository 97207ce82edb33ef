"""The notebook, run through papermill as users run it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from commands import assert_commands_work
from safetensors.numpy import load_file
from test_rsna_pe import follows_rules

import medai_nb
from medai_nb.csv_files import read_csv
from medai_nb.demo.rsna_pe import write_demo
from medai_nb.errors import DataError, RunError
from medai_nb.rsna_pe import EXAM_LABELS, weighted_log_loss

NOTEBOOK = "02_rsna_pe"


@pytest.fixture(scope="module")
def run(run_notebook):
    return run_notebook(NOTEBOOK, fold=0)


@pytest.fixture(scope="module")
def data(run, run_notebook):
    return next((run_notebook.home / ".cache" / "demo").glob("rsna_pe-*"))


def assert_consistent(predictions):
    for _, exam in predictions.groupby("exam"):
        assert follows_rules(exam[[f"p_{name}" for name in EXAM_LABELS]].iloc[0], exam["p_pe_present_on_image"])


def test_the_demo_clearly_beats_label_frequencies(run):
    scores = json.loads((run / "metrics.json").read_text())
    assert scores["log_loss"]["high"] < scores["log_loss_label_frequencies"]["low"]
    assert scores["slice_auc"]["low"] > scores["slice_auc_position_alone"]["high"]


def test_the_reported_score_is_the_metric_of_the_validation_exams(run, data):
    from medai_nb.data.layouts.rsna_pe import submission_table

    oof, folds = read_csv(run / "oof.csv"), read_csv(run / "folds.csv")
    assert set(oof["exam"]) == set(folds["id"][folds["fold"] == 0])
    assert_consistent(oof)
    truth = pd.read_csv(data / "train.csv", dtype={"StudyInstanceUID": str, "SOPInstanceUID": str})
    score = weighted_log_loss(truth[truth["StudyInstanceUID"].isin(oof["exam"])], submission_table(oof, EXAM_LABELS))
    assert json.loads((run / "metrics.json").read_text())["log_loss"]["value"] == pytest.approx(score)


def test_the_submission_has_the_sample_s_ids(run, data):
    submission = read_csv(run / "submission.csv")
    assert submission["id"].tolist() == read_csv(data / "sample_submission.csv")["id"].tolist()
    assert submission["label"].between(0, 1).all()


def test_the_report_stands_alone_and_says_that_it_is_a_demo(run):
    page = (run / "report.html").read_text()
    assert page.count("<img") == page.count('src="data:image') >= 4
    assert "show only that the code learns" in page


def test_a_moved_run_repeats_its_out_of_fold_predictions(run, data, tmp_path):
    model = medai_nb.load(shutil.copytree(run, tmp_path / "moved"))
    expected = next(iter(model.run.members)).oof
    exam = expected["exam"][0]
    predicted = model.predict(data / "train" / exam, fractions=(1, 0, 0, 0))
    expected = expected[expected["exam"] == exam]
    assert predicted["id"].tolist() == expected["id"].tolist()
    np.testing.assert_allclose(
        predicted["p_pe_present_on_image"].clip(0, 0.5), expected["p_pe_present_on_image"].clip(0, 0.5), atol=0.03
    )


def test_real_series_get_rule_abiding_answers_marked_as_demo(run, samples):
    model = medai_nb.load(run)
    predictions = model.predict(samples / "ct_series")
    assert predictions.groupby("exam").size().tolist() == [30, 30, 30]
    assert predictions["note"].str.startswith("demo model").all()
    assert_consistent(predictions)
    with pytest.raises(DataError, match="learnt from DICOM"):
        model.predict(samples / "ct_labelled" / "images" / "0001")


def test_the_same_command_again_trains_nothing(run, run_notebook):
    def state():
        return {file: file.stat().st_mtime_ns for file in run.glob("fold0/*/*")}, (run / "submission.csv").read_text()

    before = state()
    run_notebook(NOTEBOOK, out_dir=run)
    assert state() == before


@pytest.mark.parametrize("frozen", [True, False])
def test_the_slice_model_serves_another_task(run, data, run_notebook, tmp_path, frozen):
    table = pd.read_csv(data / "train.csv", dtype=str)
    table = table[table["StudyInstanceUID"].isin(sorted(set(table["StudyInstanceUID"]))[:30])]
    (tmp_path / "scans").symlink_to(data / "train")
    own = table.rename(columns={"StudyInstanceUID": "visit", "SOPInstanceUID": "file", "pe_present_on_image": "spot"})
    own[["visit", "file", "spot"]].to_csv(tmp_path / "mine.csv", index=False)
    parameters = {"id_column": "visit", "init_from": run, "freeze_slice_model": frozen, "epochs": 1, "series_epochs": 8}
    second = run_notebook(NOTEBOOK, data_dir=tmp_path, **parameters)
    donor, own = (
        load_file(next(f.glob(f"fold0/{name}-*/model.safetensors"))) for f, name in ((run, "first"), (second, "resnet"))
    )
    assert all(np.array_equal(donor[name], own[name]) for name in own if name.startswith("slices.backbone")) == frozen
    assert json.loads((second / "metrics.json").read_text())["slice_auc"]["value"] > 0.9
    assert not (second / "submission.csv").exists()


def test_a_misspelt_parameter_stops_the_run_before_anything_is_made(run_notebook, tmp_path):
    assert "Did you mean 'epochs'?" in run_notebook(NOTEBOOK, fails=True, epoch=1, out_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_commands(run, data, tmp_path):
    write_demo(tmp_path / "other", n_train=12, n_test=1, seed=1)
    exam = next((data / "test").iterdir())
    assert assert_commands_work(run, data, exam, tmp_path / "other", "log_loss", tmp_path)["slice_auc"] > 0.9


def test_a_spec_cannot_name_weights_outside_the_run(run, tmp_path):
    for file in shutil.copytree(run, tmp_path / "run").glob("fold0/*/model.json"):
        file.write_text(file.read_text().replace('"arch"', f'"pretrained": "{tmp_path}/elsewhere", "arch"'))
    with pytest.raises(RunError, match="never writes"):
        medai_nb.load(tmp_path / "run")
