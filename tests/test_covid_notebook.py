"""The COVID notebook, run as a user runs it."""

import json
import shutil

import numpy as np
import pandas as pd
import pydicom
import pytest
from commands import assert_commands_work
from fastapi.testclient import TestClient
from PIL import Image

import medai_nb
from medai_nb.app.server import create_app
from medai_nb.demo.siim_covid import write_demo
from medai_nb.evaluation.precision import box_ap
from medai_nb.io.boxes import parse_opacities, parse_predictions
from medai_nb.runs.folder import SavedRun


@pytest.fixture(scope="module")
def run(run_notebook):
    return run_notebook("03_siim_covid")


@pytest.fixture(scope="module")
def data(run, run_notebook):
    return next(run_notebook.home.glob(".cache/demo/siim_covid-*"))


def table(path):
    return pd.read_csv(path, dtype={"id": str}, keep_default_na=False).set_index("id")


def test_the_demo_learns_and_reports_each_step(run):
    scores = {name: score["value"] for name, score in json.loads((run / "metrics.json").read_text()).items()}
    assert scores["opacity_ap"] > 0.6
    assert scores["none_ap"] > 0.7
    classes = ("opacity", "none", "negative", "typical", "indeterminate", "atypical")
    assert scores["map"] == pytest.approx(np.mean([scores[f"{name}_ap"] for name in classes]))
    assert {f"opacity_ap_gain_from_{step}" for step in ("tta", "fusion", "rescoring", "pseudo_labels")} < scores.keys()


def test_the_score_can_be_recomputed_from_the_files_in_original_pixels(run, data):
    oof = table(run / "oof.csv")
    truth = table(data / "train_image_level.csv")["label"][oof.index + "_image"]
    metric = box_ap([parse_opacities(cell)[:, :4] for cell in truth], list(oof["opacities"].map(parse_opacities)))
    reported = json.loads((run / "metrics.json").read_text())["opacity_ap"]["value"]
    assert metric(np.ones(len(oof))) == pytest.approx(reported, abs=1e-4)


def test_patients_stay_in_one_fold_and_out_of_the_run_folder(run, data):
    headers = {file.stem: pydicom.dcmread(file, stop_before_pixels=True) for file in data.glob("train/*/*/*.dcm")}
    assert {header.PhotometricInterpretation for header in headers.values()} == {"MONOCHROME1", "MONOCHROME2"}
    assert all(header.Rows != header.Columns for header in headers.values())
    folds = table(run / "folds.csv")["fold"]
    patients = folds.index.map(lambda name: headers[name].PatientID)
    assert folds.groupby(patients).nunique().max() == 1
    assert all(set(member.oof["id"]) == set(folds.index[folds == 0]) for member in SavedRun(run).members)
    text = "".join(file.read_text() for file in run.rglob("*") if file.suffix in (".csv", ".json", ".html", ".txt"))
    assert not any(patient in text for patient in patients)


def test_the_submission_has_the_sample_s_rows_and_classes(run, data):
    rows = table(run / "submission.csv")["PredictionString"].map(parse_predictions)
    assert list(rows.index) == list(table(data / "sample_submission.csv").index)
    for name, found in rows.items():
        assert found.keys() - {"opacity"} == (
            {"none"} if name.endswith("_image") else {"negative", "typical", "indeterminate", "atypical"}
        )


def test_a_moved_run_predicts_what_it_did_and_in_each_file_s_own_pixels(run, data, tmp_path):
    model = medai_nb.load(shutil.copytree(run, tmp_path / "moved"))
    name, known = next(table(run / "oof.csv").sort_values("p_none").iterrows())
    file = next(data.glob(f"train/*/*/{name}.dcm"))
    image = Image.fromarray(medai_nb.read_image(file))
    image.resize((3 * image.width, 2 * image.height)).save(tmp_path / "stretched.png")
    predictions = model.predict([file, tmp_path / "stretched.png"])
    assert list(predictions["id"]) == [name, "stretched"]
    assert predictions["note"].str.contains("demo").all()
    assert predictions["p_typical"][0] == pytest.approx(known["p_typical"], abs=0.02)
    expected, (same, stretched) = parse_opacities(known["opacities"])[0], predictions["opacities"].map(parse_opacities)
    assert np.abs(same - expected).max(1).min() < 1
    assert np.abs(stretched / [3, 2, 3, 2, 1] - expected).max(1).min() < 3


def test_a_ready_file_trains_only_the_student_again(run, data, run_notebook, tmp_path):
    names = [file.stem for file in data.glob("test/*/*/*.dcm")][:3]
    (tmp_path / "fold0.csv").write_text("id,label\n" + "".join(f"{name},opacity 1 9 9 50 50\n" for name in names))
    again = shutil.copytree(run, tmp_path / "run")
    run_notebook("03_siim_covid", out_dir=again, pseudo_labels=tmp_path / "fold{fold}.csv", image_weights="vfnet=0")
    before, after = (
        {member.name: member.folder.name for member in SavedRun(folder).members} for folder in (run, again)
    )
    assert [name for name in before if before[name] != after[name]] == ["yolo_pseudo"]
    assert "3 pseudo-labelled images, with 3 boxes" in (run_notebook.home / "out.ipynb").read_text()
    assert "came from a file" in (again / "report.html").read_text()


def test_a_radiograph_is_served_and_explained(run, data):
    file = next((data / "test").rglob("*.dcm"))
    client = TestClient(create_app(run), base_url="http://localhost")
    expected = medai_nb.load(run).predict(file).iloc[0]
    answer = client.post("/api/predict", content=file.read_bytes()).json()
    assert (answer["prediction"], answer["opacities"]) == (expected["prediction"], expected["opacities"])
    assert client.post("/api/explain", content=file.read_bytes()).headers["content-type"] == "image/jpeg"
    assert "<h2>Explanations</h2>" in (run / "report.html").read_text()


def test_the_commands(run, data, tmp_path):
    write_demo(tmp_path / "other", n_train=40, n_test=2, n_external=5, seed=1)
    scores = assert_commands_work(run, data, data / "test", tmp_path / "other", "opacity_ap", tmp_path)
    assert scores["opacity_ap"] > 0.4


def test_an_image_s_boxes_do_not_depend_on_the_rest_of_its_batch(run, data):
    model, files = medai_nb.load(run, precision="bfloat16"), sorted(data.glob("train/*/*/*.dcm"))[:12]
    together = model.predict(files).drop_duplicates("study", keep=False)
    alone = pd.concat(model.predict(files[row]) for row in together.index)
    for own, batched in zip(alone["opacities"], together["opacities"], strict=True):
        np.testing.assert_allclose(parse_opacities(own), parse_opacities(batched), rtol=1e-5)
