"""From a run folder to the notebook module that can predict with it."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from medai_nb.data.images import has_burned_in_text
from medai_nb.errors import DataError, RunError, suggest
from medai_nb.inference.saved import SavedRun, naming_damage
from medai_nb.machine import read_machine
from medai_nb.presets import NOTEBOOKS

# Fixed, so that a run folder can never name code to import.
RECIPES = {kind: f"medai_nb.{kind}" for kind in NOTEBOOKS}


def load(run_dir: str | Path, *, device: str | None = None, precision: str | None = None) -> Any:
    """Open a run folder for prediction: `load(run_dir).predict(paths_or_folder)`. It needs no network."""
    run = SavedRun(run_dir)
    with naming_damage(run.folder):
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
    if has_burned_in_text(image):
        raise DataError(f"{image} is tagged as having the patient's details burned in, so it is not pictured.")
    frame, predict, classes = model.for_explaining(image, *metadata)
    label = _predicted(model.predict(image, *metadata).iloc[0], classes) if label is None else label
    if label not in classes:
        raise RunError(f"This run has no class {label!r}. {suggest(label, classes)}")
    found = explain(predict, frame, classes.index(label), seed)
    return replace(found, name=label + " (demo model)" * model.run.demo)


def _predicted(row: Any, classes: list[str]) -> str:
    """With several findings or none, the likeliest."""
    given = str(row["prediction"])
    return given if given in classes else max(classes, key=lambda name: row[f"p_{name}"])
