"""Pictures and report sections for anyone's boxes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from medai_nb.data.boxed_images import BoxedImages
from medai_nb.evaluation.detections import IN_A_CROWD, Detections, match
from medai_nb.evaluation.intervals import Score, estimate
from medai_nb.io.images import showable
from medai_nb.models.saved import SavedMember
from medai_nb.report.box_report import draw_box, thumbnail
from medai_nb.report.page import Section
from medai_nb.report.plots import learning_section, picture, plot_calibration, show_images

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture

HIT, MISS, FALSE_ALARM = "#009E73", "#56B4E9", "#D55E00"
LEGEND = "Green boxes are hits, dashed blue ones were missed, and red ones are false alarms."
MOST_NAMED = 8  # of an image's boxes; more names would hide it


def show_labels(data: BoxedImages, most: int = 4) -> "Picture":
    """The first few images that have boxes."""
    rows = showable(data.cases["path"][[len(boxes) > 0 for boxes in data.boxes]], most)
    grid = show_images([thumbnail(path) for path in data.cases["path"][rows]], list(data.cases["id"][rows].str[-26:]))
    for axis, row in zip(grid.axes, rows, strict=False):
        for number, box in enumerate(data.boxes[row]):
            draw_box(axis, box, data.classes[int(box[4])] if number < MOST_NAMED else "", color=MISS)
    return grid


def show_found(data: BoxedImages, rows: Sequence[int], flagged: Mapping[int, np.ndarray]) -> "Picture":
    """These rows' flagged boxes, and the true ones that they missed."""
    cases = data.cases.iloc[list(rows)]
    grid = show_images([thumbnail(path) for path in cases["path"]], list(cases["id"].str[-26:]) or ["none"])
    names = data.classes if len(data.classes) > 1 else [""]
    for axis, row in zip(grid.axes, rows, strict=False):
        matches = match(data.boxes[row], flagged[row], data.cases["crowds"].iat[row])
        for number, box in enumerate(np.delete(data.boxes[row], matches[matches >= 0], axis=0)):
            draw_box(axis, box, names[int(box[4])] if number < MOST_NAMED else "", color=MISS, linestyle="--")
        for number, (box, own) in enumerate(zip(flagged[row], matches, strict=True)):
            if own != IN_A_CROWD:
                text = f"{names[int(box[5])]} {box[4]:.2f}".strip() if number < MOST_NAMED else ""
                draw_box(axis, box, text, color=HIT if own >= 0 else FALSE_ALARM)
    return grid


def plot_froc(judged: Detections, scores: Mapping[str, Score]) -> "Picture":
    plot = picture(size=(6, 3.6))
    axis, alarms = plot.axes[0], scores["false_alarms_per_image"].value
    curve = judged.froc()
    axis.step(*curve, where="post")
    axis.plot(alarms, scores["sensitivity"].value, "o", label="the flag")
    right = min(max(1, 4 * alarms), max(curve[0][-1], 0.1))
    axis.set(xlabel="false alarms per image", ylabel="share of the true boxes found", ylim=(0, 1.02))
    axis.set_xlim(-0.02 * right, right)
    axis.legend(frameon=False, loc="lower right")
    return plot


def detection_sections(
    data: BoxedImages,
    rows: np.ndarray,
    found: Sequence[np.ndarray],
    judged: Detections,
    flags: np.ndarray,
    scores: Mapping[str, Score],
    members: Sequence[SavedMember],
) -> list[Section]:
    """`found` has each of the rows' boxes, and `judged` and `flags` one entry for each of those."""
    groups = data.cases["group"].to_numpy()[rows]
    by_image = np.split(flags, np.cumsum(list(map(len, found)))[:-1])
    flagged = {row: boxes[own] for row, boxes, own in zip(rows, found, by_image, strict=True)}
    per_class = {
        name: {"true boxes": judged.n_true[:, label].sum(), "AP": str(scores.get(f"ap_{name}", scores["ap"]))}
        | {what: str(estimate(judged.at(flags, label)[what], groups)) for what in ("sensitivity", "precision")}
        for label, name in enumerate(data.classes)
    }
    at_flag = judged.at(flags)
    hits, alarms = (pd.Series(at_flag[name].top, rows) for name in ("sensitivity", "false_alarms_per_image"))
    misses = judged.n_true.sum(1) - hits

    def examples(counts: pd.Series, most: int) -> list[int]:
        return showable(data.cases["path"][counts[counts > 0].sort_values(ascending=False, kind="stable").index], most)

    worst = list(dict.fromkeys(examples(misses, 4) + examples(alarms, 4)))
    right = judged.is_hit[judged.is_counted] * 1.0, judged.confidence[judged.is_counted]
    return [
        Section(
            "Each class",
            "A box hits if it has the class of a true box, and an IoU of at least 0.5 with it. Sensitivity is the "
            "share of the true boxes that a flagged box hits, and precision the share of the flagged boxes that hit.",
            table=pd.DataFrame.from_dict(per_class, orient="index"),
        ),
        Section("FROC curve", "A lower threshold finds more, at the price of false alarms.", plot_froc(judged, scores)),
        Section("Hits", f"The images with the most hits. {LEGEND}", show_found(data, examples(hits, 4), flagged)),
        Section(
            "Worst cases",
            f"The images with the most misses, then those with the most false alarms. {LEGEND} A false alarm may be a "
            "thing that the labels missed.",
            show_found(data, worst, flagged),
        ),
        Section(
            "Calibration",
            "Of the boxes with a confidence near 0.8, about eight in ten should hit. The calibration was fitted on "
            "these very boxes, so confirm it on others.",
            plot_calibration({"boxes": right}),
        ),
        learning_section({"detectors": members}),
    ]
