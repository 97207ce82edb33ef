"""Small DataLoaders, on which a notebook's reader trains one network by hand, with fastai's stock Learner."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import Tensor

from medai_nb.data.dataset import Images
from medai_nb.data.exams import Exams
from medai_nb.data.resize import squash
from medai_nb.io.images import showable
from medai_nb.models.classifiers import channels_first
from medai_nb.report import box_report, exam_report
from medai_nb.training.loaders import Batch, BatchLoader
from medai_nb.training.quiet_fastai import DataLoaders

if TYPE_CHECKING:
    from medai_nb.report.figures import Picture

SIDE = 96
MOST_IMAGES, MOST_SLICES = 500, 2000  # so that it is quick on any data set

Augment = Callable[..., Batch]  # from the parts of a training batch to the changed batch
Draw = Callable[..., "Picture"]  # from the rows of a batch, and its parts


def image_loaders(data: Images, *columns: np.ndarray, augment: Augment, side: int = SIDE) -> DataLoaders:
    """A batch is images (b, 3, side, side) from 0 to 255, then its rows of each column. The last is the target."""

    def draw(rows: np.ndarray, images: Tensor, *rest: Tensor) -> "Picture":
        shown = list(images.permute(0, 2, 3, 1).clamp(0, 255).byte().numpy())
        boxes = list(rest[-1].numpy()) if "boxes" in data.cases else []
        return box_report.show_boxes(shown, list(data.names[rows]), boxes)

    parts = _split(data.cases["group"].to_numpy(), MOST_IMAGES)
    loaders = _loaders(parts, lambda row: squash(data.images.row(row), side), columns, data.cases["path"], draw)
    loaders.train.after_batch = lambda batch: augment(channels_first(batch[0]), *batch[1:])
    loaders.valid.after_batch = lambda batch: (channels_first(batch[0]), *batch[1:])
    return loaders


def slice_loaders(data: Exams, targets: np.ndarray, augment: Augment, side: int = SIDE) -> DataLoaders:
    """A batch is slices (b, 1, side, side) in Hounsfield units, and their rows of `targets`."""

    def draw(rows: np.ndarray, hu: Tensor, targets: Tensor) -> "Picture":
        return exam_report.show_ct(data, hu.numpy(), ["POSITIVE" if own[0] else "clear" for own in targets])

    parts = _split(data.cases["group"].to_numpy()[data.slices["exam"]], MOST_SLICES)
    loaders = _loaders(parts, lambda row: data.read(row, side), [targets], data.slices["path"], draw)
    loaders.train.after_batch = lambda batch: augment(*batch)
    return loaders


def _split(groups: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `most` random rows. Those of every fifth patient are for validation."""
    rows = np.random.default_rng(0).permutation(len(groups))[:most]
    is_valid = pd.factorize(groups[rows])[0] % 5 == 0
    return rows[~is_valid], rows[is_valid]


def _loaders(
    parts: Sequence[np.ndarray],
    read: Callable[[int], np.ndarray],
    columns: Sequence[np.ndarray],
    paths: pd.Series,
    draw: Draw,
) -> DataLoaders:
    pixels = {row: read(row) for rows in parts for row in rows}

    def load(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        return np.stack([pixels[row] for row in rows]), *(column[rows] for column in columns)

    train, valid = (_ShownLoader(rows, load, bs=16, paths=paths, draw=draw) for rows in parts)
    train.shuffle = True
    loaders = DataLoaders(train, valid, device="cpu")
    loaders.n_inp = len(columns)
    return loaders


class _ShownLoader(BatchLoader):
    def __init__(self, *arguments: Any, paths: pd.Series, draw: Draw, **options: Any):
        super().__init__(*arguments, **options)
        self.paths, self.draw = paths, draw

    def show_batch(self, max_n: int = 8) -> "Picture":
        """The start of the next batch, as the network will see it."""
        batch = self.one_batch()
        rows = self.dataset[self.get_idxs()[: len(batch[0])]]
        places = showable(self.paths.iloc[rows].reset_index(drop=True), max_n)
        return self.draw(rows[places], *(part[places] for part in batch))
