"""`make docs`: the notebooks, the manual and an API reference, as an nbdev site in _docs/.

It works on a copy, so that nbdev's and Quarto's own files never land among the notebooks.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

ROOT = Path(__file__).parents[1]
API = {
    "medai_nb": "train load read_image read_series",
    "medai_nb.runs.run": "Run.learner Run.fit Run.publish Run.submit",
    "medai_nb.runs.predictor": "Predictor.predict Predictor.stream Predictor.explain",
    "medai_nb.aptos": "preprocess encode_ordinal grade_probabilities quadratic_kappa",
    "medai_nb.rsna_pe": "WSO second_opinion make_consistent weighted_log_loss",
    "medai_nb.siim_covid": "weighted_boxes_fusion weighted_boxes_fusion_batch none_probability",
    "medai_nb.melanoma": "weighted_auc predictive_values typology_angle",
    "medai_nb.food": "explain deletion_curve",
}
QUARTO = """
project: {type: website, output-dir: _docs}
format: {html: {theme: cosmo, toc: true}}
website:
  title: medai_nb
  search: true
  sidebar:
    style: docked
    contents:
      - index.ipynb
      - {section: Notebooks, contents: "0*.ipynb"}
      - {section: Manual, contents: "docs/*.md"}
      - api.ipynb
"""


def api_reference() -> nbformat.NotebookNode:
    cells = [new_markdown_cell("# API reference\n\n> The names that programs can rely on.")]
    for module, names in API.items():
        cells += [new_markdown_cell(f"## {module}"), new_code_cell(f"#| hide\nimport {module}")]
        cells += [new_code_cell(f"show_doc({module}.{name})") for name in names.split()]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return new_notebook(
        cells=[new_code_cell("#| hide\nfrom nbdev.showdoc import show_doc"), *cells], metadata={"kernelspec": kernel}
    )


def as_page(file: Path) -> nbformat.NotebookNode:
    # Of an exported cell nbdev shows only the signature, and here the code is the lesson.
    text = file.read_text().replace("#| export\\n", "").replace("](../docs/", "](docs/")
    notebook = nbformat.reads(text, as_version=4)
    # Of the first cell it keeps only the title and the motto.
    title, motto, introduction = notebook.cells[0].source.split("\n\n", 2)
    notebook.cells[:1] = map(new_markdown_cell, (f"{title}\n\n{motto}", introduction))
    return notebook


def main() -> None:
    if not shutil.which("quarto"):
        sys.exit("The site needs Quarto on the PATH: see https://quarto.org/docs/get-started/")
    with tempfile.TemporaryDirectory() as scratch:
        site, pages = Path(scratch), Path(scratch, "nbs")
        shutil.copytree(ROOT / "medai_nb", site / "medai_nb")
        shutil.copytree(ROOT / "results", site / "results")
        shutil.copytree(ROOT / "docs", pages / "docs")
        settings = (
            (ROOT / "pyproject.toml")
            .read_text()
            .replace("[tool.nbdev]", "[tool.nbdev]\ncustom_quarto_yml = true\ncustom_sidebar = true")
        )
        (site / "pyproject.toml").write_text(settings)
        (pages / "_quarto.yml").write_text(QUARTO)
        for file in ROOT.glob("nbs/*.ipynb"):
            nbformat.write(as_page(file), pages / file.name)
        nbformat.write(api_reference(), pages / "api.ipynb")
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(["nbdev-docs", "--n-workers", "0"], cwd=site, env=environment, check=True)
        shutil.rmtree(ROOT / "_docs", ignore_errors=True)
        shutil.copytree(site / "_docs", ROOT / "_docs")
    print("The site is _docs/index.html")


if __name__ == "__main__":
    main()
