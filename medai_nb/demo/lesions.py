"""Cartoon skin lesions on six skin types, with age, sex and site, in the SIIM-ISIC 2020 layout."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from medai_nb.csv_files import write_csv
from medai_nb.demo import save_image, smooth_noise

SIZE = 128
SKIN = ((244, 214, 200), (222, 180, 148), (202, 156, 120), (182, 132, 96), (140, 96, 66), (98, 66, 48))
SKIN_SHARES = (0.25, 0.3, 0.15, 0.1, 0.1, 0.1)
SITES = ("head/neck", "upper extremity", "lower extremity", "torso", "palms/soles")
# Share, usual age, and the lesion's colour as a multiple of the skin's.
KINDS = {
    "melanoma": (0.25, 62, (0.50, 0.40, 0.38)),
    "nevus": (0.40, 42, (0.56, 0.44, 0.38)),
    "seborrheic keratosis": (0.13, 68, (0.78, 0.74, 0.52)),
    "BCC": (0.12, 70, (1.08, 0.80, 0.92)),
    "VASC": (0.10, 50, (0.80, 0.22, 0.34)),
}


def paint_lesion(kind: str, skin_type: int, rng: np.random.Generator, subtle: bool = False) -> np.ndarray:
    """A melanoma is darker, more ragged and more mottled than a nevus. `subtle` makes the two hard to tell apart."""
    wildness = np.clip(rng.normal(0.6 if kind == "melanoma" else 0.35 if subtle else 0.2, 0.2), 0, 1.2)
    x, y = np.meshgrid(*[np.linspace(-1, 1, SIZE)] * 2)
    distance = np.hypot(x - rng.normal(0, 0.08), y - rng.normal(0, 0.08)) / rng.uniform(0.35, 0.6)
    inside = (distance + (0.03 + 0.25 * wildness) * smooth_noise(rng, 9, SIZE) < 1).astype(float)
    mottle = 1 - 0.75 * wildness * (smooth_noise(rng, 12, SIZE) > 0.3).clip(0, 1)
    lesion = np.array(KINDS["nevus" if subtle and kind == "melanoma" else kind][2]) * mottle[..., None]
    blend = cv2.GaussianBlur(inside, (0, 0), 1)[..., None]
    texture = 1 + 0.02 * smooth_noise(rng, 6, SIZE) + 0.025 * smooth_noise(rng, 64, SIZE)
    skin = (np.array(SKIN[skin_type - 1]) + rng.normal(0, 4, 3)) * texture[..., None]
    return (skin * (1 - blend + blend * lesion)).clip(0, 255).astype(np.uint8)


def write_demo(folder: Path, n_train: int = 800, n_test: int = 20, seed: int = 0) -> None:
    rng, rows = np.random.default_rng(seed), []
    for number in range(n_train + n_test):
        if number % 2 == 0:  # two lesions of one kind for each patient
            kind = str(rng.choice(list(KINDS), p=[share for share, _, _ in KINDS.values()]))
            age = int(np.clip(5 * round(rng.normal(KINDS[kind][1], 11) / 5), 10, 90))
            skin_type, sex = int(rng.choice(6, p=SKIN_SHARES)) + 1, rng.choice(["female", "male"])
        name = f"DEMO_{number:07}"
        save_image(
            folder / "jpeg" / ("train" if number < n_train else "test") / f"{name}.jpg",
            paint_lesion(kind, skin_type, rng, subtle=True),
        )
        metadata = {
            "sex": sex,
            "age_approx": age,
            "anatom_site_general_challenge": rng.choice(SITES),
            "fitzpatrick": skin_type,
        }
        metadata = {column: "" if rng.random() < 0.05 else value for column, value in metadata.items()}
        nature = "malignant" if kind in ("melanoma", "BCC") else "benign"
        labels = {"diagnosis": kind, "benign_malignant": nature, "target": int(kind == "melanoma")}
        rows.append({"image_name": name, "patient_id": f"IP_{1000 * seed + number // 2:07}"} | metadata | labels)
    table = pd.DataFrame(rows)
    write_csv(folder / "train.csv", table[:n_train])
    write_csv(folder / "test.csv", table[n_train:].drop(columns=list(labels)))
    write_csv(folder / "sample_submission.csv", table[n_train:][["image_name"]].assign(target=0))
