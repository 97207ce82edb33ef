"""A clinic's own export: the cartoon lesions, with a spreadsheet in the clinic's words."""

from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.csv_files import write_csv
from medai_nb.demo import save_image
from medai_nb.demo.lesions import paint_lesion

DIAGNOSES = {"nevus": "benign", "melanoma": "melanoma"}
USUAL_AGES = {"nevus": 38, "melanoma": 66}
MISLABELLED_EVERY = 20  # planted, for the worst cases to find


def write_demo(folder: Path, n_train: int = 300, n_test: int = 10, seed: int = 0) -> None:
    rng, rows = np.random.default_rng(seed), []
    for number in range(n_train + n_test):
        if number % 2 == 0:  # two photos of each patient
            kind = str(rng.choice(list(DIAGNOSES), p=(0.6, 0.4)))
            age, sex = round(np.clip(rng.normal(USUAL_AGES[kind], 11), 10, 95)), rng.choice(["F", "M"])
        name = f"IMG_{number:04}.jpg"
        save_image(folder / ("photos" if number < n_train else "test") / name, paint_lesion(kind, 2, rng))
        metadata = {
            "Patient ID": f"P{1000 * seed + number // 2:04}",
            "Age": age if rng.random() > 0.05 else "",
            "Sex": sex,
        }
        is_wrong = number % MISLABELLED_EVERY == MISLABELLED_EVERY - 1
        written = next(other for other in DIAGNOSES if other != kind) if is_wrong else kind
        rows.append({"File": name, **metadata, "Diagnosis": DIAGNOSES[written]})
    table = pd.DataFrame(rows)
    write_csv(folder / "labels.csv", table[:n_train])
    write_csv(folder / "test.csv", table[n_train:].drop(columns="Diagnosis"))
