"""Several processes on one run, and processes that die. KILLS=20 makes the last test thorough."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from commands import MEDAI, medai, member_probabilities, table, values

import medai_nb
from medai_nb.demo.own import write_demo
from medai_nb.runs.folder import SavedRun

TORCHRUN = [
    MEDAI.with_name("torchrun"),
    "--nproc-per-node",
    "2",
    "--standalone",
    "--local-addr",
    "127.0.0.1",
    "--no-python",
]
# Every kernel runs this first. It saves each epoch however short, and records who writes to the run folder.
STARTUP = """
import os, sys
import medai_nb.training.callbacks
medai_nb.training.callbacks.CHECKPOINT_SECONDS = 0

def _record(event, arguments):
    if event == "os.rename" and "/run/" in str(arguments[1]):
        with open("writers", "a") as file:
            print(os.environ.get("RANK"), file=file)

sys.addaudithook(_record)
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_demo(folder, n_train=106, n_test=70)
    return folder


def start(home, data, *options, launcher=()):
    (startup := home / "ipython" / "profile_default" / "startup").mkdir(parents=True, exist_ok=True)
    (startup / "test.py").write_text(STARTUP)
    command = [*launcher, MEDAI, "run", "your_data", "-p", "data_dir", data, "-p", "out_dir", "run", *options]
    environment = os.environ | {"IPYTHONDIR": str(home / "ipython"), "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, cwd=home, env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    said = process.communicate(timeout=600)[0]
    assert process.returncode == 0
    return said


TUNED = "-p preset writeup -p members convnext -p arch test_resnet -p pretrained false -p image_size 64 -p lr 0.01"
FROZEN = "-p preset fast -p members detail -p arch test_vit -p pretrained false -p image_size 160 -p epochs 5 -p fold 0"


@pytest.mark.parametrize("options", [TUNED, FROZEN], ids=["tuned", "frozen"])
def test_two_processes_train_one_model_and_only_the_first_writes(data, tmp_path, options):
    said = finish(start(tmp_path, data, *options.split(), launcher=TORCHRUN))
    run = tmp_path / "run"
    assert said.count("trained in") == 1
    assert set((tmp_path / "writers").read_text().split()) == {"0"}
    folds, oof = table(run / "folds.csv"), table(run / "oof.csv")
    assert list(oof["id"]) == list(folds["id"][folds["fold"] == 0])
    assert values(run / "metrics.json")["auc"] > 0.8

    # One process, with the saved weights, must give what the two gave.
    medai("predict", run, data, "--submission", "-o", tmp_path / "alone.csv")
    pd.testing.assert_frame_equal(table(tmp_path / "alone.csv"), table(run / "submission.csv"), atol=1e-3)
    model, saved = medai_nb.load(run), SavedRun(run).members[0].oof
    facts = pd.read_csv(data / "labels.csv").set_index("File").loc[saved["id"] + ".jpg"]
    (alone,) = member_probabilities(model, [data / "photos" / name for name in facts.index], facts)[1].values()
    np.testing.assert_allclose(alone, saved.filter(regex="^p_"), atol=0.01)


def test_two_processes_take_the_steps_that_one_does(tmp_path):
    script = Path(__file__).with_name("fit_a_line.py")
    subprocess.run([*TORCHRUN, sys.executable, script, tmp_path / "two"], check=True)
    subprocess.run([sys.executable, script, tmp_path / "one"], check=True)
    alone, *together = (np.load(tmp_path / f"{name}.npy") for name in ("one0", "two0", "two1"))
    np.testing.assert_allclose(together, [alone, alone], atol=1e-5)


def test_folds_side_by_side_leave_the_full_ensemble_and_share_a_contested_one(data, tmp_path):
    options = ["-p", "preset", "demo", "-p", "epochs", "3", "-p", "n_folds", "3"]
    said = "".join(map(finish, [start(tmp_path, data, *options, "-p", "fold", folds) for folds in ("0,1", "1,2")]))
    assert said.count("trained in") == 3
    assert SavedRun(tmp_path / "run").ensemble["folds"] == [0, 1, 2]
    assert sorted(table(tmp_path / "run" / "oof.csv")["id"]) == sorted(table(tmp_path / "run" / "folds.csv")["id"])

    command = "predict", tmp_path / "run", data / "test", "--metadata", data / "test.csv", "-o"
    subprocess.run([*TORCHRUN, MEDAI, *command, tmp_path / "two.csv"], check=True)
    medai(*command, tmp_path / "one.csv")
    pd.testing.assert_frame_equal(table(tmp_path / "two.csv"), table(tmp_path / "one.csv"), atol=1e-3)


def test_ctrl_c_says_one_line_and_leaves_no_kernel_behind(data, tmp_path):
    command = [MEDAI, "run", "your_data", "-p", "data_dir", data, "-p", "preset", "demo"]
    process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    process.stdout.readline()
    kernels = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=60)[1], process.returncode) == ("medai: interrupted\n", 130)
    assert not psutil.wait_procs(kernels, timeout=10)[1]


def test_after_a_kill_the_same_command_gives_the_unbroken_result(data, tmp_path):
    def begin(home):
        process = start(home, data, "-p", "preset", "demo", "-p", "epochs", "8", "-p", "fold", "0,1")
        while not (home / ".cache").exists() and process.poll() is None:  # the imports are not worth killing
            time.sleep(0.005)
        return process, time.monotonic()

    process, began = begin(tmp_path / "unbroken")
    finish(process)
    kills = int(os.environ.get("KILLS", 1))
    # Squared, so that the short stages at the start, checking and caching, get their share.
    shares = ((np.arange(kills) + np.random.default_rng(0).random(kills)) / kills) ** 2
    for delay in shares * (time.monotonic() - began):
        process, _ = begin(home := tmp_path / "broken")
        time.sleep(delay)
        with suppress(psutil.NoSuchProcess):
            for victim in [*psutil.Process(process.pid).children(recursive=True), process]:
                victim.kill()
        process.communicate()
        print(
            f"killed after {delay:.2f} s:", *(line for line in finish(begin(home)[0]).splitlines() if "fold " in line)
        )
        for name in ("oof.csv", "submission.csv", "metrics.json"):
            assert (home / "run" / name).read_text() == (tmp_path / "unbroken" / "run" / name).read_text()
        shutil.rmtree(home)
