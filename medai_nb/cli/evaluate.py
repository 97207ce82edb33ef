"""`medai evaluate`: a run's scores on other labelled data, by group, and a copy that is calibrated for those data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.api import load
from medai_nb.cli.export import copy_models
from medai_nb.cli.outputs import is_scores, protect, require_new
from medai_nb.cli.settings import scratch_settings
from medai_nb.data.dataset import Dataset
from medai_nb.data.listing import Listing
from medai_nb.errors import DataError
from medai_nb.evaluation.intervals import Score, scores_as_json
from medai_nb.files import atomic, write_json, write_text
from medai_nb.runs import seen
from medai_nb.runs.folder import DEMO_NOTE, SavedRun
from medai_nb.runs.predictor import Predictor

MOST_GROUPS = 50
MOST_NOTES = 10
FEWEST_PATIENTS = 10  # to recalibrate on


def evaluate_run(
    run: Path,
    data: Path,
    output: Path | None,
    parameters: Mapping[str, str],
    renames: Mapping[str, str],
    by: Sequence[str],
    recalibrate: Path | None,
    **loading: Any,
) -> str:
    if output:
        protect(output, [".json"], is_scores, [data])
    if recalibrate:
        require_new(recalibrate)
    if not data.exists():
        raise DataError(f"{data} does not exist.")
    model, folder = load(run, **loading), data if data.is_dir() else data.parent
    with scratch_settings(model.task.settings_for_other_data, **{"data_dir": folder, **parameters}) as settings:
        settings = settings.model_copy(update={"label_map": {**settings.label_map, **renames}})
        labelled, listing = model.task.read_for(model.ensemble, data, settings, by)
        groupings = {column: _grouping(labelled, listing, column) for column in by}
        outputs, answers, notes = _answer(model, labelled, settings.same_patients, bool(recalibrate))
    scores, cases = model.scores(labelled, answers), labelled.cases.loc[answers.index.unique()]
    for column, values in groupings.items():
        for value, own in answers.groupby(values[answers.index]):
            notes.append(f"{column} = {value}: {own.index.nunique():,} cases")
            scores |= {f"{name}[{column}={value}]": score for name, score in model.scores(labelled, own).items()}
    if recalibrate:
        scores |= _recalibrate(model, labelled, outputs, recalibrate)
        notes.append(f"Wrote the recalibrated run {recalibrate}. Its decisions and losses here are cross-fitted.")
    if output:
        protect(output, [".json"], is_scores)  # again, since it may lie in the run that was just written
        write_json(output, scores_as_json(scores))
    lines = [
        *labelled.notes[:MOST_NOTES],
        *(f"Warning: {one}" for one in labelled.warnings),
        f"Scored {len(cases):,} cases in {cases['group'].nunique():,} groups.",
        *notes,
        *(f"{name}: {score}" for name, score in scores.items()),
        model.task.rules(model.run.ensemble),
        f"This is a {DEMO_NOTE}." if model.run.demo else "",
    ]
    return "\n".join(filter(None, lines))


def _answer(
    model: Predictor, data: Dataset, same_patients: bool | None, recalibrating: bool
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The outputs and the answers for the cases that can be scored honestly, and notes on the others."""
    found = seen.recognise(model.run, data.cases, data.signatures, same_patients)
    known = found["met"].map(bool).to_numpy()
    if not known.any() or not (known | data.cases.get("conflict", False)).all():  # training leaves out conflicts
        outputs = model.outputs(data, np.flatnonzero(~known))
        return outputs, model.answers(outputs), _notes_on_known(model.run, found["copy"].sum(), known.sum())
    # On the run's own data, the only honest predictions are those that it saved.
    answers = model.saved_answers(data, np.flatnonzero(found["copy"]))
    if recalibrating or answers.empty:
        raise DataError(
            "The run has learnt from every one of these cases, or from their patients. "
            "Give other data, or the table of a test set as DATA."
        )
    note = "These are the run's own data, so its out-of-fold predictions are scored. That is no external validation."
    return pd.DataFrame(), answers, [note]


def _grouping(data: Dataset, listing: Listing, column: str) -> np.ndarray:
    by_file = dict(zip(listing.paths, listing.named(column, "--by").values, strict=True))
    cells = pd.Series([by_file[Path(path)] or "not recorded" for path in data.paths])
    cells = cells.groupby(cells.str.casefold()).transform("min")
    names_patients = cells.nunique() > 5 and cells.nunique() >= data.cases["group"].nunique()
    if cells.nunique() > MOST_GROUPS or names_patients:
        raise DataError(f"{column} has {cells.nunique():,} different values, too many for --by. Put them into bands.")
    return cells.to_numpy()


def _notes_on_known(run: SavedRun, copies: int, known: int) -> list[str]:
    if not run.seen:
        return ["An exported run does not record its training cases, so none could be left out."]
    notes = [f"Left out, because the run learnt from them: {copies:,} cases."] if copies else []
    if known > copies:
        notes.append(f"Left out, because the run learnt from other images of their patients: {known - copies:,} cases.")
    if not (run.folder / "seen").is_dir():
        notes.append("This run is of an earlier release, so only its own files and their names can be recognised.")
    return notes


def _recalibrate(model: Predictor, data: Dataset, outputs: pd.DataFrame, output: Path) -> dict[str, Score]:
    run, rows, cases = model.run, outputs.index.to_numpy(), data.cases.loc[outputs.index]
    if cases["group"].nunique() < FEWEST_PATIENTS or not data.is_varied(rows):
        raise DataError(f"Recalibrating needs at least {FEWEST_PATIENTS} patients, and more than one label.")
    scores, fitted = model.recalibrated(data, outputs)
    with atomic(output) as folder:
        copy_models(run, folder, fitted)
        if run.seen:
            write_text(folder / "scored.txt", "\n".join(sorted({*run.seen, *cases["digest"]})))
            for member in run.members:
                write_text(folder / member.folder.relative_to(run.folder) / "seen.txt", "\n".join(sorted(member.seen)))
        seen.record(folder, cases, data.signatures[rows], inherited=run.folder)
    return {f"{name}_recalibrated": score for name, score in scores.items()}
