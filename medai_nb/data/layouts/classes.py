"""Photos with one class each: a folder per class, or a table of file names and labels."""

from pathlib import Path

import numpy as np

from medai_nb.data.frames import Frame, squash
from medai_nb.data.images import read_image
from medai_nb.data.layouts.labelled import list_labelled
from medai_nb.data.pictures import Pictures, assemble_pictures
from medai_nb.parameters import Settings


def read_classes(folder: Path, settings: Settings, frame: Frame) -> tuple[Pictures, tuple[str, str]]:
    """The labelled photos, and the two column names for a submission."""
    listing = list_labelled(folder, settings)
    labels = listing.read_labels("classes")
    rows, label_column = listing.rows.assign(label=labels.truth), listing.labels[0][1]
    data = assemble_pictures(rows, labels.classes, frame, settings.frame_size, settings.machine, notes=listing.choices)
    return data, (listing.id_column, label_column if len(listing.labels) == 1 else "label")


def read_mask(folder: Path, data: Pictures, row: int) -> np.ndarray:
    """Where a frame's subject is: masks/<id>.png, or without a masks folder all but the outer eighth on each side."""
    size = data.frames[[row]].shape[1]
    if (folder / "masks").is_dir():
        return squash(read_image(folder / "masks" / f"{data.cases['id'].iat[row]}.png"), size)[..., 0] > 127
    return np.pad(np.ones((size - 2 * (size // 8),) * 2, bool), size // 8)
