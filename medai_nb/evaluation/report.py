"""report.html: one page that needs no other file and runs no script."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import pandas as pd

from medai_nb.evaluation.intervals import Score

if TYPE_CHECKING:
    from medai_nb.evaluation.figures import Picture

MOST_NOTES = 30


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    picture: "Picture | None" = None
    table: pd.DataFrame | None = None

    @property
    def image_address(self) -> str:
        assert self.picture
        return f"data:image/{self.picture.format};base64,{base64.b64encode(self.picture.encode()).decode()}"


def render_report(
    config: Mapping[str, Any],
    folds: Sequence[int],
    notes: Sequence[str],
    scores: Mapping[str, Score],
    sections: Sequence[Section],
) -> str:
    import jinja2

    source = files("medai_nb.evaluation").joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    members = pd.DataFrame(list(config["identity"]["members"].values())).set_index("name").T
    return template.render(
        config=config,
        folds=folds,
        notes=notes,
        most_notes=MOST_NOTES,
        scores=scores,
        sections=sections,
        members=members,
    )
