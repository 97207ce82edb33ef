"""From a table's label cells to a task: classes, ordered grades, or several findings per image."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from medai_nb.data.inputs import natural_key
from medai_nb.data.metadata import plain
from medai_nb.errors import DataError, first_few, suggest

MOST_CLASSES = 1000
MOST_GRADES = 20
GRADE_HEADING = re.compile(r"grade|grading|level|severity|stage|score|diagnosis|rads", re.IGNORECASE)
SEVERITIES = ("no", "none", "nodr", "normal", "healthy", "mild", "moderate", "severe", "proliferative", "proliferatedr")
NOTHING_FOUND = ("", "nofinding", "nofindings", "none")
NEGATIVE = re.compile(r"0|false|n|-|(no|non|not|without)(\b|_).*|normal|healthy|benign|neg.*|control|absent", re.I)
POSITIVE = re.compile(
    r"1|true|y|yes|\+|pos|positive|present|ill|sick|.*(abnormal|malignan|cancer|tumou?r|disease|infect|fractur).*"
    r"|.*(oma|itis|pathy|pneumonia|covid(-?19)?)",
    re.I,
)
SEPARATORS = r"[|;]"


@dataclass(frozen=True)
class Labels:
    """`truth` is a class number per image or, for multilabel, a 0/1 column per class with NaN where unknown."""

    task: str
    classes: list[str]
    truth: np.ndarray

    @property
    def positive(self) -> str:
        """Of two classes, the one to look for: by names such as "normal" and "cancer", or else the rarer."""
        first, second = (-1 if NEGATIVE.fullmatch(name) else bool(POSITIVE.fullmatch(name)) for name in self.classes)
        return self.classes[int(second > first) if first != second else 1 - np.bincount(self.truth).argmax()]


def tidy(names: pd.Series) -> pd.Series:
    """One label in two spellings (case, or 2 and 2.0) is one label, under the spelling that sorts first."""
    names = names.astype(str).str.strip().str.normalize("NFKC").str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    return names.groupby(names.str.casefold().str.rstrip(".")).transform("min")


def from_names(names: pd.Series, heading: str, task: str = "auto", grades: Sequence[str] = ()) -> Labels:
    """From one cell per image. `heading` is the column's name, which helps to tell grades from class numbers."""
    if task == "multilabel" or (task == "auto" and names.str.contains(SEPARATORS).any()):
        return from_lists(names)
    names = tidy(names)
    classes = sorted(set(names), key=natural_key)
    if len(classes) > MOST_CLASSES or (len(classes) > 20 and 2 * len(classes) > len(names)):
        raise DataError(
            f"{heading!r} has {len(classes):,} different values for {len(names):,} images ({first_few(classes, 3)}), "
            "which is too many for classes. Set label_column to another column, or put the values into bands."
        )
    order = list(grades) or _grade_order(classes, task == "ordinal" or bool(GRADE_HEADING.search(heading)))
    if task == "ordinal" and not order:
        raise DataError(f"The order of {first_few(classes)} is not plain. List them from the lowest up in `grades`.")
    if grades or task == "ordinal" or (task == "auto" and len(classes) > 2 and order):
        return Labels("ordinal", order, numbered(names, order, heading))
    return Labels("classes", classes, numbered(names, classes, heading))


def from_lists(cells: pd.Series) -> Labels:
    """From cells such as `effusion|mass`."""
    separator = SEPARATORS if cells.str.contains(SEPARATORS).any() else "," if cells.str.contains(",").any() else r"\s+"
    whole = cells.reset_index(drop=True).mask(lambda cells: cells.map(plain).isin(NOTHING_FOUND), "")
    found = tidy(whole.str.split(separator, regex=True).explode().reset_index(drop=True))
    rows = np.repeat(np.arange(len(cells)), whole.str.count(separator) + 1)[found != ""]
    classes = sorted(set(found) - {""}, key=natural_key)
    truth = np.zeros((len(cells), len(classes)))
    truth[rows, pd.Index(classes).get_indexer(found[found != ""])] = 1
    return Labels("multilabel", classes, truth)


def from_flags(flags: pd.DataFrame, task: str = "auto") -> Labels:
    """From a 0/1 column per class. If every image has exactly one, they are plain classes."""
    one_each = flags.notna().all(axis=1) & (flags.sum(axis=1) == 1)
    if task == "multilabel" or (task == "auto" and not one_each.all()):
        return Labels("multilabel", list(flags), flags.to_numpy(float))
    if not one_each.all():
        raise DataError(f"Row {first_few(flags.index[~one_each])} needs a 1 in exactly one of {first_few(flags)}.")
    return Labels("ordinal" if task == "ordinal" else "classes", list(flags), flags.to_numpy().argmax(1))


def numbered(
    names: pd.Series, classes: Sequence[str], heading: str, spellings: Mapping[str, str] | None = None
) -> np.ndarray:
    """Each name's place in `classes`. `spellings` lists other words for a class."""
    others = {word: classes.index(name) for name, words in (spellings or {}).items() for word in words.split()}
    loose = {plain(name): number for number, name in enumerate(classes) if any(map(str.isalpha, name))} | others
    exact = {name.casefold(): number for number, name in enumerate(classes)}
    numbers = tidy(names).map(lambda name: exact.get(name.casefold(), loose.get(plain(name), -1)))
    if len(unknown := names[numbers.to_numpy() < 0].drop_duplicates()):
        found = first_few(f"{name!r} (row {row})" for row, name in unknown.items())
        raise DataError(f"{heading!r} has labels that are not classes: {found}. {suggest(unknown.iat[0], classes)}")
    return numbers.to_numpy(int)


def _grade_order(classes: list[str], may_be_grades: bool) -> list[str]:
    if all(plain(name) in SEVERITIES for name in classes):
        return sorted(classes, key=lambda name: SEVERITIES.index(plain(name)))
    numbers = pd.to_numeric(pd.Series(classes).str.replace(",", "."), errors="coerce")
    if not may_be_grades or numbers.isna().any() or len(classes) > MOST_GRADES:
        return []
    if (numbers % 1 == 0).all() and np.ptp(numbers) < 10:  # a grade that no image has still counts as a step
        steps = [str(grade) for grade in range(int(numbers.min()), int(numbers.max()) + 1)]
        if set(classes) <= set(steps):
            return steps
    return [classes[place] for place in numbers.argsort()]
