"""Cartoon fundus photos whose lesions set the grade, in the APTOS layout, with an outside set in that of EyePACS."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from medai_nb.csv_files import write_csv
from medai_nb.demo import save_image, smooth_noise

SIZE = 192
GRADE_SHARES = (0.36, 0.14, 0.24, 0.13, 0.13)
GRADERS_ERROR = 0.35  # in grades: about one photo in eight is given a neighbour of its true grade
BLOOD, EXUDATE, VESSEL, DISC, NEW_VESSEL = (70, 8, 8), (255, 240, 130), (140, 40, 25), (255, 205, 150), (250, 235, 235)


def paint_fundus(grade: int, rng: np.random.Generator) -> np.ndarray:
    """Grade 1 has dots of blood, 2 adds yellow exudates, 3 large bleeds, and 4 a pale tangle of new vessels."""
    image = np.full((SIZE, SIZE, 3), np.array([200, 95, 45]) + rng.normal(0, 10, 3), np.float32)
    side = rng.choice([-1, 1])
    disc = np.array([SIZE / 2 + side * SIZE * 0.27, SIZE / 2]) + rng.normal(0, 5, 2)

    def trail(start: np.ndarray, heading: float, steps: int, bend: float, colour: tuple[int, ...], width: int) -> None:
        headings = heading + rng.normal(0, bend, steps).cumsum()
        points = start + 6 * np.c_[np.cos(headings), np.sin(headings)].cumsum(0)
        cv2.polylines(image, [np.vstack([start, points]).astype(np.int32)], False, colour, width)

    def spots(count: int, radius: int, colour: tuple[int, ...]) -> None:
        for x, y in rng.integers(SIZE * 2 // 9, SIZE * 7 // 9, (count, 2)):
            cv2.circle(image, (int(x), int(y)), radius + int(rng.integers(2)), colour, -1)

    for heading in rng.uniform(0, 2 * np.pi, 12):
        trail(disc, heading, 24, 0.2, VESSEL, 1)
    cv2.circle(image, (int(disc[0]), int(disc[1])), 13, DISC, -1)
    for least, count, radius, colour in ((1, 7, 2, BLOOD), (2, 6, 3, EXUDATE), (3, 4, 8, BLOOD)):
        spots(int(rng.integers(1, count + 1)) * (grade >= least), radius, colour)
    for heading in rng.uniform(0, 2 * np.pi, 5 * (grade == 4)):
        trail(disc - [side * 25, 0], heading, 7, 0.9, NEW_VESSEL, 2)
    return _photograph(cv2.GaussianBlur(image, (0, 0), 0.8), rng)


def _photograph(retina: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What a camera adds: a round aperture, a black margin, noise, and the planted haze and glare."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, SIZE)] * 2)
    clarity = rng.uniform(0.15, 0.5)
    glare = rng.uniform([120, 60, 30], [210, 150, 120]) + 18 * np.dstack([smooth_noise(rng, 4, SIZE) for _ in "rgb"])
    photo = clarity * retina + (1 - clarity) * glare + rng.normal(0, 1, retina.shape)
    photo *= (x**2 + y**2 < 1)[..., None]
    tall, wide = int(rng.integers(0, 12)), int(rng.integers(10, 50))
    return np.pad(photo.clip(0, 255).astype(np.uint8), ((tall, tall), (wide, wide), (0, 0)))


def write_demo(folder: Path, n_train: int = 600, n_test: int = 20, n_outside_patients: int = 30, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    grades = rng.choice(5, n_train + n_test, p=GRADE_SHARES)
    table = pd.DataFrame({"id_code": [rng.bytes(6).hex() for _ in grades], "diagnosis": grades})
    photos = [paint_fundus(int(np.clip(round(rng.normal(grade, GRADERS_ERROR)), 0, 4)), rng) for grade in grades]
    # As in the real set, some photos are there twice, and their grades do not always agree.
    photos[1], photos[3] = photos[0], cv2.resize(photos[2], None, fx=0.8, fy=0.8, interpolation=cv2.INTER_AREA)
    table.loc[[1, 3], "diagnosis"] = grades[0], abs(grades[2] - 1)
    for number, (name, photo) in enumerate(zip(table["id_code"], photos, strict=True)):
        save_image(folder / ("train_images" if number < n_train else "test_images") / f"{name}.png", photo)
    write_csv(folder / "train.csv", table[:n_train])
    write_csv(folder / "test.csv", table[n_train:][["id_code"]])
    write_csv(folder / "sample_submission.csv", table[n_train:].assign(diagnosis=0))

    eyes = [f"{patient}_{side}" for patient in range(n_outside_patients) for side in ("left", "right")]
    outside = pd.DataFrame({"image": eyes, "level": rng.choice(5, n_outside_patients, p=GRADE_SHARES).repeat(2)})
    for name, grade in outside.to_numpy():
        save_image(folder / "outside" / "eyepacs" / "train" / f"{name}.jpeg", paint_fundus(grade, rng))
    write_csv(folder / "outside" / "eyepacs" / "trainLabels.csv", outside)
