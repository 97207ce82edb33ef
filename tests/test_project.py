"""Promises about the repository itself."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("nbs/0*.ipynb"))


def test_exported_modules_match_their_notebooks(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    (tmp_path / "medai_nb").mkdir()
    export = [Path(sys.executable).with_name("nbdev-export"), "--file-glob", "0*.ipynb"]
    subprocess.run(export, cwd=tmp_path, check=True)
    for notebook in NOTEBOOKS:
        module = f"medai_nb/{notebook.stem[3:]}.py"
        assert (ROOT / module).read_text() == (tmp_path / module).read_text(), f"Run `make export` to update {module}"


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_takes_parameters_and_reads_well_unrun(notebook):
    text = notebook.read_text()
    cells = json.loads(text)["cells"]
    assert sum("parameters" in cell["metadata"].get("tags", []) for cell in cells) == 1
    assert '"image/' in text, "Run `make outputs`"
    assert len(text) < 1_000_000
    assert str(ROOT) not in text
    assert "site-packages" not in text


def loaded_by(statement):
    code = f"{statement}; import sys; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


def test_importing_the_package_loads_no_heavy_library():
    assert not loaded_by("import medai_nb") & {"torch", "pandas", "numpy"}


@pytest.mark.parametrize("name", [notebook.stem[3:] for notebook in NOTEBOOKS])
def test_a_notebook_s_module_loads_only_what_it_needs(name):
    heavy = {"timm", "fastai", "sklearn", "matplotlib", "lime"} | (
        set() if name in ("rsna_pe", "melanoma") else {"torch"}
    )
    assert not loaded_by(f"import medai_nb.{name}") & heavy
