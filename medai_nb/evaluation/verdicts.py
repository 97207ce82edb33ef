"""What the members say about a radiograph, and what is concluded from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from medai_nb.evaluation.calibration import Calibration, calibrate_classes, calibrate_each
from medai_nb.io.box_files import submission_table
from medai_nb.io.boxes import NONE, OPACITY, STUDY_CLASSES, format_predictions, parse_opacities, rescale

CLASS_PROBABILITIES = [f"p_{name}" for name in STUDY_CLASSES]


@dataclass(frozen=True)
class MemberOutputs:
    """`boxes` pairs a detector's name with its rows of four corners and a confidence, once for each of its folds."""

    study: str
    boxes: list[tuple[str, np.ndarray]]
    classes: dict[str, np.ndarray] = field(default_factory=dict)  # by classifier, in the order of STUDY_CLASSES


class Verdict(NamedTuple):
    boxes: np.ndarray
    none: float
    classes: np.ndarray | None  # the study's; None without a classifier
    fused: np.ndarray  # the boxes before rescoring
    unboxed: float  # the detectors' own probability of `none`


def calibrated(verdict: Verdict, calibration: Mapping[str, Calibration] | None) -> Verdict:
    """Only a run that `medai evaluate` has recalibrated has a calibration. The boxes' confidences only rank."""
    if not calibration:
        return verdict
    classes = None if verdict.classes is None else calibrate_classes(verdict.classes[None], calibration["classes"])[0]
    return verdict._replace(none=calibrate_each(np.array(verdict.none), calibration["none"]).item(), classes=classes)


def verdict_table(images: pd.DataFrame, verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """The table that users see. `images` has id, study, and the width and height that boxes are given in."""
    table = pd.DataFrame({"id": images["id"].to_numpy()})
    table["prediction"] = [_name(verdict) for verdict in verdicts]
    if any(verdict.classes is not None for verdict in verdicts):
        unknown = np.full(len(STUDY_CLASSES), np.nan)
        table[CLASS_PROBABILITIES] = [unknown if one.classes is None else one.classes for one in verdicts]
    sides = images[["width", "height"]].to_numpy()
    boxes = [format_predictions(rescale(verdict.boxes, *side)) for verdict, side in zip(verdicts, sides, strict=True)]
    return table.assign(
        p_none=[verdict.none for verdict in verdicts], opacities=boxes, study=images["study"].to_numpy()
    )


def table_verdicts(images: pd.DataFrame, table: pd.DataFrame) -> list[Verdict]:
    """The inverse of `verdict_table`, as far as scoring needs it."""
    classes = table[CLASS_PROBABILITIES].to_numpy(float) if CLASS_PROBABILITIES[0] in table else [None] * len(table)
    sides = images[["width", "height"]].to_numpy()
    boxes = [rescale(parse_opacities(text), *(1 / side)) for text, side in zip(table["opacities"], sides, strict=True)]
    return list(map(Verdict, boxes, table["p_none"], classes, boxes, table["p_none"]))


def as_submission(table: pd.DataFrame, ids: Sequence[str] = ()) -> pd.DataFrame:
    """`verdict_table` in the competition's format. Without a classifier there are no study rows."""
    by_image, columns = table.set_index("id"), CLASS_PROBABILITIES
    studies = dict(zip(table["study"], table[columns].to_numpy(), strict=True)) if columns[0] in table else {}
    wanted = [name for name in ids if studies or not name.endswith("_study")]
    return submission_table(by_image["opacities"].to_dict(), by_image["p_none"].to_dict(), studies, wanted)


def _name(verdict: Verdict) -> str:
    if verdict.classes is None:
        return NONE if verdict.none > 0.5 else OPACITY
    return STUDY_CLASSES[verdict.classes.argmax()]
