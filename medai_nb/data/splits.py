"""The user's own split into training, validation and test cases, and else folds that never split a patient."""

import re
import warnings
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.listing import Column, Listing
from medai_nb.data.words import plain, words
from medai_nb.errors import DataError, first_few, question

ROLES = ("", "train", "val", "test")  # where two sources differ, the later one holds
UNSPLIT_TEST = "test, but pooled"  # with fold_column = none: it trains if it has a label, and is still predicted
TEST_PARTS = ("test", UNSPLIT_TEST)
_NO_SPLIT = {"fold_column": "none"}
_ROLE_OF = {
    **dict.fromkeys(("train", "training", "trn", "trainset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "valset", "tune"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "testset", "holdout", "heldout"), "test"),
}
# A split's folder holds no other words than these, so that `train_station` and `test_tube` may be classes.
_BESIDE_A_ROLE = re.compile(
    r"\d+|.|(sub)?set|data(set)?|im(a?ge?)s?|photos?|files?|input|stage|task|seg|simple|split|jpe?g|png|dicom|isic|all|"
    r"resized|original|final|public|private|external|internal|folder|dir|part|new|official"
)
_SPLIT_HEADING = re.compile(
    r"(official|data)?(split|set|subset|partition|dataset|usage|phase)|k?fold(id|number)?|cvfold"
)


@lru_cache(maxsize=4096)
def role_of_folder(name: str) -> str:
    roles = {_ROLE_OF[word] for word in words(name) if word in _ROLE_OF}
    is_plain = all(word in _ROLE_OF or _BESIDE_A_ROLE.fullmatch(word) for word in words(name))
    return min(roles, key=ROLES.index) if roles and is_plain and roles != {"train", "test"} else ""


def role_of_path(file: str) -> str:
    return max(map(role_of_folder, file.split("/")[:-1]), key=ROLES.index, default="")


def role_of_table(file: Path) -> str:
    roles = {_ROLE_OF[word] for word in words(file.stem) if word in _ROLE_OF}
    return min(roles, key=ROLES.index) if roles and not {"train", "test"} <= roles else ""


def is_split_heading(heading: str) -> bool:
    return bool(_SPLIT_HEADING.fullmatch(plain(heading)))


def is_split(column: Column) -> bool:
    """Whether its heading or its cells say that it is about the split."""
    return not column.is_folder and bool(is_split_heading(column.name) or _flagged_role(column) or _says_roles(column))


def _says_roles(column: Column) -> bool:
    roles = [role_of_folder(cell) for cell in column.distinct[:30]]
    return "train" in roles if is_split_heading(column.name) else bool(roles) and all(roles)


def _flagged_role(column: Column) -> str:
    """fastai's `is_valid`, and the like."""
    first, *rest = words(column.name) or ("",)
    return _ROLE_OF.get(rest[0], "") if first == "is" and len(rest) == 1 else ""


def find_split(listing: Listing, fold_column: str) -> tuple[np.ndarray, str]:
    """Each image's role or the name of its fold, and the column that says so. It is empty where nothing is said."""
    roles = listing.images["role"].to_numpy()
    if not {"", "train"} & set(roles):  # a lone table called test_results
        roles = np.array([role_of_path(file) for file in listing.images["file"]], object)
    if fold_column.lower() == "none":
        return np.where(roles == "test", UNSPLIT_TEST, ""), "none"
    found = [listing.named(fold_column, "fold_column")] if fold_column else _split_columns(listing)
    said = [_read_split(column, is_named=bool(fold_column)) for column in found]
    if len(folds := [one for one in said if not set(one) <= set(ROLES)]) > 1 or _contradict(said):
        problem = "Several columns give a split. Choose one, or none:"
        raise question(problem, [{"fold_column": name} for name in (*(column.name for column in found), "none")])
    if not said:
        return roles, ""
    is_test = np.any([one == "test" for one in said], axis=0)
    strictest = np.array(ROLES, object)[np.max([pd.Index(ROLES).get_indexer(one).clip(0) for one in said], axis=0)]
    split = np.where(is_test, "test", folds[0] if folds else strictest)
    keeps_its_role = (split == "") | ((roles == "test") & bool(folds))
    return np.where(keeps_its_role, roles, split), found[0].name if len(found) == 1 else ""


def _contradict(said: list[np.ndarray]) -> bool:
    tests = {tuple(one == "test") for one in said if "test" in one}
    return len(tests) > 1 or len({tuple(one == "val") for one in said if "val" in one}) > 1


def _split_columns(listing: Listing) -> list[Column]:
    """A column called `dataset` or `set` may just as well name a hospital, so there the cells must speak too."""

    def speaks(column: Column) -> bool:
        is_called_so = re.search("split|fold|partition", plain(column.name)) and len(column.distinct) > 1
        return bool(is_called_so or _flagged_role(column) or _says_roles(column))

    return [column for column in listing.columns if is_split(column) and speaks(column)]


def _read_split(column: Column, is_named: bool) -> np.ndarray:
    if role := _flagged_role(column):
        flags = column.table.flags(column.name, allow_empty=True)
        return np.select([flags == 1, flags == 0], [role, "test" if role == "train" else "train"], "").astype(object)
    cells = column.cells.map({cell: role_of_folder(cell) or cell.casefold() for cell in column.cells.unique()})
    others = set(cells) - set(ROLES)
    are_folds = "fold" in plain(column.name) and all(re.fullmatch(r"(fold\W*_?)?\d+([.,]0+)?", cell) for cell in others)
    if others and ({"train", "val"} & set(cells) or not (is_named or are_folds)):
        problem = f"In {column.source.name}, it is not plain what {column.name} = {first_few(sorted(others))} means."
        if set(cells) & set(ROLES[1:]):
            raise question(f"{problem} Write train, val or test in its place, or ignore the column:", [_NO_SPLIT])
        choices = [{"fold_column": column.name}, _NO_SPLIT]
        raise question(f"{problem} Write train, val and test, or take each value as a fold, or ignore it:", choices)
    return cells.to_numpy(object)


def make_folds(groups: np.ndarray, strata: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """The fold of each case: groups stay whole, and each stratum is spread as evenly as that allows."""
    from sklearn.model_selection import StratifiedGroupKFold

    n_groups = len(set(groups))
    if n_groups < n_folds:
        raise DataError(f"{n_folds} folds need {n_folds} patients, but the data have {n_groups}. Lower n_folds.")
    strata = pd.factorize(strata)[0]
    if np.bincount(strata).max() < n_folds:
        strata = np.zeros_like(strata)
    folds = np.empty(len(groups), int)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splits = StratifiedGroupKFold(n_folds, shuffle=True, random_state=seed).split(strata, strata, groups)
        for fold, (_, valid) in enumerate(splits):
            folds[valid] = fold
    if len(set(folds)) < n_folds:
        raise DataError(f"The {n_groups} patients cannot fill {n_folds} folds evenly. Lower n_folds.")
    return folds


def own_folds(cases: pd.DataFrame) -> np.ndarray:
    """The user's validation cases are the one fold, and the rest always train. Else each value is a fold, in order."""
    split = cases["split"].str.casefold()
    if (split == "val").any():
        return np.where(split == "val", 0, -1)
    if (blank := split.isin(ROLES)).any():
        raise DataError(f"fold_column gives no fold for {first_few(cases['id'][blank])}.")
    numbers = pd.to_numeric(split.str.replace(",", "."), errors="coerce")
    folds = pd.factorize(numbers if numbers.notna().all() else split, sort=True)[0]
    if folds.max() == 0:
        raise DataError("fold_column holds a single value, so nothing is left to train on.")
    torn = pd.Series(folds).groupby(cases["group"].to_numpy()).transform("nunique").to_numpy() > 1
    if torn.any():
        raise question(
            "fold_column puts one patient, or copies of one image, into several folds: "
            f"{first_few(cases['id'][torn])}. Mend the column, or let the run make folds of its own:",
            [_NO_SPLIT],
        )
    return folds


def rank_of(split: pd.Series) -> pd.Series:
    """0 for what trains, 1 for validation and 2 for the test."""
    return split.map({"val": 1, "test": 2}).fillna(0)


def overlapping(cases: pd.DataFrame, leave_out: bool) -> np.ndarray:
    """The cases that must go, since their group also lies in a later part of the split. The test set stays whole."""
    rank = rank_of(cases["split"])
    behind, stated = (rank < rank.groupby(cases[name]).transform("max") for name in ("group", "stated_group"))
    behind &= cases["scored"] | (rank.groupby(cases["group"]).transform("max") == 2)  # outside cases follow a fold
    choices = [{"overlap": "leave_out"}, _NO_SPLIT]
    if (stated := stated & behind & cases["scored"]).any() and not leave_out:
        raise question(
            f"The split puts one patient on both sides: {stated.sum():,} cases ({first_few(cases['id'][stated], 3)}) "
            "belong to patients that are held out. Leave those cases out, or let the run make folds of its own:",
            choices,
        )
    if behind.sum() > (rank == 0).sum() / 2 and not leave_out:
        raise question(
            f"Most training cases ({first_few(cases['id'][behind], 3)}) share a group with a held-out one. Leave them "
            "out, let the run make folds of its own, or say that names and folders do not tell the patient:",
            [*choices, {"group_column": "none"}],
        )
    return behind.to_numpy()
