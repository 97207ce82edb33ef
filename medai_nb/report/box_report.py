"""Pictures and report sections for boxes on radiographs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medai_nb.data.radiographs import Radiographs, Unlabelled
from medai_nb.data.resize import resize
from medai_nb.evaluation.box_scores import ScoredRadiographs
from medai_nb.evaluation.intervals import Score
from medai_nb.evaluation.precision import hits
from medai_nb.io.boxes import STUDY_CLASSES, rescale
from medai_nb.io.images import read_image, showable
from medai_nb.models.saved import SavedMember
from medai_nb.report.page import Section
from medai_nb.report.plots import plot_calibration, plot_learning, plot_scores, show_images

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture

TRUE_COLOUR, FOUND_COLOUR = "#56B4E9", "#E69F00"
SHOWN_BOXES, SHOWN_CONFIDENCE = 3, 0.1
LEGEND = "Dashed blue boxes are the labels, and orange ones are the surest predictions."

Boxes = Sequence[np.ndarray]


def show_boxes(
    images: Sequence[np.ndarray], titles: Sequence[str], truth: Boxes = (), found: Boxes = (), columns: int = 4
) -> "Picture":
    """Images with their true boxes and their surest found ones, both in fractions."""
    grid = show_images(images, titles, columns=columns)
    for all_boxes, style in (
        (truth, {"color": TRUE_COLOUR, "linestyle": "--", "zorder": 2.5}),
        (found, {"color": FOUND_COLOUR}),
    ):
        for axis, boxes in zip(grid.axes[: len(images)], all_boxes, strict=False):
            boxes = _surest(boxes) if boxes.shape[1] == 5 else boxes
            for box in boxes[boxes[:, 2] > boxes[:, 0]]:
                text, width = (f"{box[4]:.2f}", 0.6 + 2 * box[4]) if len(box) == 5 else ("", 1.2)
                draw_box(axis, box, text, linewidth=width, **style)
    return grid


def draw_box(axis: Any, box: np.ndarray, text: str, **style: Any) -> None:
    """Corners in fractions, on the image that the axis shows."""
    height, width = axis.images[0].get_size()
    left, top, right, bottom = rescale(box[None, :4], width, height)[0] - 0.5
    axis.plot([left, right, right, left, left], [top, top, bottom, bottom, top], scalex=False, scaley=False, **style)
    if text:
        plate = {"facecolor": style["color"], "edgecolor": "none", "pad": 0.5}
        side = "bottom" if top > 0.08 * height else "top"
        axis.text(left, top, text, va=side, fontsize=7, bbox=plate, clip_on=True, parse_math=False)


def _surest(boxes: np.ndarray) -> np.ndarray:
    """Few enough to tell apart, with the surest last, so that it is drawn on top."""
    least = max(SHOWN_CONFIDENCE, boxes[:, 4].max(initial=0) / 3)
    shown = boxes[boxes[:, 4] >= least]
    return shown[np.argsort(shown[:, 4])[-SHOWN_BOXES:]]


def thumbnail(path: str | Path, width: int = 256) -> np.ndarray:
    """The file in its own proportions."""
    image = read_image(path, min_side=width)
    return resize(image, width, max(1, round(width * image.shape[0] / image.shape[1])))


def example_rows(data: Radiographs) -> list[int]:
    """A row for each study class, with boxes where the class has any."""
    cases = data.cases.assign(unboxed=[not len(boxes) for boxes in data.boxes]).sort_values("unboxed", kind="stable")
    return [row for _, own in cases.groupby("label") for row in showable(own["path"], 1)]


def show_labels(data: Radiographs) -> "Picture":
    rows = example_rows(data)
    titles = [STUDY_CLASSES[label] for label in data.cases["label"][rows]]
    return show_boxes([thumbnail(path) for path in data.cases["path"][rows]], titles, [data.boxes[row] for row in rows])


def example(data: Radiographs) -> tuple[np.ndarray, np.ndarray]:
    """The cached square and the boxes of an image with findings; blank if none may be shown."""
    for row in example_rows(data):
        if len(data.boxes[row]):
            return data.images[[row]][0], data.boxes[row]
    return np.zeros_like(data.images[[0]][0]), np.array([[0.2, 0.3, 0.4, 0.7]])


def show_dropped(pool: Unlabelled) -> "Picture":
    """One image for each reason to drop one."""
    rows = [row for _, own in pool.dropped.groupby("reason") for row in showable(own["path"], 1)]
    titles = [reason.replace(" a labelled", "\na labelled") for reason in pool.dropped["reason"][rows]]
    return show_boxes([thumbnail(path) for path in pool.dropped["path"][rows]], titles or ["nothing to show"])


def show_steps(scored: ScoredRadiographs) -> "Picture":
    """An image with findings and one without: each detector's boxes, then fused, then rescored."""
    doubt = pd.Series([verdict.fused[:, 4].max(initial=0) for verdict in scored.verdicts]).sort_values(ascending=False)
    paths = scored.cases["path"]
    places = showable(paths[~scored.clear], 1) + showable(paths[doubt.index[scored.clear[doubt.index]]], 1)
    panels = []
    for place in places:
        verdict = scored.verdicts[place]
        steps = {name: found[place] for name, found in list(scored.found.items())[:3]}
        steps |= {
            f"fused: d = {verdict.unboxed:.2f}": verdict.fused,
            f"rescored: none = {verdict.none:.2f}": verdict.boxes,
        }
        panels += [(thumbnail(paths[place]), title, scored.truth[place], boxes) for title, boxes in steps.items()]
    images, titles, truth, found = zip(*panels, strict=True) if panels else ((),) * 4
    return show_boxes(images, titles, truth, found, columns=len(panels) // max(len(places), 1))


def _surest_wrong(truth: Boxes, found: Boxes) -> pd.Series:
    """For each image, the highest confidence of a box that hits nothing."""
    return pd.Series([boxes[~hits(true, boxes), 4].max(initial=0) for true, boxes in zip(truth, found, strict=True)])


def show_worst(scored: ScoredRadiographs, count: int = 8) -> "Picture":
    """The images with the surest wrong box, and those with findings that were most surely called clear."""
    pairs = list(zip(scored.truth, scored.verdicts, strict=True))
    wrong = _surest_wrong(scored.truth, [verdict.boxes for verdict in scored.verdicts])
    missed = pd.Series([verdict.none for verdict in scored.verdicts])[~scored.clear]
    cases = scored.cases
    places: list[int] = []
    for badness in (wrong, missed):
        places += showable(cases["path"][badness.drop(places, errors="ignore").nlargest(100).index], count // 2)
    titles = [
        f"{cases['id'][at][-20:]}\n{STUDY_CLASSES[cases['label'][at]]}; none = {pairs[at][1].none:.2f}" for at in places
    ]
    images = [thumbnail(cases["path"][place]) for place in places]
    return show_boxes(
        images, titles, [pairs[place][0] for place in places], [pairs[place][1].boxes for place in places]
    )


def show_wrong_boxes(data: Radiographs, rows: np.ndarray, found: Boxes, count: int = 4) -> "Picture":
    """Of these rows, those whose found boxes hold the surest wrong ones."""
    truth, paths = [data.boxes[row] for row in rows], data.cases["path"].iloc[rows].reset_index(drop=True)
    wrong = _surest_wrong(truth, found)
    places = showable(paths[wrong.sort_values(ascending=False).index], count)
    images, titles = [thumbnail(paths[place]) for place in places], list(data.names[rows[places]])
    return show_boxes(images, titles, [truth[place] for place in places], [found[place] for place in places])


def box_sections(
    scored: ScoredRadiographs, members: Sequence[SavedMember], table: pd.DataFrame, gains: Mapping[str, Score]
) -> list[Section]:
    stages = {
        title: own
        for title, is_detector in (("detectors", True), ("study classifier", False))
        if (own := [member for member in members if ("detector" in member.spec) == is_detector])
    }
    none = {"none": (scored.clear, np.array([verdict.none for verdict in scored.verdicts]))}
    steps = {name.replace("_ap_gain_from_", ": ").replace("_", " "): score for name, score in gains.items()}
    sections = (
        [
            Section(
                "Detectors", "Each alone, with test-time augmentation. The floor is its confidence floor.", table=table
            ),
            Section(
                "What each step adds",
                "Fusion is set against the mean detector.",
                plot_scores(steps, "gain in AP", zero=True),
            ),
        ]
        if gains
        else []
    )
    return [
        *sections,
        Section("Before and after", f"From the detectors' boxes to the final ones. {LEGEND}", show_steps(scored)),
        Section(
            "Worst cases", f"Above, the surest wrong boxes; below, findings called clear. {LEGEND}", show_worst(scored)
        ),
        Section("Learning curves", "The last epoch is kept, whatever these curves show.", plot_learning(stages)),
        Section(
            "Calibration",
            "The competition scores only the order, so nothing here is calibrated.",
            plot_calibration(none),
        ),
    ]
