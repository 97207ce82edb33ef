import os
import subprocess
import sys
from pathlib import Path

import pytest
from folders import Folder
from hypothesis import settings

# Two workers that each use every core are several times slower than two that divide them.
if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    os.environ["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // int(workers)))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples():
    """Real samples, kept beside the checkout because their licences keep them out of it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real samples are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def run_notebook(tmp_path_factory):
    """Run a notebook as a user does, in a scratch project folder. Returns its run folder, or its error with `fails`."""
    home = tmp_path_factory.mktemp("project")
    notebooks = Path(__file__).parents[1] / "nbs"

    def run(name, fails=False, **parameters):
        parameters.setdefault("out_dir", tmp_path_factory.mktemp("run"))
        options = [str(part) for key, value in parameters.items() for part in ("-p", key, value)]
        command = [sys.executable, "-m", "papermill", notebooks / f"{name}.ipynb", home / "out.ipynb", *options]
        done = subprocess.run(command, cwd=home, capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stderr[-4000:]
        return done.stderr if fails else Path(parameters["out_dir"])

    run.home = home
    return run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty data folder, in a project of its own."""
    monkeypatch.chdir(tmp_path)
    return Folder(tmp_path / "data")
