"""Calling `medai` from tests, and what every notebook's run must do under it."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

import medai_nb
from medai_nb.cli.main import main

MEDAI = Path(sys.executable).with_name("medai")


def medai(*arguments, fails=False):
    """What the command prints; with `fails`, followed by its one line of complaint and any lines to paste."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = main([str(argument) for argument in arguments])
    assert code == int(fails), out.getvalue() + err.getvalue()
    complaints = [line for line in err.getvalue().splitlines() if not line.startswith(("medai: warning", "    -p "))]
    assert not fails or len(complaints) == 1
    return out.getvalue() + err.getvalue()


def member_probabilities(model, files, metadata=None):
    """The resized images, and what each of a loaded classifier's members says of them."""
    task, ensemble = model.task, model.ensemble
    cases = task.find(ensemble, [Path(file).stem for file in files], list(files), metadata)
    images = np.stack([read() for read in cases["read"]])
    return images, task.run_members(ensemble, images, cases)[0]


def values(file):
    return {name: score["value"] for name, score in json.loads(file.read_text()).items()}


def table(file):
    return pd.read_csv(file, dtype={"id": str, "exam": str, "study": str}, keep_default_na=False)


def assert_commands_work(run, data, images, other, headline, scratch):
    """`data` trained the run, `images` are its test images, and `other` are new labelled data in the same layout."""
    medai("predict", run, data, "--submission", "-o", scratch / "submission.csv")
    pd.testing.assert_frame_equal(table(scratch / "submission.csv"), table(run / "submission.csv"))

    medai("export", run, "-o", scratch / "shared")
    kept = [file for file in (scratch / "shared").rglob("*") if file.is_file()]
    assert {file.suffix for file in kept} == {".json", ".safetensors"}
    text = "".join(file.read_text() for file in kept if file.suffix == ".json")
    assert not any(f'"{name}"' in text for name in table(run / "folds.csv")["id"])
    assert str(data) not in text
    medai("predict", scratch / "shared", images, "-o", scratch / "answers.csv")
    pd.testing.assert_frame_equal(table(scratch / "answers.csv"), medai_nb.load(run).predict(images), check_dtype=False)

    assert "out-of-fold predictions are scored" in medai("evaluate", run, data, "-o", scratch / "own.json")
    assert abs(values(scratch / "own.json")[headline] - values(run / "metrics.json")[headline]) < 1e-4

    medai("evaluate", run, other, "-o", scratch / "other.json", "--recalibrate", scratch / "local")
    assert f"{headline}_recalibrated" in values(scratch / "other.json")
    before, after = (medai_nb.load(one).predict(images).filter(regex="^p_") for one in (run, scratch / "local"))
    assert 0 < (before - after).abs().mean(axis=None) < 0.2
    assert "learnt from every one" in medai("evaluate", scratch / "local", other, fails=True)
    assert "No faults" in medai("check", other)
    return values(scratch / "other.json")
