"""A layout is a map from a data set's columns to what they mean. What it leaves open is decided from the data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from medai_nb.data.labels import BLANK, UNKNOWN
from medai_nb.data.listing import Column, Listing

GRADES = ("0", "1", "2", "3", "4")


@dataclass(frozen=True)
class Layout:
    labels: Sequence[str] = ()  # the label's heading, or several to try in turn
    task: str = "auto"
    classes: Sequence[str] = ()
    positive: str = ""
    label_map: Mapping[str, str] = field(default_factory=dict)
    spellings: Mapping[str, str] = field(default_factory=dict)  # other words for a class, with spaces between them
    find_label: Callable[[Listing], list[Column]] | None = None  # where no single heading will do
    metadata: Callable[[Listing], pd.DataFrame] | None = None  # in place of metadata_columns


RETINA = Layout(("diagnosis", "level", "Retinopathy grade", "adjudicated_dr_grade", "grade"), "ordinal", GRADES)

# Public sets whose headings alone would not say that their numbers are grades, by their column of images.
_KNOWN = {
    "id_code": Layout(["diagnosis"], "ordinal"),  # APTOS
    "image_id": Layout(["adjudicated_dr_grade"], "ordinal", label_map={BLANK: UNKNOWN}),  # Messidor-2
}


def run_layout(saved: Mapping[str, Any]) -> Layout:
    """From a run's task, classes and label_columns. Other data's folders need not be nested as its own were."""
    headings = [name for name in saved.get("label_columns", ()) if not name.startswith("folder")]

    def same_columns(listing: Listing) -> list[Column]:
        found = list(filter(None, map(listing.find, headings)))
        return found if len(found) == len(headings) > 1 else []

    return Layout(headings if len(headings) == 1 else (), saved["task"], saved["classes"], find_label=same_columns)


def known_layout(listing: Listing, chosen: Sequence[Column] = ()) -> Layout:
    """That of the public set whose table this is, unless another label was `chosen`. Else one that says nothing."""
    for image, layout in _KNOWN.items():
        column = listing.find(*layout.labels)
        is_theirs = any(source.table.find(image) == source.id_column for source in listing.sources)
        has_grades = column and len(column.distinct) > 2 and all(cell[0] in GRADES for cell in column.distinct)
        if is_theirs and has_grades and all(one is column for one in chosen):
            return layout
    return Layout()
