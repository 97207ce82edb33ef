"""Finding the notebooks, and `medai new`."""

import re
from pathlib import Path

import nbformat

from medai_nb.errors import SettingsError, suggest
from medai_nb.files import write_text
from medai_nb.presets import NOTEBOOKS

PACKAGE = Path(__file__).parents[1]


def notebook_file(name: str) -> Path:
    """In a wheel the notebooks are inside the package, and in a checkout beside it."""
    name = re.sub(r"^\d\d_|\.ipynb$", "", name).replace("-", "_")
    if name not in NOTEBOOKS:
        raise SettingsError(f"There is no notebook {name!r}. {suggest(name, NOTEBOOKS)}")
    places = PACKAGE / "nbs", PACKAGE.parent / "nbs"
    return next(file for place in places for file in place.glob(f"[0-9][0-9]_{name}.ipynb"))


def copy_notebook(name: str, output: Path | None) -> str:
    source = notebook_file(name)
    target = output or Path(source.name[3:])
    if target.suffix != ".ipynb":
        raise SettingsError("-o names the copy, an .ipynb file.")
    if target.exists() or target.is_symlink():
        raise SettingsError(f"{target} exists already. Give another name with -o.")
    notebook = nbformat.read(source, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":  # the manual and the other notebooks do not come along
            cell.source = re.sub(r"!?\[([^]]+)\]\((?!https?:)[^)]+\)", r"\1", cell.source)
    write_text(target, nbformat.writes(notebook) + "\n")
    return (
        f"Wrote {target}. Edit it, and run it in Jupyter or with: medai run {target}\n"
        f"To use a run of it, give the notebook too: medai predict RUN INPUT -o answers.csv --task {target}"
    )
