"""What a run has learnt from, in a form that recognises those images and patients but shows neither."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from medai_nb.csv_files import read_csv
from medai_nb.data.duplicates import similar_pairs
from medai_nb.data.groups import is_concealed_counter, is_counter
from medai_nb.errors import RunError, first_few, question
from medai_nb.files import atomic
from medai_nb.fingerprints import fingerprint
from medai_nb.runs.folder import SavedRun

SCALE = 500  # of a signature in whole bytes
HASH_ROUNDS = 500


def record(folder: Path, cases: pd.DataFrame, signatures: np.ndarray, inherited: Path | None = None) -> None:
    """Add a file to the run's `seen` folder for these cases, and those of the run that it started from."""
    salt = fingerprint(cases["digest"])
    hashes = _hashed(cases["person"], salt)
    persons = [[hashes[key] for key in person.split()] for person in cases["person"]]
    note = json.dumps({"salt": salt, "digests": list(cases["digest"]), "persons": persons})
    with atomic(folder / "seen" / f"{salt}.safetensors") as file:
        file.write_bytes(
            save({"signatures": (SCALE * signatures).clip(-127, 127).round().astype(np.int8)}, {"cases": note})
        )
    for file in _files(inherited) if inherited else ():
        shutil.copyfile(file, folder / "seen" / file.name)


def recognise(run: SavedRun, cases: pd.DataFrame, signatures: np.ndarray, same_patients: bool | None) -> pd.DataFrame:
    """For each case: `copy`, whether the run has met that very picture, and `met`, the digests of all that it has met
    of the case's group.

    Ids such as 1, 2 and 3 count only with `same_patients`. If that is None and they are all the evidence, this stops.
    """
    known = run.seen
    copies = [{digest} & known for digest in cases["digest"]]
    relatives: list[set[str]] = [set() for _ in copies]
    namesakes: list[set[str]] = [set() for _ in copies]
    for theirs, note in _records(run.folder):
        for row, other in similar_pairs(signatures, theirs):
            copies[row].add(note["digests"][other])
        hashes, digests_of = _hashed(cases["person"], note["salt"]), defaultdict(set)
        for digest, persons in zip(note["digests"], note["persons"], strict=True):
            for person in persons:
                digests_of[person].add(digest)
        for row, key in cases["person"].reset_index(drop=True).str.split().explode().dropna().items():
            (namesakes if is_concealed_counter(key) else relatives)[row] |= digests_of[hashes[key]]
    if not _files(run.folder):
        _match_names(run, cases, copies, namesakes)

    def by_group(*found: list[set[str]]) -> pd.Series:
        each = pd.Series(list(map(set.union, *found)), cases.index)
        return cases["group"].map(each.groupby(cases["group"]).agg(lambda sets: set().union(*sets)))

    met, if_the_same = by_group(copies, relatives), by_group(copies, relatives, namesakes)
    if same_patients is None and (doubtful := if_the_same.map(bool) & ~met.map(bool)).any():
        raise question(
            f"{doubtful.sum():,} cases ({first_few(cases['id'][doubtful], 3)}) have an id that {run.folder} has learnt "
            "from too, but ids such as 1, 2 and 3 may coincide between hospitals. "
            "Say whether these are the same patients:",
            [{"same_patients": "true"}, {"same_patients": "false"}],
        )
    return pd.DataFrame({"copy": list(map(bool, copies)), "met": if_the_same if same_patients else met})


def _match_names(run: SavedRun, cases: pd.DataFrame, copies: list[set[str]], namesakes: list[set[str]]) -> None:
    """A run of format 1 has only digests and image ids, and one of release 0.1.0 no digests of its scored cases."""
    if not (run.folder / "folds.csv").is_file():
        return
    folds = read_csv(run.folder / "folds.csv")
    named = cases["id"].isin(folds["id"]).to_numpy()
    unrecorded = [] if (run.folder / "scored.txt").exists() else folds["id"][folds["fold"].isin(run.ensemble["folds"])]
    shares_files = any(copies[row] for row in np.flatnonzero(named))
    for row, name in zip(np.flatnonzero(named), cases["id"][named], strict=True):
        if not is_counter(name.rpartition("/")[2]):
            copies[row].add(name)
    for row in np.flatnonzero(cases["id"].isin(unrecorded)):
        (copies if shares_files else namesakes)[row].add(cases["id"].iat[row])


def _files(folder: Path) -> list[Path]:
    files = sorted(folder.glob("seen/[!.]*.safetensors"))
    return [file for file in files if file.resolve().is_relative_to(folder.resolve())]


def _records(folder: Path) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    for path in _files(folder):
        try:
            with safe_open(path, "numpy") as file:
                signatures, note = file.get_tensor("signatures"), json.loads(file.metadata()["cases"])
        except (SafetensorError, ValueError, LookupError, TypeError) as error:
            raise RunError(f"{path} is damaged ({error}). Delete it, and run the training command again.") from None
        yield signatures.astype(np.float32) / SCALE, note


def _hashed(persons: pd.Series, salt: str) -> dict[str, str]:
    keys = set(" ".join(persons).split())
    return {key: hashlib.pbkdf2_hmac("sha256", key.encode(), salt.encode(), HASH_ROUNDS)[:8].hex() for key in keys}
