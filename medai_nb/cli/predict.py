"""`medai predict`: any number of files to one table, without a network or a cache."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from medai_nb import distributed
from medai_nb.api import load
from medai_nb.cli.outputs import TABLES, is_answers, is_fused, is_submission, protect
from medai_nb.cli.settings import scratch_settings
from medai_nb.csv_files import write_table
from medai_nb.data.metadata import rows_for
from medai_nb.errors import DataError, collecting_faults, raise_together, warn
from medai_nb.files import write_json
from medai_nb.io.box_files import is_coco
from medai_nb.io.tables import read_table
from medai_nb.io.uploads import find_images
from medai_nb.machine import read_machine
from medai_nb.runs.folder import DEMO_NOTE
from medai_nb.runs.predictor import Predictor


def predict_files(
    run: Path,
    inputs: Sequence[Path],
    output: Path,
    submission: bool,
    metadata: Path | None,
    skip_unreadable: bool,
    cascade: dict[str, Any],
    task: str | None,
    **hardware: Any,
) -> str:
    as_coco = is_coco(output) and not submission
    if as_coco:
        protect(output, [".json"], is_fused, inputs)
    else:
        protect(output, TABLES, lambda file: submission or is_answers(file), [*inputs, metadata])
    raise_together(f"{path} does not exist." for path in inputs if not path.exists())
    distributed.initialise(read_machine(**hardware).device)
    model, options = load(run, task, **hardware), dict(cascade)
    if metadata:
        options["metadata"] = read_table(metadata).frame
    model.require_options(options)
    if metadata and not submission and any(path.is_dir() for path in inputs):  # a folder has no order to go by
        ids, table = find_images(inputs)[0], options["metadata"]
        if rows_for(ids, table, list(model.task.metadata_fields(model.ensemble))) is table and len(ids) > 1:
            raise DataError(f"No column of {metadata} names the images, such as {ids[0]}. Add one.")
    if submission:
        answers = _submission(model, inputs, options)
        protect(output, TABLES, partial(is_submission, new=answers, inputs=inputs))
        parts = iter([answers])
    else:
        sound = _readable(model, inputs) if skip_unreadable else inputs
        parts = model.stream(sound, **options)
    if distributed.rank() != 0:
        count = sum(map(len, parts))
    elif as_coco:
        write_json(output, boxes := model.task.as_coco(model.ensemble, parts, sound))
        count = len(boxes)
    else:
        count = write_table(output, parts, submission)
    wrote = f"Wrote {count:,} {'boxes' if as_coco else 'rows'} to {output}."
    return f"{wrote} This is a {DEMO_NOTE}." if model.run.demo else wrote


def _readable(model: Predictor, inputs: Sequence[Path]) -> Any:
    with collecting_faults() as faults:
        sound = model.task.readable(inputs)
    if not sound:
        raise_together(faults)
    for fault in faults:
        warn(f"Skipped: {fault}")
    return sound


def _submission(model: Predictor, inputs: Sequence[Path], options: dict[str, Any]) -> pd.DataFrame:
    """A competition's folder, or the test folder in it, brings its own ids and their order."""
    folder = inputs[0].resolve() if len(inputs) == 1 and inputs[0].is_dir() else None
    folder = folder.parent if folder and folder.name == "test" else folder
    with scratch_settings(model.task.settings_for_other_data) as settings:
        return model.submit(model.task.find_test(model.ensemble, folder, inputs, settings), **options)
