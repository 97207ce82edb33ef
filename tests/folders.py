"""Small data folders, made to order, and the reader's questions about them."""

import csv
import shlex

import numpy as np
import pytest
from PIL import Image, ImageDraw

from medai_nb.data.layouts.boxes import read_boxed, with_task_decided
from medai_nb.data.layouts.images import read_images
from medai_nb.data.resize import squash
from medai_nb.errors import DataError
from medai_nb.presets.your_data import OwnSettings


class Folder:
    def __init__(self, path):
        self.path, self.rng = path, np.random.default_rng(0)

    def _file(self, name):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        return self.path / name

    def image(self, *names):
        """A texture unlike any other, the same under each of the names."""
        image = Image.fromarray(self.rng.integers(40, 220, (24, 24), np.uint8)).resize((64, 64), Image.BICUBIC)
        for name in names:
            image.save(self._file(name))
        return image

    def images(self, names):
        for name in names:
            self.image(name)

    def mask(self, name):
        image = Image.new("L", (64, 64))
        ImageDraw.Draw(image).polygon(self.rng.integers(5, 60, 10).tolist(), fill=255)
        image.save(self._file(name))

    def table(self, name, header, rows, images=""):
        """`images` is a pattern such as "train/{0}.png", which is filled from each row to make its image."""
        rows = list(rows)
        with self._file(name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header.split(","), *rows] if header else rows)
        self.images(dict.fromkeys(images.format(*row) for row in rows) if images else ())

    def code(self):
        return self.rng.bytes(6).hex()

    def read(self, **parameters):
        return read_images(self.path, OwnSettings.of(preset="demo", **parameters), squash)

    def read_boxes(self, **parameters):
        """As `medai run your_data` decides, with nothing said about the task."""
        settings = with_task_decided(OwnSettings.of(data_dir=self.path, preset="demo", **parameters))
        assert settings.task == "boxes"
        return read_boxed(self.path, settings)

    def choices(self, read=None, **parameters):
        """The reader must stop. These are the lines that it offers, as parameters."""
        with pytest.raises(DataError) as stop:
            (read or self.read)(**parameters)
        lines = [shlex.split(line) for line in str(stop.value).splitlines() if line.startswith("    -p ")]
        return [dict(zip(words[1::3], words[2::3], strict=True)) for words in lines]
