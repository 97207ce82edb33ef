"""Each exported helper on a small and a large input: python -m benchmarks.helpers [RUN...]

Each RUN also predicts the large input of its kind: a 1,000-slice exam, or a 3,000-pixel radiograph.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import torch

import medai_nb
from benchmarks.common import as_time, in_turns
from medai_nb import aptos, food, melanoma, rsna_pe, siim_covid
from medai_nb.demo.chest_xray import Film, expose
from medai_nb.demo.rsna_pe import ct_dataset
from medai_nb.demo.siim_covid import write_radiograph

rng = np.random.default_rng(0)


def exam(home: Path, slices: int) -> Path:
    (folder := home / f"exam{slices}").mkdir()
    for number in range(slices):
        dataset = ct_dataset(rng.integers(-1000, 500, (512, 512)), number)
        dataset.SeriesInstanceUID, dataset.SOPInstanceUID = "1.2", f"1.2.{number}"
        dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)
    return folder


def radiograph(home: Path, side: int) -> Path:
    film = expose(rng, "typical")
    write_radiograph(file := home / f"{side}.dcm", Film(cv2.resize(film.pixels, (side, side)), film.boxes), "patient")
    return file


def competition_tables(exams: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    slices = np.arange(250 * exams)
    columns = {"StudyInstanceUID": (slices // 250).astype(str), "SOPInstanceUID": slices.astype(str)}
    truth = pd.DataFrame(columns | {"pe_present_on_image": slices % 2} | dict.fromkeys(rsna_pe.EXAM_LABELS, 1))
    ids = [f"{number}_{name}" for number in range(exams) for name in rsna_pe.EXAM_LABELS]
    return truth, pd.DataFrame({"id": [*ids, *columns["SOPInstanceUID"]], "label": 0.3})


def centre_brightness(images: np.ndarray) -> np.ndarray:
    """A model that costs nothing, so that only the explainer is timed."""
    level = images[:, images.shape[1] // 2, images.shape[2] // 2, :1] / 255
    return np.c_[1 - level, level]


def calls(home: Path, slices: int, side: int, exams: int, rows: int) -> Iterator[tuple[str, str, Callable[[], Any]]]:
    series, file, hu = exam(home, slices), radiograph(home, side), torch.rand(slices // 10, 1, 512, 512)
    image, chances = medai_nb.read_image(file), rng.random(rows)
    of_slices, of_pixels, of_rows = f"{slices:,} slices", f"{side:,} pixels a side", f"{rows:,} rows"
    yield "read_series", of_slices, partial(medai_nb.read_series, series)
    yield "read_image", f"DICOM, {of_pixels}", partial(medai_nb.read_image, file)
    yield "preprocess", of_pixels, partial(aptos.preprocess, image, "clahe_l")
    yield "encode_ordinal", of_rows, partial(aptos.encode_ordinal, rng.integers(5, size=rows))
    yield "grade_probabilities", of_rows, partial(aptos.grade_probabilities, rng.random((rows, 4)))
    yield "WSO", f"{len(hu)} slices", partial(rsna_pe.WSO().requires_grad_(False), hu)
    yield "second_opinion", f"{exams:,} exams", partial(rsna_pe.second_opinion, [np.sqrt] * 4, rng.random((exams, 250)))
    yield "make_consistent", of_slices, partial(rsna_pe.make_consistent, np.full(9, 0.6), rng.random(slices))
    yield "weighted_log_loss", f"{exams:,} exams", partial(rsna_pe.weighted_log_loss, *competition_tables(exams))
    yield "none_probability", of_rows, partial(siim_covid.none_probability, chances)
    yield "weighted_auc", of_rows, partial(melanoma.weighted_auc, rng.random(rows) < chances, chances)
    yield "explain", of_pixels, partial(food.explain, centre_brightness, image)


def main(*runs: str) -> None:
    with tempfile.TemporaryDirectory(prefix="medai-bench-") as scratch:
        home = Path(scratch)
        print("| Helper | Small input | Time | Large input | Time |", "|---" * 5 + "|", sep="\n")
        for small, large in zip(calls(home, 100, 300, 100, 1000), calls(home, 1000, 3000, 7000, 10**6), strict=True):
            quick, slow = map(as_time, in_turns(small[2], large[2], rounds=3))
            print(f"| `{small[0]}` | {small[1]} | {quick} | {large[1]} | {slow} |")
        for model in map(medai_nb.load, runs):
            names = ("exam100", "exam1000") if model.run.kind == "rsna_pe" else ("300.dcm", "3000.dcm")
            quick, slow = map(as_time, in_turns(*(partial(model.predict, home / name) for name in names), rounds=3))
            print(f"| `predict` of {model.run.kind} | {names[0]} | {quick} | {names[1]} | {slow} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
