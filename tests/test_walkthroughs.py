"""The cells that only teach, such as training one network by hand. Batch runs skip them, so they are run here."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from medai_nb.training.loaders import BatchLoader

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("nbs/0*.ipynb"))


def is_skipped(cell):
    return "skip-execution" in cell.metadata.get("tags", [])


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda path: path.stem)
def test_real_results_are_plotted_without_the_data(file):
    names = {}
    for cell in filter(is_skipped, nbformat.read(file, as_version=4).cells):
        if "measured." in cell.source:
            setup, _, last = cell.source.rpartition("measured.plot_")
            exec(setup, names)
            assert eval(f"measured.plot_{last}", names).axes[0].lines
    assert names["ours"]


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_reader_sees_a_batch_a_falling_loss_and_mistakes(file, tmp_path):
    notebook = nbformat.read(file, as_version=4)
    own = [place for place, cell in enumerate(notebook.cells) if is_skipped(cell) and "measured." not in cell.source]
    del notebook.cells[own[-1] + 1 :]
    training = next(cell for cell in notebook.cells[own[0] :] if "learn.fit_one_cycle(" in cell.source)
    training.source += "\nimport numpy; numpy.save('losses', learn.recorder.losses)"
    NotebookClient(notebook, skip_cells_with_tag="none", resources={"metadata": {"path": tmp_path}}).execute()
    batch = next(place for place in own if "show_batch(" in notebook.cells[place].source)
    for place in (batch, own[-1]):
        assert any("image/jpeg" in output.get("data", {}) for output in notebook.cells[place].outputs)
    losses = np.load(tmp_path / "losses.npy")
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda path: path.stem)
def test_few_imports_come_before_the_first_idea(file):
    text = "\n".join(cell.source for cell in nbformat.read(file, as_version=4).cells)
    opening = re.split(r"\n## (?:Idea 1|Step 1|Build one)", text, maxsplit=1)[0]
    assert len(re.findall(r"^\s*(?:from \S+ )?import ", opening, re.MULTILINE)) <= 10


def test_a_loader_shuffles_each_epoch_anew_under_any_learner():
    loader = BatchLoader(np.arange(40), lambda rows, rng: (rows,), bs=8, shuffle=True, device="cpu")
    first, second = (np.concatenate([batch[0] for batch in loader]) for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(40))
    assert list(first) != list(second)
