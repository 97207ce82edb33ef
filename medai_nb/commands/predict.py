"""`medai predict`: any number of files to one table, without a network or a cache."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from medai_nb import team
from medai_nb.commands import protect, scratch_settings, settings_of
from medai_nb.csv_files import write_table
from medai_nb.data.frames import read_frame, readable, squash
from medai_nb.data.layouts import rsna_pe, siim_covid
from medai_nb.data.layouts.unlabelled import TestImages, list_test
from medai_nb.data.scans import Scan, find_scans
from medai_nb.data.sources import find_images
from medai_nb.data.tables import read_table
from medai_nb.errors import DataError, SettingsError, collecting_faults, first_few, raise_together, warn
from medai_nb.inference.saved import DEMO_NOTE
from medai_nb.machine import read_machine
from medai_nb.recipes import load


def predict_files(
    run: Path,
    inputs: Sequence[Path],
    output: Path,
    submission: bool,
    metadata: Path | None,
    skip_unreadable: bool,
    cascade: dict[str, Any],
    **hardware: Any,
) -> str:
    protect(output, [*inputs, metadata], run)
    if output.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise SettingsError("The output must be a .csv, .tsv or .xlsx file.")
    raise_together(f"{path} does not exist." for path in inputs if not path.exists())
    team.join(read_machine(**hardware).device)
    model = load(run, **hardware)
    kind, table = model.run.kind, read_table(metadata).frame if metadata else None
    if (cascade and kind != "rsna_pe") or (metadata and not hasattr(model, "clean_metadata")):
        raise SettingsError(f"A run of {kind} takes no {'--fractions or --budget' if cascade else '--metadata'}.")
    if submission:
        parts = iter([_submission(model, inputs, table, cascade)])
    elif kind == "rsna_pe":
        parts = model.stream(_sound_scans(inputs) if skip_unreadable else find_scans(inputs), **cascade)
    else:
        parts = model.stream(_sound_images(inputs) if skip_unreadable else inputs, *[table] * bool(metadata))
    return _write(output, parts, submission) + f" This is a {DEMO_NOTE}." * model.run.demo


def _write(output: Path, parts: Iterator[pd.DataFrame], exact: bool) -> str:
    count = write_table(output, parts, exact) if team.rank() == 0 else sum(map(len, parts))
    return f"Wrote {count:,} rows to {output}."


def _sound_images(inputs: Sequence[Path]) -> dict[str, Path]:
    ids, files = find_images(inputs)
    with collecting_faults() as faults:
        sound = readable(files, partial(read_frame, frame=squash, size=64))
    _report_skipped(faults, any(sound))
    return {name: file for name, file, kept in zip(ids, files, sound, strict=True) if kept}


def _sound_scans(inputs: Sequence[Path]) -> list[Scan]:
    with collecting_faults() as faults:
        scans = find_scans(inputs)
        sound = readable(scans, partial(Scan.pixels, size=32))
    _report_skipped(faults, any(sound))
    return [scan for scan, kept in zip(scans, sound, strict=True) if kept]


def _report_skipped(faults: list[str], any_left: bool) -> None:
    if not any_left:
        raise_together(faults)
    for fault in faults:
        warn(f"Skipped: {fault}")


def _submission(model: Any, inputs: Sequence[Path], metadata: pd.DataFrame | None, cascade: dict) -> pd.DataFrame:
    """A competition's folder, or the test folder in it, brings its own ids and their order."""
    folder = inputs[0].resolve() if len(inputs) == 1 and inputs[0].is_dir() else None
    folder = folder.parent if folder and folder.name == "test" else folder
    if model.run.kind == "rsna_pe":
        cascade = cascade or {"fractions": model.run.ensemble.get("fractions", settings_of("rsna_pe").fractions)}
        return _exam_submission(model, folder, inputs, cascade)
    if model.run.kind == "siim_covid":
        with scratch_settings("siim_covid") as settings:
            test = folder and siim_covid.read_test(folder, settings)
            return model.submit(test or siim_covid.loose_test(inputs, settings))
    found = folder and list_test(folder, model.run.ensemble.get("id_column", ""))
    if not found:
        ids, files = find_images(inputs)
        names = [name + file.suffix * model.submits_file_names for name, file in zip(ids, files, strict=True)]
        found = TestImages(pd.DataFrame({"id": names, "path": files}))
    return model.submit(found, metadata)


def _exam_submission(model: Any, folder: Path | None, inputs: Sequence[Path], cascade: dict) -> pd.DataFrame:
    if not model.spec["rules"]:
        raise SettingsError("This run has labels of its own, so there is no competition format. Drop --submission.")
    with scratch_settings("rsna_pe") as settings:
        if test := folder and rsna_pe.read_test(folder, model.spec["exam_labels"], settings):
            return model.submit(test, **cascade)
    scans = [replace(scan, id=scan.id.split("/")[-2:][0]) for scan in find_scans(inputs)]  # <study>/<series>
    if (studies := pd.Index([scan.id for scan in scans])).has_duplicates:
        raise DataError(
            f"A submission needs one series per study, but {first_few(studies[studies.duplicated()])} has more."
        )
    return rsna_pe.submission_table(pd.concat(model.stream(scans, **cascade)), model.spec["exam_labels"])
