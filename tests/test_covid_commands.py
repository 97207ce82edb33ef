"""`medai fuse` and `medai pseudo-label`, on files small enough to work out by hand."""

import json
from pathlib import Path

import pandas as pd
import pytest

from medai_nb.cli.main import main

HEADER = "id,PredictionString\n"
FILES = {
    "a.csv": HEADER + "007_image,opacity 0.8 100 100 300 500 none 0.2 0 0 1 1\n8_image,none 1 0 0 1 1\n",
    "b.csv": HEADER + "8_image,opacity 0.4 10 10 50 50\n007_image,opacity 0.2 100 100 300 630\n",
    "study.csv": HEADER + "s_study,negative 0.3 0 0 1 1 typical 0.7 0 0 1 1\n",
    "meta.csv": "image_id,StudyInstanceUID\n007,s\n8,s\n",
    "fractions.csv": HEADER + "007_image,opacity 0.2 0.1 0.1 0.3 0.6\n8_image,\n",
    "short.csv": HEADER + "007_image,opacity 0.2 100 100 300 630\n",
    "torn.csv": HEADER + "007_image,opacity 0.2 100 100 300\n",
    "b.json": json.dumps(
        [
            {"image_id": "007", "category_id": 1, "bbox": [100, 100, 200, 530], "score": 0.2},
            {"image_id": 8, "category_id": 1, "bbox": [10, 10, 40, 40], "score": 0.4},
        ]
    ),
    "c.json": json.dumps([{"image_id": 8, "category_id": n, "bbox": [10, 10, 40, 40], "score": 0.6} for n in (1, 2)]),
    "labels.json": '{"annotations": []}',
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def written(command):
    assert main([*command.split(), "-o", "out.csv"]) == 0
    return pd.read_csv("out.csv", dtype=str, keep_default_na=False).set_index("id")


@pytest.mark.parametrize("second", ["b.csv", "b.json"])
def test_fuse_matches_images_by_id_in_either_format(second):
    assert written(f"fuse a.csv {second} --weights 3 1")["PredictionString"].to_dict() == {
        "007_image": "opacity 0.65 100 100 300 510 none 0.35 0 0 1 1",
        "8_image": "opacity 0.1 10 10 50 50 none 0.9 0 0 1 1",
    }


def test_fuse_with_studies_does_the_whole_post_processing():
    rows = written("fuse a.csv b.csv --weights 3 1 --study study.csv --studies meta.csv")["PredictionString"]
    assert rows["s_study"].startswith("negative 0.3975 0 0 1 1 typical 0.7 0 0 1 1 indeterminate 0 ")
    assert rows["007_image"] == f"opacity {0.65**0.84 * 0.675**0.16:.7g} 100 100 300 510 none 0.325 0 0 1 1"


def test_whole_submissions_keep_their_study_rows(capsys):
    Path("whole.csv").write_text(FILES["a.csv"] + "s_study,negative 0.5 0 0 1 1\n")
    assert written("fuse whole.csv b.csv")["PredictionString"]["s_study"].startswith("negative 0.5 ")
    assert "--studies" in capsys.readouterr().out


def test_coco_classes_stay_apart_and_ids_keep_their_type():
    assert main(["fuse", "b.json", "c.json", "-o", "out.json"]) == 0
    results = json.loads(Path("out.json").read_text())
    assert [(one["image_id"], one["category_id"], one["score"]) for one in results] == [
        ("007", 1, 0.1),
        (8, 1, 0.5),
        (8, 2, 0.3),
    ]
    assert results[1]["bbox"] == [10, 10, 40, 40]


def test_pseudo_label_writes_the_training_table():
    assert written("pseudo-label a.csv b.json --weights 3 1").to_numpy().tolist() == [
        ["[{'x': 100.0, 'y': 100.0, 'width': 200.0, 'height': 410.0}]", "opacity 1 100 100 300 510"],
        ["", "none 1 0 0 1 1"],
    ]
    assert written("pseudo-label b.csv --none 0.7")["label"]["8_image"].startswith("opacity")
    assert written("pseudo-label b.csv --none 0.7 --floors 0.5")["label"]["8_image"].startswith("none")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fuse a.csv missing.csv", "no such file"),
        ("fuse a.csv fractions.csv", "pixels and the other in fractions"),
        ("fuse a.csv short.csv", "no row for the image 8"),
        ("fuse torn.csv", "row 2"),
        ("fuse labels.json", "not a list of results"),
        ("fuse a.csv c.json", "no class in common"),
        ("fuse a.csv b.csv --weights 1", "one number for each"),
        ("fuse a.csv --weights 0", "above 0"),
        ("fuse a.csv --study study.csv", "--studies"),
        ("fuse a.csv --study b.csv --studies meta.csv", "_study"),
        ("pseudo-label c.json", "one class"),
        ("fuse a.csv b.csv -o a.csv", "also an input"),
    ],
)
def test_a_fault_is_one_line_and_writes_nothing(command, message, capsys):
    name, *rest = command.split()
    assert main([name, "-o", "out.csv", *rest]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path.name: path.read_text() for path in Path().iterdir()} == FILES
