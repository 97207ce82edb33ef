"""The notebook, run through papermill, and its run behind `medai serve`."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import httpx
import numpy as np
import pandas as pd
import pytest
import skimage.data
from commands import assert_commands_work, medai, values
from fastapi.testclient import TestClient
from pydicom import examples
from sklearn.metrics import roc_auc_score

import medai_nb
from medai_nb.app.server import create_app, serve
from medai_nb.csv_files import read_csv
from medai_nb.demo.lesions import write_demo
from medai_nb.errors import SettingsError

TOKEN = "a-long-enough-token"


@pytest.fixture(scope="module")
def run(run_notebook):
    return run_notebook("04_melanoma")


@pytest.fixture(scope="module")
def data(run, run_notebook):
    return next((run_notebook.home / ".cache" / "demo").glob("melanoma-*"))


@pytest.fixture(scope="module")
def photo(run, data):
    """A lesion that the model takes for harmless."""
    predictions = medai_nb.load(run).predict(data / "jpeg" / "test")
    name = predictions[predictions["photo"] == "usable"].sort_values("malignant")["id"].iloc[0]
    return data / "jpeg" / "test" / f"{name}.jpg"


@pytest.fixture(scope="module")
def server(run):
    command = [sys.executable, "-m", "medai_nb.cli", "serve", run, "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "MEDAI_TOKEN"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                yield client
        finally:
            process.terminate()


def png(image):
    return cv2.imencode(".png", image[..., ::-1])[1].tobytes()


def test_the_demo_learns_and_no_patient_id_is_saved(run):
    scores = json.loads((run / "metrics.json").read_text())
    assert scores["auc"]["low"] > 0.75
    assert {"weighted_auc", "auc_image_alone", "auc_metadata_alone", "auc_average", "auc_two_heads"} <= set(scores)
    assert not read_csv(run / "oof.csv")["p_dermatofibroma"].any()
    texts = [file.read_text() for file in run.rglob("*") if file.suffix in (".csv", ".json", ".html")]
    assert not any("IP_0" in text for text in texts)


def test_metadata_are_matched_by_name_and_give_the_submission(run, data):
    model, table = medai_nb.load(run), pd.read_csv(data / "test.csv")
    predictions = model.predict(data / "jpeg" / "test", table[::-1])
    np.testing.assert_allclose(predictions["p_melanoma"], read_csv(run / "submission.csv")["target"], atol=1e-4)
    assert not np.allclose(model.predict(data / "jpeg" / "test")["p_melanoma"], predictions["p_melanoma"])


def test_the_api_returns_what_predict_returns_to_many_clients(run, server, photo):
    facts = {"age": 71, "sex": "Male", "site": "torso", "skin_type": "2"}
    expected = medai_nb.load(run).predict(photo, pd.DataFrame([facts])).to_dict("records")[0] | {"id": "upload"}
    with ThreadPoolExecutor(8) as clients:
        answers = list(
            clients.map(lambda _: server.post("/api/predict", content=photo.read_bytes(), params=facts), range(200))
        )
    assert all(answer.json() == pytest.approx(expected, abs=1e-6) for answer in answers)
    assert expected["note"].startswith("demo model")


def test_only_light_skin_is_told_low(server, photo):
    answers = [
        server.post("/api/assess", content=photo.read_bytes(), params={"skin_type": kind}) for kind in ("1", "6", "")
    ]
    assert [answer.json()["risk"] for answer in answers] == ["low", "not ruled out", "not ruled out"]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda image: cv2.blur(image, (9, 9)), "blurred"),
        (lambda image: image // 6, "too_dark"),
        (lambda image: cv2.convertScaleAbs(image, alpha=2.5, beta=40), "too_bright"),
        (lambda image: image // 4 + 160, "hazy"),
        (lambda image: skimage.data.coffee(), None),
    ],
)
def test_a_poor_photo_gets_advice_and_no_verdict(server, photo, change, fault):
    answer = server.post("/api/assess", content=png(change(medai_nb.read_image(photo)))).json()
    assert set(answer) == {"photo", "advice", "disclaimer", "note"}
    assert fault in (None, answer["photo"])


def test_dicom_is_read_from_memory(server):
    assert server.post("/api/predict", content=examples.get_path("ct").read_bytes()).json()["risk"] == "no verdict"


@pytest.mark.parametrize(
    ("request_parts", "status", "cause"),
    [
        ({"content": b"hello"}, 422, "not an image"),
        ({"content": b""}, 422, "is empty"),
        ({"content": bytes(31 * 10**6)}, 413, "30 MB"),
        ({"content": None, "files": {"file": b"x"}}, 415, "--data-binary"),
        ({"params": {"age": 300}}, 422, "age"),
        ({"params": {"age": "old"}}, 422, "age"),
        ({"params": {"agee": 30}}, 422, "agee"),
        ({"params": {"site": "elbow"}}, 422, "upper extremity"),
        ({"headers": {"Origin": "https://example.org"}}, 403, "Other sites"),
        ({"headers": {"Host": "example.org"}}, 403, "localhost"),
    ],
)
def test_bad_requests_are_refused_with_their_cause(server, photo, request_parts, status, cause):
    answer = server.post("/api/predict", **{"content": photo.read_bytes()} | request_parts)
    assert (answer.status_code, cause in answer.text) == (status, True)


def test_another_address_needs_a_token_and_then_checks_it(run):
    with pytest.raises(SettingsError, match="needs a token"):
        serve(run, host="0.0.0.0")
    client = TestClient(create_app(run, TOKEN))
    codes = [
        client.get("/api/model", headers={"Authorization": f"Bearer {token}"}).status_code for token in ("no", TOKEN)
    ]
    assert codes == [401, 200]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_three_steps_on_a_phone(server, photo):
    from playwright.sync_api import expect, sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, fetched = browser.new_page(viewport={"width": 360, "height": 740}), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(str(server.base_url))
        portrait = {
            "name": "me.png",
            "mimeType": "image/png",
            "buffer": png(np.full((60, 60, 3), (98, 66, 48), np.uint8)),
        }
        page.set_input_files("#portrait", portrait)
        expect(page.locator("[name=skin_type]")).to_have_value("6")
        page.fill("[name=age]", "30")
        page.select_option("[name=site]", "torso")
        page.set_input_files("#photo", photo)
        page.click("#check")
        expect(page.locator("#headline")).to_have_text("Risk not ruled out")
        expect(page.locator("#result")).to_contain_text(re.compile("demo model.*no diagnosis"))
        page.select_option("[name=skin_type]", "1")
        expect(page.locator("#result")).to_be_hidden()
        page.click("#check")
        expect(page.locator("#headline")).to_have_text("Risk: low")
        page.click("#explain")
        expect(page.locator("#explanation")).to_be_visible(timeout=60_000)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.click("text=REST API")
        expect(page.locator("main")).to_contain_text("POST /api/predict")
    assert all(url.removeprefix("blob:").startswith(str(server.base_url)) for url in fetched)


def test_the_commands(run, data, tmp_path):
    write_demo(tmp_path / "other", n_train=80, n_test=2, seed=1)
    assert assert_commands_work(run, data, data / "jpeg" / "test", tmp_path / "other", "auc", tmp_path)["auc"] > 0.75


def test_another_hospital_s_yes_or_no_labels_and_sites(run, tmp_path):
    write_demo(tmp_path, n_train=120, n_test=2, seed=2)
    ours = pd.read_csv(tmp_path / "train.csv")
    theirs = pd.DataFrame({"Bild": ours["image_name"], "Befund": ours["target"].map({1: "Ja", 0: "Nein"})})
    theirs.assign(site=np.resize(["North", "South"], 120)).to_csv(tmp_path / "train.csv", sep=";", index=False)
    command = "evaluate", run, tmp_path, "--label-column", "Befund", "--by", "site", "-o", tmp_path / "scores.json"
    assert "--rename" in medai(*command, fails=True)
    medai(*command, "--rename", "ja=melanoma", "nein=unknown", "--recalibrate", tmp_path / "local")
    before, after = (medai_nb.load(one).predict(tmp_path / "jpeg" / "train") for one in (run, tmp_path / "local"))
    scores = values(tmp_path / "scores.json")
    assert scores["auc[site=South]"] == pytest.approx(roc_auc_score(ours["target"][1::2], before["p_melanoma"][1::2]))
    assert "accuracy" not in scores
    assert after["p_melanoma"].mean() == pytest.approx(ours["target"].mean(), abs=0.04)
