"""From listed images to a data set: decoded, grouped, and without blank or identical ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from medai_nb.data.dataset import Images, label_names, truth_of
from medai_nb.data.decoding import image_cache, measure_levels
from medai_nb.data.duplicates import copy_sets
from medai_nb.data.groups import link_groups, make_groups
from medai_nb.data.resize import Resize
from medai_nb.data.splits import rank_of
from medai_nb.errors import DataError, first_few, question, reject
from medai_nb.io.levels import Levels, levels_of
from medai_nb.parameters import Settings

AnyImages = TypeVar("AnyImages", bound=Images)

MOST_BLANK = 0.2  # of the images; more is a fault in the export, rather than a few failed shots


@dataclass(frozen=True)
class Listed:
    """`rows` has id, path, split, scored, the label and key columns, and any metadata. No image is opened yet."""

    rows: pd.DataFrame
    about: dict[str, Any]  # task, classes and whichever other fields of a Dataset are known
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def assemble(
    listed: Listed,
    resize: Resize,
    size: int,
    settings: Settings,
    levels: Levels | None = None,
    keep_copies: bool = False,
) -> Images:
    """Without `levels`, the training images settle one range for any that have 16 bits."""
    rows = listed.rows.sort_values(["scored", "id"], ascending=[False, True], kind="stable").reset_index(drop=True)
    if rows.empty:
        raise DataError("No labelled image was found.")
    shared = None if levels else measure_levels(list(rows["path"][rows["split"] != "test"]), settings.machine)
    levels = levels or levels_of({"levels": shared})
    images, looks, signatures = image_cache(list(rows["path"]), resize, size, settings.machine, levels)
    rows = rows.join(looks, how="inner").reset_index(drop=True)
    shown, on_blanks = _not_blank(rows)
    cases, grouped_by = make_groups(rows.iloc[shown].reset_index(drop=True), signatures[shown])
    cases, copies = _with_copies(cases, signatures[shown], listed.about["classes"])
    conflicts = "Identical images whose labels conflict" + ("" if keep_copies else ", left out")
    data = Images(
        cases=cases.assign(stratum=cases["label"]),
        signatures=signatures[shown],
        images=images.subset(shown),
        resize=resize,
        copies=copies,
        levels=shared,
        grouped_by=grouped_by,
        notes=[*listed.notes, *_copy_notes(copies, keep_copies)],
        warnings=[*listed.warnings, *on_blanks, *_conflicts(copies[copies["exact"] & copies["conflict"]], conflicts)],
        **listed.about,
    )
    return data if keep_copies else data.take(np.flatnonzero(~(cases["repeat"] | cases["conflict"])))


def for_training(data: AnyImages, settings: Settings) -> AnyImages:
    """With the user's split honoured, if that leaves something to learn."""
    data = data.hold_out(leave_out=settings.overlap == "leave_out")
    cases = data.cases[data.cases["scored"]]
    if not data.is_varied(cases.index.to_numpy()):
        raise DataError("Every scored image has the same label, so nothing can be learnt.")
    label, patients = data.parameters.get("label_column", ""), cases.groupby("label")["group"].nunique()
    has_one_each = patients.max() == 1 and 2 < len(patients) < len(cases)
    if label.startswith("folder") and not settings.label_column and has_one_each:
        problem = "Each folder holds a single patient or exam, so the folders are no classes."
        raise question(f"{problem} Add a table of labels, or insist:", [{"label_column": label}])
    return data


def _not_blank(rows: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """The places of the images that show something, and a warning that names the others."""
    is_blank = (rows["border"] == 1).to_numpy()
    blank = rows["path"][is_blank]
    if len(blank) > max(3, MOST_BLANK * len(rows)) or is_blank.all():
        reject([f"{len(blank):,} of the {len(rows):,} images are all black: {first_few(blank, 20)}."])
    warning = f"Left out as all black: {len(blank):,} ({first_few((path.name for path in blank), 20)})."
    return np.flatnonzero(~is_blank), [warning] if len(blank) else []


def _with_copies(
    cases: pd.DataFrame, signatures: np.ndarray, classes: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cases with twins, repeat and conflict, and a row for each later copy beside the first of its set.

    Of identical pictures all but one are a `repeat`; the one is held out, if any is. If their labels `conflict`, none
    can be trusted.
    """
    same = pd.Series(link_groups(cases["pixels"] + cases["width"].astype(str)))
    named = cases[["id", "path"]].assign(label=label_names(truth_of(cases), classes))
    labels_per_set = named["label"][cases["scored"]].groupby(same).nunique()
    held_out_first = (-rank_of(cases["split"])).sort_values(kind="stable").index
    twins = (cases["digest"] + " ").groupby(same).transform("sum").str.strip()

    numbers = pd.Series(range(len(cases)))
    first_identical = numbers.groupby(same).transform("first")
    first_alike = numbers.groupby(link_groups(same, copy_sets(signatures))).transform("first")
    first = first_identical.where(first_identical != numbers, first_alike).to_numpy()
    pairs = named.iloc[first].set_axis(named.index).join(named.add_suffix("_copy"))
    pairs = pairs.assign(exact=same == same.to_numpy()[first], conflict=pairs["label"] != pairs["label_copy"])

    marks = {"twins": twins, "repeat": same[held_out_first].duplicated(), "conflict": same.map(labels_per_set) > 1}
    pairs = pairs[first != numbers].sort_values("conflict", ascending=False, kind="stable")
    return cases.drop(columns="pixels").assign(**marks), pairs


def _copy_notes(copies: pd.DataFrame, keep_copies: bool) -> list[str]:
    near, notes = copies[~copies["exact"]], []
    if identical := len(copies) - len(near):
        fate = "kept in its group" if keep_copies else "left out"
        notes.append(f"Identical to another image, and {fate}: {identical:,}.")
    if len(near):
        notes.append(f"Near copies of another image, and kept in its group: {len(near):,}.")
    return notes + _conflicts(near[near["conflict"]], "Near copies whose labels differ")


def _conflicts(pairs: pd.DataFrame, what: str) -> list[str]:
    each = ("{} is {} but {} is {}".format(*row) for row in pairs[["id", "label", "id_copy", "label_copy"]].to_numpy())
    return [f"{what}: {first_few(each, 5, '; ')}."] if len(pairs) else []
