"""Anyone's labelled images, with any metadata, as checked pictures."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.data.facts import PREFIX, read_fact
from medai_nb.data.frames import Frame
from medai_nb.data.joined import Column, Joined
from medai_nb.data.labels import Labels, numbered
from medai_nb.data.layouts import PATIENT_COLUMNS
from medai_nb.data.layouts.labelled import Listing, list_labelled
from medai_nb.data.metadata import COLUMNS, plain
from medai_nb.data.pictures import Pictures, assemble_pictures, label_columns
from medai_nb.errors import DataError, first_few
from medai_nb.presets.your_data import OwnSettings

# Known before any diagnosis. Not `site`, which may be the hospital.
PLAIN_FACTS = (
    (*COLUMNS["age"], "patient_age"),
    (*COLUMNS["sex"], "patient_sex", "patient_gender"),
    ("anatom_site_general_challenge", "anatom_site_general", "localization", "body_site"),
)
IDENTIFYING = ("name", "patientname", "firstname", "lastname", "surname", "dob", "birthdate", "dateofbirth", "mrn")
TASKS = {"classes": "classes", "ordinal": "ordered grades", "multilabel": "findings, any number per image"}


@dataclass(frozen=True)
class Question:
    """What is asked of each image. It is saved with the run."""

    task: str
    classes: list[str]
    positive: str  # of two classes, the one that is looked for; else empty
    label_columns: list[str]
    id_column: str

    @property
    def saved(self) -> dict[str, Any]:
        return vars(self).copy()


def read_own(folder: Path, settings: OwnSettings, frame: Frame) -> tuple[Pictures, Question]:
    listing = list_labelled(folder, settings, settings.table)
    usable = listing.rows["path"].notna().to_numpy()
    if not usable.any():
        raise DataError(f"No labelled image was found in {folder}.")
    listing = _only(listing, usable)
    labels, facts = listing.read_labels(settings.task, settings.grades), _facts(listing, settings)
    positive = _positive(labels, settings.positive)
    notes = [
        *listing.choices,
        f"There are {len(labels.classes)} {TASKS[labels.task]}: {first_few(labels.classes, 12)}."
        + f" The positive one is {positive}; `positive` changes that." * bool(positive),
        f"The metadata are {', '.join(_kinds(facts))}." if facts else "No metadata are used.",
        *_telling_facts(facts, labels),
    ]
    if listing.unlisted:
        names = first_few(file.name for file in listing.unlisted)
        notes.append(f"Images without a label, left out: {len(listing.unlisted):,} ({names}).")
    rows = listing.rows.assign(**label_columns(labels.truth), **facts)
    data = assemble_pictures(
        rows, labels.classes, frame, settings.frame_size, settings.machine, metadata=list(facts), notes=notes
    )
    columns = [name for _, name in listing.labels]
    return data, Question(labels.task, labels.classes, positive, columns, listing.id_column)


def _only(listing: Listing, kept: np.ndarray) -> Listing:
    columns = Joined(listing.columns.tables[0])
    columns.tables = [replace(table, frame=table.frame[kept]) for table in listing.columns.tables]
    labels = [(replace(table, frame=table.frame[kept]), name) for table, name in listing.labels]
    return replace(listing, rows=listing.rows[kept], columns=columns, labels=labels)


def _positive(labels: Labels, named: str) -> str:
    if labels.task != "classes" or len(labels.classes) != 2:
        if named:
            raise DataError(f"`positive` is for two classes, but these are {first_few(labels.classes)}.")
        return ""
    return labels.classes[numbered(pd.Series([named]), labels.classes, "positive")[0]] if named else labels.positive


def _facts(listing: Listing, settings: OwnSettings) -> dict[str, np.ndarray]:
    labels, names = {name for _, name in listing.labels}, settings.metadata_columns
    chosen: list[Column] = []
    if names == ("auto",):
        found = (listing.columns.find(*spellings) for spellings in PLAIN_FACTS)
        chosen = [column for column in found if column and column[1] not in labels]
    elif names != ("none",):
        chosen = [listing.columns.named(name, "metadata_columns") for name in names]
    private = {*IDENTIFYING, *map(plain, (*PATIENT_COLUMNS, listing.id_column, settings.group_column))}
    for _, name in chosen:
        if name in labels or plain(name) in private:
            reason = "is the label" if name in labels else "identifies a patient or an image"
            raise DataError(f"The column {name!r} {reason}, so it cannot be among the metadata_columns.")
    return {PREFIX + name: read_fact(table, name) for table, name in chosen}


def _kinds(facts: dict[str, np.ndarray]) -> list[str]:
    return [
        f"{name.removeprefix(PREFIX)} ({'a number' if values.dtype == float else 'a category'})"
        for name, values in facts.items()
    ]


def _telling_facts(facts: dict[str, np.ndarray], labels: Labels) -> list[str]:
    """A column that was filled in after the diagnosis gives a perfect score, and a useless model."""
    truth = pd.Series(map(str, labels.truth.tolist()))
    return [
        f"{name.removeprefix(PREFIX)} alone gives the label away. Is it known before the diagnosis?"
        for name, values in facts.items()
        if 1 < (by_value := truth.groupby(values)).ngroups <= len(truth) / 5 and by_value.nunique().max() == 1
    ]
