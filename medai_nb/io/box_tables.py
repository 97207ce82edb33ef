"""A table with a row per box: which columns hold the numbers, and what their headings say of them."""

import re

import numpy as np
import pandas as pd

from medai_nb.errors import DataError, first_few
from medai_nb.io.annotations import CONVENTIONS, NUMBERS, Annotations, as_rows
from medai_nb.io.tables import Table, folded

_SIZES = ("w|width", "h|height")
# Four headings, perhaps each after "box" or "bbox", and the conventions that they leave possible.
_HEADINGS = (
    (("xmin|minx|left", "ymin|miny|top", "xmax|maxx|right", "ymax|maxy|bottom"), ("xyxy",)),
    (("x1", "y1", "x2", "y2"), ("xyxy",)),
    (("x0", "y0", "x1", "y1"), ("xyxy",)),
    (("xmin|minx|left", "ymin|miny|top", *_SIZES), ("xywh",)),
    (("xcent(er|re)|cent(er|re)x|cx|xc", "ycent(er|re)|cent(er|re)y|cy|yc", *_SIZES), ("cxcywh",)),
    (("x[01]?", "y[01]?", *_SIZES), ("xywh", "cxcywh")),
)
_RSNA_PNEUMONIA = ["patientid", "x", "y", "width", "height", "target"]  # whose x and y are the upper left corner
_FOUR_IN_A_CELL = re.compile(r"[\[(]?\s*" + r"[\s,;]+".join([r"(-?\d+(?:\.\d*)?)"] * 4) + r"\s*[\])]?")
_NOT_A_NUMBER = ("nan", "na", "n/a", "null", "none", "-", "[]")


def _bare(heading: str) -> str:
    return re.sub(r"[\W_]", "", folded(heading))


def number_columns(table: Table) -> tuple[list[str], tuple[str, ...]]:
    """Four columns, or one that holds four numbers, and their possible conventions. None if the table has no boxes."""
    bare = {name: _bare(name) for name in table.frame}
    for patterns, conventions in _HEADINGS:
        # The shortest heading first: beside w and h, a width and height are the image's. So they are beside box_width.
        ranked = sorted(bare, key=lambda name: ("box" not in bare[name], len(name)))
        found = [
            next((name for name in ranked if re.fullmatch(f"(b?box)?({one})", bare[name])), "") for one in patterns
        ]
        if all(found):
            return found, ("xywh",) if list(bare.values()) == _RSNA_PNEUMONIA else conventions
    for name in bare:
        if re.fullmatch("b?box|boundingbox", bare[name]) and table.frame[name].map(_FOUR_IN_A_CELL.fullmatch).any():
            return [name], tuple(CONVENTIONS)
    return [], ()


def read_box_table(table: Table) -> Annotations | None:
    """The numbers alone. The class, the reader and the image's size may also be in other tables."""
    columns, conventions = number_columns(table)
    if not columns:
        return None
    cells = table.frame[columns].map(lambda cell: "" if cell.casefold() in _NOT_A_NUMBER else cell)
    if len(columns) == 1:
        text = cells[columns[0]]
        numbers = text.str.extract(f"^{_FOUR_IN_A_CELL.pattern}$").to_numpy(float)
        is_faulty = np.isnan(numbers[:, 0]) & (text != "").to_numpy()
    else:
        numbers = np.column_stack([Table(table.path, cells).numbers(name, allow_empty=True) for name in columns])
        is_faulty = np.isnan(numbers).any(1) & ~np.isnan(numbers).all(1)
    if is_faulty.any():
        raise DataError(
            f"{table.path}, row {first_few(table.frame.index[is_faulty])}: a box needs four numbers in "
            f"{', '.join(columns)}, and an image without a box none."
        )
    numbers[(numbers == 0).all(1) | (numbers == -1).all(1)] = np.nan  # other ways to write that there is no box
    rows = as_rows(pd.DataFrame(numbers, columns=NUMBERS).assign(image=range(len(table))))
    return Annotations("table", table.path, rows, conventions, table, files=[table.path])
