"""The plots that every notebook and report shares."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from medai_nb.evaluation.intervals import Score
from medai_nb.models.saved import SavedMember
from medai_nb.report.page import Section

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture


def picture(rows: int = 1, columns: int = 1, size: tuple[float, float] = (5, 3.2), photo: bool = False) -> "Picture":
    """A new figure. matplotlib is imported only now, so that predicting never pays for it."""
    from medai_nb.report.figures import Picture

    return Picture(rows, columns, size, photo)


def show_images(
    images: Sequence[np.ndarray] | np.ndarray,
    titles: Sequence[str] = (),
    *,
    columns: int = 4,
    limits: tuple[float, float] | tuple[None, None] = (None, None),
) -> "Picture":
    """A grid of RGB or grey images. `limits` are the grey values shown as black and as white."""
    columns = max(1, min(columns, len(images)))
    grid = picture(max(1, math.ceil(len(images) / columns)), columns, (2.3, 2.5), photo=True)
    for axis, image in zip(grid.axes, images, strict=False):
        axis.imshow(np.squeeze(image), cmap="gray", vmin=limits[0], vmax=limits[1])
    for axis, title in zip(grid.axes, titles, strict=False):
        axis.set_title(title, fontsize=9, parse_math=False)
    return grid


def plot_curves(x: np.ndarray, curves: Mapping[str, np.ndarray], x_label: str, y_label: str) -> "Picture":
    plot = picture(size=(6.5, 3.2))
    axis = plot.axes[0]
    for number, (name, y) in enumerate(curves.items()):
        axis.plot(x, y, ("-", "--", "-.", ":")[number % 4], label=name)
    axis.set(xlabel=x_label, ylabel=y_label)
    plot.figure.legend(loc="outside right upper", frameon=False)
    return plot


def plot_learning(stages: Mapping[str, Sequence[SavedMember]]) -> "Picture":
    return plot_histories({title: [(one.name, one.history) for one in members] for title, members in stages.items()})


def plot_histories(panels: Mapping[str, Sequence[tuple[str, pd.DataFrame]]]) -> "Picture":
    """Loss by epoch: a colour per member's name, and a pair of lines for each of its folds."""
    plot = picture(1, len(panels), (5.5, 3.4))
    for axis, (title, histories) in zip(plot.axes, panels.items(), strict=True):
        colours: dict[str, str] = {}
        for name, history in histories:
            if history.empty:
                continue
            style = {"color": colours[name]} if name in colours else {"label": name}
            (line,) = axis.plot(history["epoch"], history["valid_loss"], marker=".", markersize=3, **style)
            colours[name] = line.get_color()
            axis.plot(history["epoch"], history["train_loss"], ":", color=line.get_color())
        axis.set(title=f"{title} (dotted: training; solid: validation)", xlabel="epoch", ylabel="loss")
        axis.title.set_fontsize(10)
        axis.set_yscale("log")
        axis.locator_params(axis="y", subs=(1, 2, 5))
        axis.yaxis.set_major_formatter("{x:g}")
        axis.yaxis.set_minor_formatter("")
        axis.locator_params(axis="x", integer=True)
        if colours:
            axis.legend(frameon=False, fontsize=8)
        else:
            axis.text(0.5, 0.5, "frozen: not trained in this run", ha="center", transform=axis.transAxes)
    return plot


def plot_calibration(outputs: Mapping[str, tuple[np.ndarray, np.ndarray]], bins: int = 10) -> "Picture":
    """How often the truth is 1 against the probability given, for each (truth, probabilities) pair."""
    plot = picture(1, len(outputs), (4.2, 3.8))
    for axis, (title, (truth, probabilities)) in zip(plot.axes, outputs.items(), strict=True):
        bin_of = np.minimum(probabilities * bins, bins - 1).astype(int)
        counts = np.bincount(bin_of)
        used = counts > 0
        given, observed = (np.bincount(bin_of, values)[used] / counts[used] for values in (probabilities, truth))
        axis.plot([0, 1], [0, 1], ":", color="grey")
        axis.plot(given, observed, "o-")
        for x, y, count in zip(given, observed, counts[used], strict=True):
            axis.annotate(str(count), (x, y), xytext=(0, 6), textcoords="offset points", ha="center", fontsize=7)
        axis.set(xlabel="predicted probability (cases beside each point)", ylabel="share truly positive")
        axis.set_title(title, parse_math=False, pad=12)
    return plot


def plot_scores(scores: Mapping[str, Score], label: str, zero: bool = False) -> "Picture":
    """Scores as dots with their intervals, first at the top. `zero` marks no difference."""
    plot = picture(size=(7, 0.9 + 0.35 * len(scores)))
    axis = plot.axes[0]
    values, lows, highs = np.array(list(scores.values())).T
    axis.hlines(list(scores), lows, highs, color="grey")
    axis.plot(values, list(scores), "o")
    if zero:
        axis.axvline(0, linestyle=":", color="grey")
    axis.set(xlabel=f"{label}, with 95% interval", ylim=(len(scores) - 0.5, -0.5))
    return plot


def learning_section(stages: Mapping[str, Sequence[SavedMember]]) -> Section:
    return Section("Learning curves", "The last epoch is kept, whatever these curves show.", plot_learning(stages))
