"""Patient ids. They link cases while the data are read, and never reach a run folder."""

import pandas as pd

from medai_nb.fingerprints import fingerprint


def conceal(patient: str) -> str:
    """The form in which an id is compared and cached. Unknown stays empty."""
    return patient and fingerprint(patient.casefold())


def without_placeholder(tags: pd.Series) -> pd.Series:
    """One PatientID on every file was written by an anonymiser, and names nobody."""
    return tags if tags[tags != ""].nunique() > 1 else pd.Series("", tags.index)
