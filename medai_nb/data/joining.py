"""Laying a folder's tables beside its images. A table's part is told by what its cells name, not by its own name."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.data.file_index import FileIndex, Spelling
from medai_nb.data.inventory import take_inventory
from medai_nb.data.listing import Column, Listing, Source
from medai_nb.data.patients import entity_of, folder_kind
from medai_nb.data.splits import ROLES, role_of_folder, role_of_path, role_of_table
from medai_nb.data.words import plain
from medai_nb.errors import DataError, first_few, question
from medai_nb.io.paths import read_bytes, without_extension
from medai_nb.io.tables import Table, list_tables, read_table

SAMPLE = 300  # of a column's cells, to see whether it names files
MOST_COLUMNS = 500  # a large table that is wider holds pixels
_OUR_ANSWERS = re.compile(rb"id[,\t]prediction[,\t]|id,fold,label,prediction")
_FOLDER_PATH = re.compile(r"(?=.*\d)\S+[/\\]\S+[/\\]\S+$")
_IMAGE_HEADING = re.compile("im(a?g)|file|path|photo|picture")
_KEY_HEADING = re.compile("(id|uid|name|index|code|no|nr|number)$")


def list_folder(
    folder: Path,
    id_column: str = "",
    tables: Sequence[str] = (),
    join_on: str = "",
    only_test: bool = False,
    nothing_else: bool = False,
    read: Collection[Path] = (),
    more_tables: Sequence[Table] = (),
) -> Listing:
    """`tables` take the place of the folder's own for the same split or, with `nothing_else`, for every split.

    `join_on` is a further column of ids. `only_test` skips what is named for training or validation. The files
    that the caller has `read` are passed over, and `more_tables` are what it has made of them.
    """
    found = take_inventory(folder, lambda below: only_test and role_of_folder(below.name) in ("train", "val"), read)
    named = named_files(folder, tables)
    others = [file for file in found.tables if not any(map(file.samefile, filter(Path.exists, named)))]
    others = [file for file in others if not only_test or role_of_table(file) not in ("train", "val")]
    roles, folders = _folders(folder, found.images)
    images = pd.DataFrame({"file": found.images, "role": roles, "typed": ""}, dtype=object)
    listing = Listing(folder, images, [], [], found.notes, found.warnings)
    index, own = FileIndex(folder, found.images), [*map(read_table, named), *_read_all(others, listing)]
    own = [*(_with_its_first_row(table, index) for table in own), *more_tables]
    named += [table.path for table in more_tables if nothing_else or named]
    unused = _add_sources(listing, own, index, id_column, named, nothing_else)
    listing.columns.extend(folders)
    unused = _join_all(listing, unused, join_on)
    if not listing.sources and (empty := [table.path for table in unused if not len(table)]):
        raise DataError(f"{empty[0]} lists no labelled images.")
    if id_column and not any(source.table.find(id_column) for source in listing.sources):
        headings = pd.DataFrame(columns=list(dict.fromkeys(name for table in own for name in table.frame)))
        Table(own[0].path if own else folder, headings).column(id_column, parameter="id_column")
    return listing.only(listing.images["typed"].to_numpy() != "") if nothing_else else listing


def named_files(folder: Path, names: Sequence[str]) -> list[Path]:
    """Each is in the folder, or else where its own path says."""
    return [folder / name if (folder / name).exists() else Path(name).expanduser() for name in names]


def join_other_tables(listing: Listing, used: Sequence[Path]) -> Listing:
    """For a layout that lists its images itself: add what the folder's remaining tables say about them."""
    files = [file for file in list_tables(listing.folder) if file not in used and not is_submission(file)]
    _join_all(listing, list(_read_all([file for file in files if role_of_table(file) != "test"], listing)), "")
    return listing


def _join_all(listing: Listing, tables: list[Table], join_on: str) -> list[Table]:
    """Returns those that say nothing about the images. A text file among them is a licence or a note."""
    unused = [table for table in tables if not _join(listing, table, join_on) and table.path.suffix.lower() != ".txt"]
    if names := [table.path.name for table in unused]:
        listing.warnings.append(f"Not used, since no column names these images or their patients: {first_few(names)}.")
    return unused


def _folders(folder: Path, files: list[str]) -> tuple[list[str], list[Column]]:
    """Each image's split, and a column for each depth at which the other folders' names differ."""
    places, distinct = pd.factorize(pd.Series([file.rpartition("/")[0] for file in files], dtype=object))
    roles = np.array([role_of_path(f"{place}/") for place in distinct], object)
    names = [[name for name in place.split("/") if name and not role_of_folder(name)] for place in distinct]
    for role in set(roles):  # what all of one split's images share, such as the folder that an archive unpacks to
        own = [names[place] for place in np.flatnonzero(roles == role)]
        has_classes = role in ("", "train") or len(own) > 1 or len(own[0]) > 1
        while has_classes and all(parts and parts[0] == own[0][0] for parts in own) and len(own) + len(own[0]) > 2:
            for parts in own:
                del parts[0]
    levels = pd.DataFrame(dict(enumerate(zip_longest(*names, fillvalue=""))), dtype=object)
    columns: list[Column] = []
    for level in (levels[depth] for depth in levels if levels[depth].nunique() > 1):
        name = f"folder {len(columns) + 1}"
        cells = pd.Series(level.str.strip().to_numpy()[places], files, object, name)
        columns.append(Column(name, cells, folder, cells.to_numpy() != "", is_folder=True))
    return list(roles[places]), columns


def _read_all(files: list[Path], listing: Listing) -> Iterator[Table]:
    """A faulty table at the top of the folder stops the run. One further down is only named."""
    for file in files:
        if holds_pixels(file):
            listing.notes.append(f"Not read, since it holds pixels or features: {file.name}.")
        elif not is_our_answers(file):
            try:
                yield read_table(file)
            except DataError as error:
                if file.suffix.lower() == ".txt":
                    continue
                if file.parent == listing.folder and not is_submission(file):
                    raise
                listing.warnings.append(f"Not used: {error}")


def is_our_answers(file: Path) -> bool:
    return bool(_OUR_ANSWERS.match(read_bytes(file, 100)))


def holds_pixels(file: Path) -> bool:
    is_large = file.suffix.lower() == ".csv" and file.stat().st_size > 1 << 20
    return is_large and read_bytes(file, 1 << 16).partition(b"\n")[0].count(b",") > MOST_COLUMNS


def is_submission(table: Path) -> bool:
    """Its labels are made up."""
    return bool(re.fullmatch(r"sample|.*submission.*", table.stem.lower()))


def _with_its_first_row(table: Table, index: FileIndex) -> Table:
    """A list such as `a.png 0` has no headings, and may have spaces between its columns."""
    frame, first = table.frame, list(table.frame.columns)
    if len(first) == 1 and not index.matches(first[0]) and len(parts := first[0].split()) > 1:
        cells = frame[first[0]].str.split()
        if len(frame) and (cells.str.len() == len(parts)).all():
            frame, first = pd.DataFrame(cells.tolist(), frame.index, dtype=object), parts
    files = [cell for cell in first if index.matches(cell) and not cell.isdecimal() and re.search(r"[\d./\\]", cell)]
    if files or any(map(_FOLDER_PATH.match, first)):
        top = pd.DataFrame([first], [max(frame.index.min() - 1, 1) if len(frame) else 1], dtype=object)
        frame = pd.concat([top, frame.set_axis(top.columns, axis=1)])
        first = [f"column {number + 1}" for number in range(len(first))]
    return Table(table.path, frame.set_axis(first, axis=1))


def _id_columns(table: Table, index: FileIndex, named: str, in_any_case: bool) -> dict[str, Spelling]:
    """The columns that name the most files, and how each spells them."""
    column, found = named and table.find(named), []
    for name in [column] if column else table.frame.columns[:60]:
        cells = table.frame[name].iloc[:: len(table) // SAMPLE + 1]
        distinct = cells[cells != ""].unique()
        count, spell = index.best_spelling(distinct)
        trust = _trust(name, cells, in_any_case)
        may_repeat = 20 * len(distinct) >= len(cells) or _IMAGE_HEADING.search(plain(name))  # with a row for each box
        names_enough = count >= min(5, max(1, len(distinct) / 2)) and may_repeat
        if (count or in_any_case) if column else (trust and names_enough):
            found.append((count, trust - ("mask" in plain(name)) / 2, name, spell))
    found = [one for one in found if one[0] >= 0.9 * max(count for count, *_ in found)]
    return {name: spell for _, trust, name, spell in found if trust == max(one[1] for one in found)}


def _trust(heading: str, cells: pd.Series, in_any_case: bool) -> int:
    """How much it means that these cells match files. Plain numbers do so by accident, so their heading must speak."""
    if not cells.str.fullmatch(r"\d*\.?\d*").all():
        return 3
    if _IMAGE_HEADING.search(plain(heading)):
        return 2
    if _KEY_HEADING.search(plain(heading)) and not entity_of(heading):
        return 1
    return int(in_any_case and bool(entity_of(heading) or cells.is_unique))


def _add_sources(
    listing: Listing, tables: list[Table], index: FileIndex, id_column: str, named: list[Path], nothing_else: bool
) -> list[Table]:
    """Add the tables that name images, and return the others."""

    def precedence(table: Table) -> tuple[bool, ...]:
        file = table.path
        return file not in named, is_submission(file), role_of_table(file) == "test", plain(file.stem) not in ROLES

    found = {table: _id_columns(table, index, id_column, in_any_case=table.path in named[:1]) for table in tables}
    if not any(found.values()):
        found = {table: _id_columns(table, index, id_column, in_any_case=True) for table in tables}
    for table in sorted(filter(found.get, tables), key=precedence):
        source = _source(table, found[table], index)
        has_same_role = source.role in {"", "train", *map(role_of_table, named)}
        if named and table.path not in named and (has_same_role or nothing_else):
            listed = np.flatnonzero(listing.images["typed"] != "")  # it may still say more about the named ones' images
            places = np.where(np.isin(source.places, listed), source.places, -1)
            source = replace(source, places=places, faults={}, role="")
        _add_source(listing, source)
    return [table for table in tables if not found[table]]


def _source(table: Table, columns: dict[str, Spelling], index: FileIndex) -> Source:
    role = "test" if is_submission(table.path) else role_of_table(table.path)
    readings = {name: index.resolve(table, name, spell, role) for name, spell in columns.items()}
    if len({tuple(places) for places, _ in readings.values()}) == 1:
        name, (places, faults) = next(iter(readings.items()))
        return Source(table, name, np.array(places, int), faults, role)
    if len(readings) < len(table.frame.columns):
        problem = f"Several columns of {table.path.name} name images. Say which of them the labels are for:"
        raise question(problem, [{"id_column": name} for name in readings])
    # A table of nothing but file names, such as each patient's left and right eye, says which belong together.
    pairs = pd.concat(pd.DataFrame({"file": table.frame[name], "patient": table.frame.index}) for name in readings)
    places = [place for own, _ in readings.values() for place in own]
    return Source(Table(table.path, pairs.astype(str)), "file", np.array(places, int), {}, role)


def _add_source(listing: Listing, source: Source) -> None:
    found = source.places >= 0
    frame, places, varying = _one_row_each(source.table.frame[found], source.places[found], source.id_column)
    rows = np.full(len(listing), -1)
    rows[places] = np.arange(len(places))
    table, images = Table(source.table.path, frame), listing.images
    images["typed"] = images["typed"].where(images["typed"] != "", Column.of(table, source.id_column, rows).values)
    listing.sources.append(source)
    _add_columns(listing, table, rows, source.role, [source.id_column], varying)


def _one_row_each(frame: pd.DataFrame, places: np.ndarray, key: str) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """For a table with a row for each box, finding or reader. Where an image's rows differ, bars join the values."""
    is_first, is_repeated = ~pd.Index(places).duplicated(), pd.Index(places).duplicated(keep=False)
    if is_first.all():
        return frame, places, []
    by_image = frame[is_repeated].drop(columns=key).groupby(places[is_repeated], sort=False)
    varying = [name for name, count in by_image.nunique().max().items() if count > 1]
    firsts = frame[is_first].copy()
    for name in varying:
        firsts.loc[is_repeated[is_first], name] = by_image[name].unique().map("|".join).to_numpy()
    return firsts, places[is_first], varying


def _add_columns(
    listing: Listing, table: Table, rows: np.ndarray, role: str, keys: list[str], varying: Sequence[str] | None
) -> None:
    """Tables that list different images, or agree, fill one column together. `varying` is None for a joined table."""
    is_stricter = listing.images["role"].map(ROLES.index) < ROLES.index(role)
    listing.images.loc[(rows >= 0) & is_stricter, "role"] = role
    for name in () if is_submission(table.path) else table.frame.columns.difference(keys, sort=False):
        new = Column.of(table, name, rows, is_joined=varying is None, varies=name in (varying or ()))
        old = listing.find(name)
        if old and not old.is_folder and _agree(old, new):
            listing.columns[listing.columns.index(old)] = _merged(old, new)
        else:
            listing.columns.append(replace(new, name=f"{name} in {table.path.name}") if old else new)


def _merged(old: Column, new: Column) -> Column:
    added = new.listed & ~old.listed
    row_names = np.where(added, new.cells.index.astype(str) + f" of {new.source.name}", old.cells.index.astype(object))
    cells = pd.Series(np.where(added, new.values, old.values), row_names, object, old.name)
    return replace(old, cells=cells, listed=old.listed | added, varies=old.varies or new.varies)


def _agree(first: Column, second: Column) -> bool:
    both = (first.values != "") & (second.values != "")
    pairs = set(zip(first.values[both], second.values[both], strict=True))
    return all(plain(one) == plain(other) for one, other in pairs)


def _bare(cells: pd.Series) -> pd.Index:
    """Ids without an extension, or the `_study` or `_image` that Kaggle adds."""
    distinct = {cell: without_extension(re.sub("_(study|image)$", "", cell)).casefold() for cell in cells.unique()}
    return pd.Index(cells.map(distinct))


def _join(listing: Listing, table: Table, join_on: str) -> bool:
    """Add a table of patients or studies, by whichever of its columns finds a row for the most images."""
    keys = table.frame.columns if len(table) and len(listing) else ()
    matches = [(key, rows) for key in keys for rows in _matches(listing, table.frame[key], join_on)]
    if not matches or (len(table.frame.columns) == 1 and not role_of_table(table.path)):
        return False
    key, rows = max(matches, key=lambda match: (match[1] >= 0).sum())
    is_new_id = entity_of(key) and not listing.find(key)
    _add_columns(listing, table, rows, role_of_table(table.path), [] if is_new_id else [key], None)
    return True


def _matches(listing: Listing, ids: pd.Series, join_on: str) -> Iterator[np.ndarray]:
    """Each image's place among `ids`, or -1, wherever they are found: in a column, a folder or the files' names."""

    def is_key(heading: str) -> bool:
        return bool(entity_of(heading) or _KEY_HEADING.search(plain(heading))) or plain(heading) == plain(join_on)

    heading, files = str(ids.name), listing.images["file"]
    if _FOLDER_PATH.match(ids.iat[0]):
        ids, ours = _last_folders(ids), [_last_folders(files.str.rpartition("/")[0])]
    elif is_key(heading):
        is_text = not _bare(ids).str.isdecimal().all()  # plain numbers match by accident, unless more speaks for them
        keys = [column for column in listing.columns if not column.is_folder and is_key(column.name)]
        ours = [column.cells for column in keys if is_text or plain(column.name) == plain(heading)]
        is_sure = is_text or entity_of(heading)
        folders = [column for column in listing.columns if column.is_folder]
        ours += [column.cells for column in folders if is_sure or folder_kind(column.distinct) == "ids"]
        ours += [files.str.extract(r"([^/\d]*\d+)[^/]*$")[0].fillna("")] if is_sure else []
    else:
        return
    theirs = _bare(ids)
    for cells in ours if theirs.is_unique else ():
        rows = np.where(cells.to_numpy() == "", -1, theirs.get_indexer(_bare(cells)))
        found = rows[rows >= 0]
        if len(found) and (2 * len(found) >= (cells != "").sum() or 2 * len(set(found)) >= len(theirs)):
            yield rows


def _last_folders(paths: pd.Series) -> pd.Series:
    return paths.str.replace("\\", "/").str.strip("/").str.split("/").str[-3:].str.join("/")
