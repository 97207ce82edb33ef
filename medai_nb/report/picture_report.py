"""Pictures and report sections for image classifiers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from medai_nb.data.dataset import Images
from medai_nb.evaluation.metrics import confusion
from medai_nb.io.images import read_image, showable
from medai_nb.report.page import Section
from medai_nb.report.plots import picture, show_images

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture

MOST_LABELLED_CLASSES = 15


def show_classes(data: Images, most: int = 10) -> "Picture":
    """One image of each class, or of each band of values."""
    labels = np.unique(data.labels[data.labels >= 0])[:most]
    rows = [row for label in labels for row in showable(data.cases["path"][data.labels == label], 1)]
    return show_images(data.images[rows] if rows else [], list(data.names[rows]), columns=5 + (len(rows) == 6))


def example_image(data: Images) -> np.ndarray:
    """The first image that may be shown; blank if there is none."""
    rows = showable(data.cases["path"], 1)
    return data.images[rows][0] if rows else np.zeros_like(data.images[[0]][0])


def show_copies(data: Images, count: int = 4) -> "Picture":
    """Pairs of duplicates as their files show them, those with conflicting labels first."""
    pairs = data.copies.loc[showable(data.copies["path"][showable(data.copies["path_copy"], 2 * count)], count)]
    if pairs.empty:
        return show_images([], ["no copies to show"])
    images = [read_image(path, min_side=256) for path in [*pairs["path"], *pairs["path_copy"]]]
    names, labels = [*pairs["id"], *pairs["id_copy"]], [*pairs["label"], *pairs["label_copy"]]
    titles = [f"{name[-26:]}\nlabelled {label}" for name, label in zip(names, labels, strict=True)]
    return show_images(images, titles, columns=len(pairs))


def plot_confusion(truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> "Picture":
    """Counts, shaded by their share of the row."""
    counts, side = confusion(truth, predicted, len(classes)), min(3 + 0.35 * len(classes), 9)
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    plot = picture(size=(side + 0.4, side))
    axis, few = plot.axes[0], len(classes) <= MOST_LABELLED_CLASSES
    axis.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts) if few else ():
        axis.text(column, row, count, ha="center", va="center", color="white" if shares[row, column] > 0.6 else "black")
    style = {"fontsize": 9 if few else 5, "parse_math": False}
    axis.set_xticks(range(len(classes)), classes, rotation=90 * (max(map(len, classes)) > 3), **style)
    axis.set_yticks(range(len(classes)), classes, **style)
    axis.set(xlabel="predicted", ylabel="labelled")
    return plot


def show_worst(data: Images, rows: np.ndarray, badness: np.ndarray, given: Sequence[str], count: int = 8) -> "Picture":
    """The images with the largest `badness`, each with its label and what it was `given`."""
    places = showable(
        data.cases["path"].iloc[rows].reset_index(drop=True).iloc[np.argsort(-badness, kind="stable")], count
    )
    cases = data.cases.iloc[rows[places]]
    titles = [
        f"{name[-26:]}\nlabelled {label}\ngiven {given[place]}"
        for name, label, place in zip(cases["id"], data.names[rows[places]], places, strict=True)
    ]
    return show_images(data.images[rows[places]] if places else [], titles)


def copy_sections(data: Images) -> list[Section]:
    if data.copies.empty:
        return []
    table = data.copies.drop(columns=["path", "path_copy"]).set_index("id").head(50)
    text = "The same picture under two names. Their labels should agree."
    return [Section("Duplicates", text, show_copies(data), table)]
