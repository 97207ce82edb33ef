"""Which images must stay on one side of every split. In doubt they are grouped, since a group too fine leaks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from medai_nb.data.duplicates import connect, copy_sets
from medai_nb.fingerprints import fingerprint

FEWEST_GROUPS = 5  # fewer values than this are sites, views or classes, and name nobody
KEY = "key:"  # starts the name of a column of ids

PATIENT = "patient|pat|pt|subject|subj|sub|participant|person|individual|volunteer|donor|animal|mrn|pid"
PART = "case|study|exam|examination|lesion|slide|wsi|series|accession|specimen|biopsy|scan|video|clip|encounter|group"
_COUNTER = re.compile(
    rf"(([a-z]{{1,2}}|{PATIENT}|{PART}|anon|img|image|dsc)[\W_]*){{0,2}}(0*\d{{1,5}}([\W_]*[a-z]{{1,5}}|[\W_]\d{{1,2}})?)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Key:
    """An id for each image, or "". One that is `stated` comes from a column, and the others from names and folders."""

    source: str
    values: np.ndarray
    is_patient: bool
    stated: bool
    in_paths: bool = False


def is_counter(name: str) -> bool:
    """Whether an id is one that any hospital might have made up, such as 7, P007 or patient_7."""
    return bool(_COUNTER.fullmatch(name))


def conceal(patient: str) -> str:
    """The form in which an id is compared and cached. A counter is marked, and unknown stays empty."""
    return patient and ("#" if is_counter(patient) else "") + fingerprint(patient.casefold())


def is_concealed_counter(key: str) -> bool:
    return key.startswith("#")


def without_placeholder(tags: pd.Series, fewest: int = 2) -> pd.Series:
    """One id on every file was written by an anonymiser, and names nobody."""
    return tags if tags[tags != ""].nunique() >= fewest else pd.Series("", tags.index)


def link_groups(*keys: Sequence[object] | np.ndarray) -> np.ndarray:
    """Number the cases so that two which share a value of any key, directly or through others, share a number.

    An empty string links nothing. The numbers say nothing about the values, so they are safe to save.
    """
    cases, links = pd.Series(np.arange(len(keys[0]))), []
    for key in map(np.asarray, keys):
        links.append(np.where(key.astype(str) == "", cases, cases.groupby(key).transform("first").to_numpy()))
    return connect(len(cases), np.tile(cases, len(keys)), np.concatenate(links))


def make_groups(cases: pd.DataFrame, signatures: np.ndarray) -> tuple[pd.DataFrame, list[str]]:
    """The one way that groups are made: the cases with theirs, and in words what they go by.

    `cases` has a digest, the columns of `key_columns`, and its files' concealed patient_tag and study_tag.
    """
    has_patients = cases["has_patient"].any()
    tags = {
        "DICOM PatientID": without_placeholder(cases["patient_tag"], FEWEST_GROUPS if has_patients else 2),
        "DICOM study": without_placeholder(cases["study_tag"], FEWEST_GROUPS),
    }
    keys = {name.split(":", 2)[2]: cases[name].fillna("") for name in cases if name.startswith(KEY)} | tags
    stated = [cases[name].fillna("") for name in cases if name.startswith(f"{KEY}stated")] + list(tags.values())
    grouped = cases.drop(columns=["patient_tag", "study_tag", *cases.filter(regex=f"^{KEY}")]).assign(
        group=link_groups(cases["digest"], copy_sets(signatures), *keys.values()),
        stated_group=link_groups(*stated),
        person=(cases["person"] + " " + tags["DICOM PatientID"] + " " + tags["DICOM study"]).str.split().str.join(" "),
        has_patient=cases["has_patient"] | (tags["DICOM PatientID"] != ""),
    )
    return grouped, [name for name, ids in keys.items() if ids[ids != ""].duplicated().any()]


def key_columns(keys: Sequence[Key], count: int) -> dict[str, np.ndarray]:
    """The columns that `make_groups` takes. `person` lists the ids by which other data might know the patient."""
    columns = {"person": np.full(count, "", object), "has_patient": np.zeros(count, bool)}
    for key in keys:
        ids = pd.Series(key.values, dtype=object)
        concealed = ids.map({name: conceal(name) for name in ids.unique()}).astype(object)
        columns[f"{KEY}{'stated' if key.stated else 'inferred'}:{key.source}"] = concealed.to_numpy()
        if key.is_patient:
            columns["person"] += " " + concealed.to_numpy()
            columns["has_patient"] |= key.values != ""
        elif key.stated:  # but every hospital has a study 1
            columns["person"] += " " + concealed.mask(concealed.map(is_concealed_counter), "").to_numpy()
    return columns
