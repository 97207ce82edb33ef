"""What is known of an image, such as age, sex and body site, read as their sources write them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from medai_nb.data.words import is_missing, plain
from medai_nb.errors import DataError, first_few, suggest, warn
from medai_nb.io.paths import without_extension
from medai_nb.io.tables import Table

PREFIX = "meta:"  # keeps a user's column, such as `width`, apart from ours
OLDEST = 120
HEADINGS = {
    "age": re.compile("(patients?)?age(approx|years|inyears|yrs?|y|at(exam|scan|study|imaging))?"),
    "sex": re.compile("(patients?)?(sex|gender)"),
    "site": re.compile("anatomsitegeneral(challenge)?|localization|bodysite|region|site"),
    "skin_type": re.compile("skintype|fit[sz]patrick(skintype)?"),  # PAD-UFES-20 spells it with an s
}
SEXES = {"female": "f w woman", "male": "m man"}
SITES = {
    "head/neck": "head neck face scalp ear nose lip",
    "upper extremity": "arm forearm hand",
    "lower extremity": "leg thigh foot",
    "torso": "trunk back chest abdomen anteriortorso posteriortorso lateraltorso",
    "palms/soles": "acral palm sole",
    "oral/genital": "oral genital",
}
SKIN_TYPES = {"1": "i 10", "2": "ii 20", "3": "iii 30", "4": "iv 40", "5": "v 50", "6": "vi 60"}  # 10 is "1.0"
_NUMBER = r"[-+\N{MINUS SIGN}]?[\d.,]*\d(?:[eE][-+]?\d+)?"
_AMOUNT = re.compile(
    rf"^[<>≤≥~=\s]*(?P<number>{_NUMBER})(?:\s*(?:-|\N{{EN DASH}}|to)\s*(?P<upto>\d+))?\s*\+?\s*(?P<unit>[^\d]*)$"
)
_AGE_UNITS = {
    1: "|y|yo|yrs?|years?(old)?|and(over|older)|or(over|older)",
    12: "m|mos?|months?",
    52: "w|wks?|weeks?",
    365: "d|days?",
}
_ID_HEADING = re.compile("(im(a?ge?)|file|isic)?(id|name|path|file|index|code)|image|idcode")


def kind_of(heading: str) -> str:
    return next((kind for kind, pattern in HEADINGS.items() if pattern.fullmatch(plain(heading))), "")


def kinds_of(metadata: pd.DataFrame) -> dict[str, str]:
    return {name.removeprefix(PREFIX): "number" if metadata[name].dtype == float else "category" for name in metadata}


def column_for(table: Table, name: str) -> str | None:
    """The column of that name, or else one that means the same."""
    alike = (column for column in table.frame if kind_of(name) and kind_of(column) == kind_of(name))
    return table.find(name) or min(alike, key=lambda column: plain(column) == "site", default=None)


def read_field(table: Table, column: str, numeric: bool | None = None, strict: bool = True) -> np.ndarray:
    """Floats with NaN, or lower-case words with "", where unknown.

    A column of mostly numbers must be all numbers. Unless `strict`, an age that nobody has is unknown too.
    """
    cells, kind = table.frame[column], kind_of(column)
    cells = cells.mask(is_missing(cells) | (cells == "-") & (kind != ""), "")
    if numeric is None:
        numeric = kind != "sex" and cells[cells != ""].str.match(_AMOUNT).mean() > 0.5 and _has_one_unit(cells, kind)
    if numeric:
        return _amounts(replace(table, frame=cells.to_frame()), column, strict)
    names = cells.str.casefold().str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    if kind == "sex":
        names = names.replace({word: sex for sex, others in SEXES.items() for word in others.split()} | {"u": ""})
    return names.to_numpy(object)


def _has_one_unit(cells: pd.Series, kind: str) -> bool:
    """70 kg is a number, but 4a and 4b are categories, and so are bands such as 10-19 of anything but age."""
    parts = cells[cells != ""].drop_duplicates().str.extract(_AMOUNT).dropna(subset="number")
    return kind == "age" or (parts["upto"].isna().all() and parts["unit"].str.casefold().nunique() == 1)


def _amounts(table: Table, column: str, strict: bool) -> np.ndarray:
    """A bound such as `>89` or `90+` counts as that number, and a band as its middle. Ages become years."""
    cells, is_age = table.frame[column], kind_of(column) == "age"
    parts = cells.str.extract(_AMOUNT)
    units, per_year = parts["unit"].map(plain), np.ones(len(cells))
    if is_age:
        per_year = np.select([units.str.fullmatch(names) for names in _AGE_UNITS.values()], list(_AGE_UNITS), 0)
    is_read = parts["number"].notna() & (per_year > 0)
    first = replace(table, frame=parts["number"].where(is_read, cells).to_frame(column)).numbers(
        column, allow_empty=True
    )
    values = np.where(parts["upto"].isna(), first, (first + parts["upto"].astype(float)) / 2) / per_year.clip(1)
    if is_age and (impossible := (values < 0) | (values > OLDEST)).any():
        rows = first_few(f"row {row} has {age}" for row, age in cells[impossible].items())
        if strict:
            raise DataError(f"{table.path}: An age lies between 0 and {OLDEST}, but {rows}.")
        warn(f"{table.path.name}: An age lies between 0 and {OLDEST}, but {rows}. That counts as unknown.")
        values[impossible] = np.nan
    return values


def standard_words(table: Table, column: str, vocabulary: dict[str, str]) -> np.ndarray:
    """Each cell as a key of `vocabulary`, whose values list other spellings. Anything else is named, with its row."""
    cells = table.frame[column]
    spellings = {spelling: name for name, others in vocabulary.items() for spelling in (plain(name), *others.split())}
    names = cells.map({cell: spellings.get(plain(cell)) for cell in cells.unique()}).astype(object)
    is_unknown = is_missing(cells) | cells.str.casefold().isin(["other", "none", "u", "o", "-"])
    if (names := names.mask(names.isna() & is_unknown, "")).isna().any():
        wrong = cells[names.isna()]
        found = first_few(f"row {row} has {cell!r}" for row, cell in wrong.items())
        raise DataError(f"{table.path}: In column {column!r}, {found}. {suggest(str(wrong.iloc[0]), vocabulary)}")
    return names.to_numpy(object)


def skin_metadata(tables: Sequence[Table], count: int) -> pd.DataFrame:
    """age (NaN if unknown), and sex, site and skin_type ("" if unknown), from whichever of the tables has each."""
    metadata = pd.DataFrame({"age": np.nan, "sex": "", "site": "", "skin_type": ""}, range(count))
    for kind, vocabulary in {"age": {}, "sex": SEXES, "site": SITES, "skin_type": SKIN_TYPES}.items():
        for table, column in [(table, column) for table in tables if (column := column_for(table, kind))][:1]:
            metadata[kind] = (
                standard_words(table, column, vocabulary) if vocabulary else read_field(table, column, True)
            )
    return metadata


def learnt_metadata(table: Table, fields: Sequence[Mapping[str, Any]], strict: bool = True) -> pd.DataFrame:
    """The metadata that a model has learnt. What the table lacks counts as unknown, with a warning."""
    found, doubts = {}, []
    for field in fields:
        name = field["name"]
        if not (column := column_for(table, name)):
            doubts.append(f"there is no {name}")
            continue
        found[PREFIX + name] = values = read_field(table, column, "values" not in field, strict)
        if "values" in field and (new := sorted(set(values) - {"", *field["values"]})):
            doubts.append(f"the model has not learnt {name} = {first_few(new, 3)}")
    if doubts:
        warn(f"In the metadata, {'; '.join(doubts)}. That counts as unknown.")
    return pd.DataFrame(found, index=range(len(table)))


def as_table(frame: pd.DataFrame) -> Table:
    """A table in memory, as if it had been read from a file."""
    cells = frame.astype(object).where(frame.notna(), "").rename(columns=str)
    cells = cells.map(lambda cell: f"{cell:.10g}" if isinstance(cell, float) else str(cell).strip())
    return Table(Path("metadata"), cells.set_axis(np.arange(1, len(frame) + 1)))


def clean_metadata(frame: pd.DataFrame) -> pd.DataFrame:
    """`skin_metadata` for a table in memory."""
    return skin_metadata([as_table(frame)], len(frame))


def rows_for(ids: Sequence[str], metadata: pd.DataFrame, names: Sequence[str], id_column: str = "") -> pd.DataFrame:
    """Each image's row, found by whichever column names the images. `names` are further columns of metadata."""
    table = metadata if is_integer_dtype(metadata.index) and not metadata.index.name else metadata.reset_index()
    cells = as_table(
        table[[name for name in table if not kind_of(str(name)) and plain(name) not in map(plain, names)]]
    ).frame
    places = {name: _places(ids, cells[name]) for name in cells}
    called_id = [name for name in cells if plain(name) == plain(id_column) or _ID_HEADING.fullmatch(plain(name))]
    whole = [name for name, found in places.items() if (found >= 0).all()]
    if len({tuple(places[name]) for name in whole}) > 1:
        whole = [name for name in whole if name in called_id]
        if len({tuple(places[name]) for name in whole}) != 1:
            raise DataError("Several columns of the metadata name the images, in different orders. Keep only one.")
    if whole:
        return table.iloc[places[whole[0]]]
    for name in [*called_id, *cells]:
        is_file_name = cells[name].map(without_extension).ne(cells[name]).any()
        is_distinct = len(cells) > 1 and cells[name].is_unique and not cells[name].str.fullmatch(r"-?\d*\.\d+").any()
        if name in called_id or is_file_name or is_distinct or (places[name] >= 0).mean() > 0.5:
            missing = first_few(image for image, place in zip(ids, places[name], strict=True) if place < 0)
            raise DataError(f"Column {name!r} of the metadata looks like ids, and needs exactly one row for {missing}.")
    if len(metadata) != len(ids):
        raise DataError(f"There are {len(ids)} images but {len(metadata)} rows of metadata.")
    return metadata


def _places(ids: Sequence[str], cells: pd.Series) -> np.ndarray:
    """Each id's row, or -1 unless there is exactly one. Either side may have folders or an extension in addition."""

    def parts(name: str) -> list[str]:
        return without_extension(name.replace("\\", "/")).casefold().split("/")

    rows = defaultdict(list)
    for row, cell in enumerate(map(parts, cells)):
        rows[cell[-1]].append((row, cell[::-1]))
    wanted = [parts(name)[::-1] for name in ids]
    found = [[row for row, cell in rows[name[0]] if cell[: len(name)] == name[: len(cell)]] for name in wanted]
    places = pd.Series([own[0] if len(own) == 1 else -1 for own in found])
    is_shared = pd.Series(ids).groupby(places).transform("nunique") > 1  # a/1.png and b/1.png are not both "1.png"
    return places.mask(is_shared, -1).to_numpy()
