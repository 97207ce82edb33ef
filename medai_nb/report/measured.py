"""The project's own results on real samples, from the tables that `make results` writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from medai_nb.evaluation.intervals import Score
from medai_nb.report import plots

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture

PACKAGE = Path(__file__).parents[1]


def table(name: str) -> pd.DataFrame:
    """`runs`, `scores` or `curves`. In a wheel they are inside the package, and in a checkout beside it."""
    return pd.read_csv(next(file for place in (PACKAGE, PACKAGE.parent) for file in place.glob(f"results/{name}.csv")))


def plot_scores(ours: Mapping[str, tuple[str, str]], published: Mapping[str, float], label: str) -> "Picture":
    """`ours` gives the run and the score for each row. Published figures, which have no intervals, follow them."""
    scores = table("scores").set_index(["run", "score"])
    shown = {title: Score(*scores.loc[source]) for title, source in ours.items()}
    plot = plots.plot_scores(shown | {title: Score(value, value, value) for title, value in published.items()}, label)
    if published:
        plot.axes[0].plot(list(published.values()), list(published), "D", label="published, on other data")
        plot.figure.legend(loc="outside lower right", frameon=False)
    return plot


def plot_learning(*runs: str) -> "Picture":
    """A panel for each run, on its first fold."""
    curves = table("curves")
    return plots.plot_histories({run: list(curves[curves["run"] == run].groupby("member", sort=False)) for run in runs})
