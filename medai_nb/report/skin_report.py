"""Baselines, scores by group, and report sections for skin lesions."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medai_nb.data.dataset import Images
from medai_nb.evaluation import metrics
from medai_nb.evaluation.intervals import estimate
from medai_nb.evaluation.out_of_fold import OutOfFold
from medai_nb.models.photo_quality import FAULTS, measure, spoil
from medai_nb.models.saved import SavedMember
from medai_nb.report.page import Section
from medai_nb.report.picture_report import copy_sections, plot_confusion, show_worst
from medai_nb.report.plots import learning_section, picture, plot_calibration

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture


def metadata_alone(encoded: np.ndarray, melanoma: np.ndarray, fold_of: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Out-of-fold melanoma probabilities for `rows`, by logistic regression on the metadata."""
    from sklearn.linear_model import LogisticRegression

    chances = np.zeros(len(rows))
    for fold in np.unique(fold_of[rows]):
        known, asked = fold_of != fold, fold_of[rows] == fold
        if len(set(melanoma[known])) == 2:
            model = LogisticRegression(C=10, max_iter=1000).fit(encoded[known], melanoma[known])
            chances[asked] = model.predict_proba(encoded[rows[asked]])[:, 1]
    return chances


def photo_measures(image: np.ndarray) -> np.ndarray:
    """The measures of an image, and then of a copy with each fault. The image itself seeds the strengths."""
    rng = np.random.default_rng(int(image.sum()))
    return np.stack([measure(image), *(measure(spoil(image, fault, rng)) for fault in FAULTS)])


def scores_by_group(data: Images, oof: OutOfFold, answers: pd.DataFrame) -> pd.DataFrame:
    """Melanoma scores by sex, age, site and, where it was recorded, skin type."""
    cases, truth = data.cases.iloc[oof.rows], oof.truth == 0
    bands = pd.cut(
        cases["age"], [0, 40, 60, 75, 200], right=False, labels=["0 to 39", "40 to 59", "60 to 74", "75 and over"]
    )
    chances, flagged = answers["p_melanoma"].to_numpy(), answers["suspect_melanoma"].to_numpy()
    rows = {}
    for name, column in {
        "sex": cases["sex"],
        "age": bands,
        "site": cases["site"],
        "skin type": cases["skin_type"],
    }.items():
        values = column.astype(object).fillna("").replace("", "not recorded").to_numpy()
        for value in sorted(set(values)):
            own = values == value
            measures = {
                "auc": metrics.auc(truth[own], chances[own]),
                "sensitivity": metrics.sensitivity(truth[own], flagged[own]),
                "specificity": metrics.specificity(truth[own], flagged[own]),
            }
            scores = {key: str(estimate(metric, oof.groups[own], resamples=300)) for key, metric in measures.items()}
            rows[f"{name}: {value}"] = {"images": own.sum(), "melanomas": truth[own].sum()} | scores
    return pd.DataFrame.from_dict(rows, orient="index")


def plot_roc(curves: Mapping[str, tuple[np.ndarray, np.ndarray]], doubled_from: float = 0.6) -> "Picture":
    """ROC curves for (truth, scores) pairs, with the band of sensitivity that the weighted AUC counts twice."""
    plot = picture(size=(8, 4))
    axis = plot.axes[0]
    axis.axhspan(doubled_from, 1, color="#f3f0e4", label="counted twice")
    for (name, (truth, scores)), style in zip(curves.items(), ("-", "--", "-.", ":"), strict=False):
        axis.plot(*metrics.roc_points(truth, scores)(np.ones(len(truth))), style, label=name)
    axis.set(xlabel="false alarms (1 - specificity)", ylabel="sensitivity", aspect="equal")
    plot.figure.legend(loc="outside right upper", frameon=False)
    return plot


def skin_sections(
    data: Images,
    members: Sequence[SavedMember],
    oof: OutOfFold,
    answers: pd.DataFrame,
    fitted: Mapping[str, Any],
) -> list[Section]:
    truth, chances = oof.truth == 0, answers["p_melanoma"].to_numpy()
    predicted = pd.Index(data.classes).get_indexer(answers["prediction"])
    calibration = (
        f"Probabilities hold for data with {fitted['prevalence']:.1%} melanoma. A lesion is suspect from "
        f"{fitted['melanoma_from']:.3f}, the threshold for a sensitivity of {fitted['sensitivity']:.0%}."
    )
    worst = show_worst(
        data, oof.rows, metrics.log_losses(truth, chances), [f"{chance:.0%} melanoma" for chance in chances]
    )
    return [
        Section("ROC curve", "Melanoma against everything else.", plot_roc({"ensemble": (truth, chances)})),
        Section("Scores by group", "Small groups have wide intervals.", table=scores_by_group(data, oof, answers)),
        Section("Calibration", calibration, plot_calibration({"melanoma": (truth.astype(float), chances)})),
        Section(
            "Confusion matrix",
            "By the likeliest diagnosis, not by the lower threshold for suspicion.",
            plot_confusion(oof.truth, predicted, data.classes),
        ),
        Section("Worst cases", "The most confident mistakes about melanoma.", worst),
        learning_section({"members": members}),
        *copy_sections(data),
    ]
