"""`medai export`: a run's models, without a trace of the cases that they learnt from."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medai_nb.errors import RunError, SettingsError
from medai_nb.files import atomic, write_json
from medai_nb.inference.saved import SavedRun
from medai_nb.recipes import load


def export_run(run: Path, output: Path, onnx: bool) -> str:
    require_new(output)
    model = load(run, device="cpu", precision="float32")  # a damaged run must not be passed on
    if output.suffix.lower() == ".onnx":
        with atomic(output) as file:
            return f"Wrote {output}. {_write_onnx(model, file, single_file=True)}"
    with atomic(output) as folder:
        copy_models(model.run, folder, model.run.ensemble)
        checked = f" {_write_onnx(model, folder / 'model.onnx', single_file=False)}" if onnx else ""
    return f"Wrote {output}: {len(model.run.members)} models, without ids, paths or pictures.{checked}"


def require_new(output: Path) -> None:
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise SettingsError(f"{output} already exists. Choose another name, or delete it first.")


def copy_models(run: SavedRun, folder: Path, ensemble: Mapping[str, Any]) -> None:
    """Only the files that are named here, so that nothing else in the run folder can slip through."""
    write_json(folder / "config.json", run.config)
    write_json(folder / "ensemble.json", ensemble)
    for file in {file for member in run.members for file in member.files}:
        target = folder / file.relative_to(run.folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def _write_onnx(model: Any, file: Path, single_file: bool) -> str:
    from medai_nb.classification.onnx_file import write_onnx

    classifiers = model.readers.classifiers if hasattr(model, "readers") else model
    if not hasattr(classifiers, "models"):
        raise RunError("Only image classifiers can be written as ONNX, and this run has none.")
    error = write_onnx(classifiers, model.run.ensemble | {"demo": model.run.demo}, file, single_file)
    return f"In ONNX Runtime, its probabilities are within {error:.0e} of the original's."
