"""Predicting with a saved run of image classifiers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import pandas as pd

from medai_nb import team
from medai_nb.classification.decisions import Decisions
from medai_nb.classification.ensemble import blend
from medai_nb.classification.method import Method
from medai_nb.data.frames import read_frame
from medai_nb.data.inputs import without_extension
from medai_nb.data.layouts import ID_COLUMNS
from medai_nb.data.metadata import plain
from medai_nb.data.sources import Inputs, find_images
from medai_nb.errors import DataError, first_few
from medai_nb.inference.saved import SavedMember, SavedRun, load_members
from medai_nb.progress import progress
from medai_nb.threads import thread_map

if TYPE_CHECKING:
    from medai_nb.data.layouts.unlabelled import TestImages
    from medai_nb.training.devices import Device

IMAGES_AT_ONCE = 32

Result = TypeVar("Result")
Frames = Sequence[np.ndarray] | np.ndarray
Explainable = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray], list[str]]


def over_frames(
    work: Callable[[list[Any], slice], Result], read: Callable[[Path], Any], files: Sequence[Path]
) -> Iterator[Result]:
    """`work(frames, rows)` for a few files at a time, in order, with memory flat and the processes sharing them."""
    parts = [slice(start, start + IMAGES_AT_ONCE) for start in range(0, len(files), IMAGES_AT_ONCE)]
    frames = thread_map(read, (file for rows in team.own(parts) for file in files[rows]))
    results = (work(list(islice(frames, len(files[rows]))), rows) for rows in team.own(parts))
    yield from progress(team.merged(results, len(parts)), "predicting", len(parts))


class LoadedMembers:
    """Saved classifiers, ready to run. Members and folds that have one frozen backbone run it once."""

    def __init__(self, members: Sequence[SavedMember], device: "Device", method: Method):
        self.device, self.method = device, method
        self.classes: list[str] = members[0].spec["classes"]
        self.frame_size: int = members[0].spec["frame_size"]
        models = load_members(members, method.build, method.probe, device)
        self.models = [(saved.name, saved.spec, model) for saved, model in zip(members, models, strict=True)]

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
                prepared[look] = np.stack(list(map(self.method.preparation(spec), frames)))
            source = id(model.backbone), look, spec["views"]
            if source not in features:
                features[source] = self.method.features(model, spec, prepared[look], self.device)
            probabilities = self.method.probabilities(model, spec, features[source], table, self.device)
            by_name.setdefault(name, []).append(probabilities)
            novelties.append(self.method.novelty(model, features[source], self.device))
        return {name: np.mean(folds, axis=0) for name, folds in by_name.items()}, np.mean(novelties, axis=0)


class ImagePredictor(LoadedMembers):
    """A run's members of non-zero weight. A notebook's subclass names its `method` and its `decisions`."""

    decisions: ClassVar[Decisions]
    label_columns: Sequence[str] = ()  # where `medai evaluate` looks first
    submits_file_names = True  # where no table gives the ids: whether they keep their extensions
    spellings: ClassVar[Mapping[str, str]] = {}  # other words for its classes, with spaces between them

    def __init__(self, run: SavedRun, device: "Device"):
        self.run, weights = run, run.ensemble["weights"]
        super().__init__([saved for saved in run.members if weights.get(saved.name, 1) > 0], device, self.method)

    def predict(self, inputs: Inputs, metadata: pd.DataFrame | None = None) -> pd.DataFrame:
        """id, prediction and probabilities for files, folders, PIL images or RGB arrays, in input order.

        `metadata` has a row per image: matched by name if it has an id column, and else in the images' order.
        """
        return pd.concat(self.stream(inputs, metadata), ignore_index=True)

    def stream(self, inputs: Inputs, metadata: pd.DataFrame | None = None) -> Iterator[pd.DataFrame]:
        """The rows of `predict`, a few at a time."""
        ids, files = find_images(inputs)
        table = self.clean_metadata(self._in_order(metadata, ids))

        def rows_for(frames: Frames, rows: slice) -> pd.DataFrame:
            return self.run.marked(pd.DataFrame({"id": ids[rows]}).join(self.predict_frames(frames, table.iloc[rows])))

        return over_frames(rows_for, self.read_frame, files)

    def submit(self, test: "TestImages", metadata: pd.DataFrame | None = None) -> pd.DataFrame:
        if metadata is None and test.metadata is not None:
            metadata = test.metadata.drop(columns=self.run.ensemble.get("id_column", ""), errors="ignore")
        return self.as_submission(
            self.predict(dict(zip(test.images["id"], test.images["path"], strict=True)), metadata)
        )

    def for_explaining(self, path: str | Path, metadata: pd.DataFrame | None = None) -> Explainable:
        row = self.clean_metadata(self._in_order(metadata, find_images(path)[0]))
        return self.explainable(path, self.run.ensemble["weights"], row)

    def as_submission(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """For subclasses whose competition has a format of its own."""
        return predictions

    def clean_metadata(self, table: pd.DataFrame) -> pd.DataFrame:
        """For subclasses whose models read metadata."""
        return table

    def predict_frames(self, frames: Frames, table: pd.DataFrame) -> pd.DataFrame:
        return self.decisions.conclude(self.member_probabilities(frames, table), self.run.ensemble)

    def _in_order(self, metadata: pd.DataFrame | None, ids: list[str]) -> pd.DataFrame:
        if metadata is None:
            return pd.DataFrame(index=range(len(ids)))
        headings = {plain(name): name for name in metadata}
        names = map(plain, filter(None, (self.run.ensemble.get("id_column"), *ID_COLUMNS)))
        if (column := next((headings[name] for name in names if name in headings), None)) is None:
            if len(metadata) != len(ids):
                raise DataError(f"There are {len(ids)} images but {len(metadata)} rows of metadata.")
            return metadata
        known = pd.Index([without_extension(str(name).strip().replace("\\", "/")) for name in metadata[column]])
        short = pd.Index([name.rpartition("/")[2] for name in known])
        if not known.isin(ids).any() and short.is_unique:  # the table has folders that the ids lack
            known = short
        wanted = [name if name in known else without_extension(Path(name).name) for name in ids]
        if faults := [name for name in wanted if name not in known] + list(known[known.duplicated()]):
            raise DataError(f"Column {column!r} of the metadata needs exactly one row for {first_few(faults)}.")
        return metadata.iloc[known.get_indexer(wanted)]
