"""Running a saved run's detectors and study classifiers over files."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.classification.method import Method
from medai_nb.classification.predictor import IMAGES_AT_ONCE, Inputs, LoadedMembers, find_images
from medai_nb.data.pictures import read_frame, squash
from medai_nb.data.radiographs import describe
from medai_nb.detection.detector import Detector, standardise
from medai_nb.detection.members import detect, probe
from medai_nb.inference.features import in_batches
from medai_nb.inference.readings import Reading
from medai_nb.inference.saved import SavedMember, SavedRun
from medai_nb.progress import progress
from medai_nb.threads import thread_map
from medai_nb.training.devices import Device


class Readers:
    """Every member with a weight above zero. Detectors on one frozen backbone run it once."""

    def __init__(self, run: SavedRun, device: Device, method: Method):
        used = [saved for saved in run.members if run.ensemble["weights"].get(saved.name, 1) > 0]
        self.device, self.sizes = device, {saved.spec["frame_size"] for saved in used}
        self.detectors = list(_load([saved for saved in used if "detector" in saved.spec]))
        for _, model in self.detectors:
            device.place(model)
        classifiers = [saved for saved in used if "detector" not in saved.spec]
        self.classifiers = LoadedMembers(classifiers, device, method) if classifiers else None

    def read(self, paths: Sequence[Path], studies: Sequence[str]) -> list[Reading]:
        readings = [Reading(study, []) for study in studies]
        for start in progress(range(0, len(paths), IMAGES_AT_ONCE), "predicting"):
            part = slice(start, start + IMAGES_AT_ONCE)
            frames = {
                size: list(thread_map(partial(read_frame, frame=squash, size=size), paths[part])) for size in self.sizes
            }
            self._detect(frames, readings[part])
            if self.classifiers:
                own = frames[self.classifiers.frame_size]
                for name, rows in self.classifiers.member_probabilities(
                    own, pd.DataFrame(index=range(len(own)))
                ).items():
                    for reading, probabilities in zip(readings[part], rows, strict=True):
                        reading.classes[name] = probabilities
        return readings

    def _detect(self, frames: dict[int, list[np.ndarray]], readings: list[Reading]) -> None:
        encoded: dict[tuple[int, int], np.ndarray] = {}
        for saved, model in self.detectors:
            spec = saved.spec
            if (source := (id(model.backbone), spec["image_size"])) not in encoded:
                pixels = np.stack([standardise(frame, spec["image_size"]) for frame in frames[spec["frame_size"]]])
                encoded[source] = in_batches(model.encode, pixels, self.device)
            found = detect(model, spec, encoded[source], np.arange(len(readings)), self.device)
            for reading, (_, boxes) in zip(readings, found, strict=True):
                reading.boxes.append((saved.name, boxes))


def list_radiographs(inputs: Inputs) -> pd.DataFrame:
    """id, path, width, height and study. A file that names no study is one by itself."""
    ids, paths = find_images(inputs)
    images = describe(paths).assign(id=ids, path=paths)
    one_patient = images.groupby("study")["patient"].transform("nunique") == 1  # else it is a placeholder
    return images.assign(study=images["study"].where((images["study"] != "") & one_patient, images["id"]))


def _load(members: Sequence[SavedMember]) -> Iterator[tuple[SavedMember, Detector]]:
    backbones: dict[str, Any] = {}
    for saved in members:
        model = saved.load(partial(Detector, backbone=backbones.get(saved.shared)), probe)
        if saved.shared:
            backbones[saved.shared] = model.backbone
        yield saved, model
