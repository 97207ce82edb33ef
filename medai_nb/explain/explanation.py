"""An explanation by segments, with the figures that say how far to trust it."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from medai_nb.report.plots import picture

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture

POOR_FIT, POOR_STABILITY, FEWEST_SEGMENTS, LEAST_EFFECT = 0.4, 0.8, 8, 0.002
LEAST_LOST = 0.02
FOR, AGAINST = (0, 114, 255), (255, 130, 0)  # blue and orange stay apart for colour-blind readers


@dataclass(frozen=True, repr=False)
class Explanation:
    """`weights[n]` is how much showing segment n adds to the probability of `label`.

    `hidden` is the image with every segment hidden, and `calls` the number of images that the model saw.
    From LIME, `fit` is the R squared of that linear account, and `stability` the correlation to expect with another
    seed's weights. From a heat map, `lost` is the share of the probability that goes with the best quarter hidden.
    """

    image: np.ndarray
    hidden: np.ndarray
    segments: np.ndarray
    weights: np.ndarray
    label: int
    probability: float
    calls: int
    fit: float = math.nan
    stability: float = math.nan
    lost: float = math.nan
    name: str = ""

    def __repr__(self) -> str:
        return f"Explanation({self.caption()})".replace("\n", "; ")

    @property
    def doubts(self) -> list[str]:
        checks = {
            "too few segments": len(self.weights) < FEWEST_SEGMENTS,
            "no region matters": np.abs(self.weights).max() < LEAST_EFFECT,
            "poor fit": self.fit < POOR_FIT,
            "unstable": self.stability < POOR_STABILITY,
            "the answer stands without it": self.lost < LEAST_LOST,
        }
        return [doubt for doubt, found in checks.items() if found]

    def share_outside(self, mask: np.ndarray) -> float:
        """The share of the evidence for the label that lies outside `mask`; NaN if there is no evidence."""
        evidence = (self.weights.clip(0) / np.bincount(self.segments.ravel()))[self.segments]
        return float(evidence[~mask].sum() / evidence.sum()) if evidence.any() else np.nan

    def caption(self) -> str:
        warning = "\n" + textwrap.fill(f"Do not trust: {', '.join(self.doubts)}", 34) if self.doubts else ""
        what = self.name or f"class {self.label}"
        check = f"fit {self.fit:.2f}, stability {self.stability:.2f}"
        if not math.isnan(self.lost):
            check = f"bluest quarter hidden: {-self.lost:+z.0%}"
        return f"{what}: {self.probability:.0%}\n{check}{warning}"

    def draw(self, axis: Any, heading: str = "") -> None:
        """The image in grey, tinted blue where it speaks for the label and orange where against."""
        strength = (self.weights / max(np.abs(self.weights).max(), LEAST_EFFECT))[self.segments][..., None]
        grey, opacity = cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY)[..., None], 0.7 * np.abs(strength)
        axis.imshow(((1 - opacity) * grey + opacity * np.where(strength > 0, FOR, AGAINST)).astype(np.uint8))
        colour = "#B03000" if self.doubts else "black"
        axis.set_title(f"{heading}\n{self.caption()}".strip(), fontsize=9, color=colour, parse_math=False)

    def plot(self) -> "Picture":
        return plot_explanations([("", [("", self)])], side=2.6)


def plot_explanations(rows: Sequence[tuple[str, Sequence[tuple[str, Explanation]]]], side: float = 2.7) -> "Picture":
    """For each (title, explanations) row: the image, then each of its (heading, explanation) pairs."""
    columns = 1 + len(rows[0][1])
    plot = picture(len(rows), columns, (side, side + 0.4), photo=True)
    for number, (title, explanations) in enumerate(rows):
        first, *others = plot.axes[number * columns : (number + 1) * columns]
        first.imshow(explanations[0][1].image)
        first.set_title(title, fontsize=9, parse_math=False)
        for axis, (heading, explanation) in zip(others, explanations, strict=True):
            explanation.draw(axis, heading)
    plot.figure.supxlabel("Blue speaks for the class, and orange against it.", fontsize=9)
    return plot
