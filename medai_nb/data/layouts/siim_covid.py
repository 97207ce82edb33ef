"""The SIIM-FISABIO-RSNA COVID-19 layout: two label tables, and images anywhere below train/ and test/."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from medai_nb.data.assembly import Listed, assemble, for_training
from medai_nb.data.boxed_images import lies_outside
from medai_nb.data.decoding import readable
from medai_nb.data.file_index import resolve_files
from medai_nb.data.groups import Key, conceal, key_columns
from medai_nb.data.joining import join_other_tables
from medai_nb.data.listing import Column, Listing
from medai_nb.data.patients import entity_of, find_keys, group_parameter
from medai_nb.data.radiographs import Radiographs, Unlabelled, describe, screen_unlabelled
from medai_nb.data.resize import squash
from medai_nb.data.splits import UNSPLIT_TEST, find_split
from medai_nb.data.words import plain
from medai_nb.errors import DataError, first_few
from medai_nb.fingerprints import fingerprint
from medai_nb.io import boxes as box_text
from medai_nb.io.boxes import STUDY_CLASSES
from medai_nb.io.digests import file_digest
from medai_nb.io.images import image_size, list_images
from medai_nb.io.levels import own_range
from medai_nb.io.paths import without_extension
from medai_nb.io.tables import Table, find_table, read_table
from medai_nb.io.uploads import Inputs, find_images
from medai_nb.presets.siim_covid import CovidSettings
from medai_nb.threads import thread_map

CLASS_COLUMNS = ("Negative for Pneumonia", "Typical Appearance", "Indeterminate Appearance", "Atypical Appearance")
STUDY_COLUMNS = ("StudyInstanceUID", "study_id", "study")


@dataclass(frozen=True)
class TestSet:
    """`images` has id, path, study, width, height, digest and person. `ids` are those of sample_submission.csv."""

    images: pd.DataFrame
    ids: list[str]

    @property
    def key(self) -> str:
        return fingerprint(self.images[["id", "study", "width", "height", "digest"]], self.ids)


def is_competition(folder: Path) -> bool:
    return all(find_table(folder, f"train_{level}_level") for level in ("image", "study"))


def list_train(folder: Path, settings: CovidSettings) -> tuple[Listing, pd.DataFrame]:
    """The tables side by side, and each image's id, path, study, patient, label, size and boxes.

    label_map turns the study table's own names of classes, in headings or in cells, into the competition's.
    """
    images, studies = (_required_table(folder, f"train_{level}_level") for level in ("image", "study"))
    studies = Table(studies.path, studies.frame.rename(columns=settings.label_map).replace(settings.label_map))
    ids, boxes = read_boxes(images, settings.id_column)
    named = Table(images.path, pd.DataFrame({"id": ids}, images.frame.index))
    paths = resolve_files(named, "id", folder / "train" if (folder / "train").is_dir() else folder)
    study = bare_ids(images, images.column("", *STUDY_COLUMNS), "_study", unique=False)
    rows = pd.DataFrame({"id": ids, "path": paths, "study": study, "boxes": boxes})[readable(paths, image_size)]
    study_ids = pd.Index(bare_ids(studies, studies.column("", "id", *STUDY_COLUMNS), "_study"))
    if missing := sorted(set(rows["study"]) - set(study_ids)):
        raise DataError(f"{studies.path} has no row for the study {first_few(missing)}.")
    places = {images: rows.index.to_numpy(), studies: study_ids.get_indexer(rows["study"])}
    if file := find_table(folder, "meta"):
        meta = read_table(file)
        places[meta] = _meta_ids(meta).get_indexer(rows["id"])
    rows = rows.assign(label=_study_classes(studies, settings)[places[studies]]).reset_index(drop=True)
    rows = _with_meta(rows, folder, settings)
    sizes = list(zip(rows["width"], rows["height"], strict=True))
    return _listing(folder, rows, places), rows.assign(boxes=as_fractions(list(rows["boxes"]), rows), size=sizes)


def _listing(folder: Path, rows: pd.DataFrame, places: Mapping[Table, np.ndarray]) -> Listing:
    """`places` has each image's row in each table. Of two columns with one heading, the first counts."""
    columns: dict[str, Column] = {}
    for table, own in places.items():
        for name in table.frame:
            columns.setdefault(plain(name), Column.of(table, name, own))
    files = [path.relative_to(folder).as_posix() for path in rows["path"]]
    listing = Listing(folder, pd.DataFrame({"file": files, "role": "", "typed": rows["id"]}), list(columns.values()))
    return join_other_tables(listing, [table.path for table in places])


def assemble_radiographs(listing: Listing, rows: pd.DataFrame, settings: CovidSettings, size: int) -> Radiographs:
    """From what `list_train` returns."""
    box_columns = list(filter(None, map(listing.find, ("label", "boxes"))))
    keys = find_keys(listing, settings.group_column, rows["label"].to_numpy(), box_columns)
    if patients := next((key for key in keys if key.is_patient), None):
        rows = rows.assign(patient=rows["patient"].where(patients.values == "", list(map(conceal, patients.values))))
    split, fold_column = find_split(listing, settings.fold_column)
    parameters = {"group_column": group_parameter(keys), "fold_column": fold_column}
    if not any(key.source in STUDY_COLUMNS for key in keys):
        keys.append(Key("study", rows["study"].to_numpy(), is_patient=False, stated=True))
    cases = rows.drop(columns=["width", "height", "lateral", "patient"])
    cases = cases.assign(scored=True, split=np.where(split == UNSPLIT_TEST, "", split), **key_columns(keys, len(rows)))
    boxed = rows["boxes"].map(len) > 0
    unread = ~boxed & boxed.groupby(rows["study"]).transform("any")
    note = f"Left out as unread, having no box beside a boxed image of their study: {unread.sum()}."
    about = {"classes": STUDY_CLASSES, "metadata": ["study"], "parameters": parameters}
    listed = Listed(cases[~unread], about, [note] if unread.any() else [], listing.warnings)
    # The radiographs come from dozens of scanners, each with a scale of its own.
    data = assemble(listed, squash, size, settings, own_range, keep_copies=True)
    return Radiographs(**vars(data), known=rows[["path", "study", "patient"]])


def read_train(folder: Path, settings: CovidSettings) -> Radiographs:
    listing, rows = list_train(folder, settings)
    if not any(map(len, rows["boxes"])):
        raise DataError(f"The labels in {folder} hold no box, so there is nothing for a detector to learn.")
    return for_training(assemble_radiographs(listing, rows, settings, settings.cache_size), settings)


def read_boxes(table: Table, id_column: str = "") -> tuple[list[str], list[np.ndarray]]:
    """The image ids and pixel boxes of a table like train_image_level.csv, from `boxes` or `label`."""
    ids = bare_ids(table, table.column(id_column, "id", "image_id", parameter="id_column"), "_image")
    readings = []
    if column := table.find("boxes"):
        readings.append(box_text.parse_column(table, column, box_text.parse_boxes))
    if table.find("label") or not readings:
        labels = box_text.parse_column(table, table.column("", "label", "boxes"), box_text.parse_opacities)
        readings.append([boxes[:, :4] for boxes in labels])
    differing = [row for row, *pair in zip(table.frame.index, *readings, strict=True) if len(pair[0]) != len(pair[-1])]
    if differing:
        raise DataError(
            f"{table.path}, row {first_few(differing)}: `boxes` and `label` disagree on the number of boxes."
        )
    return ids, readings[0]


def as_fractions(boxes: Sequence[np.ndarray], images: pd.DataFrame) -> list[np.ndarray]:
    """Pixel boxes in fractions of each image's width and height, cut to its edges."""
    sides = images[["width", "height"]].to_numpy()
    fractions = [box_text.rescale(own, *(1 / side)) for own, side in zip(boxes, sides, strict=True)]
    if outside := [name for name, own in zip(images["id"], fractions, strict=True) if lies_outside(own).any()]:
        raise DataError(
            f"Boxes lie outside their images: {first_few(outside)}. If the images are resized copies, add a meta.csv "
            "with image_id and the width and height that the boxes refer to."
        )
    clipped = [own.clip(0, 1) for own in fractions]
    pairs = zip(images["id"], boxes, clipped, strict=True)
    if empty := [name for name, own, cut in pairs if (cut[:, 2:] <= cut[:, :2]).any() or 0 < own.max(initial=0) <= 1]:
        raise DataError(f"Boxes must be in pixels, and cover part of the image. These are not: {first_few(empty)}.")
    return clipped


def bare_ids(table: Table, column: str, suffix: str, unique: bool = True) -> list[str]:
    """A column of ids without the competition's `_image` or `_study`."""
    bare = Table(table.path, table.frame[[column]].map(lambda cell: re.sub(f"(?i){suffix}$", "", cell)))
    return bare.text(column, unique=unique).tolist()


def read_test(folder: Path, settings: CovidSettings) -> TestSet | None:
    """The images below test/, checked against sample_submission.csv now rather than after training."""
    if not (folder / "test").is_dir() or not list_images(folder / "test"):
        return None
    images = loose_test(folder / "test", settings, folder).images
    if not (file := find_table(folder, "sample_submission")):
        return TestSet(images, [])
    sample = read_table(file)
    wanted = sample.text(sample.column("id"), unique=True).tolist()
    if unknown := sorted(set(wanted) - {*images["id"] + "_image", *images["study"] + "_study"}):
        raise DataError(
            f"{file.name} asks for ids that test/ lacks: {first_few(unknown)}. An image's study comes from meta.csv, "
            "its DICOM tag or its place in test/<study>/<series>/."
        )
    return TestSet(images, wanted)


def loose_test(inputs: Inputs, settings: CovidSettings, tables: Path | None = None) -> TestSet:
    """Any images as a test set. `tables` is the folder that may hold their meta.csv."""
    images = _folder_rows(inputs, settings, tables)
    images["id"] = images["id"].map(image_name)
    if images["id"].duplicated().any():
        raise DataError(f"Several test images are named {first_few(images['id'][images['id'].duplicated()])}.")
    images["study"] = images["study"].where(images["study"] != "", images["id"])
    return TestSet(images.assign(digest=list(thread_map(file_digest, images["path"])), person=images["patient"]), [])


def read_unlabelled(folder: Path, data: Radiographs, settings: CovidSettings) -> Unlabelled:
    """The test images and those of `unlabelled_dirs`, screened against the labelled ones."""
    places = [(Path(name).expanduser(),) * 2 for name in settings.unlabelled_dirs]
    if settings.demo and not places and (folder / "external").is_dir():
        places.append((folder / "external",) * 2)
    if (folder / "test").is_dir() and list_images(folder / "test"):
        places.insert(0, (folder / "test", folder))
    if not places:
        return Unlabelled(
            pd.DataFrame(columns=["id", "path", "digest"]), pd.DataFrame(columns=["id", "path", "reason"])
        )
    rows = pd.concat([_folder_rows(images, settings, tables) for images, tables in places], ignore_index=True)
    rows["excluded"] = False
    if settings.exclude:
        lines = Path(settings.exclude).expanduser().read_text(encoding="utf-8-sig", errors="replace").splitlines()
        listed, names = {image_name(line.strip(' \t",;')) for line in lines} - {""}, rows["id"].map(image_name)
        if listed and listed.isdisjoint(names):
            raise DataError(f"{settings.exclude} names none of the unlabelled images. Give one file name per line.")
        rows["excluded"] = names.isin(listed)
    return screen_unlabelled(rows, data, settings.machine)


def read_pseudo_labels(file: Path, pool: Unlabelled) -> dict[int, np.ndarray]:
    """A ready file's boxes, in fractions, by row of the pool. Its labels for dropped images are ignored."""
    ids, boxes = read_boxes(read_table(file))
    everything = pd.concat([pool.cases["id"], pool.dropped["id"]], ignore_index=True)
    places: dict[str, set[int]] = {}
    for row, name in enumerate(everything):
        for form in (name, image_name(name)):
            places.setdefault(form, set()).add(row)
    if unknown := [name for name in ids if len(places.get(name, ())) != 1]:
        raise DataError(f"{file}: no single image in test/ or unlabelled_dirs is named {first_few(unknown)}.")
    given = {row: own for name, own in zip(ids, boxes, strict=True) if (row := min(places[name])) < len(pool)}
    return dict(zip(given, as_fractions(list(given.values()), pool.cases.loc[list(given)]), strict=True))


def read_studies(source: Path) -> dict[str, str]:
    """Each image's study, from a table of both or from a folder of <study>/<series>/<image>."""
    if source.is_dir():
        names = find_images(source)[0]
        return {image_name(name): study for name in names if (study := _people_in_path(name)[0])}
    table = read_table(source)
    ids = bare_ids(table, table.column("", "image_id", "id"), "_image")
    return dict(zip(ids, bare_ids(table, table.column("", *STUDY_COLUMNS), "_study", unique=False), strict=True))


def image_name(name: str) -> str:
    """An image's id, without folders, extension or `_image`."""
    return without_extension(PureWindowsPath(name).name).removesuffix("_image")


def _required_table(folder: Path, stem: str) -> Table:
    if not (file := find_table(folder, stem)):
        raise DataError(f"{folder} has no {stem}.csv. data_dir is the folder with both label tables and train/.")
    return read_table(file)


def _study_classes(table: Table, settings: CovidSettings) -> np.ndarray:
    if settings.label_column:
        cells = table.text(table.column(settings.label_column, parameter="label_column"))
        marks = np.array([[cell.casefold().split()[0] == name for name in STUDY_CLASSES] for cell in cells])
    else:
        pairs = zip(CLASS_COLUMNS, STUDY_CLASSES, strict=True)
        marks = np.stack([table.flags(table.column("", *names, parameter="label_column")) for names in pairs], axis=1)
    if (unclear := marks.sum(1) != 1).any():
        raise DataError(
            f"{table.path}, row {first_few(table.frame.index[unclear])}: a study needs exactly one of the classes "
            f"{', '.join(STUDY_CLASSES)}."
        )
    return marks.argmax(1)


def _with_meta(rows: pd.DataFrame, folder: Path | None, settings: CovidSettings) -> pd.DataFrame:
    """Add size, view, study and concealed patient. The label tables beat meta.csv, which beats the files' headers."""
    if file := folder and find_table(folder, "meta"):
        meta, names = _read_meta(read_table(file), settings), rows["id"].map(image_name)
        if (listed := names.isin(meta.index)).any() and not listed.all():
            raise DataError(
                f"{file} has no row for {first_few(names[~listed])}, though it lists others of their folder."
            )
        rows = rows.combine_first(meta.reindex(names).set_axis(rows.index))
    return rows.combine_first(describe(list(rows["path"]), settings.machine.cache))


def _meta_ids(table: Table) -> pd.Index:
    ids = pd.Index([image_name(name) for name in bare_ids(table, table.column("", "image_id", "id"), "_image")])
    if ids.has_duplicates:
        raise DataError(f"{table.path} has several rows for {first_few(ids[ids.duplicated()])}.")
    return ids


def _read_meta(table: Table, settings: CovidSettings) -> pd.DataFrame:
    meta = pd.DataFrame(index=_meta_ids(table))
    if patient := table.find(settings.group_column, *(name for name in table.frame if entity_of(name) == "patient")):
        meta["patient"] = table.frame[patient].map(conceal).replace("", None).to_numpy()
    if study := table.find(*STUDY_COLUMNS):
        meta["study"] = table.frame[study].str.removesuffix("_study").replace("", None).to_numpy()
    # dim0 and dim1 are the names in the resized copies that circulate on Kaggle.
    for side, names in {"width": ("dim1", "width", "columns"), "height": ("dim0", "height", "rows")}.items():
        if column := table.find(*names):
            meta[side] = table.numbers(column)
            if (meta[side] < 1).any():
                raise DataError(
                    f"{table.path}: {column} is not a size in pixels for {first_few(meta.index[meta[side] < 1])}."
                )
    return meta


def _folder_rows(images: Inputs, settings: CovidSettings, tables: Path | None) -> pd.DataFrame:
    ids, paths = find_images(images)
    rows = _with_meta(pd.DataFrame({"id": ids, "path": paths}), tables, settings)
    named = pd.DataFrame(map(_people_in_path, ids), columns=["study", "patient"])
    named["patient"] = named["patient"].map(conceal)
    return rows.assign(**{column: rows[column].where(rows[column] != "", named[column]) for column in named})


def _people_in_path(name: str) -> tuple[str, str]:
    """Study and patient, from BIMCV's sub-<patient> and ses-<study> or the competition's <study>/<series>/<image>."""
    if patient := re.search(r"\bsub-[A-Za-z0-9]+", name):
        study = re.search(r"ses-[A-Za-z0-9]+", name)
        return patient[0] + study[0] if study else "", patient[0]
    parts = name.split("/")
    return parts[0] if len(parts) == 3 else "", ""
