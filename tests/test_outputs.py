"""No command loses a file."""

import shutil
from pathlib import Path

import pytest
from commands import medai
from released.freeze import thaw

from medai_nb.demo.fundus import write_demo


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    thaw(Path(__file__).parent / "released" / "format1" / "aptos", home)
    write_demo(home / "data", n_train=12, n_test=3, n_outside_patients=1)
    shutil.copy(home / "data" / "sample_submission.csv", home / "data" / "test_grades.csv")
    (home / "data" / "notes.json").write_text('{"camera": "A"}')
    (home / "run" / "submission.csv").write_text("id_code,diagnosis\n")
    (home / "reviewed.csv").write_text("id,prediction,p_0,my_grade\na,0,1,2\n")
    (home / "mine.ipynb").write_text('{"metadata": {}, "cells": []}')
    (home / "boxes.csv").write_text("id,PredictionString\na_image,opacity 0.5 1 1 9 9\n")
    return home


@pytest.fixture(autouse=True)
def home(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "home"))


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("predict run data", "data/train.csv"),
        ("predict run inputs", "data/train.csv"),
        ("predict run inputs", "reviewed.csv"),
        ("predict run inputs --submission", "data/train.csv"),
        ("predict run data --submission", "data/sample_submission.csv"),
        ("predict run data/test_images --submission", "data/test_grades.csv"),
        ("predict run data --submission", "run/submission.csv"),
        ("evaluate run data", "data/train_images/*.png"),
        ("evaluate run data", "run/fold0/*/model.safetensors"),
        ("evaluate run data", "run/ensemble.json"),
        ("evaluate run data", "data/notes.json"),
        ("explain run inputs/0.png", "data/train_images/*.png"),
        ("export run", "data"),
        ("run aptos", "mine.ipynb"),
        ("fuse boxes.csv", "data/train.csv"),
        ("fuse boxes.csv", "run/config.json"),
        ("pseudo-label boxes.csv", "data/train.csv"),
    ],
)
def test_no_file_of_the_data_a_run_or_the_user_is_replaced(command, output):
    target = next(Path().glob(output))
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    assert target.name in medai(*command.split(), "-o", target, fails=True)
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.parametrize(
    "command",
    [
        "predict run inputs -o answers.json",
        "evaluate run data -o scores.csv",
        "export run -o model.zip",
        "fuse boxes.csv -o fused.png",
        "evaluate run data --recalibrate local.json",
    ],
)
def test_a_suffix_must_suit_the_content(command):
    assert "end in" in medai(*command.split(), fails=True)


@pytest.mark.parametrize(
    "command",
    [
        "predict run inputs -o inputs/answers.csv",
        "predict run inputs -o run/answers.xlsx",
        "predict run inputs --submission -o try.csv",
        "predict run data --submission -o data/submission.csv",
        "evaluate run data/train.csv -o scores.json",
        "explain run inputs/0.png -o why.jpg",
        "explain run inputs/0.png -o why.png",
        "fuse boxes.csv -o fused.json",
        "pseudo-label boxes.csv -o labels.csv",
    ],
)
def test_the_same_command_may_write_its_output_again(command):
    assert medai(*command.split()) == medai(*command.split())


def test_a_link_that_leads_round_in_a_circle_is_one_faulty_file():
    Path("inputs/loop.png").symlink_to("loop.png")
    Path("data/loop").symlink_to("loop")
    said = medai("predict", "run", "inputs", "-o", "answers.csv", "--skip-unreadable")
    assert "Skipped: inputs/loop.png" in said
    assert "Wrote 3 rows" in said
    assert "No faults" in medai("check", "data", "-p", "table", "train.csv")


@pytest.mark.parametrize("parameter", ["cache_dir", "out_dir"])
def test_a_folder_that_cannot_be_written_to_is_named_with_its_parameter(parameter):
    assert f"Set {parameter} to" in medai("run", "aptos", "-p", parameter, "boxes.csv/below", fails=True)
