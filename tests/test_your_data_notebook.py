"""The notebook under `medai run`, and the commands on its runs."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import MEDAI, assert_commands_work, medai, member_probabilities, table, values
from dicom_files import write_dicom
from fastapi.testclient import TestClient
from PIL import Image

import medai_nb
from medai_nb import your_data
from medai_nb.app.server import create_app
from medai_nb.demo import save_image
from medai_nb.demo.own import write_demo
from medai_nb.errors import DataError, RunError

pytestmark = pytest.mark.filterwarnings("ignore:In the metadata")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder in which the README's own examples have been run."""
    home = tmp_path_factory.mktemp("home")
    write_demo(home / "my_photos", n_train=160)
    write_demo(home / "other_hospital", n_train=60, seed=1)
    shutil.copytree(home / "my_photos" / "test", home / "new_photos")
    (home / "settings.ini").touch()
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    commands = re.findall(r"^medai .*", readme, re.MULTILINE)
    assert len(commands) >= 4
    script = "\n".join(commands).replace("medai run your_data", "medai run your_data -p preset demo")  # no download
    path = f"{MEDAI.parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", script], cwd=home, env=os.environ | {"PATH": path}, check=True)
    return home


@pytest.fixture(scope="module")
def run(home):
    return home / "my_run"


def test_the_readme_s_python_example(home, monkeypatch):
    monkeypatch.chdir(home)
    (code,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert list(names["answers"]["id"]) == list(table(home / "answers.csv")["id"])


def test_the_commands(home, run, tmp_path):
    scores = assert_commands_work(
        run, home / "my_photos", home / "new_photos", home / "other_hospital", "auc", tmp_path
    )
    assert scores["auc"] > 0.85


def test_images_that_the_run_has_seen_are_left_out_of_an_evaluation(home, run, tmp_path):
    mixed = shutil.copytree(home / "other_hospital", tmp_path / "mixed")
    for number in range(7):
        shutil.copy(home / "my_photos" / "photos" / f"IMG_{number:04}.jpg", mixed / "photos")
    said = medai("evaluate", run, mixed / "labels.csv", "--by", "sex")
    assert all(text in said for text in ("Scored 52 cases", "from them: 7", "of their patients: 1", "auc[sex=F]"))
    assert "too many for --by" in medai("evaluate", run, mixed, "--by", "Patient ID", fails=True)


def test_saved_again_or_by_its_patient_a_training_case_is_still_recognised(home, run, tmp_path):
    mixed = shutil.copytree(home / "other_hospital", tmp_path / "mixed")
    for number in range(4):
        with Image.open(home / "my_photos" / "photos" / f"IMG_{number + 20:04}.jpg") as photo:
            photo.resize((200, 200)).save(mixed / "photos" / f"IMG_{number:04}.jpg", quality=80)
    assert "Scored 56 cases" in medai("evaluate", run, mixed)
    (mixed / "labels.csv").write_text((mixed / "labels.csv").read_text().replace("P1010", "P0003"))
    assert "-p same_patients" in medai("evaluate", run, mixed, fails=True)
    assert "Scored 54 cases" in medai("evaluate", run, mixed, "-p", "same_patients", "true")
    assert "Scored 56 cases" in medai("evaluate", run, mixed, "-p", "same_patients", "false")


def test_recalibrating_leaves_the_auc_as_it_is(home, run, tmp_path):
    shuffled = shutil.copytree(home / "other_hospital", tmp_path / "shuffled")
    labels = pd.read_csv(shuffled / "labels.csv")
    labels.assign(Diagnosis=np.random.default_rng(0).permutation(labels["Diagnosis"])).to_csv(shuffled / "labels.csv")
    medai("evaluate", run, shuffled, "--recalibrate", tmp_path / "local", "-o", tmp_path / "scores.json")
    scores = values(tmp_path / "scores.json")
    assert scores["auc_recalibrated"] == pytest.approx(scores["auc"], abs=1e-3)


def test_metadata_go_by_whichever_column_names_the_images(home, run, tmp_path):
    model, folder, facts = medai_nb.load(run), home / "new_photos", pd.read_csv(home / "my_photos" / "test.csv")
    expected, turned = model.predict(folder, facts), facts[::-1].rename(columns={"File": "Aufnahme"})
    for given in (turned, turned.set_index("Aufnahme")):
        pd.testing.assert_frame_equal(model.predict(folder, given), expected)
    with pytest.raises(DataError, match="'Aufnahme' of the metadata looks like ids"):
        model.predict(folder, turned.assign(Aufnahme="x" + turned["Aufnahme"]))
    facts[["Age", "Sex"]].to_csv(tmp_path / "facts.csv", index=False)
    said = medai("predict", run, folder, "--metadata", tmp_path / "facts.csv", "-o", tmp_path / "a.csv", fails=True)
    assert "names the images" in said


def test_a_run_does_not_load_with_another_threshold_rule(run, monkeypatch):
    def edited(self, probabilities, fitted):
        return your_data.decide(probabilities, fitted | {"flag_from": 0.95 * fitted["flag_from"]})

    monkeypatch.setattr(your_data.YourData, "postprocess", edited)
    with pytest.raises(RunError, match="does not reach the decisions"):
        medai_nb.load(run)


def test_size_and_shape_on_black_are_learnt_and_the_report_says_what_happened(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(90):
        name, axes = [("small", (12, 12)), ("large", (30, 30)), ("long", (30, 12))][number % 3]
        centre, axes = rng.integers(40, 56, 2).tolist(), (axes + rng.integers(-2, 3, 2)).tolist()
        image = cv2.ellipse(np.zeros((96, 96), np.uint8), centre, axes, 0, 0, 360, int(rng.integers(150, 250)), -1)
        save_image(tmp_path / "data" / name / f"{number}.png", image)
    small = {"data_dir": "data", "out_dir": "run", "arch": "test_resnet", "pretrained": "false", "image_size": "64"}
    options = [part for pair in (small | {"members": "detail", "n_folds": "3"}).items() for part in ("-p", *pair)]
    subprocess.run([MEDAI, "run", "your_data", *options], cwd=tmp_path, check=True)
    assert values(tmp_path / "run" / "metrics.json")["accuracy"] > 0.9
    page, epochs = (tmp_path / "run" / "report.html").read_text(), len(table(next(tmp_path.rglob("history.csv"))))
    assert f"<td>epochs</td><td>{epochs}</td></tr>" in page
    assert epochs != 20
    members = page.partition("as they were trained")[2].partition("</tr>")[0]  # the table's heading
    assert "test_resnet" in members
    assert "ridge" not in members
    assert "trained on its patient" not in page
    assert page.count("shortcut AUC") == 1


def test_a_path_a_pil_image_and_an_array_give_one_answer(home, run):
    model, file = medai_nb.load(run), next((home / "new_photos").iterdir())
    answers = model.predict([file, Image.open(file), medai_nb.read_image(file)])
    np.testing.assert_allclose(
        answers["p_melanoma"], model.predict(medai_nb.read_image(file))["p_melanoma"][0], atol=5e-3
    )
    with pytest.raises(DataError, match="uint8"):
        model.predict(medai_nb.read_image(file) / 255)


def test_the_server_takes_the_run_s_own_metadata(home, run):
    client, file = TestClient(create_app(run), base_url="http://localhost"), next((home / "new_photos").iterdir())
    expected = medai_nb.load(run).predict(file, pd.DataFrame({"age": [90], "sex": ["male"]}))["p_melanoma"][0]
    assert client.post("/api/predict?Age=90&Sex=M", content=file.read_bytes()).json()["p_melanoma"] == expected
    assert client.post("/api/predict?Age=old", content=file.read_bytes()).status_code == 422
    assert client.post("/api/predict?Weight=70", content=file.read_bytes()).status_code == 422


def test_a_cut_off_file_stops_a_prediction_or_is_skipped_by_name(home, run, tmp_path):
    folder = shutil.copytree(home / "new_photos", tmp_path / "photos")
    (folder / "=cut.jpg").write_bytes(next(folder.iterdir()).read_bytes()[:900])
    assert "=cut.jpg" in medai("predict", run, folder, "-o", tmp_path / "out.csv", fails=True)
    assert not (tmp_path / "out.csv").exists()
    assert "Skipped" in medai("predict", run, folder, "-o", tmp_path / "out.csv", "--skip-unreadable")
    assert len(table(tmp_path / "out.csv")) == 10
    assert "part of the run" in medai("predict", run, folder, "-o", run / "oof.csv", fails=True)


def test_the_onnx_file_gives_the_model_s_answers_for_real_inputs(home, run, tmp_path, monkeypatch):
    medai("export", run, "-o", tmp_path / "model.onnx")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    session, model = onnxruntime.InferenceSession(tmp_path / "model.onnx"), medai_nb.load(run, precision="float32")
    images, expected = member_probabilities(model, list((home / "new_photos").iterdir()))
    (logits,) = session.run(None, {"image": images, "metadata": np.zeros((10, 4), np.float32)})
    chances = np.exp(logits[:, 0]) / np.exp(logits[:, 0]).sum(1, keepdims=True)
    np.testing.assert_allclose(chances, expected["resnet"], atol=2e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["your_data", "-p", "epoch", "3"], "Did you mean 'epochs'?"),
        (["your_data", "-p", "pretrained", "perhaps"], "pretrained = 'perhaps'"),
        (["aptso"], "Did you mean 'aptos'?"),
    ],
)
def test_a_wrong_parameter_stops_before_the_kernel_starts(arguments, message, monkeypatch):
    monkeypatch.setattr("papermill.execute_notebook", None)
    assert message in medai("run", *arguments, fails=True)


def test_an_unreachable_model_hub_is_one_line_that_says_what_to_do(home, tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    command = [MEDAI, "run", "your_data", "-p", "data_dir", "other_hospital"]
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "give a weights file of this network as init_from" in done.stderr


def test_findings_in_dicom_are_learnt_and_nothing_identifies_a_patient(tmp_path):
    rng, rows = np.random.default_rng(0), []
    (tmp_path / "data").mkdir()
    for number in range(80):
        pixels, (top, bottom) = rng.integers(100, 300, size=(48, 48), dtype=np.int16), rng.random(2) < 0.4
        pixels[6:14, 10:38], pixels[32:44, 20:28] = pixels[6:14, 10:38] + 600 * top, pixels[32:44, 20:28] - 90 * bottom
        person = {"PatientID": f"SECRETID{number // 2}", "PatientName": "SECRET^NAME", "PatientBirthDate": "19570308"}
        write_dicom(tmp_path / "data" / f"{number}.dcm", pixels, BurnedInAnnotation="YES", **person)
        rows.append({"file": number, "=bar": int(top), "<b>pit": int(bottom) if number % 7 else ""})
    pd.DataFrame(rows).to_excel(tmp_path / "data" / "labels.xlsx", index=False)
    book = openpyxl.load_workbook(tmp_path / "data" / "labels.xlsx")
    book.active["B1"].data_type = "s"
    book.save(tmp_path / "data" / "labels.xlsx")
    command = [MEDAI, "run", "your_data", "-p", "data_dir", "data", "-p", "out_dir", "007", "-p", "preset", "demo"]
    log = subprocess.run([*command, "-o", "007/run.ipynb"], cwd=tmp_path, capture_output=True, check=True).stdout
    run = tmp_path / "007"
    assert values(run / "metrics.json")["auc_=bar"] > 0.95
    assert table(run / "folds.csv").groupby("group").size().tolist() == [2] * 40
    written = b"".join([log, *(file.read_bytes() for file in run.rglob("*") if file.is_file())])
    assert not any(secret in written for secret in (b"SECRET", b"19570308"))
    assert "<b>pit" not in (run / "report.html").read_text()
    assert ",=bar" not in (run / "oof.csv").read_text()
    assert "burned in" in medai("explain", run, tmp_path / "data" / "0.dcm", "-o", tmp_path / "why.png", fails=True)
    for encoded in re.findall(r"image/jpeg;base64,([^\"]+)", (run / "report.html").read_text()):
        assert np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded)))).min() > 250


def test_awkward_grades_on_frozen_features(tmp_path):
    """41 images, so that a batch of 8 leaves one over; a grade with a single image; and a grade with none."""
    rng = np.random.default_rng(0)
    for number in range(41):
        grade = 4 if number == 40 else number % 3
        noise = rng.integers(10, 70, size=(40, 40, 3))
        save_image(
            tmp_path / "data" / str(grade) / f"{number}.png", (noise + np.array([45 * grade, 0, 0])).astype(np.uint8)
        )
    small = {"data_dir": "data", "out_dir": "run", "task": "ordinal", "arch": "test_vit", "pretrained": "false"}
    small |= {"image_size": "32", "batch_size": "8", "members": "detail", "epochs": "10"}
    options = [part for pair in small.items() for part in ("-p", *pair)]
    said = subprocess.run(
        [MEDAI, "run", "your_data", *options], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "Fewer patients than folds have 4 (1)" in said.stdout
    assert json.loads((tmp_path / "run" / "ensemble.json").read_text())["classes"] == list("01234")
    assert len(table(tmp_path / "run" / "oof.csv")) == 41
    assert values(tmp_path / "run" / "metrics.json")["qwk"] > 0.6
