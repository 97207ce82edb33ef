"""`medai evaluate`: a run's scores on other labelled data, by group, and a copy that is calibrated for those data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.commands import protect, scratch_settings
from medai_nb.commands.export import copy_models, require_new
from medai_nb.commands.trials import Trial
from medai_nb.commands.trials.exams import ExamTrial
from medai_nb.commands.trials.pictures import PictureTrial
from medai_nb.commands.trials.radiographs import RadiographTrial
from medai_nb.csv_files import read_csv
from medai_nb.errors import DataError
from medai_nb.evaluation.cross_fit import cross_fit
from medai_nb.evaluation.intervals import Score, scores_as_json
from medai_nb.files import atomic, write_json, write_text
from medai_nb.inference.saved import DEMO_NOTE, SavedRun
from medai_nb.recipes import load

TRIALS: dict[str, Any] = {"rsna_pe": ExamTrial, "siim_covid": RadiographTrial}
MOST_GROUPS = 50
FEWEST_PATIENTS = 10  # to recalibrate on


def evaluate_run(
    run: Path,
    data: Path,
    output: Path | None,
    parameters: Mapping[str, str],
    renames: Mapping[str, str],
    by: Sequence[str],
    recalibrate: Path | None,
    **hardware: Any,
) -> str:
    if output:
        protect(output, [data], run)
    if recalibrate:
        require_new(recalibrate)
    if not data.exists():
        raise DataError(f"{data} does not exist.")
    model, folder = load(run, **hardware), data if data.is_dir() else data.parent
    kind = TRIALS.get(model.run.kind, PictureTrial)
    with scratch_settings(kind.notebook, **{"data_dir": folder, **parameters}) as settings:
        trial: Trial = kind(model, settings, data.name * data.is_file(), renames)
    groupings = {column: _grouping(trial, column) for column in by}
    known = trial.cases["digest"].isin(model.run.seen).to_numpy()
    if known.all():
        rows, answers, notes = _out_of_fold(trial, model.run, bool(recalibrate))
    else:
        rows, notes = np.flatnonzero(~known), _notes_on_known(model.run, known.sum())
        raw = trial.predict(rows)
        answers = trial.finish(raw, model.run.ensemble)
    scores = trial.scores(rows, answers)
    for column, values in groupings.items():
        for value, places in pd.Series(rows).groupby(values[rows]).indices.items():
            notes.append(f"{column} = {value}: {len(places):,} cases")
            own = trial.scores(rows[places], answers.iloc[places])
            scores |= {f"{name}[{column}={value}]": score for name, score in own.items()}
    if recalibrate:
        scores |= _recalibrate(trial, model.run, rows, raw, recalibrate)
        notes.append(f"Wrote the recalibrated run {recalibrate}. Its scores here are cross-fitted.")
    if output:
        write_json(output, scores_as_json(scores))
    counts = f"Scored {len(rows):,} cases in {trial.cases['group'].iloc[rows].nunique():,} groups."
    lines = [*trial.notes, counts, *notes, *(f"{name}: {score}" for name, score in scores.items())]
    return "\n".join([*lines, *[f"This is a {DEMO_NOTE}."] * model.run.demo])


def _grouping(trial: Trial, column: str) -> np.ndarray:
    cells = pd.Series(trial.column(column)).replace("", "not recorded")
    cells = cells.groupby(cells.str.casefold()).transform("min")
    names_patients = cells.nunique() > 5 and cells.nunique() >= trial.cases["group"].nunique()
    if cells.nunique() > MOST_GROUPS or names_patients:
        raise DataError(f"{column} has {cells.nunique():,} different values, too many for --by. Put them into bands.")
    return cells.to_numpy()


def _notes_on_known(run: SavedRun, count: int) -> list[str]:
    if not run.seen:
        return ["An exported run does not record its training cases, so none could be left out."]
    return [f"Left out, because the run learnt from them: {count:,} cases."] * bool(count)


def _out_of_fold(trial: Trial, run: SavedRun, recalibrating: bool) -> tuple[np.ndarray, pd.DataFrame, list[str]]:
    """On the run's own data, the only honest predictions are those that it saved."""
    file = run.folder / "oof.csv"
    saved = trial.recall(read_csv(file)) if file.is_file() and not file.is_symlink() else pd.DataFrame()
    rows = np.flatnonzero(trial.cases["id"].isin(saved.index))
    if recalibrating or not len(rows):
        raise DataError(
            "The run has learnt from every one of these cases. Give other data, or the table of a test set as DATA."
        )
    note = "These are the run's own data, so its out-of-fold predictions are scored. That is no external validation."
    return rows, saved.loc[trial.cases["id"].iloc[rows]].reset_index(drop=True), [note]


def _recalibrate(trial: Trial, run: SavedRun, rows: np.ndarray, raw: pd.DataFrame, output: Path) -> dict[str, Score]:
    cases = trial.cases.iloc[rows]
    if cases["group"].nunique() < FEWEST_PATIENTS or not trial.varied(rows):
        raise DataError(f"Recalibrating needs at least {FEWEST_PATIENTS} patients, and more than one label.")
    answers, fitted = cross_fit(
        lambda places: run.ensemble | trial.fit(rows[places], raw.iloc[places]),
        lambda fitted, places: trial.finish(raw.iloc[places], fitted),
        cases["group"].to_numpy(),
    )
    with atomic(output) as folder:
        copy_models(run, folder, fitted)
        if run.seen:
            write_text(folder / "scored.txt", "\n".join(sorted({*run.seen, *cases["digest"]})))
            for member in run.members:
                write_text(folder / member.folder.relative_to(run.folder) / "seen.txt", "\n".join(sorted(member.seen)))
    return {f"{name}_recalibrated": score for name, score in trial.scores(rows, answers).items()}
