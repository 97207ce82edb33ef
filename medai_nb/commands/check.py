"""`medai check`: the notebooks' readers and check, told to go on past faults so that one pass finds them all."""

import warnings
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from medai_nb.commands import scratch_settings
from medai_nb.data.dicom import claims_dicom, has, read_header
from medai_nb.data.frames import read_frame, readable, squash
from medai_nb.data.images import list_images, read_image
from medai_nb.data.inputs import walk_files
from medai_nb.data.layouts import ct, rsna_pe, siim_covid
from medai_nb.data.layouts.own import read_own
from medai_nb.data.layouts.unlabelled import read_test
from medai_nb.data.scans import Scan, find_scans
from medai_nb.data.tables import list_tables, read_tables
from medai_nb.errors import DataError, DataWarning, collecting_faults, first_few, reject
from medai_nb.evaluation.checks import Check, check_exams, check_pictures

SIDE = 96  # enough to tell copies apart


def check_data(data: Path, parameters: Mapping[str, str], layout: str | None) -> tuple[str, int, int]:
    """The report, and the numbers of faults and of warnings."""
    if not data.exists():
        raise DataError(f"{data} does not exist.")
    folder, check = data if data.is_dir() else data.parent, Check()
    with collecting_faults() as faults, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        try:
            notebook, table_parameter, work = LAYOUTS[layout := layout or _guess_layout(folder)]
            table = {table_parameter: data.name} if table_parameter and data.is_file() else {}
            with scratch_settings(
                notebook, **{"data_dir": folder, "image_size": SIDE, **table, **parameters}
            ) as settings:
                check = work(folder, settings)
        except DataError as error:
            faults.append(str(error))
            may_be_black = layout in ("ct", "series")  # a slice above the head
            readable(list_images(folder), read_image if may_be_black else partial(read_frame, frame=squash, size=SIDE))
    check.warnings += dict.fromkeys(str(one.message) for one in caught if one.category is DataWarning)
    distinct = list(dict.fromkeys(faults))
    lines = [str(check), *(f"Fault: {fault}" for fault in distinct)]
    return "\n".join(filter(None, lines)), len(distinct), len(check.warnings)


def _guess_layout(folder: Path) -> str:
    if siim_covid.is_competition(folder):
        return "xray"
    tables = read_tables(list_tables(folder))
    for table in tables:
        lists_slices = table.find(*ct.FILE_COLUMNS) and table.find(*ct.EXAM_COLUMNS)
        if rsna_pe.is_competition(table) or (lists_slices and (table.find(*ct.ORDER_COLUMNS) or _is_volume(folder))):
            return "ct"
    return "series" if not tables and _is_volume(folder) else "images"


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
    data, question = read_own(folder, settings, squash)
    test = _or_none(lambda: read_test(folder, settings, squash, question.id_column))
    return check_pictures(data, test and test.images, settings.n_folds)


def _xray(folder: Path, settings: Any) -> Check:
    data, test = siim_covid.read_train(folder, settings), _or_none(lambda: siim_covid.read_test(folder, settings))
    check = check_pictures(data.pictures, test and test.images, settings.n_folds)
    return Check([data.summary, *check.facts], check.warnings)


def _ct(folder: Path, settings: Any) -> Check:
    from medai_nb.rsna_pe import EXAM_LABELS

    data = ct.read_exams(folder, settings, EXAM_LABELS)
    test = _or_none(lambda: rsna_pe.read_test(folder, EXAM_LABELS, settings)) if data.competition else None
    for exams in filter(None, (data, test and test.exams)):
        readable(range(len(exams.slices)), partial(exams.read, size=32))
    return check_exams(data, test and test.exams, settings.n_folds)


def _series(folder: Path, settings: Any) -> Check:
    scans = find_scans(folder)
    readable(scans, partial(Scan.pixels, size=32))
    folders = Counter(scan.slices[0].path.parent for scan in scans)
    mixed = [f"{place} ({count})" for place, count in folders.items() if count > 1]
    facts = [f"{len(scans):,} series with {sum(len(scan.slices) for scan in scans):,} slices, and no table of labels"]
    return Check(facts, [f"Folders that mix several series: {first_few(mixed)}."] * bool(mixed))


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
