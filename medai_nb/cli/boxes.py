"""`medai fuse` and `medai pseudo-label`: the COVID notebook's two file-level steps."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from medai_nb import siim_covid
from medai_nb.cli.outputs import TABLES, is_fused, is_pseudo_labels, protect
from medai_nb.csv_files import write_table
from medai_nb.errors import DataError, SettingsError, first_few
from medai_nb.evaluation.verdicts import MemberOutputs
from medai_nb.io import box_files
from medai_nb.io.box_files import NO_BOXES, PredictionFile, is_coco, read_predictions
from medai_nb.io.boxes import OPACITY, format_predictions


def fuse_files(
    paths: Sequence[Path],
    output: Path,
    weights: Sequence[float] | None,
    study_paths: Sequence[Path] | None,
    study_weights: Sequence[float] | None,
    studies: Path | None,
    iou: float,
    skip: float,
) -> str:
    """Fuse each class's boxes. With study predictions and each image's study, do the whole post-processing."""
    protect(output, (*TABLES, ".json"), is_fused, [*paths, *(study_paths or ()), studies])
    files, image_weights = [read_predictions(path) for path in paths], _weights(weights, len(paths), "--weights")
    ids, classes = box_files.all_images(files), _classes(files)
    if study_paths and not studies:
        raise SettingsError("--study needs --studies, which gives each image's study.")
    study_files = [read_predictions(path) for path in study_paths] if study_paths else files
    if empty := [file.path for file in study_files if study_paths and not file.studies]:
        raise DataError(f"{first_few(empty)} has no row whose id ends in _study.")
    shares = _weights(study_weights or (None if study_paths else weights), len(study_files), "--study-weights")
    opinions = _study_opinions(study_files, shares)
    by_study = {
        study: mean for study, own in opinions.items() if (mean := siim_covid.weighted_mean(own, shares)) is not None
    }

    if studies:
        label, study_of = _only(classes), _studies_of(ids, studies, opinions)
        outputs = [MemberOutputs(study_of[name], _boxes(files, name), opinions[study_of[name]]) for name in ids]
        verdicts = dict(
            zip(ids, siim_covid.post_process(outputs, image_weights, shares, iou=iou, skip=skip), strict=True)
        )
        images = {name: {label: verdict.boxes} for name, verdict in verdicts.items()}
        none = {name: verdict.none for name, verdict in verdicts.items()}
        by_study |= {study_of[name]: one.classes for name, one in verdicts.items() if one.classes is not None}
    else:
        fuse = partial(siim_covid.fuse, weights=image_weights, iou=iou, skip=skip)
        images = {
            name: {label: fuse(_boxes(files, name, label if len(classes) > 1 else None)) for label in classes}
            for name in ids
        }
        none = {
            name: siim_covid.none_probability(np.concatenate(list(own.values()))[:, 4]) for name, own in images.items()
        }

    if is_coco(output):
        box_files.write_coco(output, images, files)
    else:
        text = {name: _as_text(found) for name, found in images.items()}
        write_table(output, [box_files.submission_table(text, none, by_study)], exact=True)
    unblended = " Give --studies to blend the boxes with the study predictions." if opinions and not studies else ""
    return f"Wrote {output}: {len(ids)} images from {len(files)} files.{unblended}"


def label_files(
    paths: Sequence[Path],
    output: Path,
    weights: Sequence[float] | None,
    floors: Sequence[float] | None,
    none: float,
    opacity: float,
    iou: float,
    skip: float,
) -> str:
    """Fuse the boxes and turn them into a table like train_image_level.csv."""
    protect(output, TABLES, is_pseudo_labels, paths)
    files, image_weights = [read_predictions(path) for path in paths], _weights(weights, len(paths), "--weights")
    ids = box_files.all_images(files)
    _only(_classes(files))
    outputs = [MemberOutputs(name, _boxes(files, name)) for name in ids]
    floor_of = _per_file(floors, len(files), "--floors") if floors else {}
    verdicts = siim_covid.post_process(outputs, image_weights, floors=floor_of, iou=iou, skip=skip)
    labels = {ids[place]: boxes for place, boxes in siim_covid.pseudo_labels_of(verdicts, none, opacity).items()}
    write_table(output, [box_files.label_table(labels)], exact=True)
    boxed = sum(len(boxes) > 0 for boxes in labels.values())
    clear, unsure = len(labels) - boxed, len(ids) - len(labels)
    return f"Wrote {output}: {boxed} images with boxes, {clear} without, {unsure} left out as unsure."


def _per_file(numbers: Sequence[float], count: int, option: str) -> dict[str, float]:
    """A file's place in the list is its name as a member."""
    if len(numbers) != count:
        raise SettingsError(f"{option} needs one number for each of the {count} files, but has {len(numbers)}.")
    return {str(place): number for place, number in enumerate(numbers)}


def _weights(weights: Sequence[float] | None, count: int, option: str) -> dict[str, float]:
    if weights and not any(weights):
        raise SettingsError(f"{option} needs a number above 0.")
    return _per_file(weights or [1] * count, count, option)


def _classes(files: Sequence[PredictionFile]) -> list[str]:
    """Files with a single class each are about the same one, whatever they call it."""
    if not any(file.images for file in files):
        raise DataError(f"There is no prediction for an image in {first_few(file.path for file in files)}.")
    names = sorted({name for file in files for name in file.classes}) or [OPACITY]
    mixed = len({is_coco(file.path) for file in files}) > 1
    return names[-1:] if mixed and all(len(file.classes) <= 1 for file in files) else names


def _only(classes: Sequence[str]) -> str:
    if len(classes) > 1:
        raise DataError(f"This step is for one class of box, but the files have {first_few(classes)}.")
    return classes[0]


def _boxes(files: Sequence[PredictionFile], image: str, label: str | None = None) -> list[tuple[str, np.ndarray]]:
    """Each file's boxes of that class, or of its only class."""
    found = [file.images.get(image, {}) for file in files]
    picked = [next(iter(own.values()), NO_BOXES) if label is None else own.get(label, NO_BOXES) for own in found]
    return [(str(place), boxes) for place, boxes in enumerate(picked)]


def _as_text(found: dict[str, np.ndarray]) -> str:
    """A lone class that COCO only numbered is the competition's."""
    names = [OPACITY if len(found) == 1 and label.isdecimal() else label for label in found]
    return " ".join(filter(None, map(format_predictions, found.values(), names)))


def _study_opinions(files: Sequence[PredictionFile], weights: dict[str, float]) -> dict[str, dict[str, np.ndarray]]:
    having = {str(place): file for place, file in enumerate(files) if file.studies and weights[str(place)]}
    names = list(dict.fromkeys(name for file in having.values() for name in file.studies))
    for file in having.values():
        if missing := [name for name in names if name not in file.studies]:
            raise DataError(f"{file.path} has no row for the study {first_few(missing)}.")
    return {name: {place: file.studies[name] for place, file in having.items()} for name in names}


def _studies_of(ids: Sequence[str], source: Path, opinions: dict[str, dict[str, np.ndarray]]) -> dict[str, str]:
    from medai_nb.data.layouts.siim_covid import image_name, read_studies

    listed = read_studies(source)
    study_of = {name: listed.get(image_name(name), "") for name in ids}
    if missing := [name for name, study in study_of.items() if study not in opinions]:
        raise DataError(f"{source} gives no study that has a prediction for the image {first_few(missing)}.")
    return study_of
