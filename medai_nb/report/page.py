"""report.html: one page that needs no other file and runs no script."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import pandas as pd

from medai_nb.evaluation.intervals import Score
from medai_nb.models.saved import SavedMember

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture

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


@dataclass(frozen=True)
class Results:
    """What a task concludes from the finished members. `fitted` goes into ensemble.json."""

    oof: pd.DataFrame
    scores: dict[str, Score]
    sections: list[Section]
    fitted: dict[str, Any] = field(default_factory=dict)

    def section(self, title: str) -> Section:
        return next(section for section in self.sections if section.title == title)

    def picture(self, title: str) -> Any:
        return self.section(title).picture


def render_report(
    config: Mapping[str, Any],
    members: Sequence[SavedMember],
    method: Sequence[str],
    notes: Sequence[str],
    scores: Mapping[str, Score],
    sections: Sequence[Section],
) -> str:
    """`method` has paragraphs on how the scores were made."""
    import jinja2

    source = files("medai_nb.report").joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    return template.render(
        config=config,
        method=method,
        notes=notes,
        most_notes=MOST_NOTES,
        scores=scores,
        sections=sections,
        members=_as_trained(members),
    )


def _as_trained(members: Sequence[SavedMember]) -> pd.DataFrame:
    """A column for each member that was trained, with the settings that it really had in its folds."""
    rows = pd.DataFrame([{"folds": member.fold} | member.settings for member in members], dtype=object).map(str)
    return rows.groupby("name", sort=False).agg(lambda values: ", ".join(values.unique())).T
