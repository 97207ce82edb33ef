"""Skin lesions: SIIM-ISIC 2020, ISIC 2019, HAM10000 and PAD-UFES-20, alone or pooled."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.folds import link_groups
from medai_nb.data.frames import Frame
from medai_nb.data.inputs import without_extension
from medai_nb.data.layouts import ID_COLUMNS, patient_columns, pooling, require_patient_columns, unlabelled
from medai_nb.data.layouts.unlabelled import TestImages
from medai_nb.data.metadata import COLUMNS, read_metadata, standard_words
from medai_nb.data.pictures import Pictures, assemble_pictures
from medai_nb.data.tables import Table
from medai_nb.errors import DataError, first_few
from medai_nb.presets.melanoma import MelanomaSettings

DIAGNOSIS_COLUMNS = ("diagnosis", "dx", "diagnostic", "label")
ONE_HOT = ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK")  # ISIC 2019
DIAGNOSES = {
    "melanoma": "mel",
    "nevus": "nv nev naevus melanocyticnevus",
    "actinic_keratosis": "ak akiec ack",
    "basal_cell_carcinoma": "bcc",
    "benign_keratosis": "bkl sek seborrheickeratosis lichenoidkeratosis solarlentigo lentigonos",
    "dermatofibroma": "df",
    "squamous_cell_carcinoma": "scc",
    "vascular_lesion": "vasc",
    "unknown": "unk cafeaulaitmacule atypicalmelanocyticproliferation",
}


def read_lesions(folder: Path, settings: MelanomaSettings, frame: Frame) -> tuple[Pictures, str]:
    """The scored lesions pooled with outside ones, and the kind of photo that the scored ones are."""
    tables = list(pooling.tables_below(folder))
    labelled = [table for table in tables if _has_labels(table, settings.label_column)]
    table = pooling.own_table(folder, labelled or tables, "an image name and a diagnosis for each lesion")
    own = _lesion_rows(table, tables, folder, settings.id_column, settings.label_column)
    own = own.assign(scored=True, **pd.DataFrame(patient_columns(table, settings), table.frame.index))
    require_patient_columns(own, table, settings)
    if not (own["label"] == 0).any():
        raise DataError(f"{table.path} has no melanoma, so there is nothing to score.")
    parts, notes = [own], []
    for source, place in pooling.outside_folders(folder, settings.outside_dirs).items():
        parts.append(_read_outside(place).assign(scored=False))
        notes.append(f"{source}: {len(parts[-1]):,} images.")
    # The ISIC sets share their image, lesion and patient ids, and HAM10000 is part of ISIC 2019.
    rows = pd.concat(parts, ignore_index=True)
    keys = (rows[name].fillna("").str.casefold() for name in ("id", "patient", "lesion"))
    rows = rows.assign(patient=link_groups(*keys).astype(str)).drop(columns="lesion")
    if repeated := rows["id"].duplicated().sum():
        notes.append(f"Outside images left out because their id is already in the data: {repeated:,}.")
    data = assemble_pictures(
        rows.drop_duplicates("id"),
        list(DIAGNOSES),
        frame,
        settings.frame_size,
        settings.machine,
        metadata=list(COLUMNS),
        notes=notes,
    )
    return data, settings.photo_kind or ("phone" if table.find("img_id") and table.find("diagnostic") else "dermoscopy")


def read_test(folder: Path, settings: MelanomaSettings, frame: Frame) -> TestImages | None:
    """The test images. A fault in their metadata is named now, rather than after training."""
    test = unlabelled.read_test(folder, settings, frame)
    if test and test.table:
        read_metadata(test.table)
    return test


def _has_labels(table: Table, wanted: str = "") -> bool:
    return bool(table.find(wanted, *DIAGNOSIS_COLUMNS, "target", "MEL"))


def _read_outside(folder: Path) -> pd.DataFrame:
    tables = list(pooling.tables_below(folder))
    labelled = [table for table in tables if _has_labels(table)]
    if not labelled:
        raise DataError(f"{folder} has no table with a diagnosis ({first_few(DIAGNOSIS_COLUMNS)}, or ISIC 2019's MEL).")
    return pd.concat(_lesion_rows(table, tables, folder) for table in labelled).drop_duplicates("id")


def _lesion_rows(
    table: Table, tables: list[Table], folder: Path, id_column: str = "", label_column: str = ""
) -> pd.DataFrame:
    id_column = table.column(id_column, *ID_COLUMNS, parameter="id_column")
    rows = pooling.image_rows(table, id_column, folder, pooling.split_folder(folder, pooling.split_of(table)))
    facts = _with_metadata(table, rows["id"], tables)
    links = {name: facts.frame.get(facts.find(f"{name}_id"), "") for name in ("patient", "lesion")}
    labels = _diagnoses(table, label_column).map({name: number for number, name in enumerate(DIAGNOSES)})
    return rows.assign(label=labels, **links).join(read_metadata(facts))


def _with_metadata(table: Table, ids: pd.Series, tables: list[Table]) -> Table:
    """ISIC 2019 keeps age, sex, site and lesion in a second table."""
    for other in () if table.find(*COLUMNS["age"]) else tables:
        if other.find(*COLUMNS["age"]) and (column := other.find(*ID_COLUMNS)):
            by_id = other.frame.set_axis([without_extension(name) for name in other.text(column, unique=True)])
            if ids.isin(by_id.index).any():
                return replace(other, frame=by_id.reindex(ids).fillna("").set_axis(ids.index))
    return table


def _diagnoses(table: Table, wanted: str) -> pd.Series:
    target = table.find("target")
    melanoma = pd.Series(table.flags(target) == 1, table.frame.index) if target else None
    if not wanted and table.find("MEL"):
        flags = pd.DataFrame(
            {name: table.flags(column) for name in ONE_HOT if (column := table.find(name))}, table.frame.index
        )
        if (unclear := flags.sum(axis=1) != 1).any():
            raise DataError(f"{table.path}, row {first_few(flags.index[unclear])}: exactly one diagnosis must be 1.")
        cells = flags.idxmax(axis=1)
    elif target and not wanted and not table.find(*DIAGNOSIS_COLUMNS):
        cells = table.frame[target]
    else:
        cells = table.frame[table.column(wanted, *DIAGNOSIS_COLUMNS, parameter="label_column")]
    if cells.name in table.frame and cells.str.fullmatch(r"[01]([.,]0*)?|true|false|yes|no", case=False).all():
        return pd.Series(np.where(table.flags(str(cells.name)), "melanoma", "unknown"), cells.index)
    if melanoma is not None:  # 2020 leaves most benign diagnoses open
        cells = cells.mask(cells == "", melanoma.map({True: "melanoma", False: "unknown"}))
    try:
        names = standard_words(cells, DIAGNOSES, unknown=None)
    except DataError as error:
        raise DataError(f"{table.path}: {error}") from None
    if melanoma is not None and (torn := melanoma != (names == "melanoma")).any():
        raise DataError(f"{table.path}, row {first_few(names.index[torn])}: target and diagnosis disagree on melanoma.")
    return names
