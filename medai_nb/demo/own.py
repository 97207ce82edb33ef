"""A clinic's own export: the cartoon lesions, with a spreadsheet in the clinic's words."""

from pathlib import Path

import numpy as np
import pandas as pd

from medai_nb.csv_files import write_csv
from medai_nb.demo import save_image
from medai_nb.demo.lesions import KINDS, paint_lesion

DIAGNOSES = {"nevus": "benign", "melanoma": "melanoma"}


def write_demo(folder: Path, n_train: int = 300, n_test: int = 10, seed: int = 0) -> None:
    rng, rows = np.random.default_rng(seed), []
    for number in range(n_train + n_test):
        if number % 2 == 0:  # two photos of each patient
            kind = str(rng.choice(list(DIAGNOSES), p=(0.6, 0.4)))
            age, sex = round(np.clip(rng.normal(KINDS[kind][1], 11), 10, 95)), rng.choice(["F", "M"])
        name = f"IMG_{number:04}.jpg"
        save_image(folder / ("photos" if number < n_train else "test") / name, paint_lesion(kind, 2, rng))
        facts = {"Patient ID": f"P{number // 2:04}", "Age": age if rng.random() > 0.05 else "", "Sex": sex}
        rows.append({"File": name, **facts, "Diagnosis": DIAGNOSES[kind]})
    table = pd.DataFrame(rows)
    write_csv(folder / "labels.csv", table[:n_train])
    write_csv(folder / "test.csv", table[n_train:].drop(columns="Diagnosis"))
