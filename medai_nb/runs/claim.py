"""Taking a folder for a run, and the folds that it keeps from then on."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.csv_files import read_csv, write_csv
from medai_nb.errors import RunError, first_few
from medai_nb.files import any_lock_is_held, locked, write_json
from medai_nb.runs.folder import RUN_FILES, read_config


def claim_folder(
    folder: Path, config: Mapping[str, Any], cases: pd.DataFrame, new_folds: Callable[[], pd.Series]
) -> np.ndarray:
    """Each case's fold: as saved, if the folder already holds this run."""
    file = folder / "folds.csv"
    with locked(folder / "config.json"):
        if not _holds(folder, config) or not file.exists():
            folds = new_folds()  # first, so that data which cannot be split leave the folder as it was
            file.unlink(missing_ok=True)
            write_json(folder / "config.json", config)
            write_csv(file, cases[["id", "group"]].assign(fold=folds))
        saved = read_csv(file)
    if list(saved["id"]) != list(cases["id"]) or (saved.groupby("group")["fold"].nunique() > 1).any():
        raise RunError(f"{file} has been changed. To use a split of your own, set fold_column.")
    return saved["fold"].to_numpy()


def require_claim(folder: Path, config: Mapping[str, Any]) -> None:
    """A folder is free until training starts, so another run may have taken it meanwhile."""
    with locked(folder / "config.json"):
        if _differences(read_config(folder)["identity"], config["identity"]):
            raise RunError(f"Another run has taken {folder}. Choose another out_dir.")


def _holds(folder: Path, config: Mapping[str, Any]) -> bool:
    """False for a folder that is free: a new one, or one in which another attempt has trained nothing."""
    if not (folder / "config.json").exists():
        if taken := [name for name in RUN_FILES if (folder / name).exists()]:
            raise RunError(f"{folder} is not a run folder, but holds {first_few(taken)}. Choose another out_dir.")
        return False
    saved = read_config(folder)
    differences = _differences(saved["identity"], config["identity"])
    if not differences and saved["kind"] == config["kind"]:
        return True
    if any(folder.glob("fold*/[!.]*/model.json")) or any(map(any_lock_is_held, folder.glob("fold*"))):
        raise RunError(
            f"{folder} holds a run with other settings or data ({first_few(differences)}). "
            "Choose another out_dir, or leave it empty."
        )
    return False


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The names of the settings that differ, at any depth. One that a folder does not record was switched off."""
    names = []
    for name in sorted(old.keys() | new.keys()):
        before, now = old.get(name), new.get(name)
        if isinstance(before, dict) and isinstance(now, dict):
            names += _differences(before, now)
        elif before != now and (name in old or now):
            names.append(name)
    return list(dict.fromkeys(names))
