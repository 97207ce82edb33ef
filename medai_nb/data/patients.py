"""Finding the patient: in a column, a folder or a file's name."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from medai_nb.data.groups import FEWEST_GROUPS, PART, PATIENT, Key, link_groups
from medai_nb.data.listing import Column, Listing
from medai_nb.data.metadata import kind_of
from medai_nb.data.words import is_missing, plain, words
from medai_nb.io.paths import without_extension

PATHS = "paths"  # in group_column, for whatever names and folders say
NAMED_IN_PATH = "the patient in the path"

_ID = "id|ids|uid|no|nr|num|number|code|key|name|instance|identifier|index|ref"
_PATIENT_HEADING = re.compile(
    rf"(anon\w*?|unique)?({PATIENT}|(nhs|hospital|chart|medicalrecord|record)(?=n)|(sur|last|full)(?=name))({_ID})*"
)
_PART_HEADING = re.compile(rf"({PART})({_ID})*")
_IN_PATH = re.compile(rf"(?<![a-z])((?:{PATIENT}|case|slide)[ _#-]*\d+|sub-[a-z0-9]+)", re.IGNORECASE)
_SIDE = re.compile(r"(?<![a-z])(left|right|l|r|od|os)(?![a-z])", re.IGNORECASE)
_BATCH = re.compile(
    r"(im(a?ge?)s?|photos?|data|files|part|batch|set|archive|zip|fold|x|visit|study|series|ses|day|cent(er|re)|hospital|scanner)$"
)
_CLASS_NUMBER = re.compile(
    r"(c|class|label|category|cat|grade|type|level|stage|kl|g|t|birads|group)?[\W_]*[1-9]?\d", re.I
)


def entity_of(heading: str) -> str:
    """Whether a heading is that of the id of a "patient", of a "part" of one such as a study, or neither."""
    heading = plain(heading.partition(" in ")[0])
    return "patient" if _PATIENT_HEADING.fullmatch(heading) else "part" if _PART_HEADING.fullmatch(heading) else ""


def group_parameter(keys: Sequence[Key]) -> str:
    """The group_column that gives these keys."""
    return ",".join(dict.fromkeys(PATHS if key.in_paths else key.source for key in keys)) or "none"


def find_keys(listing: Listing, group_column: str, labels: np.ndarray, taken: Sequence[Column] = ()) -> list[Key]:
    """The ids in the tables and, for images that they give no patient, in the paths. `taken` are the label columns."""
    if group_column.lower() == "none":
        return []
    named = [name.strip() for name in group_column.split(",") if name.strip()]
    headings = ",".join(name for name in named if name != PATHS)
    chosen = listing.all_named(headings, "group_column") if headings else []
    columns = [column for column in listing.columns if column.name not in {one.name for one in taken}]
    keys = _in_tables(chosen, [one for one in columns if not one.is_folder and one not in chosen], labels, not named)
    unknown = np.ones(len(listing), bool)
    for key in (key for key in keys if key.is_patient):
        unknown &= key.values == ""
    if unknown.any() and (not named or PATHS in named):
        for key in keys_in_paths(listing, columns, labels):
            key = replace(key, values=np.where(unknown, key.values, ""))
            if key.source == NAMED_IN_PATH or _leaves_enough(keys, key.values, labels):
                keys.append(key)
                unknown &= (key.values == "") | (not key.is_patient)
    return [key for key in keys if (key.values != "").any()]


def _in_tables(chosen: list[Column], others: list[Column], labels: np.ndarray, may_infer: bool) -> list[Key]:
    """The patient, parts such as studies, and without a patient any other column that looks like ids."""
    patients = [column for column in chosen if entity_of(column.name) != "part"]
    patients = patients or [column for column in others if entity_of(column.name) == "patient"]
    keys = [Key(column.name, _ids(column), is_patient=True, stated=True) for column in patients]
    for column in (column for column in chosen + others if column not in patients):
        is_part = entity_of(column.name) == "part"
        says_id = is_part and not patients and re.search(f"({_ID})$", plain(column.name))
        is_trusted = (column in chosen or says_id) and len(column.distinct) > 1
        is_likely = is_part or (may_infer and not patients and _looks_like_ids(column))
        if is_trusted or (is_likely and _leaves_enough(keys, _ids(column), labels)):
            keys.append(Key(column.name, _ids(column), is_patient=False, stated=bool(is_trusted or is_part)))
    return keys


def _ids(column: Column) -> np.ndarray:
    """A spreadsheet may have turned 7 into 7.0."""
    cells = column.cells.mask(is_missing(column.cells), "")
    return cells.str.replace(r"^(\d+)\.0$", r"\1", regex=True).to_numpy(object)


def _leaves_enough(keys: Sequence[Key], values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the data can still be split. A key that merely retells the label would leave each class in one fold."""
    groups = pd.Series(link_groups(values, *(key.values for key in keys)))
    if len(groups) < 10:
        return True
    is_spread = groups.groupby(labels).nunique().median() >= 2
    return groups.nunique() >= FEWEST_GROUPS and groups.value_counts().max() <= len(groups) / 2 and is_spread


def _looks_like_ids(column: Column) -> bool:
    """Under any heading: repeated codes, or numbers whose rows stand together as one patient's do."""
    cells = column.cells[column.values != ""]
    distinct = pd.Series(column.distinct, dtype=object)
    if kind_of(column.name) or column.varies or not FEWEST_GROUPS <= len(distinct) < len(cells):
        return False
    if words(column.name)[-1:] and re.fullmatch(_ID, words(column.name)[-1]):
        return len(distinct) >= 2 * FEWEST_GROUPS or distinct.str.contains(r"\d\d").all()
    if distinct.str.fullmatch(r"-?\d*[.,]\d+|-?\d{1,4}").any():
        in_order = cells.iloc[np.argsort(cells.index.astype(str).str.zfill(24), kind="stable")].to_numpy()
        stand_together = (in_order[1:] != in_order[:-1]).sum() + 1 == len(distinct)
        return stand_together and len(distinct) >= 2 * FEWEST_GROUPS and distinct.str.isdecimal().all()
    is_code = distinct.str.fullmatch(r"[\w.:/-]*\d[\w.:/-]*").all()
    return len(distinct) >= (FEWEST_GROUPS if is_code else max(2 * FEWEST_GROUPS, len(cells) / 10))


def folder_kind(names: Sequence[str]) -> str:
    """Whether the folders at one depth are "batches" such as part_1, "ids" such as 0071, or else "names"."""
    stems = pd.Series([re.sub(r"\d", "", plain(name)) for name in names])
    if stems.nunique() == 1 and _BATCH.search(stems[0]) and not (len(names) >= FEWEST_GROUPS and entity_of(stems[0])):
        return "batches"
    numbered = [name for name in names if re.search(r"\d", name)]
    if all(map(_CLASS_NUMBER.fullmatch, names)) and (stems[0] or len(names) <= 10):
        return "names"
    is_code = [_IN_PATH.search(name) or 3 * sum(map(str.isdigit, name)) >= len(plain(name)) for name in numbered]
    has_one_stem = len(numbered) >= FEWEST_GROUPS and stems.nunique() <= len(names) / 4
    return "ids" if 2 * sum(map(bool, is_code)) > len(names) or has_one_stem else "names"


def keys_in_paths(listing: Listing, columns: Sequence[Column], labels: np.ndarray) -> Iterator[Key]:
    """From the surest to the least sure: patient00012 anywhere, a level of folders, and the start of the names."""
    paths = listing.images["file"].map(without_extension)
    found = paths.str.extract(_IN_PATH)[0].fillna("").map(plain)
    yield Key(NAMED_IN_PATH, found.to_numpy(object), is_patient=True, stated=False, in_paths=True)
    if level := patient_folders([column for column in columns if column.is_folder]):
        yield Key(level.name, level.values, is_patient=True, stated=False, in_paths=True)
    ids, are_pairs = _in_names(paths.str.casefold().reset_index(drop=True), labels)
    yield Key("the start of the file name", ids, is_patient=are_pairs, stated=False, in_paths=True)


def patient_folders(levels: Sequence[Column]) -> Column | None:
    """The highest folders that are many, or are codes. A few named ones above them are sites or subtypes."""
    kinds = {level: folder_kind(level.distinct) for level in levels if len(level.distinct) >= FEWEST_GROUPS}
    levels = [level for level, kind in kinds.items() if kind != "batches"]
    plain_ones = (level for level in levels if kinds[level] == "ids" or len(level.distinct) >= 2 * FEWEST_GROUPS)
    return next(plain_ones, levels[0] if levels else None)


def _in_names(paths: pd.Series, labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """The 10 of 10_left and the 0075 of 0075_003, and whether the files are mostly pairs of a left and a right.

    Names that end alike are merely counted, as cat_7 and dog_7 are, unless they have one folder and one label too.
    """
    folders, _, stems = (part for _, part in paths.str.rpartition("/").items())
    sides = stems.str.extract(_SIDE)[0].fillna("")
    ids = _first_varying_part(stems.str.replace(_SIDE, "_", regex=True), labels)
    around = pd.DataFrame([stem.partition(name or stem) for stem, name in zip(stems, ids, strict=True)])
    heads, tails = around[0].str.replace("train|test|valid|val", "", regex=True), around[2] + sides
    differ = (tails.groupby(ids).transform("nunique") > 1) | (
        heads.groupby([ids, folders, labels]).transform("nunique") > 1
    )
    is_shared = differ.groupby(ids).any().drop("", errors="ignore")
    ids = ids if is_shared.mean() > 0.2 else ids.where(ids.isin(is_shared.index[is_shared]), "")
    return ids.to_numpy(object), bool(sides[sides != ""].groupby(ids).nunique().gt(1).mean() > 0.5)


def _first_varying_part(stems: pd.Series, labels: np.ndarray) -> pd.Series:
    """Of each name's first word and its numbers, the first that takes many values and is not just the label."""
    parts = stems.str.findall(r"[^\W_]+").explode().dropna().rename("part").rename_axis("image").reset_index()
    is_code = parts["part"].str.contains(r"\d")
    # A family is one position in one pattern of names, such as "the second number", or one prefix.
    prefix = parts["part"].str.extract(r"^([a-z]*)\d+$")[0].fillna("mixed").where(is_code, "word")
    position = is_code.groupby(parts["image"]).cumsum().astype(str)
    parts["family"] = prefix + position.where(prefix.isin(["", "mixed", "word"]), "")
    parts["label"] = labels[parts["image"]]
    parts = parts[is_code | ~parts["image"].duplicated()]
    values = parts.groupby("family")["part"].transform("nunique")
    labels_each = parts.groupby(["family", "part"])["label"].transform("nunique")
    is_label = (labels_each.groupby(parts["family"]).transform("max") == 1) & (values <= len(set(labels)))
    fewest = np.where(parts["family"] == "word0", 2 * FEWEST_GROUPS, min(FEWEST_GROUPS, len(stems) // 2))
    chosen = parts[(values >= fewest) & ~is_label].drop_duplicates("image").set_index("image")
    return chosen["part"].reindex(stems.index).fillna("").astype(object)
