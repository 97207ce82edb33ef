"""From label cells to a task: classes, ordered grades, or several findings per image. A doubtful cell stops the run."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from medai_nb.data.class_names import MOST_GRADES, as_numbers, grade_order, says_grades
from medai_nb.data.listing import Column
from medai_nb.data.words import is_missing, plain
from medai_nb.errors import DataError, first_few, question, reject, suggest
from medai_nb.io.paths import natural_key

MOST_CLASSES = 1000
UNKNOWN, BLANK = "unknown", "blank"  # as label_map spells them
NOTHING_FOUND = ("", "nofinding", "nofindings", "none")
_UNCERTAIN = re.compile("uncertain|unsure|unclear|equivocal|ungradable|ungraded|unlabell?ed|notsure|maybe|tbd|pending")
_FLAGS = {"1": 1.0, "0": 0.0, "true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "x": 1.0}
_BRACKETS = re.compile(r"""^(?:\{\s*["']choices["']\s*:\s*)?[\[({](.*?)[\])}]\}?$""", re.DOTALL)
_ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,;]+))[\s,;]*""")
_SEPARATES = r"\s*[|;\n]\s*"
_MAY_SEPARATE = (r"\s*,\s*", r"\s*/\s*", r"\s*\+\s*", r"\s*&\s*|\s+and\s+", r"\s+")


@dataclass(frozen=True)
class Asked:
    """What the user, the layout or a saved run has settled about the labels."""

    task: str = "auto"
    classes: Sequence[str] = ()  # the only ones there are; for grades, from the lowest up
    label_map: Mapping[str, str] = field(default_factory=dict)
    spellings: Mapping[str, str] = field(default_factory=dict)  # other words for a class, with spaces between them

    def mapped(self, cells: pd.Series) -> pd.Series:
        """The cells in one spelling, as label_map has them. NaN is unknown."""
        theirs = tidy(pd.Series([*self.label_map], dtype=object)).str.casefold().replace(BLANK, "")
        targets = dict(zip(theirs, self.label_map.values(), strict=True))
        cells = tidy(cells)
        new = cells.str.casefold().map(targets)
        return cells.mask(new.notna(), new.replace(BLANK, "")).mask(new.isin([UNKNOWN]) & (UNKNOWN not in self.classes))

    def says(self, cell: str) -> bool:
        """Whether the user has said what this cell means."""
        named = {name.casefold() for name in (*self.label_map.values(), *self.classes)}
        return cell.casefold() in named or plain(cell) in " ".join(self.spellings.values()).split()

    def with_mapped(self, more: Mapping[str, str]) -> dict[str, str]:
        """The parameter that adds these pairs."""
        return {"label_map": ",".join(f"{theirs}={ours}" for theirs, ours in {**self.label_map, **more}.items())}


@dataclass(frozen=True)
class Labels:
    """`truth` is a class number per image, or -1 where unknown; for multilabel, a 0/1 column per class, or NaN.

    For regression it is each image's value, and the one class is the name of what was measured.
    """

    task: str
    classes: list[str]
    truth: np.ndarray
    known: np.ndarray  # False for the images that have no label
    notes: Sequence[str] = ()


def _one_each(task: str, classes: list[str], truth: np.ndarray, notes: Sequence[str] = ()) -> Labels:
    return Labels(task, classes, truth, truth >= 0, notes)


def tidy(names: pd.Series) -> pd.Series:
    """One label in two spellings (case, or 2 and 2.0) is one label, under the spelling that sorts first."""
    distinct = pd.Series(names.unique(), dtype=object)
    clean = distinct.str.strip().str.normalize("NFKC").str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    clean = clean.groupby(clean.str.casefold().str.rstrip(".")).transform("min")
    return names.map(dict(zip(distinct, clean, strict=True))).astype(object)


def is_flag(column: Column) -> bool:
    """Whether it holds nothing but yes, no, and marks of doubt."""
    cells = tidy(pd.Series(column.distinct[:20], dtype=object)).str.casefold()
    is_answer = cells.isin(_FLAGS)
    are_no_names = not {"x", "y"} <= set(cells)
    return bool(is_answer.any() and are_no_names and (is_answer | _is_doubtful(cells) | (cells == "-1")).all())


def _is_doubtful(cells: pd.Series) -> pd.Series:
    return is_missing(cells) | cells.isin([cell for cell in cells.unique() if _UNCERTAIN.fullmatch(plain(cell))])


def read_labels(columns: Sequence[Column], asked: Asked, is_test: np.ndarray) -> Labels:
    """Test rows may be blank, and bring no class of their own."""
    if asked.task == "regression":
        return _from_values(columns, asked, is_test)
    if len(columns) > 1 or (asked.task == "multilabel" and is_flag(columns[0])):
        return _from_flags(columns, asked, is_test)
    column = columns[0]
    cells = _without_brackets(column.cells)
    cells = asked.mapped(cells).mask(is_test & (cells == "") & (cells[is_test] == "").all())
    if separator := _separator(column, cells.dropna(), asked):
        return _from_lists(column, cells, separator, asked)
    cells = cells.mask(is_test & is_missing(cells.fillna("")) & ~cells.fillna("").map(asked.says))
    cells = cells.mask(~is_test & cells.isin(_refuse_doubts(column, cells[~is_test].dropna(), asked)))
    task, classes = ("ordinal" if asked.task == "auto" else asked.task), list(asked.classes)
    if not classes:
        task, classes = _task_of(column, cells[~is_test].dropna(), asked.task)
    given = cells[is_test].dropna()
    if given.nunique() == 1 and ((len(given) >= 10 and not column.is_folder) or given.iat[0] not in classes):
        note = f"Every test image has the label {given.iat[0]}, which is taken for a placeholder and not scored."
        return _one_each(task, classes, numbered(column, cells.mask(is_test), classes, asked), [note])
    return _one_each(task, classes, numbered(column, cells, classes, asked))


def _from_values(columns: Sequence[Column], asked: Asked, is_test: np.ndarray) -> Labels:
    column, *others = columns
    if others:
        raise question("Regression predicts one number. Name its column:", [{"label_column": c.name} for c in columns])
    cells = asked.mapped(column.cells)
    cells = cells.mask(is_test & is_missing(cells.fillna("")))
    if (is_doubtful := cells.notna() & _is_doubtful(cells.fillna(""))).any():
        names = {name or BLANK: UNKNOWN for name in cells[is_doubtful].unique()}
        problem = f"{column.source}, column {column.name!r}: no number in row {first_few(cells.index[is_doubtful])}."
        raise question(f"{problem} To leave those images out:", [asked.with_mapped(names)])
    # As they were typed, unless label_map says otherwise: 1,000 must not become 1.
    typed = column.cells.where(cells == tidy(column.cells), cells).fillna("")
    values = replace(column, cells=typed).table.numbers(column.name, allow_empty=True)
    if is_test.sum() >= 10 and len(np.unique(values[is_test])) == 1:  # a sample submission's placeholder
        values[is_test] = np.nan
    return Labels("regression", list(asked.classes) or [column.name], values, ~np.isnan(values))


def numbered(column: Column, cells: pd.Series, classes: Sequence[str], asked: Asked) -> np.ndarray:
    """Each cell's place in `classes`, or -1 for NaN."""
    others = {word: classes.index(name) for name, words in asked.spellings.items() for word in words.split()}
    loose = {plain(name): number for number, name in enumerate(classes) if any(map(str.isalpha, name))} | others
    exact = {name.casefold(): number for number, name in enumerate(classes)}
    numbers = cells.map({name: exact.get(name.casefold(), loose.get(plain(name))) for name in cells.dropna().unique()})
    if len(strange := cells[(numbers.isna() & cells.notna()).to_numpy()].drop_duplicates()):
        found = first_few(f"row {row} has {name!r}" for row, name in strange.items())
        raise question(
            f"{column.source}, column {column.name!r}: {found}, which is not a class. "
            f"{suggest(strange.iat[0], classes)} "
            "Map each to a class with label_map (or --rename THEIRS=OURS, to evaluate), or leave those images out:",
            [asked.with_mapped({name or BLANK: UNKNOWN for name in strange[:20]})],
        )
    return numbers.fillna(-1).to_numpy(int)


def _refuse_doubts(column: Column, cells: pd.Series, asked: Asked) -> list[str]:
    """A blank, a word such as "unsure", or a code such as -1 or 99, is no class unless it is said to be.

    Where faults are only collected, it returns those labels.
    """
    is_doubtful = _is_doubtful(cells)
    if asked.task != "classes":
        is_doubtful |= cells.isin(_codes(cells[~is_doubtful].unique()))
    doubts = cells[is_doubtful & ~cells.isin(list(filter(asked.says, cells.unique())))]
    if doubts.empty:
        return []
    names = [name or BLANK for name in doubts.unique()]
    blank_may_be = "0" if (cells == "0").any() else "other"
    as_classes = {name: {BLANK: blank_may_be, UNKNOWN: "other"}.get(plain(name) or UNKNOWN, name) for name in names}
    rows = first_few(f"row {row} has {name!r}" if name else f"no label for row {row}" for row, name in doubts.items())
    problem = f"{column.source}, column {column.name!r}: {rows}. Leave those images out, or say which class they are:"
    reject([str(question(problem, [asked.with_mapped(dict.fromkeys(names, UNKNOWN)), asked.with_mapped(as_classes)]))])
    return list(doubts.unique())


def _codes(names: np.ndarray) -> np.ndarray:
    """The numbers that stand apart from the others, as the usual codes for "uncertain" and "missing" do."""
    numbers = as_numbers(list(names))
    if numbers is None or not 2 < len(names) <= MOST_GRADES or (numbers < 0).sum() > 1:
        return names[:0]
    return names[np.isin(numbers, [-1, -9, -99, -999, 9, 99, 999]) & ~np.isin(numbers - 1, numbers)]


def _task_of(column: Column, cells: pd.Series, task: str) -> tuple[str, list[str]]:
    classes, heading = sorted(set(cells), key=natural_key), column.name
    numbers, are_grades = as_numbers(classes), task == "ordinal" or says_grades(heading)
    has_fractions = numbers is not None and (numbers % 1).any()
    is_measured = has_fractions and task == "auto" and len(classes) > (10 if are_grades else 2)
    if is_measured or len(classes) > MOST_CLASSES or (len(classes) > 20 and 2 * len(classes) > len(cells)):
        problem = (
            f"{heading!r} has {len(classes):,} different values for {len(cells):,} images ({first_few(classes, 3)}). "
            "That is a measurement or an id, and no classes. Set label_column to another column"
        )
        if numbers is None:
            raise DataError(f"{problem}.")
        raise question(f"{problem} or, to predict that number:", [{"task": "regression"}])
    if task == "classes" or (task == "auto" and len(classes) <= 2):
        return "classes", classes
    if order := grade_order(classes, are_grades):
        return "ordinal", order
    sort_themselves = numbers is not None and len(classes) <= MOST_GRADES
    as_grades = {"task": "ordinal"} if sort_themselves else {"grades": ",".join(classes)}
    if task == "ordinal":
        raise question(f"The order of {first_few(classes)} is not plain. List them from the lowest up:", [as_grades])
    if are_grades or (numbers is not None and not _number_classes(numbers, heading)):
        problem = f"It is not plain whether {first_few(classes, 8)} in {heading!r} are unrelated classes"
        if numbers is not None and len(classes) > 5:
            answers = [{"task": "classes"}, as_grades, {"task": "regression"}]
            raise question(f"{problem}, grades in that order, or a quantity:", answers)
        raise question(f"{problem}, or grades in that order:", [{"task": "classes"}, as_grades])
    return "classes", classes


def _number_classes(numbers: np.ndarray, heading: str) -> bool:
    """Whether they merely number the classes: more than any scale has steps, and none is skipped."""
    is_a_count = numbers.min() <= 1 and np.ptp(numbers) + 1 == len(numbers) > 10
    return is_a_count and bool(re.search("class|categor|label|folder", plain(heading)))


def _without_brackets(cells: pd.Series) -> pd.Series:
    """`['a', 'b']`, as Python, JSON or Label Studio write it, becomes `a|b`. The text is parsed, never evaluated."""

    def unpack(cell: str) -> str:
        if not (inside := _BRACKETS.match(cell)) or re.fullmatch(r"\[[\d.]+, ?[\d.]+\)|\([\d.]+, ?[\d.]+\]", cell):
            return cell
        return "|".join("".join(item).strip() for item in _ITEM.findall(inside[1])) or "none"

    return cells.map({cell: unpack(cell) for cell in cells.unique()})


def _separator(column: Column, cells: pd.Series, asked: Asked) -> str:
    """The pattern between the findings of a cell; "" if each cell is one class."""
    distinct = {cell for cell in cells.unique() if not asked.says(cell)}
    whole = {cell.casefold() for cell in cells.unique()}
    if column.varies and asked.task != "multilabel":
        torn = cells[cells.str.contains("|", regex=False)]
        raise question(
            f"{column.source}, column {column.name!r}: the rows of one image disagree, in row {first_few(torn.index)}. "
            "Mend them or, if each row is one of its findings, say so:",
            [{"task": "multilabel"}],
        )
    if asked.task not in ("auto", "multilabel"):
        return ""
    marked = cells[cells.isin([cell for cell in distinct if re.search(_SEPARATES, cell)])]
    if len(marked) > 1 or (len(marked) and asked.task == "multilabel"):  # a single one may be a slip
        return _SEPARATES
    for pattern in (_SEPARATES, *_MAY_SEPARATE) if as_numbers(list(distinct - {""})) is None else ():
        split = {cell: re.split(pattern, cell.casefold()) for cell in distinct if plain(cell) not in NOTHING_FOUND}
        if lists := {cell: parts for cell, parts in split.items() if len(parts) > 1}:
            is_list = _are_lists(list(lists.values()), whole, pattern == _MAY_SEPARATE[-1], asked)
            if is_list is None:
                problem = (
                    f"It is not plain whether {min(lists)!r} in {column.name!r} is one class, or a list of findings:"
                )
                raise question(problem, [{"task": "classes"}, {"task": "multilabel"}])
            if is_list:
                return pattern
    return r"\|" if asked.task == "multilabel" else ""


def _are_lists(lists: list[list[str]], whole: set[str], by_spaces: bool, asked: Asked) -> bool | None:
    """Whether cells that split like this are lists, or None if it cannot be told. `whole` are all the cells.

    The evidence is that their parts also stand alone. Many a name has a space in it, so spaces need more of it.
    """
    uses = Counter(part for parts in lists for part in set(parts))
    of_wholes = sum(set(parts) <= whole for parts in lists)
    if of_wholes > len(lists) / 2 or (by_spaces and all(map(str.isdecimal, uses))):
        return True
    if by_spaces and not of_wholes:
        return False
    if asked.task == "multilabel":
        return True
    recur = any(all(uses[part] > 1 for part in parts) for parts in lists)
    return None if recur or not whole.isdisjoint(uses) else False


def _from_lists(column: Column, cells: pd.Series, separator: str, asked: Asked) -> Labels:
    if (cells == "").any() and cells[cells != ""].dropna().map(plain).isin(NOTHING_FOUND).any():
        raise question(
            f"{column.source}, column {column.name!r}: row {first_few(cells.index[cells == ''])} is blank, though "
            "other rows say so when nothing was found. Leave those images out, or say that they have no finding:",
            [asked.with_mapped({BLANK: UNKNOWN}), asked.with_mapped({BLANK: "none"})],
        )
    cells = cells.reset_index(drop=True)
    items = cells.dropna().mask(lambda own: own.map(plain).isin(NOTHING_FOUND), "").str.split(separator, regex=True)
    items = asked.mapped(items.explode()).dropna()
    items = items[~items.map(plain).isin(NOTHING_FOUND)]
    _refuse_doubts(column, items.set_axis(column.cells.index[items.index]), asked)
    classes = sorted(set(items), key=natural_key)
    truth = np.where(cells.isna().to_numpy()[:, None], np.nan, np.zeros(len(classes)))
    truth[items.index, pd.Index(classes).get_indexer(items)] = 1
    return _as_asked(Labels("multilabel", classes, truth, cells.notna().to_numpy()), asked, column)


def _from_flags(columns: Sequence[Column], asked: Asked, is_test: np.ndarray) -> Labels:
    """From a yes-or-no column per class. If every image has exactly one, they are plain classes."""
    truth, notes = _read_flags(columns, asked)
    is_blank = np.all([column.values == "" for column in columns], axis=0)
    unlabelled = is_blank & (np.isnan(truth).all(1) | (is_test & is_blank[is_test].all()))
    names, one_each = [column.name for column in columns], np.nansum(truth, axis=1) == 1
    are_classes = (unlabelled | (one_each & ~np.isnan(truth).any(1))).all()
    if asked.task == "multilabel" or (asked.task == "auto" and not are_classes):
        return _as_asked(Labels("multilabel", names, truth, ~unlabelled, notes), asked, columns[0])
    if (unclear := ~unlabelled & ~one_each).any():
        rows = first_few(columns[0].cells.index[unclear])
        raise DataError(f"{columns[0].source}, row {rows} needs a 1 in exactly one of {first_few(names)}.")
    marked = pd.Series(np.array(names, object)[np.nan_to_num(truth).argmax(1)], columns[0].cells.index)
    classes = list(asked.classes or asked.mapped(pd.Series(names)).dropna().unique())
    task = "ordinal" if asked.task == "ordinal" else "classes"
    return _one_each(task, classes, numbered(columns[0], asked.mapped(marked).mask(unlabelled), classes, asked))


def _read_flags(columns: Sequence[Column], asked: Asked) -> tuple[np.ndarray, list[str]]:
    """1, 0 or NaN for each image and column. What a blank and a -1 mean shows in which other cells there are."""
    cells = [asked.mapped(column.cells).str.casefold() for column in columns]
    values = set(pd.concat([asked.mapped(column.cells[column.listed]) for column in columns]).dropna())
    words = _FLAGS | ({"-1": 0.0} if values == {"1", "-1"} else {})  # with no other cell for it, -1 is the no
    has_code_for_doubt = any((tidy(column.cells) == "-1").any() for column in columns) and "-1" not in words
    flags, blanks = [], 0
    for column, own in zip(columns, cells, strict=True):
        answers = own.map(words).astype(float)
        is_unknown = (own == "-1") | _is_doubtful(own.fillna(""))
        if (strange := (answers.isna() & ~is_unknown).to_numpy()).any():
            raise DataError(
                f"{column.source}, column {column.name!r}, row {first_few(own.index[strange])}: expected 0 or 1 (or "
                f"true/false, yes/no), found {own[strange].iat[0]!r}. Say what it means with label_map."
            )
        if has_code_for_doubt or ((answers == 1).any() and not (answers == 0).any()):  # or only findings are ticked
            blanks += ((own == "") & column.listed).sum()
            answers = answers.mask(own == "", 0)
        flags.append(np.where(column.listed, answers, np.nan))
    unsure = sum(np.isnan(own[column.listed]).sum() for own, column in zip(flags, columns, strict=True))
    counts = {"Blank cells that count as no": blanks, "Blank or uncertain cells that count as unknown": unsure}
    notes = [f"{what}: {count:,}. label_map can change that." for what, count in counts.items() if count]
    return np.column_stack(flags), notes


def _as_asked(labels: Labels, asked: Asked, column: Column) -> Labels:
    """Lined up with a saved run's findings. One that these data do not have is unknown, rather than absent."""
    if not asked.classes:
        return labels
    names = asked.mapped(pd.Series(labels.classes, dtype=object)).str.casefold().to_numpy()
    theirs = pd.DataFrame(labels.truth).T.groupby(names).max().T
    ours = theirs.reindex(columns=[name.casefold() for name in asked.classes])
    if ours.isna().all(axis=None):
        raise DataError(
            f"{column.source}: none of {first_few(labels.classes)} is among the findings {first_few(asked.classes)}. "
            "Map their names to ours with --rename THEIRS=OURS."
        )
    return replace(labels, classes=list(asked.classes), truth=ours.to_numpy(float))
