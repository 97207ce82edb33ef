"""Labelled single images in any layout: class folders or tables, with or without a split."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.data.assembly import Listed, assemble, for_training
from medai_nb.data.class_names import positive_of
from medai_nb.data.dataset import Images, label_columns
from medai_nb.data.file_index import NO_SUCH_FILE, describe_faults
from medai_nb.data.groups import Key, key_columns
from medai_nb.data.joining import is_submission, list_folder
from medai_nb.data.label_choice import choose_label, choose_quantity
from medai_nb.data.labels import Asked, Labels, read_labels
from medai_nb.data.layouts import Layout, known_layout
from medai_nb.data.listing import Column, Listing
from medai_nb.data.metadata import PREFIX, kind_of, kinds_of, read_field
from medai_nb.data.patients import entity_of, find_keys, group_parameter
from medai_nb.data.resize import Resize
from medai_nb.data.splits import TEST_PARTS, UNSPLIT_TEST, find_split, role_of_folder
from medai_nb.data.words import plain
from medai_nb.errors import DataError, first_few, question, reject, suggest
from medai_nb.io.paths import without_extension
from medai_nb.parameters import Settings

TASKS = {"classes": "classes", "ordinal": "ordered grades", "multilabel": "findings, any number per image"}
NO_METADATA = "No metadata are used."
_IDENTIFYING = ("name", "firstname", "dob", "birthdate", "dateofbirth")


def read_images(folder: Path, settings: Settings, resize: Resize, layout: Layout | None = None) -> Images:
    """The folder's labelled images, checked, cached and split."""
    listing = list_folder(folder, settings.id_column, settings.table)
    listed = list_labelled(listing, settings, layout or Layout())
    return for_training(assemble(listed, resize, settings.cache_size, settings), settings)


def list_labelled(listing: Listing, settings: Settings, layout: Layout, scored: bool = True) -> Listed:
    """Decide what the listing's columns mean. The rows' index is their place in it."""
    split, fold_column = find_split(listing, settings.fold_column)
    is_test = np.isin(split, TEST_PARTS)
    columns, on_rivals = _label_columns(listing, ~is_test, settings, layout)
    on_missing = name_missing_files(listing, columns, settings)
    is_listed = np.any([column.listed for column in columns], axis=0)
    if columns[0].is_folder and (split == "train").any():
        is_listed &= split != ""  # beside a train folder, no other folder is a class
    asked = _asked(settings, layout, known_layout(listing, columns))
    cells = [column.naming(listing.images["typed"]).only(is_listed) for column in columns]
    labels = read_labels(cells, asked, is_test[is_listed] & ~is_test.all())
    has_label = is_listed.copy()
    has_label[is_listed] = labels.known

    own, truth = listing.only(has_label), labels.truth[labels.known]
    rows = pd.DataFrame({"path": own.paths, "scored": scored, **label_columns(truth)})
    keys = find_keys(own, settings.group_column, rows["label"].to_numpy(), columns)
    metadata = layout.metadata(own) if layout.metadata else _metadata(own, settings, columns)
    rows = rows.assign(id=image_ids(own, keys), split=np.where(split == UNSPLIT_TEST, "", split)[has_label])
    rows = rows.assign(**key_columns(keys, len(own)), **metadata).set_axis(np.flatnonzero(has_label))

    positive = layout.positive or _positive(labels, columns, getattr(settings, "positive", ""))
    parameters = _label_parameters(listing, columns, labels, asked) | {
        "positive": positive,
        "group_column": group_parameter(keys),
        "fold_column": fold_column,
        "metadata_columns": ",".join(kinds_of(metadata)) or "none",
    }
    about: dict[str, Any] = {
        "task": labels.task,
        "classes": labels.classes,
        "positive": positive,
        "metadata": list(metadata),
    }
    about |= {"label_columns": [column.name for column in columns], "parameters": settings.with_decided(parameters)}
    kinds = [f"{name} (a {kind})" for name, kind in kinds_of(metadata).items()]
    notes = [*listing.notes, _where_from(listing, columns), *on_rivals, *on_missing]
    notes += [_describe_task(labels, positive), *labels.notes]
    notes += [f"The metadata are {first_few(kinds, 20)}." if kinds else NO_METADATA]
    notes += left_out(listing, "without a label", ~is_listed & ~is_test)
    notes += left_out(listing, "whose label is unknown", is_listed & ~has_label & ~is_test)
    return Listed(rows, about, notes, [*listing.warnings, *_telling_metadata(metadata, truth)])


def _asked(settings: Settings, layout: Layout, known: Layout) -> Asked:
    """The user's word counts most, then the notebook's, then what a public set is known to mean."""
    tasks = getattr(settings, "task", "auto"), layout.task, known.task
    return Asked(
        task=next((task for task in tasks if task != "auto"), "auto"),
        classes=getattr(settings, "grades", ()) or layout.classes,
        label_map={**known.label_map, **layout.label_map, **settings.label_map},
        spellings=layout.spellings,
    )


def left_out(listing: Listing, why: str, rows: np.ndarray) -> list[str]:
    names = [file.rpartition("/")[2] for file in listing.images["file"][rows]]
    return [f"Images {why}, left out: {len(names):,} ({first_few(names)})."] if names else []


def _label_columns(
    listing: Listing, learns: np.ndarray, settings: Settings, layout: Layout
) -> tuple[list[Column], list[str]]:
    """The label's columns, and notes on any others that might have been it. Test rows have no say."""
    if settings.label_column:
        return listing.all_named(settings.label_column, "label_column"), []
    if layout.find_label and (found := layout.find_label(listing)):
        return found, []
    taken = settings.fold_column, *settings.group_column.split(","), *getattr(settings, "metadata_columns", ())
    others = [column for column in listing.columns if plain(column.name) not in map(plain, taken)]
    free = replace(listing, columns=others or listing.columns)
    if "regression" in (layout.task, getattr(settings, "task", "")):
        return [choose_quantity(free, layout.labels)], []
    expected = [*layout.classes, *" ".join(layout.spellings.values()).split(), *getattr(settings, "grades", ())]
    usual = layout.labels or known_layout(listing).labels
    chosen, notes = choose_label(free.only(learns) if learns.any() else free, usual, [*expected, *settings.label_map])
    return [listing.named(column.name, "label_column") for column in chosen], notes


def name_missing_files(listing: Listing, columns: list[Column], settings: Settings) -> list[str]:
    """A row without a file is a fault where it has a label, or asks for an answer. Other tables may list more."""
    notes = []
    for source in listing.sources:
        table, faults = source.table, source.faults
        if source.role != "test":
            if headings := list(filter(None, (table.find(column.heading) for column in columns))):
                is_blank = (table.frame[headings] == "").all(axis=1)
                faults = {row: fault for row, fault in faults.items() if not is_blank[row]}
            elif not (columns[0].is_joined and source is listing.sources[0]):
                continue
        if not faults:
            continue
        can_skip = all(fault.startswith(NO_SUCH_FILE) for fault in faults.values())
        problem = describe_faults(table, source.id_column, faults.values())
        if can_skip and settings.skip_missing:
            notes.append(f"Rows of {table.path.name} without a file, left out: {len(faults):,}.")
        elif can_skip:
            reject([str(question(f"{problem} To go on without them:", [{"skip_missing": "true"}]))])
        else:
            reject([problem])
    return notes


def image_ids(listing: Listing, keys: list[Key]) -> np.ndarray:
    """What the table calls each image, or else its path in its split.

    Ids are saved with a run, so a patient's folder gets a number in place of its name.
    """
    files, typed = listing.images["file"], listing.images["typed"].str.replace("\\", "/")
    private = {plain(name) for key in keys if key.is_patient for name in set(key.values)}
    folders = sorted({name for file in files for name in file.split("/")[:-1] if plain(name) in private})
    numbers = {name: f"patient{number}" for number, name in enumerate(folders)}

    def path(file: str, with_split: bool) -> str:
        *places, name = file.split("/")
        kept = [numbers.get(place, place) for place in places if with_split or not role_of_folder(place)]
        return "/".join([*kept, name])

    is_relative = (typed != "") & ~typed.str.match(r"/|\w+:")
    named = typed.where(is_relative, files.map(lambda file: path(file, with_split=False)))
    ids, is_test = named.map(without_extension), listing.images["role"] == "test"
    for longer in (named, files.map(lambda file: path(file, with_split=True))):  # a.png is not a.jpg, nor val/a train/a
        ids = ids.mask(pd.DataFrame({"id": ids, "test": is_test}).duplicated(keep=False), longer)
    return ids.to_numpy(object)


def _positive(labels: Labels, columns: list[Column], named: str) -> str:
    is_a_pair = labels.task == "classes" and len(labels.classes) == 2
    if named and not is_a_pair:
        raise DataError(f"`positive` is for two classes, but these are {first_few(labels.classes)}.")
    if not named:
        return positive_of(labels.classes, columns[0].name) if is_a_pair else ""
    found = [name for name in labels.classes if name.casefold() == named.casefold()]
    found = found or [name for name in labels.classes if plain(name) == plain(named) != ""]
    if not found:
        raise DataError(f"There is no class {named!r} for `positive`. {suggest(named, labels.classes)}")
    return found[0]


def _metadata(listing: Listing, settings: Settings, labels: list[Column]) -> pd.DataFrame:
    """Unasked, only what is known before any diagnosis. Not `site` or `region`, which may be the hospital's."""
    names, taken = getattr(settings, "metadata_columns", ("none",)), {column.name for column in labels}
    chosen: dict[str, Column] = {}
    if names == ("auto",):
        for column in listing.columns:
            is_free = column.name not in taken and plain(column.name) not in ("site", "region")
            if is_free and kind_of(column.name) in ("age", "sex", "site") and column.distinct:
                chosen.setdefault(kind_of(column.name), column)
        chosen = dict(sorted(chosen.items()))
    elif names != ("none",):
        private = {*_IDENTIFYING, plain(settings.group_column), *(plain(one.id_column) for one in listing.sources)}
        for name in names:
            is_label = plain(name) in map(plain, taken)
            if is_label or plain(name) in private or entity_of(name) == "patient":
                reason = "is the label" if is_label else "identifies a patient or an image"
                raise DataError(f"The column {name!r} {reason}, so it cannot be among the metadata_columns.")
            chosen[name] = listing.named(name, "metadata_columns")
    metadata = {PREFIX + column.name: read_field(column.table, column.name, strict=False) for column in chosen.values()}
    return pd.DataFrame(metadata, range(len(listing)))


def _telling_metadata(metadata: pd.DataFrame, truth: np.ndarray) -> list[str]:
    """A column that was filled in after the diagnosis gives a perfect score, and a useless model."""
    labels = pd.Series(map(str, truth.tolist()))
    return [
        f"{name.removeprefix(PREFIX)} alone gives the label away. Is it known before the diagnosis?"
        for name in metadata
        if 1 < (by_value := labels.groupby(metadata[name])).ngroups <= len(labels) / 5 and by_value.nunique().max() == 1
    ]


def _where_from(listing: Listing, columns: list[Column]) -> str:
    if columns[0].is_folder:
        return f"The label is the folder ({columns[0].name})."
    tables = [source for source in listing.sources if not is_submission(source.table.path)]
    names = first_few((source.table.path.name for source in tables), 8)
    joined = f" in {columns[0].source.name}" if columns[0].is_joined else ""
    label = f"the label is {first_few((column.name for column in columns), 8)}{joined}"
    return f"From {names}: the image is {tables[0].id_column}, and {label}." if tables else f"{label.capitalize()}."


def _describe_task(labels: Labels, positive: str) -> str:
    if labels.task == "regression":
        return f"The label is a number, from {np.nanmin(labels.truth):.6g} to {np.nanmax(labels.truth):.6g}."
    sentence = f"There are {len(labels.classes)} {TASKS[labels.task]}: {first_few(labels.classes, 12)}."
    if labels.task != "classes" or len(labels.classes) != 2:
        return sentence
    if positive:
        return f"{sentence} The positive one is {positive}; `positive` changes that."
    advice = "For a flag, name one as `positive`."
    return f"{sentence} Their names do not say which to look for, so both are scored alike. {advice}"


def _label_parameters(listing: Listing, columns: list[Column], labels: Labels, asked: Asked) -> dict[str, str]:
    return {
        "id_column": listing.sources[0].id_column if listing.sources and not columns[0].is_folder else "",
        "label_column": ",".join(column.name for column in columns if column in listing.columns),
        **asked.with_mapped({}),
        "task": labels.task,
        "grades": ",".join(labels.classes) if labels.task == "ordinal" else "",
    }
