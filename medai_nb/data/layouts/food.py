"""Photos with one class each, and the masks that say where their subject is."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from medai_nb.data.dataset import Images
from medai_nb.data.layouts import Layout
from medai_nb.data.layouts.images import read_images
from medai_nb.data.listing import Column, Listing
from medai_nb.data.resize import Resize, squash
from medai_nb.io.images import read_image
from medai_nb.parameters import Settings


def read_dishes(folder: Path, settings: Settings, resize: Resize) -> Images:
    """The labelled photos. Their context has the two column names for a submission."""
    data = read_images(folder, settings, resize, Layout(task="classes", find_label=_class_folders))
    label, *more = data.label_columns
    is_a_heading = not more and not label.startswith("folder")
    columns = [data.parameters["id_column"] or "img_name", label if is_a_heading else "label"]
    return replace(data, context={"submission_columns": columns})


def _class_folders(listing: Listing) -> list[Column]:
    """Dishes have no patients, so folders that are merely numbered are classes too."""
    return listing.columns if len(listing.columns) == 1 and listing.columns[0].is_folder else []


def read_mask(folder: Path, data: Images, row: int) -> np.ndarray:
    """Where an image's subject is: masks/<id>.png, or without a masks folder all but the outer eighth on each side."""
    size = data.side
    if (folder / "masks").is_dir():
        return squash(read_image(folder / "masks" / f"{data.cases['id'].iat[row]}.png"), size)[..., 0] > 127
    return np.pad(np.ones((size - 2 * (size // 8),) * 2, bool), size // 8)
