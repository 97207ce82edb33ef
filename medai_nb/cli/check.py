"""`medai check`: the notebooks' readers and check, told to go on past faults so that one pass finds them all."""

import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from medai_nb.cli.settings import scratch_settings, settings_class
from medai_nb.data.decoding import readable
from medai_nb.data.joining import holds_pixels
from medai_nb.data.layouts import ct, rsna_pe, siim_covid
from medai_nb.data.layouts.boxes import read_boxed, with_task_decided
from medai_nb.data.layouts.images import read_images
from medai_nb.data.layouts.submission import read_test
from medai_nb.data.resize import squash
from medai_nb.errors import DataError, DataWarning, SettingsError, collecting_faults, first_few, reject
from medai_nb.evaluation.checks import Check, check_boxes, check_exams, check_images
from medai_nb.io.dicom import claims_dicom, has, read_header
from medai_nb.io.images import list_images, read_image
from medai_nb.io.paths import walk_files
from medai_nb.io.scans import Scan, find_scans
from medai_nb.io.tables import list_tables, read_table
from medai_nb.presets.rsna_pe import PESettings
from medai_nb.presets.your_data import OwnSettings

SIDE = 96  # enough to tell copies apart


def check_data(data: Path, parameters: Mapping[str, str], layout: str | None) -> Check:
    if not data.exists():
        return Check(faults=[f"{data} does not exist."])
    folder, check = data if data.is_dir() else data.parent, Check()
    with collecting_faults() as faults, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        try:
            notebook, table_parameter, work = LAYOUTS[layout or _guess_layout(folder, parameters)]
            table = {table_parameter: data.name} if table_parameter and data.is_file() else {}
            given = {"data_dir": folder, "image_size": SIDE, **table, **parameters}
            with scratch_settings(settings_class(notebook).of, **given) as settings:
                check = work(folder, settings)
        except SettingsError as error:
            faults.append(str(error))
        except DataError as error:
            faults.append(str(error))
            readable(list_images(folder), partial(read_image, min_side=SIDE))
    check.warnings += dict.fromkeys(str(one.message) for one in caught if one.category is DataWarning)
    check.faults += dict.fromkeys(faults)
    return check


def _guess_layout(folder: Path, parameters: Mapping[str, str]) -> str:
    if set(parameters) & set(OwnSettings.model_fields) - set(PESettings.model_fields):
        return "images"
    if siim_covid.is_competition(folder):
        return "xray"
    if set(parameters) & set(PESettings.model_fields) - set(OwnSettings.model_fields):
        return "ct"
    files = list_tables(folder)
    for file in (file for file in files if not holds_pixels(file)):
        with suppress(DataError):  # the reader names it
            table = read_table(file)
            lists_slices = table.find(*ct.EXAM_COLUMNS) and table.find(*rsna_pe.FILE_COLUMNS)
            if rsna_pe.is_competition(table) or (
                lists_slices and (table.find(*ct.ORDER_COLUMNS) or _is_volume(folder))
            ):
                return "ct"
    return "series" if not files and _is_volume(folder) else "images"


def _is_volume(folder: Path) -> bool:
    """Only the slices of a volume say where they lie."""
    for path in filter(claims_dicom, walk_files(folder)):
        try:
            header = read_header(path)
        except DataError:
            continue
        return header.is_enhanced or has(header.dataset, "ImagePositionPatient")
    return False


def _images(folder: Path, settings: Any) -> Check:
    if (decided := with_task_decided(settings)).task == "boxes":
        return check_boxes(read_boxed(folder, decided), settings.n_folds)
    data, test = read_images(folder, settings, squash), _or_none(lambda: read_test(folder, settings, squash))
    return check_images(replace(data, to_submit=test), settings.n_folds)


def _xray(folder: Path, settings: Any) -> Check:
    data, test = siim_covid.read_train(folder, settings), _or_none(lambda: siim_covid.read_test(folder, settings))
    return check_boxes(replace(data, to_submit=test), settings.n_folds)


def _ct(folder: Path, settings: Any) -> Check:
    from medai_nb.rsna_pe import EXAM_LABELS

    data = ct.read_exams(folder, settings, EXAM_LABELS)
    test = _or_none(lambda: rsna_pe.read_test(folder, EXAM_LABELS, settings)) if data.competition else None
    for exams in filter(None, (data, data.test, test and test.exams)):
        readable(range(len(exams.slices)), partial(exams.read, size=32))
    return check_exams(replace(data, to_submit=test), settings.n_folds)


def _series(folder: Path, settings: Any) -> Check:
    scans = find_scans(folder)
    readable(scans, partial(Scan.pixels, size=32))
    folders = Counter(scan.slices[0].path.parent for scan in scans)
    mixed = [f"{place} ({count})" for place, count in folders.items() if count > 1]
    count = sum(len(scan.slices) for scan in scans)
    findings = [f"{len(scans):,} series with {count:,} slices, and no table of labels"]
    warned = [f"Folders that mix several series: {first_few(mixed)}."] if mixed else []
    return Check(findings, warned, decided={"images": count, "groups": len(scans)})


def _or_none(read: Any) -> Any:
    try:
        return read()
    except DataError as error:
        reject([str(error)])


# The notebook whose parameters apply, the one of those that names a table, and the check.
LAYOUTS = {
    "images": ("your_data", "table", _images),
    "xray": ("siim_covid", "", _xray),
    "ct": ("rsna_pe", "slice_table", _ct),
    "series": ("rsna_pe", "", _series),
}
