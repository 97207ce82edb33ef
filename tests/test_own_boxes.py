"""A run on anyone's boxes, from the folder to the commands, with pycocotools as the judge."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from commands import medai, values
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import medai_nb
from medai_nb.app.server import create_app
from medai_nb.demo.smears import write_demo
from medai_nb.evaluation.detections import Detections
from medai_nb.io.boxes import pad_boxes
from medai_nb.models.detection.box_classifier import logits_in_boxes


def coco_aps(truth, results):
    """Each category's AP at IoU 0.5, or NaN without a true box."""
    known = COCO()
    known.dataset = {"info": {}} | truth
    known.createIndex()
    judge = COCOeval(known, known.loadRes(results), "bbox")
    judge.evaluate()
    judge.accumulate()
    aps = judge.eval["precision"][0, :, :, 0, 2].mean(0)
    return np.where(aps < 0, np.nan, aps)


@given(st.integers(0, 10**6))
def test_ap_is_that_of_pycocotools_with_crowds_and_heaps_of_boxes(seed):
    rng = np.random.default_rng(seed)

    def some(count, *columns):
        starts = rng.uniform(0, 0.25, (count, 2))
        return np.column_stack(
            [starts, starts + rng.uniform(0.2, 0.5, (count, 2)), *columns, rng.integers(3, size=count)]
        )

    def entries(per_image, more):
        return [
            {"image_id": image, "category_id": int(box[-1]), "bbox": [*box[:2], *(box[2:4] - box[:2])]} | more(box)
            for image, boxes in enumerate(per_image)
            for box in boxes
        ]

    truth, crowds = ([some(rng.integers(least, most)) for _ in range(5)] for least, most in ((1, 6), (0, 2)))
    found = [some(count, rng.random(count)) for count in (0, 3, 8, 20, 330)]
    boxes = entries(truth, lambda _: {"iscrowd": 0}) + entries(crowds, lambda _: {"iscrowd": 1})
    dataset = {"images": [{"id": n} for n in range(5)], "categories": [{"id": n} for n in range(3)]}
    dataset["annotations"] = [box | {"id": n, "area": 1} for n, box in enumerate(boxes, 1)]
    expected = coco_aps(dataset, entries(found, lambda box: {"score": box[4]}))
    assert Detections.of(truth, found, crowds, 3).mean_ap()(np.ones(5)) == pytest.approx(np.nanmean(expected))


def test_the_operating_point_and_the_froc_curve_count_by_hand():
    box, beside, empty = [0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1], np.empty((0, 5))
    truth = [np.array([[*box, 0], [*beside, 1]]), empty]
    found = [np.array([[*box, 0.9, 0], [*beside, 0.7, 0], [*beside, 0.2, 1]]), np.array([[*box, 0.6, 1]])]
    judged = Detections.of(truth, found, [empty] * 2, 2)
    scores = {name: metric(np.ones(2)) for name, metric in judged.at(judged.confidence > 0.5).items()}
    assert scores == {"sensitivity": 1 / 2, "precision": 1 / 3, "false_alarms_per_image": 1}
    assert np.array(judged.froc()).tolist() == [[0, 0, 0.5, 1, 1], [0, 0.5, 0.5, 0.5, 1]]


def test_one_region_with_two_findings_teaches_both():
    boxes = np.array([[0, 0, 0.5, 0.5, 0], [0, 0, 0.5, 0.51, 2], [0.4, 0.4, 1, 1, 1]])
    assert pad_boxes([boxes], 3)[0, :, 4:].tolist() == [[1, 0, 1], [1, 0, 1], [0, 1, 0]]


def test_a_box_s_logits_are_the_mean_of_the_places_that_it_covers():
    maps, boxes = torch.arange(32.0).view(1, 2, 4, 4), torch.tensor([[[0.25, 0, 1, 0.5], [0.3, 0.8, 0.35, 0.9]]])
    expected = torch.stack([maps[0, :, :2, 1:].mean((1, 2)), maps[0, :, 3, 1]])
    torch.testing.assert_close(logits_in_boxes([maps], boxes)[0], expected)


@pytest.fixture(scope="module")
def smears(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smears")
    write_demo(folder / "data")
    write_demo(folder / "other", n_train=60, n_test=0, seed=1)
    return folder


@pytest.fixture(scope="module")
def run(run_notebook, smears):
    """Nothing says that the folder holds boxes."""
    return run_notebook("06_your_data", data_dir=smears / "data", preset="demo")


def test_the_notebook_learns_both_classes_and_reports_them(run):
    scores = values(run / "metrics.json")
    assert next(iter(scores)) == "ap"
    assert min(scores["ap_white cell"], scores["ap_platelet"]) > 0.7  # on cartoons: it shows only that the code learns
    assert all(title in (run / "report.html").read_text() for title in ("Each class", "FROC curve", "Worst cases"))
    assert pd.read_csv(run / "submission.csv")["id"].nunique() == 6


def test_train_finds_the_boxes_too_and_scores_a_labelled_test_split(smears, tmp_path):
    write_demo(tmp_path / "data" / "train", n_train=40, n_test=0, seed=2)
    shutil.copytree(smears / "other", tmp_path / "data" / "test")
    run = medai_nb.train(
        tmp_path / "data", preset="demo", epochs=2, mirror=True, out_dir=tmp_path / "run", cache_dir=tmp_path
    )
    assert [name for name in run.scores if name.endswith("ap")] == ["test_ap", "ap"]
    assert pd.read_csv(run.folder / "submission.csv")["id"].nunique() == 60


def test_a_run_s_own_data_give_its_own_scores(run, smears, tmp_path):
    assert "out-of-fold" in medai("evaluate", run, smears / "data", "-o", tmp_path / "own.json")
    assert values(tmp_path / "own.json").items() <= values(run / "metrics.json").items()


def test_pycocotools_gives_the_predicted_json_the_ap_that_evaluate_gives(run, smears, tmp_path):
    medai("predict", run, smears / "other" / "images", "-o", tmp_path / "boxes.json")
    medai("evaluate", run, smears / "other" / "boxes.json", "-o", tmp_path / "scores.json")
    truth = json.loads((smears / "other" / "boxes.json").read_text())
    scores, expected = values(tmp_path / "scores.json"), coco_aps(truth, str(tmp_path / "boxes.json"))
    assert [scores["ap_white cell"], scores["ap_platelet"], scores["ap"]] == pytest.approx([*expected, expected.mean()])
    assert "not plainly an earlier" in medai("predict", run, smears, "-o", smears / "other" / "boxes.json", fails=True)


def test_confidences_are_calibrated_on_other_patients(run, smears, tmp_path):
    medai("evaluate", run, smears / "other", "-o", tmp_path / "scores.json", "--recalibrate", tmp_path / "local")
    scores, answers = values(tmp_path / "scores.json"), medai_nb.load(run).predict(smears / "other" / "images")
    assert answers["confidence"][answers["flag"]].mean() == pytest.approx(scores["precision"], abs=0.15)
    assert (
        medai_nb.load(tmp_path / "local").ensemble.fitted["calibration"]
        != medai_nb.load(run).ensemble.fitted["calibration"]
    )


def test_the_export_the_command_and_the_server_give_the_same_boxes(run, smears, tmp_path):
    images = sorted((smears / "data" / "test").iterdir())
    answers = medai_nb.load(run).predict(images)
    assert list(answers) == ["id", "prediction", "confidence", "xmin", "ymin", "xmax", "ymax", "flag"]
    medai("export", run, "-o", tmp_path / "model")
    for _ in range(2):
        medai("predict", tmp_path / "model", *images, "-o", tmp_path / "boxes.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "boxes.csv"), answers, check_dtype=False)

    client = TestClient(create_app(run), base_url="http://127.0.0.1")
    for image in images:
        own = answers[answers["id"] == image.stem].dropna().drop(columns="id")
        assert client.post("/api/predict", content=image.read_bytes()).json()["boxes"] == own.to_dict("records")


def test_an_image_without_a_box_keeps_a_row(run):
    model = medai_nb.load(run)
    outputs = pd.DataFrame({"id": ["a"], "width": 9, "height": 9, "found": [np.empty((0, 6))]})
    answers = model.answers(outputs)
    assert answers[["id", "prediction", "flag"]].to_numpy().tolist() == [["a", "none", False]]
    assert model.task.reply(answers) == {"id": "a", "prediction": "none", "boxes": []}
