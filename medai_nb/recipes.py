"""From a run folder to the notebook module that can predict with it."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from medai_nb.errors import RunError, suggest
from medai_nb.inference.saved import SavedRun
from medai_nb.machine import read_machine

# Fixed, so that a run folder can never name code to import.
RECIPES = {kind: f"medai_nb.{kind}" for kind in ("aptos", "rsna_pe", "siim_covid", "melanoma", "food")}


def load(run_dir: str | Path, *, device: str | None = None, precision: str | None = None) -> Any:
    """Open a run folder for prediction: `load(run_dir).predict(paths_or_folder)`. It needs no network."""
    run = SavedRun(run_dir)
    if run.kind not in RECIPES:
        raise RunError(f"{run_dir} is a run of {run.kind!r}, which this medai_nb does not have.")
    from medai_nb.training.devices import choose_device

    chosen = choose_device(read_machine(device=device, precision=precision))
    return import_module(RECIPES[run.kind]).Predictor(run, chosen)


def explain_file(model: Any, image: str | Path, *metadata: Any, label: str | None = None, seed: int = 0) -> Any:
    """LIME for a loaded run's class `label` of one image: by default the class that `predict` gives it."""
    from medai_nb.food import explain

    if not hasattr(model, "for_explaining"):
        raise RunError("Only runs that classify single images can be explained.")
    frame, predict, classes = model.for_explaining(image, *metadata)
    label = str(model.predict(image, *metadata)["prediction"].iat[0]) if label is None else label
    if label not in classes:
        raise RunError(f"This run has no class {label!r}. {suggest(label, classes)}")
    found = explain(predict, frame, classes.index(label), seed)
    return replace(found, name=label + " (demo model)" * model.run.demo)
