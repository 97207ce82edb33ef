"""Pictures and report sections for ordered grades."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medai_nb.data.dataset import Images
from medai_nb.evaluation.out_of_fold import OutOfFold
from medai_nb.models.saved import SavedMember
from medai_nb.report.page import Section
from medai_nb.report.picture_report import copy_sections, plot_confusion, show_worst
from medai_nb.report.plots import learning_section, picture, plot_calibration

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture


def plot_costs(costs: dict[str, np.ndarray]) -> "Picture":
    """Square tables of what each answer costs, by true grade, each shaded on its own scale."""
    plot = picture(1, len(costs), (3.3, 3.3))
    for axis, (title, table) in zip(plot.axes, costs.items(), strict=True):
        axis.imshow(table, cmap="Oranges")
        for (row, column), cost in np.ndenumerate(table):
            axis.text(
                column,
                row,
                f"{cost:g}",
                ha="center",
                va="center",
                color="white" if cost > 0.6 * table.max() else "black",
            )
        axis.set(title=title, xlabel="answer", ylabel="true grade", xticks=range(len(table)), yticks=range(len(table)))
    return plot


def plot_thresholds(truth: np.ndarray, severity: np.ndarray, thresholds: Sequence[float]) -> "Picture":
    plot = picture(size=(7.5, 3.2))
    axis = plot.axes[0]
    axis.plot(
        severity, truth + np.random.default_rng(0).uniform(-0.25, 0.25, len(truth)), ".", alpha=0.5, label="photo"
    )
    axis.vlines(thresholds, -0.5, len(thresholds) + 0.5, color="#D55E00", linestyle="--", label="threshold")
    axis.set(xlabel="expected grade", ylabel="labelled grade", yticks=range(len(thresholds) + 1))
    plot.figure.legend(loc="outside right upper", frameon=False)
    return plot


def grade_sections(
    data: Images,
    members: Sequence[SavedMember],
    oof: OutOfFold,
    answers: pd.DataFrame,
    fitted: Mapping[str, Any],
) -> list[Section]:
    predicted, severity = answers["prediction"].to_numpy(), answers["expected_grade"].to_numpy()
    calibration = plot_calibration({"referable (grade 2 or worse)": (oof.truth >= 2, answers["referable"].to_numpy())})
    referral = (
        f"A well calibrated model lies on the diagonal. Eyes are referred from {fitted['refer_from']:.3f}, "
        f"the threshold for a sensitivity of {fitted['sensitivity']:.0%}."
    )
    worst = show_worst(data, oof.rows, abs(severity - oof.truth), [f"{grade:.1f}" for grade in severity])
    cuts = plot_thresholds(oof.truth, severity, fitted["thresholds"])
    return [
        Section(
            "Confusion matrix",
            "Counts of photos, by the column `prediction`.",
            plot_confusion(oof.truth, predicted, data.classes),
        ),
        Section("Thresholds", "The saved cuts of the expected grade.", cuts),
        Section("Calibration", referral, calibration),
        Section("Worst cases", "The photos whose expected grade is furthest from their label.", worst),
        learning_section({"members": members}),
        *copy_sections(data),
    ]
