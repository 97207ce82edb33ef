"""`init_from`: starting from earlier weights without letting validation patients in through them."""

from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.csv_files import read_csv
from medai_nb.errors import SettingsError, first_few
from medai_nb.fingerprints import fingerprint
from medai_nb.io.digests import file_digest
from medai_nb.models.saved import SavedMember
from medai_nb.runs.folder import SavedRun
from medai_nb.runs.seen import recognise


class WarmStart:
    """The members of an earlier run, a weights file for the backbone, or nothing."""

    def __init__(self, init_from: str, kind: str):
        path = Path(init_from).expanduser()
        self.run: SavedRun | None = None
        self.members: list[SavedMember] = []
        self.folds_file = path / "folds.csv" if init_from else None
        self.weights_file = self.key = ""
        if init_from and path.is_dir():
            self.run = run = SavedRun(path)
            if run.kind != kind:
                raise SettingsError(f"init_from is a run of {run.kind}, and this notebook is {kind}.")
            self.members = run.members
            # Not the list of members: folds added to the earlier run later must not change this run's identity.
            self.key = fingerprint(run.config["identity"], run.ensemble["stage"])
        elif init_from:
            self.weights_file, self.key = str(path), file_digest(path)

    @property
    def unchecked(self) -> bool:
        """Whether nothing tells which cases the earlier members trained on."""
        return any(not member.seen for member in self.members)

    def folds_of(self, cases: pd.DataFrame, n_folds: int) -> np.ndarray | None:
        """The earlier run's folds, if it had these same patients. Any other split would leak through its weights."""
        if not self.folds_file or not self.folds_file.is_file():
            return None
        folds = read_csv(self.folds_file).set_index("id")["fold"].reindex(cases["id"])
        whole = folds.notna().all() and (folds.groupby(cases["group"].to_numpy()).nunique() == 1).all()
        return folds.to_numpy(int) if whole and set(folds) == set(range(n_folds)) else None

    def met(self, cases: pd.DataFrame, signatures: np.ndarray, same_patients: bool | None) -> pd.Series:
        """For each case, the digests of the images of its patient that the earlier run had."""
        if not self.run:
            return pd.Series([set()] * len(cases))
        return recognise(self.run, cases, signatures, same_patients)["met"]

    def require_unseen(self, cases: pd.DataFrame, signatures: np.ndarray, same_patients: bool | None) -> None:
        """A test split must not come in through the weights either."""
        if (met := self.met(cases, signatures, same_patients).map(bool).to_numpy()).any():
            raise SettingsError(
                f"init_from has learnt from {met.sum():,} of the test cases or their patients "
                f"({first_few(cases['id'][met], 3)}), so the test scores would be too good. Start from another run."
            )

    def pick(self, name: str, fold: int, validation_digests: set[str]) -> SavedMember | None:
        """The closest earlier member that never trained on a validation patient of this fold."""
        if not self.members:
            return None
        for member in sorted(self.members, key=lambda member: (member.name != name, member.fold != fold)):
            if member.seen.isdisjoint(validation_digests):
                return member
        raise SettingsError(
            f"Every model in init_from was trained on validation cases of fold {fold}, so the scores would be too "
            f"good. Train fold {fold} of that run first, or leave the cases that it trained on out of this data set."
        )
