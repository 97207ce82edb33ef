"""Running a saved run's detectors and study classifiers over files."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.classification.method import Method
from medai_nb.classification.predictor import LoadedMembers, over_frames
from medai_nb.data.frames import read_frame, squash
from medai_nb.data.radiographs import describe
from medai_nb.data.sources import Inputs, find_images
from medai_nb.detection.detector import Detector, standardise
from medai_nb.detection.members import detect, probe
from medai_nb.inference.features import in_batches
from medai_nb.inference.readings import Reading
from medai_nb.inference.saved import SavedRun, load_members
from medai_nb.training.devices import Device

Frames = dict[int, np.ndarray]  # one image at each size that a member was cached at


class Readers:
    """Every member with a weight above zero. Detectors on one frozen backbone run it once."""

    def __init__(self, run: SavedRun, device: Device, method: Method):
        used = [saved for saved in run.members if run.ensemble["weights"].get(saved.name, 1) > 0]
        self.device, self.sizes = device, {saved.spec["frame_size"] for saved in used}
        detectors = [saved for saved in used if "detector" in saved.spec]
        self.detectors = list(zip(detectors, load_members(detectors, Detector, probe, device), strict=True))
        classifiers = [saved for saved in used if "detector" not in saved.spec]
        self.classifiers = LoadedMembers(classifiers, device, method) if classifiers else None

    def read(self, images: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, list[Reading]]]:
        """Runs of rows and their readings, in order. Each run ends as soon as it holds only whole studies."""
        studies, places = list(images["study"]), pd.Series(range(len(images)))
        whole_at = places.groupby(studies).transform("max").cummax().to_numpy() == places.to_numpy()
        parts = over_frames(lambda frames, rows: self._read(frames, studies[rows]), self._frames, list(images["path"]))
        waiting: list[Reading] = []
        for place, reading in enumerate(chain.from_iterable(parts)):
            waiting.append(reading)
            if whole_at[place] and (len(waiting) >= 32 or place + 1 == len(images)):
                yield images.iloc[place + 1 - len(waiting) : place + 1], waiting
                waiting = []

    def _frames(self, path: Path) -> Frames:
        return {size: read_frame(path, squash, size) for size in self.sizes}

    def _read(self, frames: list[Frames], studies: list[str]) -> list[Reading]:
        readings = [Reading(study, []) for study in studies]
        encoded: dict[tuple[int, int], np.ndarray] = {}
        for saved, model in self.detectors:
            spec = saved.spec
            if (source := (id(model.backbone), spec["image_size"])) not in encoded:
                pixels = np.stack([standardise(frame[spec["frame_size"]], spec["image_size"]) for frame in frames])
                encoded[source] = in_batches(model.encode, pixels, self.device)
            found = detect(model, spec, encoded[source], np.arange(len(readings)), self.device)
            for reading, (_, boxes) in zip(readings, found, strict=True):
                reading.boxes.append((saved.name, boxes))
        if self.classifiers:
            own, no_metadata = [frame[self.classifiers.frame_size] for frame in frames], pd.DataFrame(index=studies)
            for name, rows in self.classifiers.member_probabilities(own, no_metadata).items():
                for reading, probabilities in zip(readings, rows, strict=True):
                    reading.classes[name] = probabilities
        return readings


def list_radiographs(inputs: Inputs) -> pd.DataFrame:
    """id, path, width, height and study. A file that names no study is one by itself."""
    ids, paths = find_images(inputs)
    images = describe(paths).assign(id=ids, path=paths)
    one_patient = images.groupby("study")["patient"].transform("nunique") == 1  # else it is a placeholder
    return images.assign(study=images["study"].where((images["study"] != "") & one_patient, images["id"]))
