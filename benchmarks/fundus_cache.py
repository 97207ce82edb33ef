"""Full-size fundus photos to cached 512-pixel arrays, beside the usual read, crop, resize and blur loop.

python benchmarks/fundus_cache.py FOLDER_OF_JPEGS
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from medai_nb import aptos
from medai_nb.data.duplicates import signature
from medai_nb.data.frames import frame_cache
from medai_nb.data.images import list_images
from medai_nb.machine import Machine

SIZE, LEAST_PHOTOS, ROUNDS = 512, 40, 3


def usual(files: list[Path], scratch: Path) -> np.ndarray:
    for number, file in enumerate(files):
        image = cv2.cvtColor(cv2.imread(str(file)), cv2.COLOR_BGR2RGB)  # type: ignore[arg-type]
        lit = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) > 7
        image = image[np.ix_(lit.any(1), lit.any(0))]
        scale = SIZE / max(image.shape[:2])
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        np.save(scratch / f"{number}.npy", cv2.addWeighted(image, 4, cv2.GaussianBlur(image, (0, 0), 10), -4, 128))
    return image


def ours(files: list[Path], scratch: Path) -> np.ndarray:
    frames, _ = frame_cache(files, aptos.frame, SIZE, Machine(root=scratch))
    frames.derive(partial(aptos.enhance, method="blur"))
    return frames[[len(files) - 1]][0]


def best_of_rounds(work: Callable[[list[Path], Path], np.ndarray], files: list[Path]) -> tuple[float, np.ndarray]:
    seconds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as scratch:
            started = time.perf_counter()
            last = work(files, Path(scratch))
            seconds.append(time.perf_counter() - started)
    return min(seconds) / len(files), last


def main(folder: str) -> None:
    photos = list_images(folder)
    with tempfile.TemporaryDirectory() as copies:
        files = [Path(copies, f"{number}.jpg") for number in range(max(LEAST_PHOTOS, len(photos)))]
        for number, file in enumerate(files):  # a trailing comment makes each one new to the cache
            file.write_bytes(photos[number % len(photos)].read_bytes() + str(number).encode())
        (slow, theirs), (quick, own) = best_of_rounds(usual, files), best_of_rounds(ours, files)
    print(f"usual loop {1000 * slow:.0f} ms a photo, ours {1000 * quick:.1f} ms: {slow / quick:.1f}x")
    # Noise in the black margin sways the crop at full size, so the comparison leaves the margin out.
    print(f"likeness of the last photo's two crops, before the blur: {signature(theirs) @ signature(own):.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
