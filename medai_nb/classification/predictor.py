"""Predicting with a saved run of image classifiers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medai_nb.classification.ensemble import blend
from medai_nb.classification.method import Method
from medai_nb.data.images import list_images
from medai_nb.data.inputs import Upload, without_extension
from medai_nb.data.pictures import read_frame
from medai_nb.errors import DataError, first_few
from medai_nb.inference.saved import SavedMember, SavedRun, Spec
from medai_nb.progress import progress
from medai_nb.threads import thread_map

if TYPE_CHECKING:
    from medai_nb.classification.networks import Classifier
    from medai_nb.training.devices import Device

IMAGES_AT_ONCE = 32
ID_COLUMNS = ("id", "image", "image_id", "image_name", "img_id")

Frames = Sequence[np.ndarray] | np.ndarray
Inputs = str | Path | Iterable[str | Path]
Explainable = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray], list[str]]
# From each member's probabilities and ensemble.json to the columns that users see.
Conclude = Callable[[Mapping[str, np.ndarray], Mapping[str, Any]], pd.DataFrame]


class LoadedMembers:
    """Saved classifiers, ready to run. Members and folds that have one frozen backbone run it once."""

    def __init__(self, members: Sequence[SavedMember], device: "Device", method: Method):
        self.device, self.method = device, method
        self.classes: list[str] = members[0].spec["classes"]
        self.frame_size: int = members[0].spec["frame_size"]
        self.models: list[tuple[str, Spec, Classifier]] = []
        backbones: dict[str, Any] = {}
        for saved in members:
            # The folds of a member ran the same code, so one probe speaks for them all.
            probe = None if any(name == saved.name for name, _, _ in self.models) else method.probe
            model = saved.load(partial(method.build, backbone=backbones.get(saved.shared)), probe)
            if saved.shared:
                backbones[saved.shared] = model.backbone
            self.models.append((saved.name, saved.spec, model))
        for _, _, model in self.models:
            device.place(model)

    def read_frame(self, path: str | Path) -> np.ndarray:
        return read_frame(path, self.method.frame, self.frame_size)

    def member_probabilities(self, frames: Frames, table: pd.DataFrame) -> dict[str, np.ndarray]:
        """Each member's probabilities, averaged over its folds. `table` has a row of metadata per frame."""
        return self.examine(frames, table)[0]

    def explainable(self, path: str | Path, weights: Mapping[str, float], row: pd.DataFrame) -> Explainable:
        """The image as the members see it, their blend as a function of altered copies of it, and the classes."""

        def predict(frames: np.ndarray) -> np.ndarray:
            return blend(self.member_probabilities(frames, row.iloc[[0] * len(frames)]), weights)

        return self.read_frame(path), predict, self.classes

    def examine(self, frames: Frames, table: pd.DataFrame) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """`member_probabilities`, and the members' mean novelty of each frame."""
        prepared: dict[tuple[str, int], np.ndarray] = {}
        features: dict[tuple[Any, ...], np.ndarray] = {}
        by_name: dict[str, list[np.ndarray]] = {}
        novelties = []
        for name, spec, model in self.models:
            look = spec["preprocess"], spec["image_size"]
            if look not in prepared:
                prepared[look] = np.stack(list(thread_map(self.method.preparation(spec), frames)))
            source = id(model.backbone), look, spec["views"]
            if source not in features:
                features[source] = self.method.features(model, spec, prepared[look], self.device)
            probabilities = self.method.probabilities(model, spec, features[source], table, self.device)
            by_name.setdefault(name, []).append(probabilities)
            novelties.append(self.method.novelty(model, features[source], self.device))
        return {name: np.mean(folds, axis=0) for name, folds in by_name.items()}, np.mean(novelties, axis=0)


class ImagePredictor(LoadedMembers):
    """A run's members of non-zero weight, and the notebook's way to draw a conclusion from them."""

    def __init__(self, run: SavedRun, device: "Device", method: Method, conclude: Conclude):
        self.run, self.conclude = run, conclude
        weights = run.ensemble.get("weights", {})
        super().__init__([saved for saved in run.members if weights.get(saved.name, 1) > 0], device, method)

    def predict(self, inputs: Inputs, metadata: pd.DataFrame | None = None) -> pd.DataFrame:
        """id, prediction and probabilities for files and folders, in input order.

        `metadata` has a row per image: matched by name if it has an id column, and else in the images' order.
        """
        ids, files = find_images(inputs)
        table = self.clean_metadata(_in_order(metadata, ids))
        frames = thread_map(self.read_frame, files)
        parts = [
            self.predict_frames(list(islice(frames, IMAGES_AT_ONCE)), table.iloc[start : start + IMAGES_AT_ONCE])
            for start in progress(range(0, len(files), IMAGES_AT_ONCE), "predicting")
        ]
        return self.run.marked(pd.DataFrame({"id": ids}).join(pd.concat(parts, ignore_index=True)))

    def for_explaining(self, path: str | Path, metadata: pd.DataFrame | None = None) -> Explainable:
        row = self.clean_metadata(_in_order(metadata, find_images(path)[0]))
        return self.explainable(path, self.run.ensemble["weights"], row)

    def clean_metadata(self, table: pd.DataFrame) -> pd.DataFrame:
        """For subclasses whose models read metadata."""
        return table

    def predict_frames(self, frames: Frames, table: pd.DataFrame) -> pd.DataFrame:
        return self.conclude(self.member_probabilities(frames, table), self.run.ensemble)


def _in_order(metadata: pd.DataFrame | None, ids: list[str]) -> pd.DataFrame:
    if metadata is None:
        return pd.DataFrame(index=range(len(ids)))
    column = next((name for name in metadata if str(name).strip().lower() in ID_COLUMNS), None)
    if column is None:
        if len(metadata) != len(ids):
            raise DataError(f"There are {len(ids)} images but {len(metadata)} rows of metadata.")
        return metadata
    known = pd.Index([without_extension(str(name).strip()) for name in metadata[column]])
    wanted = [name if name in known else without_extension(Path(name).name) for name in ids]
    if faults := [name for name in wanted if name not in known] + list(known[known.duplicated()]):
        raise DataError(f"Column {column!r} of the metadata needs exactly one row for {first_few(faults)}.")
    return metadata.iloc[known.get_indexer(wanted)]


def find_images(inputs: Inputs) -> tuple[list[str], list[Path]]:
    """Ids and files. An id is the file's name or, below a folder, its path from there, without the extension."""
    if isinstance(inputs, Upload):
        return ["upload"], [inputs]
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
    ids = [without_extension(name.as_posix()) for name, _ in named]
    clashing = pd.Series(files).groupby(ids).transform("nunique") > 1
    return [str(file) if clash else name for name, file, clash in zip(ids, files, clashing, strict=True)], files
