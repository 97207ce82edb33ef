"""Cartoon blood smears, with a box round each white cell and platelet, in COCO's format."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from medai_nb.demo import save_image, smooth_noise
from medai_nb.files import write_json

WIDTH, HEIGHT = 160, 128
CELLS = {"white cell": ((150, 90, 190), 16, 24), "platelet": ((70, 40, 130), 8, 12)}  # colour, and range of the radius


def paint_smear(rng: np.random.Generator) -> tuple[np.ndarray, list[tuple[int, list[int]]]]:
    """The image, and each cell's category and box. The red cells are only background."""
    image, boxes = np.full((HEIGHT, WIDTH, 3), (240, 225, 220), np.uint8), []
    for centre in rng.integers((WIDTH, HEIGHT), size=(14, 2)).tolist():
        cv2.circle(image, centre, 11, (225, 160, 160), -1, cv2.LINE_AA)
    for quarter in rng.permutation(4)[: rng.integers(4)]:
        colour, least, most = list(CELLS.values())[kind := int(rng.integers(len(CELLS)))]
        radii, room = rng.integers(least, most, 2), np.array([WIDTH, HEIGHT]) // 2
        centre = room * divmod(quarter, 2) + rng.integers(radii, room - radii)
        cv2.ellipse(image, centre.tolist(), radii.tolist(), 0, 0, 360, colour, -1, cv2.LINE_AA)
        boxes.append((kind + 1, [*(centre - radii).tolist(), *(2 * radii).tolist()]))
    return (image + 8 * smooth_noise(rng, 8, WIDTH)[:HEIGHT, :, None]).clip(0, 255).astype(np.uint8), boxes


def write_demo(folder: Path, n_train: int = 200, n_test: int = 6, seed: int = 0) -> None:
    rng, images = np.random.default_rng(seed), []
    annotations: list[dict[str, Any]] = []
    for number in range(n_train + n_test):
        image, boxes = paint_smear(rng)
        name = f"{'images' if number < n_train else 'test'}/smear{number:03}.jpg"
        save_image(folder / name, image)
        if number < n_train:
            patient = f"P{1000 * seed + number // 2:04}"
            images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT, "patient_id": patient})
            annotations += [{"image_id": number, "category_id": kind, "bbox": box, "iscrowd": 0} for kind, box in boxes]
    for number, one in enumerate(annotations, 1):
        one |= {"id": number, "area": one["bbox"][2] * one["bbox"][3]}
    categories = [{"id": number, "name": name} for number, name in enumerate(CELLS, 1)]
    write_json(folder / "boxes.json", {"images": images, "annotations": annotations, "categories": categories})
