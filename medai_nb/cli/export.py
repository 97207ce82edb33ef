"""`medai export`: a run's models, without a trace of the cases that they learnt from."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medai_nb.api import load
from medai_nb.cli.outputs import require_new
from medai_nb.files import atomic, write_json
from medai_nb.runs.folder import SavedRun
from medai_nb.runs.predictor import Predictor


def export_run(run: Path, output: Path, onnx: bool, task: str | None = None) -> str:
    require_new(output, ".onnx")
    model = load(run, task, device="cpu", precision="float32")  # a damaged run must not be passed on
    if output.suffix.lower() == ".onnx":
        with atomic(output) as file:
            return f"Wrote {output}. {_write_onnx(model, file, single_file=True)}"
    with atomic(output) as folder:
        copy_models(model.run, folder, model.run.ensemble)
        checked = f" {_write_onnx(model, folder / 'model.onnx', single_file=False)}" if onnx else ""
    return f"Wrote {output}: {len(model.run.members)} models, without ids, paths or pictures.{checked}"


def copy_models(run: SavedRun, folder: Path, ensemble: Mapping[str, Any]) -> None:
    """Only the files that are named here, so that nothing else in the run folder can slip through."""
    write_json(folder / "config.json", run.config)
    write_json(folder / "ensemble.json", ensemble)
    for file in {file for member in run.members for file in member.files}:
        target = folder / file.relative_to(run.folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


def _write_onnx(model: Predictor, file: Path, single_file: bool) -> str:
    from medai_nb.runs.onnx_file import write_onnx

    error = write_onnx(*model.task.classifiers(model.ensemble), model.run.demo, file, single_file)
    return f"In ONNX Runtime, its probabilities are within {error:.0e} of the original's."
