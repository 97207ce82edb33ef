"""Pictures and report sections for CT exams."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from medai_nb.data.exams import Exams
from medai_nb.evaluation.exam_scores import ScoredExams
from medai_nb.evaluation.metrics import log_losses
from medai_nb.io.images import showable
from medai_nb.io.scans import PICTURE_RANGE
from medai_nb.models.saved import SavedMember
from medai_nb.report.page import Section
from medai_nb.report.plots import learning_section, picture, plot_calibration, plot_curves, show_images

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture

PE_WINDOW = (-250, 450)


def example_slice(data: Exams) -> np.ndarray:
    """A slice from the middle of a finding, as (1, 1, size, size) float32; blank if none may be shown."""
    depth = data.slices["label"].rolling(5, center=True, min_periods=1).sum() * data.slices["label"]
    rows, size = showable(data.slices["path"][depth.nlargest(100).index], 1), data.native_size
    return (data.read(rows[0], size) if rows else np.zeros((1, size, size)))[None].astype(np.float32)


def show_ct(data: Exams, slices: Sequence[np.ndarray] | np.ndarray, titles: Sequence[str]) -> "Picture":
    return show_images(slices, titles, limits=PE_WINDOW if data.dicom else PICTURE_RANGE)


def show_exam(data: Exams, count: int = 8) -> "Picture":
    """Slices at even steps through a typical positive exam."""
    positive = np.flatnonzero(data.positive_share)
    exam = positive[np.argsort(data.positive_share[positive])[len(positive) // 2]]
    span = data.span(exam)
    rows = showable(data.slices["path"][np.unique(np.linspace(span.start, span.stop - 1, count, dtype=int))], count)
    labels = data.slices["label"]
    titles = [f"slice {row - span.start}: {'POSITIVE' if labels.iat[row] else 'clear'}" for row in rows]
    return show_ct(data, [data.read(row, data.native_size) for row in rows], titles)


def plot_windows(start: np.ndarray, learnt: Mapping[str, np.ndarray]) -> "Picture":
    """Each window, a (level, width) row, as the range of Hounsfield units that it spreads over the grey scale."""
    plot = picture(1, len(start), (3.4, 1.1 + 0.3 * (len(learnt) + 1)))
    names = ["start", *learnt]
    for number, axis in enumerate(plot.axes):
        levels, widths = np.array([start[number], *(windows[number] for windows in learnt.values())]).T
        colours = ["#bbbbbb"] + ["#56B4E9"] * len(learnt)
        bars = axis.barh(names, widths, left=levels - widths / 2, color=colours)
        texts = [f"level {level:.0f}, width {width:.0f}" for level, width in zip(levels, widths, strict=True)]
        axis.bar_label(bars, texts, label_type="center", fontsize=8)
        axis.set(title=f"window {number + 1}", xlabel="Hounsfield units", ylim=(len(names) - 0.5, -0.5))
        axis.locator_params(axis="x", nbins=4)
        axis.tick_params(labelleft=number == 0)
    return plot


def plot_groups(groups: Sequence[np.ndarray]) -> "Picture":
    plot = picture(size=(8, 1.9))
    plot.axes[0].eventplot(groups, linelengths=0.7, linewidths=1.2)
    plot.axes[0].set_yticks(range(len(groups)), [f"group of {len(group)}" for group in groups])
    plot.axes[0].set(xlabel="slice number")
    return plot


def plot_embedding(embedding: np.ndarray) -> "Picture":
    """How alike the embeddings of two slice numbers are."""
    unit = embedding / np.linalg.norm(embedding, axis=1, keepdims=True)
    curves = {f"slice {number}": unit @ unit[number] for number in (20, 64, 100)}
    return plot_curves(np.arange(len(unit)), curves, "slice number", "likeness of embeddings (cosine)")


def plot_repair(names: Sequence[str], before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> "Picture":
    plot = picture(size=(7.5, 3.6))
    axis, old, new = plot.axes[0], np.concatenate(before), np.concatenate(after)
    axis.axvline(0.5, linestyle=":", color="grey")
    axis.hlines(names, old, new, color="grey")
    axis.plot(old, names, "o", label="predicted")
    axis.plot(new[new != old], np.array(names)[new != old], "D", label="repaired")
    axis.set(xlabel="probability (on above 0.5)", xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    plot.figure.legend(loc="outside right upper", frameon=False)
    return plot


def plot_exams(scored: ScoredExams, count: int = 3) -> "Picture":
    """The two stages' probabilities along the exams on which the slice model errs most."""
    oof = scored.oof.assign(truth=scored.slice_truth, both=scored.slice_probabilities)
    errors = (oof["slice_model_alone"] - oof["truth"]).abs().groupby(oof["exam"]).mean().nlargest(count)
    plot = picture(1, len(errors), (3.6, 3))
    for axis, name in zip(plot.axes, errors.index, strict=True):
        exam = oof[oof["exam"] == name].reset_index()
        axis.bar(exam.index, exam["truth"], width=1, color="#dddddd", label="truly positive")
        axis.plot(exam["slice_model_alone"], "--", label="slice model alone")
        axis.plot(exam["both"], label="both stages")
        axis.locator_params(axis="x", integer=True)
        axis.set(xlabel="slice", ylabel="probability", ylim=(0, 1.02))
    plot.figure.legend(*plot.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return plot


def plot_cost(points: pd.DataFrame, label: str) -> "Picture":
    """Score against cost. Rows of one `policy` are joined by a line."""
    plot = picture(size=(7.5, 3.4))
    axis = plot.axes[0]
    for (policy, rows), style in zip(points.groupby("policy", sort=False), (".-", "s", "D", "^"), strict=False):
        axis.plot(rows["cost"], rows["score"], style, markersize=8, label=policy)
    axis.set(xlabel="cost (1 = one model on every exam)", ylabel=f"{label} (lower is better)")
    plot.figure.legend(loc="outside right upper", frameon=False)
    return plot


def show_mistakes(data: Exams, slices: np.ndarray, probabilities: np.ndarray, count: int = 8) -> "Picture":
    """Of these slices, the one with the largest loss in each of the exams that have the largest."""
    losses = pd.Series(log_losses(data.slices["label"].to_numpy()[slices], probabilities), slices)
    worst = losses[losses.groupby(data.slices["exam"].to_numpy()[slices]).idxmax()].sort_values(ascending=False)
    rows, given = showable(data.slices["path"][worst.index], count), pd.Series(probabilities, slices)
    titles = []
    for row in rows:
        exam, label = data.slices["exam"].iat[row], "positive" if data.slices["label"].iat[row] else "clear"
        place = f"{data.cases['id'].iat[exam][-16:]}, slice {row - data.span(exam).start}"
        titles.append(f"{place}\ntruly {label}, given {given[row]:.2f}")
    return show_ct(data, [data.read(row, data.native_size) for row in rows], titles)


def exam_sections(scored: ScoredExams, stages: Mapping[str, Sequence[SavedMember]]) -> list[Section]:
    outputs = {
        "slices": (scored.slice_truth, scored.slice_probabilities),
        "exams": (scored.exam_truth, scored.exam_probabilities),
    }
    worst = show_mistakes(scored.data, scored.rows, scored.slice_probabilities)
    return [
        learning_section(stages),
        Section("Calibration", "A well calibrated model lies on the diagonal.", plot_calibration(outputs)),
        Section("Along the exam", "The exams on which the slice model alone errs most.", plot_exams(scored)),
        Section("Worst cases", "The worst slice of each of the worst exams.", worst),
    ]
