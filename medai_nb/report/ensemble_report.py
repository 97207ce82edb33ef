"""Why an ensemble helps, and the report sections of a model of classes, of findings or of a number."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from medai_nb.data.dataset import Images
from medai_nb.evaluation.intervals import Score
from medai_nb.evaluation.metrics import log_losses
from medai_nb.evaluation.out_of_fold import OutOfFold
from medai_nb.models.saved import SavedMember
from medai_nb.report.page import Section
from medai_nb.report.picture_report import copy_sections, plot_confusion, show_worst
from medai_nb.report.plots import learning_section, picture, plot_calibration

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture


def plot_ensemble(oof: OutOfFold, alone: Mapping[str, Score], growing: Mapping[str, Score]) -> "Picture":
    """How often each pair of members disagrees, and the accuracy as they are added one by one."""
    names, places = list(alone), np.arange(len(alone))
    answers = np.array([oof.members[name].argmax(1) for name in names]).reshape(len(names), len(oof))
    disagreement = (answers[:, None] != answers).mean(2)
    plot = picture(1, 2, (5, 3.8))
    pairs, gains = plot.axes
    pairs.imshow(disagreement, cmap="Blues", vmin=0, vmax=1.6 * disagreement.max(initial=0.01))
    for (row, column), share in np.ndenumerate(disagreement):
        pairs.text(column, row, f"{share:.0%}", ha="center", va="center")
    pairs.set_xticks(places, names, rotation=20)
    pairs.set_yticks(places, names)
    pairs.set_title("photos on which two members disagree", fontsize=10)
    values, lows, highs = np.reshape(list(growing.values()), (-1, 3)).T
    gains.fill_between(places, lows, highs, color="#e3edf5", label="95% interval")
    gains.plot(places, values, "o-", label="ensemble so far")
    gains.plot(places, [score.value for score in alone.values()], "s", label="that member alone")
    gains.set_xticks(places, [f"+ {name}" if place else name for place, name in enumerate(names)], rotation=20)
    gains.set(ylabel="accuracy")
    gains.legend(frameon=False, fontsize=8, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return plot


def class_sections(
    data: Images, members: Sequence[SavedMember], oof: OutOfFold, answers: pd.DataFrame
) -> list[Section]:
    chances = answers[[f"p_{name}" for name in data.classes]].to_numpy()
    predicted = pd.Index(data.classes).get_indexer(answers["prediction"])
    sure = chances[np.arange(len(oof)), predicted]
    given = [f"{data.classes[label]} ({chance:.0%})" for label, chance in zip(predicted, sure, strict=True)]
    worst = show_worst(data, oof.rows, -chances[np.arange(len(oof)), oof.truth], given)
    calibration = plot_calibration({"the predicted class": ((predicted == oof.truth).astype(float), sure)})
    return [
        Section(
            "Confusion matrix",
            "Counts of images, by the column `prediction`.",
            plot_confusion(oof.truth, predicted, data.classes),
        ),
        Section("Calibration", "A well calibrated model lies on the diagonal.", calibration),
        Section("Worst cases", "The images whose label was given the least probability.", worst),
        learning_section({"members": members}),
        *copy_sections(data),
    ]


def finding_sections(
    data: Images, members: Sequence[SavedMember], oof: OutOfFold, answers: pd.DataFrame
) -> list[Section]:
    chances, known = answers[[f"p_{name}" for name in data.classes]].to_numpy(), ~np.isnan(oof.truth)
    losses = np.nansum(log_losses(oof.truth, chances), axis=1)
    calibration = plot_calibration({"all findings": (oof.truth[known], chances[known])})
    return [
        Section("Calibration", "A well calibrated model lies on the diagonal.", calibration),
        Section("Worst cases", "The largest losses.", show_worst(data, oof.rows, losses, list(answers["prediction"]))),
        learning_section({"members": members}),
        *copy_sections(data),
    ]


def value_sections(
    data: Images, members: Sequence[SavedMember], oof: OutOfFold, answers: pd.DataFrame
) -> list[Section]:
    given, plot = answers["prediction"].to_numpy(), picture(size=(4.4, 4.2))
    ends = [min(given.min(), oof.truth.min()), max(given.max(), oof.truth.max())]
    plot.axes[0].plot(ends, ends, color="#bbbbbb", zorder=0)
    plot.axes[0].scatter(oof.truth, given, s=12, alpha=0.6, linewidths=0)
    plot.axes[0].set_xlabel(f"labelled {data.classes[0]}", parse_math=False)
    plot.axes[0].set(ylabel="predicted", aspect="equal")
    worst = show_worst(data, oof.rows, abs(given - oof.truth), [f"{value:.4g}" for value in given])
    return [
        Section("Predicted against true", "A dot for each image. A perfect model lies on the grey line.", plot),
        Section("Worst cases", "The largest errors.", worst),
        learning_section({"members": members}),
        *copy_sections(data),
    ]


SECTIONS = {
    "classes": class_sections,
    "ordinal": class_sections,
    "multilabel": finding_sections,
    "regression": value_sections,
}
