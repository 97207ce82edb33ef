"""Each command's time and peak memory, on small inputs and on ten times as much: python -m benchmarks.scale

The images are generated and the network is tiny, so that start-up, checks, bootstraps and reports are what shows.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from medai_nb.demo import save_image

CLASSES = 80


def write_photos(folder: Path, count: int, seed: int) -> None:
    colours, rng = np.random.default_rng(0).integers(0, 150, (CLASSES, 3)), np.random.default_rng(seed)
    for number in range(count):
        texture = cv2.resize(rng.integers(0, 100, (32, 32, 3), np.uint8), (128, 128))
        save_image(
            folder / f"c{number % CLASSES}" / f"{number}.jpg", (texture + colours[number % CLASSES]).astype("u1")
        )


def measure(home: Path, command: str) -> str:
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "medai_nb.cli", *command.split()]
    process = subprocess.Popen(arguments, cwd=home, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)  # the peak covers the notebook's kernel too
    if status:
        raise SystemExit(f"medai {command} failed.")
    return (
        f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / (1e9 if sys.platform == 'darwin' else 1e6):.2f} GB"
    )


def main() -> None:
    train = "run your_data -p data_dir photos -p out_dir run -p preset demo -p epochs 1"
    commands = {
        "--help": "--help",
        "check": "check photos",
        "run, one epoch": train,
        "run, again": train,
        "predict": "predict run other -o answers.csv",
        "evaluate": "evaluate run other",
        "explain": "explain run other/c0/0.jpg -o why.png",
        "export": "export run -o shared",
    }
    columns = []
    for count in map(int, sys.argv[1:] or (3000, 30_000)):
        with tempfile.TemporaryDirectory(prefix="medai-bench-") as home:
            write_photos(Path(home, "photos"), count, seed=1)
            write_photos(Path(home, "other"), count, seed=2)
            columns.append([f"{count:,} images", "---", *(measure(Path(home), line) for line in commands.values())])
    for cells in zip(["`medai`", "---", *commands], *columns, strict=True):
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
