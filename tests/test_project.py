"""Promises about the repository itself."""

import ast
import doctest
import json
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest
from commands import MEDAI

from medai_nb.presets import NOTEBOOKS as NAMES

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


def test_the_index_runs_and_shows_what_it_says(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "papermill", ROOT / "nbs" / "index.ipynb", "out.ipynb"], cwd=tmp_path, check=True
    )
    assert "0.693147" in (tmp_path / "out.ipynb").read_text()  # ln 2


def test_help_loads_no_heavy_library():
    assert not loaded_by("import medai_nb.cli.main") & {"torch", "pandas", "numpy", "pydantic"}


@pytest.mark.parametrize(
    "command", ["run", "new", "check", "predict", "evaluate", "explain", "export", "serve", "fuse"]
)
def test_each_command_has_help_with_an_example(command):
    assert f"medai {command} " in subprocess.run([MEDAI, command, "--help"], capture_output=True, text=True).stdout[20:]


def test_every_notebook_is_registered():
    assert tuple(notebook.stem[3:] for notebook in NOTEBOOKS) == NAMES


def imports_of(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


# From the bottom up. Each may import itself, and what stands before it.
LAYERS = (
    *("errors", "threads", "files", "store", "csv_files", "distributed", "progress", "fingerprints", "machine"),
    *("members", "parameters", "presets", "io", "data", "demo", "models", "evaluation", "report", "training"),
    *("tasks", "explain", "runs", "aptos", "food", "melanoma", "rsna_pe", "siim_covid", "your_data"),
    *("api", "app", "cli"),
)


def upward_imports(module, source):
    own = LAYERS.index(module.split(".")[1])
    used = {name.split(".")[1] for name in imports_of(source) if name.startswith("medai_nb.")} - {"__version__"}
    return [name for name in used if name not in LAYERS[: own + 1]]


def test_every_folder_imports_only_those_below_it():
    assert upward_imports("medai_nb.io.a", "def later():\n    from medai_nb.data import cache") == ["data"]
    for file in (ROOT / "medai_nb").rglob("*.py"):
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts)
        if module not in ("medai_nb.__init__", "medai_nb._modidx"):
            source = re.sub(r"from \.(\w)", r"from medai_nb.\1", file.read_text())  # nbdev writes them so
            assert not upward_imports(module, source.replace("from . import", "from medai_nb import")), module


@pytest.mark.parametrize("name", [*NAMES, "data.fusion", "explain.lime"])
def test_the_calls_in_docstrings_give_what_they_show(name):
    assert not doctest.testmod(import_module(f"medai_nb.{name}")).failed


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_imports_neither_its_own_module_nor_nbdev(notebook):
    cells = [
        "".join(cell["source"]) for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"
    ]
    banned = (f"medai_nb.{notebook.stem[3:]}.", "nbdev")
    assert not [name for cell in cells for name in imports_of(cell) if f"{name}.".startswith(banned)]


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("nbs/*.ipynb")]:
        for target, anchor in re.findall(r"\]\((?!http)([\w./-]*\.\w+|)(?:#([\w-]+))?\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in slugs, f"{page.name}: {target}#{anchor}"


def test_the_wheel_holds_every_file_of_the_package_and_finds_its_notebooks(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", ".*", "_*_", "*.egg-info")
    for name in ("medai_nb", "nbs", "results"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, tmp_path / "source"]
    subprocess.run(build, check=True, capture_output=True, cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    files = [file for file in (tmp_path / "source" / "medai_nb").rglob("*") if file.is_file()]
    assert not [file for file in files if not (tmp_path / "site" / file.relative_to(tmp_path / "source")).exists()]
    code = "from medai_nb.cli.notebooks import notebook_file; print(notebook_file('aptos'))"
    found = subprocess.run([sys.executable, "-c", code], cwd=tmp_path / "site", capture_output=True, text=True).stdout
    assert found.strip() == str(tmp_path / "site" / "medai_nb" / "nbs" / "01_aptos.ipynb")
    assert (tmp_path / "site" / "medai_nb" / "results" / "scores.csv").exists()
