"""What a data folder holds: its images, without their masks and twin folders, and its tables."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medai_nb.data.words import plain, words
from medai_nb.errors import DataError, first_few
from medai_nb.files import is_run
from medai_nb.io.images import is_image, read_image
from medai_nb.io.paths import walk_files, without_extension
from medai_nb.io.tables import is_table, list_tables

MOST_TABLES_TOGETHER = 30  # more than this in one folder are annotations, a file for each image
_UNREAD_LABELS = (".json", ".jsonl", ".xml", ".parquet", ".feather", ".ods", ".mat", ".npy", ".npz", ".pkl", ".sav")
_MASK = re.compile(r"(mask|seg|segmentation|gt|groundtruth|anno|annotation|overlay|superpixel)s?$")
_LAST_WORD = re.compile(r"(.+?)([ _.-]+\d*[a-z]+)(?:[ _.-]*\d{1,2})?", re.IGNORECASE)


@dataclass(frozen=True)
class Inventory:
    images: list[str]  # paths from the folder, with forward slashes
    tables: list[Path]
    notes: list[str]
    warnings: list[str]


def take_inventory(
    folder: Path, skip: Callable[[Path], bool] = lambda below: False, read: Collection[Path] = ()
) -> Inventory:
    """Without the files that are `read` already."""
    images, unread, notes = [], [], []
    tables: dict[Path, list[Path]] = defaultdict(list)
    if any(any(map(list_tables, below.glob("*/"))) for below in folder.glob("outside/")):
        notes.append("The sets in the folder outside are for the retinopathy and melanoma notebooks to train on.")
    pooled = folder / "outside" if notes else None
    for file in walk_files(folder, lambda below: below == pooled or skip(below) or is_run(below)):
        name = "/".join(file.parts[len(folder.parts) :])
        if file in read:
            continue
        if is_table(file):
            tables[file.parent].append(file)
        elif file.suffix.lower() in _UNREAD_LABELS:
            unread.append(name)
        elif is_image(file):
            images.append(name)
    for place in [place for place in tables if len(tables[place]) > MOST_TABLES_TOGETHER and place != folder]:
        unread += [file.relative_to(folder).as_posix() for file in tables.pop(place)]
    for kind, find in (("the same files as in another folder", _twins), ("masks of other images", _masks)):
        if found := find(folder, images):
            notes.append(f"Left out as {kind}: {len(found):,} ({first_few(sorted(map(os.path.basename, found)), 2)}).")
            images = [name for name in images if name not in found]
    warnings = [f"Not read, since labels must be in a CSV or Excel table: {first_few(unread)}."] if unread else []
    by_depth = sorted(tables, key=lambda place: len(place.parts))
    return Inventory(images, [file for place in by_depth for file in tables[place]], notes, warnings)


def _by_folder(images: list[str]) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for image in images:
        place, _, name = image.rpartition("/")
        folders[place].append(name)
    return folders


def _twins(folder: Path, images: list[str]) -> set[str]:
    """Downloads often hold a folder twice: inside itself, or under the same name in another letter case."""
    firsts: dict[tuple[str, ...], str] = {}
    twins: set[str] = set()
    for place, names in sorted(_by_folder(images).items(), key=lambda item: item[0].count("/")):
        first = firsts.setdefault((place.rpartition("/")[2].casefold(), *names), place)
        is_nested = first != place and f"/{place}".casefold().endswith(f"/{first}".casefold())
        is_nested = is_nested or (first != place and set(first.split("/")) == set(place.split("/")))
        if is_nested and filecmp.cmpfiles(folder / first, folder / place, names, shallow=False)[0] == names:
            twins.update(f"{place}/{name}" for name in names)
    return twins


def _masks(folder: Path, images: list[str]) -> set[str]:
    """A mask is named after its image, and either is called a mask or, unlike that image, is a flat drawing."""
    masks: set[str] = set()
    for name, pairs in _companions(images):
        some = [pairs[place] for place in np.unique(np.linspace(0, len(pairs) - 1, 5, dtype=int))]
        is_called_so = bool(_MASK.search(plain(name))) and not {"with", "without", "no"} & set(words(name))
        if is_called_so or all(_is_flat(folder / mask) and not _is_flat(folder / image) for mask, image in some):
            masks.update(mask for mask, _ in pairs)
    return masks


def _companions(images: list[str]) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Families of (image, the image that it is named after), by what sets them apart: a last word, or a folder."""
    by_stem = defaultdict(list)
    for image in images:
        by_stem[without_extension(image.rpartition("/")[2])].append(image)
    families: dict[str, list[tuple[str, str]]] = defaultdict(list)
    known = {without_extension(image): image for image in images}
    for stem, own in by_stem.items():
        if (split := _LAST_WORD.fullmatch(stem)) and split[1] in by_stem:
            families[split[2]] += [(image, by_stem[split[1]][0]) for image in own]
    # <class>/masks/a.png beside <class>/images/a.png: the paths differ in one folder's name alone.
    siblings: dict[str, dict[str, str]] = defaultdict(dict)
    for path, image in known.items():
        *folders, stem = path.split("/")
        for depth, name in enumerate(folders if len(by_stem[stem]) > 1 else ()):
            siblings["/".join([*folders[:depth], "*", *folders[depth + 1 :], stem])][name] = image
        for depth, name in enumerate(folders):  # or masks/<class>/a.png beside <class>/a.png
            without_it = "/".join([*folders[:depth], *folders[depth + 1 :], stem])
            if without_it in known and _MASK.search(plain(name)):
                families[name].append((image, known[without_it]))
    for twins in siblings.values():
        is_a_class = any({"with", "without", "no"} & set(words(name)) for name in twins)  # masks on faces
        for name, image in twins.items() if 1 < len(twins) <= 4 and not is_a_class else ():
            if _MASK.search(plain(name)) or any(re.match("im(a?g)|photo|orig", plain(other)) for other in twins):
                families[name].append((image, next(twins[other] for other in twins if other != name)))
    yield from families.items()


def _is_flat(file: Path) -> bool:
    """Whether four colours cover nearly all of it."""
    try:
        pixels = read_image(file, min_side=128)[::2, ::2] // 16
    except DataError:
        return False
    counts = np.bincount((pixels @ np.array([256, 16, 1])).ravel())
    is_even = (pixels[:, 1:] == pixels[:, :-1]).all(-1).mean() > 0.8
    return bool(is_even and np.sort(counts)[-4:].sum() > 0.97 * counts.sum())
