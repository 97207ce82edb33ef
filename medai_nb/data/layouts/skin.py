"""Skin lesions: SIIM-ISIC 2020, ISIC 2019 and 2024, HAM10000 and PAD-UFES-20, alone or pooled."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.dataset import Images
from medai_nb.data.joining import list_folder
from medai_nb.data.layouts import Layout
from medai_nb.data.layouts.pooled import read_pooled
from medai_nb.data.listing import Column, Listing
from medai_nb.data.metadata import skin_metadata
from medai_nb.data.resize import Resize
from medai_nb.data.words import plain
from medai_nb.errors import DataError, first_few, question
from medai_nb.presets.melanoma import MelanomaSettings

ONE_HOT = ("MEL", "NV", "BCC", "AK", "AKIEC", "BKL", "DF", "VASC", "SCC", "UNK")  # ISIC 2018 and 2019
DIAGNOSES = {
    "melanoma": "mel 1 true yes",
    "nevus": "nv nev naevus melanocyticnevus",
    "actinic_keratosis": "ak akiec ack",
    "basal_cell_carcinoma": "bcc",
    "benign_keratosis": "bkl sek seborrheickeratosis lichenoidkeratosis solarlentigo lentigonos",
    "dermatofibroma": "df",
    "squamous_cell_carcinoma": "scc",
    "vascular_lesion": "vasc",
    "unknown": "unk unknown cafeaulaitmacule atypicalmelanocyticproliferation 0 false no benign",
}
# The ISIC archive's own terms, which are longer, by how they begin.
_ARCHIVE_TERMS = {
    "melanoma": "melanoma",
    "nevus": "nevus",
    "actinic_keratosis": "solaroractinickeratosis",
    "basal_cell_carcinoma": "basalcellcarcinoma",
    "benign_keratosis": "seborrheickeratosis|lichenplanuslikekeratosis|solarlentigo|lentigonos|pigmentedbenign",
    "dermatofibroma": "dermatofibroma",
    "squamous_cell_carcinoma": "squamouscellcarcinoma",
    "vascular_lesion": "hemangioma|angiokeratoma|pyogenicgranuloma",
}


def _diagnosis_columns(listing: Listing) -> list[Column]:
    """In 2020 `target` is melanoma, but in 2024 it is any cancer. So where there is a diagnosis, that decides."""
    target, named = listing.find("target"), listing.find("diagnosis", "dx", "diagnostic")
    if listing.find("MEL") and not named:
        return list(filter(None, map(listing.find, ONE_HOT)))
    is_marked = target.table.flags(target.name, allow_empty=True) == 1 if target else np.zeros(len(listing), bool)
    if archive := listing.find("iddx_3", "diagnosis_3"):
        names = archive.cells.map({cell: _from_archive(cell) for cell in archive.cells.unique()})
        broad = listing.find("iddx_1", "diagnosis_1")
        is_cancer = is_marked | (broad.cells.map(plain).to_numpy() == "malignant" if broad else False)
        cells = names.mask((names == "unknown") & is_cancer, archive.cells.replace("", "unspecified cancer"))
        return [replace(archive, cells=cells)]
    if target and not named and listing.find("isic_id", "iddx_1", "tbp_tile_type"):
        problem = "In ISIC 2024, target is any skin cancer, and the column iddx_3 says which."
        raise question(f"{problem} Add it, or insist that target is melanoma:", [{"label_column": "target"}])
    if target and named:  # 2020 leaves most benign diagnoses open
        is_open = (named.values == "") & (target.values != "")
        cells = named.cells.mask(is_open, np.where(is_marked, "melanoma", "unknown"))
        says_melanoma = cells.map(plain).isin(["melanoma", *DIAGNOSES["melanoma"].split()]).to_numpy()
        if (torn := (says_melanoma != is_marked) & (target.values != "")).any():
            raise DataError(
                f"{named.source}, row {first_few(cells.index[torn])}: target and diagnosis disagree on melanoma."
            )
        return [replace(named, cells=cells)]
    return [named] if named else []


def _from_archive(term: str) -> str:
    return next((name for name, start in _ARCHIVE_TERMS.items() if re.match(start, plain(term))), "unknown")


def _metadata(listing: Listing) -> pd.DataFrame:
    tables = [column.table for column in listing.columns if not column.is_folder and column.name != "site"]
    return skin_metadata([*tables, listing.table], len(listing))


SKIN = Layout(
    task="classes",
    classes=list(DIAGNOSES),
    positive="melanoma",
    spellings=DIAGNOSES,
    find_label=_diagnosis_columns,
    metadata=_metadata,
)


def read_lesions(folder: Path, settings: MelanomaSettings, resize: Resize) -> Images:
    """The scored lesions pooled with outside ones. Their context has the kind of photo that the scored ones are."""

    def choose(_: str, rows: pd.DataFrame, so_far: pd.DataFrame) -> pd.DataFrame:
        return rows[~rows["id"].isin(so_far["id"])]  # the ISIC sets share their ids, and HAM10000 is part of ISIC 2019

    listing = list_folder(folder, settings.id_column, settings.table)
    _metadata(listing.only((listing.images["role"] == "test").to_numpy()))  # a fault is named now, not after training
    data = read_pooled(listing, settings, resize, SKIN, choose)
    if not (data.labels[data.cases["scored"]] == 0).any():
        raise DataError(f"{folder} has no melanoma, so there is nothing to score.")
    is_pad_ufes = listing.find("diagnostic") and any(source.table.find("img_id") for source in listing.sources)
    return replace(data, context={"photo_kind": settings.photo_kind or ("phone" if is_pad_ufes else "dermoscopy")})
