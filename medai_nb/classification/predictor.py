"""Predicting with a saved run of image classifiers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medai_nb.classification.method import Method
from medai_nb.data.images import list_images
from medai_nb.data.inputs import IMAGE_SUFFIXES
from medai_nb.data.pictures import read_frame
from medai_nb.errors import DataError
from medai_nb.inference.saved import SavedMember, SavedRun, Spec
from medai_nb.progress import progress
from medai_nb.threads import thread_map

if TYPE_CHECKING:
    from medai_nb.classification.networks import Classifier
    from medai_nb.training.devices import Device

IMAGES_AT_ONCE = 32

Inputs = str | Path | Iterable[str | Path]
# From each member's probabilities and ensemble.json to the columns that users see.
Conclude = Callable[[Mapping[str, np.ndarray], Mapping[str, Any]], pd.DataFrame]


class ImagePredictor:
    """Each member is averaged over its folds. Members and folds with one frozen backbone run it once."""

    def __init__(self, run: SavedRun, device: "Device", method: Method, conclude: Conclude):
        self.run, self.device, self.method, self.conclude = run, device, method, conclude
        weights = run.ensemble.get("weights", {})
        used = [saved for saved in run.members if weights.get(saved.name, 1) > 0]
        self.classes: list[str] = used[0].spec["classes"]
        self.frame_size: int = used[0].spec["frame_size"]
        self.models: list[tuple[str, Spec, Classifier]] = []
        self._load(used)

    def predict(self, inputs: Inputs, metadata: pd.DataFrame | None = None) -> pd.DataFrame:
        """id, prediction and probabilities for files and folders, in input order. `metadata` has a row per image."""
        ids, files = find_images(inputs)
        table = pd.DataFrame(index=range(len(files))) if metadata is None else metadata
        if len(table) != len(files):
            raise DataError(f"There are {len(files)} images but {len(table)} rows of metadata.")
        frames = iter(thread_map(lambda file: read_frame(file, self.method.frame, self.frame_size), files))
        parts = [
            self.predict_frames(list(islice(frames, IMAGES_AT_ONCE)), table.iloc[start : start + IMAGES_AT_ONCE])
            for start in progress(range(0, len(files), IMAGES_AT_ONCE), "predicting")
        ]
        return self.run.marked(pd.DataFrame({"id": ids}).join(pd.concat(parts, ignore_index=True)))

    def predict_frames(self, frames: Sequence[np.ndarray], table: pd.DataFrame) -> pd.DataFrame:
        return self.conclude(self.member_probabilities(frames, table), self.run.ensemble)

    def member_probabilities(self, frames: Sequence[np.ndarray], table: pd.DataFrame) -> dict[str, np.ndarray]:
        prepared: dict[tuple[str, int], np.ndarray] = {}
        features: dict[tuple[Any, ...], np.ndarray] = {}
        by_name: dict[str, list[np.ndarray]] = {}
        for name, spec, model in self.models:
            look = spec["preprocess"], spec["image_size"]
            if look not in prepared:
                prepared[look] = np.stack(list(thread_map(self.method.preparation(spec), frames)))
            source = id(model.backbone), look, spec["views"]
            if source not in features:
                features[source] = self.method.features(model, spec, prepared[look], self.device)
            probabilities = self.method.probabilities(model, spec, features[source], table, self.device)
            by_name.setdefault(name, []).append(probabilities)
        return {name: np.mean(folds, axis=0) for name, folds in by_name.items()}

    def _load(self, members: Sequence[SavedMember]) -> None:
        backbones: dict[str, Any] = {}
        for saved in members:
            backbone = backbones.get(saved.shared)
            # The folds of a member ran the same code, so one probe speaks for them all.
            probe = None if any(name == saved.name for name, _, _ in self.models) else self.method.probe
            model = saved.load(lambda spec, backbone=backbone: self.method.build(spec, backbone), probe)  # type: ignore[misc]
            if saved.shared:
                backbones[saved.shared] = model.backbone
            self.models.append((saved.name, saved.spec, model))
        for _, _, model in self.models:
            self.device.place(model)


def find_images(inputs: Inputs) -> tuple[list[str], list[Path]]:
    """Ids and files. An id is the file's name or, below a folder, its path from there, without the extension."""
    named: list[tuple[Path, Path]] = []
    for path in (Path(item).expanduser() for item in ([inputs] if isinstance(inputs, str | Path) else inputs)):
        named += (
            [(file.relative_to(path), file) for file in list_images(path)]
            if path.is_dir()
            else [(Path(path.name), path)]
        )
    if not named:
        raise DataError(f"No images were found in {inputs}.")
    files = [file for _, file in named]
    ids = [(name.with_suffix("") if name.suffix.lower() in IMAGE_SUFFIXES else name).as_posix() for name, _ in named]
    clashing = pd.Series(files).groupby(ids).transform("nunique") > 1
    return [str(file) if clash else name for name, file, clash in zip(ids, files, clashing, strict=True)], files
