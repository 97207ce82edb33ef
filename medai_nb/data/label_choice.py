"""Which column is the label. Those that cannot be are ruled out, and if several are left, the run stops."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.class_names import as_numbers, grade_order, positive_of, says_grades
from medai_nb.data.labels import is_flag
from medai_nb.data.listing import Column, Listing
from medai_nb.data.metadata import kind_of
from medai_nb.data.patients import entity_of, folder_kind
from medai_nb.data.splits import is_split
from medai_nb.data.words import plain, words
from medai_nb.errors import DataError, first_few, question

Choice = list[Column]  # one column, or a yes-or-no column for each class

_THE_LABEL = re.compile("(class|true|image)?labels?(name|id)?|targets?|groundtruth|gt|choices?")
_A_VERDICT = re.compile(
    "class(es|name|id|ification)?|category|diagnos[ie]s|diagnostic|dx|(finding|pathology)s?(labels?)?|disease"
)
_A_READER = re.compile("reader|rater|annotator|grader|observer|expert|doctor|radiologist|pathologist")
_BOOKKEEPING = re.compile(
    "(orig(inal)?|bbox|box)?([xywh](min|max|[012]|center|centre)?|width|height|rows|columns|dim[01]|boxes|bbox)|"
    "(file|image)?(size|format|url|link|source)|(file|image)type|.*(date|time|createdat|updatedat|spacing)|"
    "(annotator|rater|reader|rad|annotation)(id)?|id|index|column1|unnamed0|notes?|comments?|"
    "hospital|cent(er|re)|scanner|device|manufacturer|modality|view(position)?|projection|laterality|side|eye"
)
# How an image was taken, and how it is stored, in a cell or as a folder's name.
_ACQUISITION = re.compile(
    r"ap|pa|ll|rl|frontal|front|lateral|side|left|right|l|r|od|os|cc|mlo|axial|coronal|sagittal|t[12]w?|flair|\d+x|"
    r"m|f|male|female"
)
_STORAGE = re.compile("im(a?ge?)s?|photos?|jpe?g|png|dicom|tiff?|raw")


def choose_label(listing: Listing, usual: Sequence[str] = (), expected: Sequence[str] = ()) -> tuple[Choice, list[str]]:
    """The label's columns, and notes on the others. `usual` are headings, and `expected` labels, that are known."""
    if known := listing.find(*usual):
        namesakes = [[one] for one in listing.columns if one is not known and one.heading == known.name]
        choices = [[known], *(one for one in namesakes if not _are_nested([known], one))]
        chosen = choices[0] if len(choices) == 1 else None
    else:
        choices = _candidates(listing)
        fitting = [one for one in choices if _fits(one, expected)]
        chosen = fitting[0] if len(fitting) == 1 else _plainly_meant(choices)
    if not choices:
        raise _nothing_found(listing)
    if not chosen:
        singles = [[one] for choice in choices if 1 < len(choice) <= 8 for one in choice]
        raise question(
            f"It is not plain which of these is the label: {first_few(map(_describe, choices), 12, '; ')}. "
            "Set label_column:",
            [{"label_column": ",".join(one.name for one in choice)} for choice in choices + singles],
        )
    others = first_few((_describe(choice) for choice in choices if choice != chosen), 8, "; ")
    return chosen, [f"Not used as the label, unless label_column says so: {others}."] if others else []


def choose_quantity(listing: Listing, usual: Sequence[str] = ()) -> Column:
    """The label for regression: the one column of numbers that is no id, or whose heading says that it is the label."""
    if known := listing.find(*usual):
        return known
    numeric = [column for column in listing.columns if _is_quantity(column)]
    choices = [column for column in numeric if not _BOOKKEEPING.fullmatch(plain(column.heading))] or numeric
    called = [column for column in choices if _heading([column]) == 2]
    if len(found := called or choices) == 1:
        return found[0]
    raise question(
        "It is not plain which column holds the number to predict. Set label_column:",
        [{"label_column": column.name} for column in (choices or listing.columns)[:20]],
    )


def _is_quantity(column: Column) -> bool:
    heading, numbers = column.heading, as_numbers([cell for cell in column.distinct if re.search(r"\d", cell)])
    is_id = entity_of(heading) or words(heading)[-1:] in [("id",), ("uid",)] or plain(heading) in ("index", "unnamed0")
    return numbers is not None and len(numbers) > 2 and not is_id and not is_split(column)


def _fits(choice: Choice, expected: Sequence[str]) -> bool:
    """Any yes-or-no column has 0 and 1, so those alone prove nothing."""
    names = set(map(plain, _names(choice)))
    return names <= set(map(plain, expected)) and not (len(choice) == 1 and is_flag(choice[0]))


def _names(choice: Choice) -> list[str]:
    return [column.name for column in choice] if len(choice) > 1 else choice[0].distinct


def _describe(choice: Choice) -> str:
    if len(choice) > 1:
        return f"the yes-or-no columns {first_few(_names(choice), 3)}"
    return f"{choice[0].name} ({first_few(sorted(_names(choice)), 3)})" if len(_names(choice)) <= 20 else choice[0].name


def _heading(choice: Choice) -> int:
    """2 if the heading says that this is the label, 1 if it names a verdict, and else 0."""
    heading = choice[0].heading
    if len(choice) > 1 or choice[0].is_folder:
        return 0
    if _THE_LABEL.fullmatch(plain(heading)):
        return 2
    return int(_is_verdict(heading) or says_grades(heading))


def _is_verdict(heading: str) -> bool:
    return bool(_A_VERDICT.fullmatch(plain(heading))) or words(heading)[-1:] in [("label",), ("diagnosis",)]


def _could_be_label(column: Column, is_alone: bool) -> bool:
    """A view or the sex is the label only where nothing else is said about the images."""
    distinct, count, heading = column.distinct, (column.values != "").sum(), column.heading
    is_constant = len(distinct) == 1 and count == column.listed.sum()
    if is_constant or all(_STORAGE.fullmatch(plain(name)) for name in distinct):
        return False
    if all(_ACQUISITION.fullmatch(plain(name)) for name in distinct):
        return is_alone
    if column.is_folder:
        is_sparse = len(distinct) >= 10 and count < 4 * len(distinct)
        return folder_kind(distinct) == "names" and not is_sparse and len(distinct) > 1
    if _heading([column]):  # even a measurement, which is then refused by name; but not the text of boxes
        return not all(re.search(r"(\s[\d.]+){4}", name) for name in distinct[:5])
    names_someone = entity_of(heading) == "patient" or (entity_of(heading) and len(distinct) > 4)
    is_id = names_someone or words(heading)[-1:] in [("id",), ("uid",)] or len(distinct) == count > 5
    has_lists = any(re.search(r"[|;\[]", name) for name in distinct)
    is_free_text = len(distinct) > 20 and 2 * len(distinct) > count and not has_lists and not _is_quantity(column)
    is_bookkeeping = _BOOKKEEPING.fullmatch(plain(heading).removesuffix("x") or "x")  # NIH writes PixelSpacing[x
    return not (is_id or is_free_text or is_split(column)) and (is_alone or not (is_bookkeeping or kind_of(heading)))


def _candidates(listing: Listing) -> list[Choice]:
    """A table's yes-or-no columns are one choice. Columns that say the same count once."""
    singles: list[Choice] = []
    flags: dict[Path, Choice] = defaultdict(list)
    for column in (one for one in listing.columns if _could_be_label(one, is_alone=len(listing.columns) == 1)):
        is_a_finding = not (column.is_folder or _heading([column]) or _A_READER.match(plain(column.name)))
        if is_a_finding and is_flag(column):
            flags[column.source].append(column)
        else:
            singles.append([column])
    varied = [choice for choice in (*singles, *flags.values()) if len(_names(choice)) > 1]
    choices: list[Choice] = []
    for choice in sorted(varied, key=_heading, reverse=True):
        twin = next((one for one in choices if _says_the_same(one, choice)), None)
        if twin is None:
            choices.append(choice)
        elif _says_more(choice, twin):
            choices[choices.index(twin)] = choice
    return choices


def _says_the_same(first: Choice, second: Choice) -> bool:
    reaches_no_further = second[0].is_folder or _reach(second) <= _reach(first)
    return reaches_no_further and _determines(first, second) and _determines(second, first)


def _says_more(choice: Choice, twin: Choice) -> bool:
    """A folder may hold images that a table leaves out, but a heading that says "label" is not overruled."""
    return not _heading(twin) and choice[0].is_folder and not twin[0].is_folder


def _determines(first: Choice, second: Choice) -> bool:
    """Whether, for the images that both have, the second follows from the first."""
    both = first[0].listed & second[0].listed
    left, right = (
        pd.MultiIndex.from_arrays([one.cells[both].str.casefold() for one in choice]).factorize()[0]
        for choice in (first, second)
    )
    return bool(both.any()) and len(set(zip(left, right, strict=True))) == len(set(left))


def _are_nested(first: Choice, second: Choice) -> bool:
    return _determines(first, second) or _determines(second, first)


def _plainly_meant(choices: list[Choice]) -> Choice | None:
    """The one column whose heading speaks for it, unless a rival tells another story."""
    folders = [one for one in choices if one[0].is_folder]
    columns = [one for one in choices if not one[0].is_folder]
    if not columns:
        return _class_folders(folders)
    best = [one for one in columns if _heading(one) == max(map(_heading, columns))]
    best = [one for one in best if 2 * _reach(one) > max(map(_reach, best))]  # not a table of boxes for a few
    if len(best) > 1:
        return None
    chosen, findings = best[0], [one for one in columns if is_flag(one[0]) and not _heading(one)]
    if any(_reach(one) > 1.25 * _reach(chosen) for one in choices if one in findings or _heading(one)):
        return None
    if _heading(chosen) == 2:
        classes = set(map(plain, _names(chosen)))
        rivals = [one for one in columns if _heading(one) == 1]
        rivals += [one for one in folders if classes & set(map(plain, _names(one))) or _is_medical(one)]
        return chosen if all(_are_nested(chosen, one) for one in rivals) else None
    may_be_a_side_score = says_grades(chosen[0].heading) and findings  # as BIRADS is beside cancer
    return None if folders or may_be_a_side_score else chosen


def _reach(choice: Choice) -> int:
    """The number of images that its table lists."""
    return choice[0].listed.sum()


def _is_medical(choice: Choice) -> bool:
    return bool(positive_of(_names(choice)) or grade_order(_names(choice), are_grades=False))


def _class_folders(levels: list[Choice]) -> Choice | None:
    """The highest level, if the lower ones only hold its cases. Among levels of a few names, those must tell."""
    rivals = levels[:1] + [one for one in levels[1:] if _crosses(levels[0], one) or len(_names(one)) < 10]
    if len(rivals) > 1:
        rivals = list(filter(_is_medical, rivals))
    return rivals[0] if len(rivals) == 1 else None


def _crosses(upper: Choice, lower: Choice) -> bool:
    """Whether most of the lower folders' names recur under several upper ones, as classes do under hospitals."""
    names = pd.DataFrame({"upper": upper[0].values, "lower": lower[0].values}).query("lower != ''").drop_duplicates()
    return bool(np.mean(names["lower"].value_counts() > 1) > 0.5)


def _nothing_found(listing: Listing) -> DataError:
    folders = [column for column in listing.columns if column.is_folder]
    tables = [column for column in listing.columns if not column.is_folder]
    if not len(listing) or not (folders or tables):
        return DataError(
            f"{listing.folder} needs a folder of images for each class, or a table with a column that names the images "
            "and one with their labels. " + " ".join(listing.warnings)
        )
    problem = "No column looks like a label."
    if folders:
        problem = f"The folders of {listing.folder} look like patients, exams or batches, and not like classes."
    advice = "Add a table that gives each image or patient a label, or if one of these is the label, set label_column:"
    return question(
        f"{problem} {' '.join([*listing.warnings, advice])}",
        [{"label_column": one.name} for one in (folders + tables)[:20]],
    )
