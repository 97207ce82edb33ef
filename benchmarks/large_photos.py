"""The same training as fastai's from 12-megapixel JPEGs, caching included."""

from collections.abc import Iterator

import cv2
import numpy as np

from benchmarks.classifiers import ours, stock_fastai
from benchmarks.common import Bench, Row, timed
from benchmarks.training import row
from medai_nb.demo import save_image
from medai_nb.io.images import list_images, read_image


def compare(bench: Bench) -> Iterator[Row]:
    import fastai.vision.all  # noqa: F401 (neither side pays for imports)

    food = bench.data("food")
    grain = np.random.default_rng(0).integers(0, 5, (3000, 4000, 3), np.uint8)  # or the files would be too easy
    for dish in sorted((food / "train").glob("*/"))[:4]:
        for file in list_images(dish)[:40]:
            large = cv2.add(cv2.resize(read_image(file), (4000, 3000)), grain)
            save_image(bench.scratch / "large" / dish.name / f"{file.stem}.jpg", large)
    mine = timed(ours, bench.scratch / "large", bench.scratch, "tuned")
    yield row("The same training, 160 photos of 12 megapixels", "accuracy", timed(stock_fastai, mine[1], 4), mine)
