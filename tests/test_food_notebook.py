"""The notebook, run through papermill as users run it."""

import json

import pytest
from commands import assert_commands_work
from PIL import Image

import medai_nb
from medai_nb.cli.main import main
from medai_nb.csv_files import read_csv
from medai_nb.demo.dishes import write_demo


@pytest.fixture(scope="module")
def run(run_notebook):
    return run_notebook("05_food")


@pytest.fixture(scope="module")
def data(run, run_notebook):
    return next((run_notebook.home / ".cache" / "demo").glob("food-*"))


def test_the_demo_learns_and_its_planted_shortcut_is_found(run):
    scores = json.loads((run / "metrics.json").read_text())
    assert scores["accuracy"]["low"] > 0.6
    assert scores["gain_over_best_member"]["low"] > 0.05  # each member sees one colour channel
    assert scores["accuracy_background_only"]["low"] > 1.5 / 6  # chance is a sixth
    assert "(the true region)" in (run / "report.html").read_text()


def test_a_loaded_run_gives_the_submission(run, data):
    submission, predictions = read_csv(run / "submission.csv"), medai_nb.load(run).predict(data / "test")
    assert submission["img_name"].tolist() == [f"{name}.jpg" for name in predictions["id"]]
    assert submission["label"].tolist() == predictions["prediction"].tolist()


def test_the_explain_command(run, data, tmp_path, capsys):
    command = ["explain", str(run), str(data / "train" / "salad" / "0.jpg"), "-o", str(tmp_path / "why.png")]
    assert main(command) == 0
    assert "salad (demo model)" in capsys.readouterr().out
    assert Image.open(tmp_path / "why.png").format == "PNG"
    assert main([*command, "--lime"]) == 0
    assert "stability" in capsys.readouterr().out
    assert main([*command, "--label", "piza"]) == 1
    assert "Did you mean 'pizza'?" in capsys.readouterr().err


def test_the_commands(run, data, tmp_path):
    write_demo(tmp_path / "other", per_class=8, test_per_class=1, seed=1)
    assert assert_commands_work(run, data, data / "test", tmp_path / "other", "accuracy", tmp_path)["accuracy"] > 0.6
