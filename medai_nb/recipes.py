"""From a run folder to the notebook module that can predict with it."""

from importlib import import_module
from pathlib import Path
from typing import Any

from medai_nb.errors import RunError
from medai_nb.inference.saved import SavedRun
from medai_nb.machine import read_machine

# Fixed, so that a run folder can never name code to import.
RECIPES = {"aptos": "medai_nb.aptos", "rsna_pe": "medai_nb.rsna_pe"}


def load(run_dir: str | Path, *, device: str | None = None, precision: str | None = None) -> Any:
    """Open a run folder for prediction: `load(run_dir).predict(paths_or_folder)`. It needs no network."""
    run = SavedRun(run_dir)
    if run.kind not in RECIPES:
        raise RunError(f"{run_dir} is a run of {run.kind!r}, which this medai_nb does not have.")
    from medai_nb.training.devices import choose_device

    chosen = choose_device(read_machine(device=device, precision=precision))
    return import_module(RECIPES[run.kind]).Predictor(run, chosen)
