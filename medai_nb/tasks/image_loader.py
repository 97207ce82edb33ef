"""A loader whose batches fastai can show, in a notebook or in TensorBoard."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from medai_nb.data.dataset import Images, label_names
from medai_nb.io.images import showable
from medai_nb.report.plots import show_images
from medai_nb.training.loaders import Batch, BatchLoader, LoadBatch


class ImageLoader(BatchLoader):
    """It shows the cached images of a batch, also when the batch holds only their features."""

    def __init__(self, rows: np.ndarray, load: LoadBatch, data: Images, **options: Any):
        super().__init__(rows, load, **options)
        self.data, self.vocab = data, data.classes

    def show_batch(self, max_n: int = 9) -> None:
        """The first batch, as augmented."""
        pixels = self.one_batch()[0]
        places, images, labels = self._first_batch(len(pixels), max_n)
        _display(pixels[places].permute(0, 2, 3, 1).byte().cpu() if pixels.ndim == 4 else images, labels)

    def show_results(self, batch: Batch, answers: Any, max_n: int = 9, show: bool = True) -> Any:
        """For the first batch. Without `show` it returns what fastai's TensorBoard callback draws."""
        from fastai.data.transforms import Category
        from fastai.torch_core import TensorCategory, TensorImage
        from fastcore.foundation import L

        places, images, labels = self._first_batch(len(answers), max_n)
        given = label_names(answers.cpu().numpy()[places], self.data.classes)
        if show:
            return _display(images, [f"labelled {a}\ngiven {b}" for a, b in zip(labels, given, strict=True)])
        samples = L((TensorImage(image), Category(label)) for image, label in zip(images, labels, strict=True))
        return TensorImage(torch.empty(0)), TensorCategory(0), samples, L((Category(name),) for name in given)

    def _first_batch(self, size: int, most: int) -> tuple[list[int], Any, list[str]]:
        """The places in it of the images that may be shown, those images, and their labels."""
        rows = self.dataset[self.get_idxs()[:size]]
        places = showable(self.data.cases["path"].iloc[rows].reset_index(drop=True), most)
        return places, self.data.images[rows[places]] if places else [], list(self.data.names[rows[places]])


def _display(images: Any, titles: Sequence[str]) -> None:
    from IPython.display import display

    display(show_images(images, titles))
