"""One classifier on one split, by fastai's defaults and by our machinery. Both start from files."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from torch import Tensor

from medai_nb.data.layouts.images import read_images
from medai_nb.data.resize import squash
from medai_nb.evaluation.checks import Check
from medai_nb.evaluation.intervals import Score, estimate
from medai_nb.evaluation.out_of_fold import OutOfFold
from medai_nb.food import Food
from medai_nb.presets.classifiers import DINO_SMALL, FROZEN
from medai_nb.presets.food import FoodMember
from medai_nb.presets.your_data import OwnSettings
from medai_nb.report.page import Results
from medai_nb.runs.run import Run
from medai_nb.training.augment import chance, jitter, sometimes, uniform, warp

RESNET, SIZE = "resnet18.a1_in1k", 224
# fastai's fine_tune: one epoch of the head, then half the rate, with the backbone lower still.
TUNED = FoodMember(
    name="tuned", arch=RESNET, image_size=SIZE, head_epochs=1, epochs=4, lr=4e-3, backbone_lr=0.25, batch_size=32
)
ON_FEATURES = FoodMember(name="frozen", arch=DINO_SMALL, image_size=SIZE, **FROZEN)


class BenchSettings(OwnSettings):
    notebook: ClassVar[str] = "food"
    presets: ClassVar[Mapping[str, tuple[Any, ...]]] = {"fast": (TUNED, ON_FEATURES), "demo": (TUNED,)}
    preset_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}


@dataclass(frozen=True)
class Outcome:
    run: Run
    cases: pd.DataFrame  # path, label and valid
    probabilities: np.ndarray

    def score(self, metric: str, probabilities: np.ndarray | None = None) -> Score:
        """Of ours or of the peer's `probabilities`, by scikit-learn, with the same decision rule for both."""
        chances = self.probabilities if probabilities is None else probabilities
        valid = self.cases[self.cases["valid"]]
        truth, given = valid["label"].to_numpy(), chances.argmax(1)
        measures = {
            "accuracy": lambda counts: np.average(given == truth, weights=counts),
            "kappa": lambda counts: cohen_kappa_score(truth, given, weights="quadratic", sample_weight=counts),
            "AUC": lambda counts: roc_auc_score(truth, chances[:, 1], sample_weight=counts),
        }
        return estimate(measures[metric], valid["group"].to_numpy(), resamples=200)


class Plain(Food):
    """A linear head, and no report."""

    def augment(self, images: Tensor, *rest: Any, spec: Any) -> tuple[Tensor, ...]:
        """fastai's defaults: a mirror, 10 degrees, a zoom of 1.1, a warp, and a fifth more or less light."""
        bend = uniform(images, 0, 0.02) * chance(images, 0.75)
        images = warp(images, degrees=10, zoom=(1, 1.1), mirror=chance(images, 0.5), distort=bend, fill=None)
        return sometimes(images, 0.75, partial(jitter, gain=(0.8, 1.25), offset=25)).clamp(0, 255), *rest

    def summarise(self, run: Any, members: list[Any]) -> Results:
        unchanged = {"slope": 1, "offsets": [0] * len(run.data.classes)}
        return Results(
            members[0].oof,
            {},
            [],
            {"classes": run.data.classes, "weights": {members[0].name: 1}, "calibration": unchanged},
        )


def ours(folder: Path, scratch: Path, member: str, **parameters: Any) -> Outcome:
    """From an empty cache to a saved run: copies, folds, caching, training and validation."""
    for place in ("cache", "run"):
        shutil.rmtree(scratch / place, ignore_errors=True)
    places = {"data_dir": folder, "cache_dir": scratch / "cache", "out_dir": scratch / "run"}
    settings = BenchSettings.of(**places, members=member, task="classes", metadata_columns="none", **parameters)
    data = read_images(folder, settings, squash)
    run = Run(Plain(), settings, replace(data, test=None), Check())
    run.fit()
    run.publish()
    oof = OutOfFold.gather(run.members, data)
    return Outcome(run, data.cases.assign(valid=run.fold_of == 0), oof.members[member])


def stock_fastai(split: Outcome, epochs: int) -> np.ndarray:
    """`vision_learner(...).fine_tune(epochs)` on our split. Returns the validation probabilities."""
    from fastai.vision.all import ImageDataLoaders, Resize, aug_transforms, set_seed, vision_learner

    set_seed(0)
    table = pd.DataFrame({"file": [str(Path(path).resolve())[1:] for path in split.cases["path"]]})
    table = table.assign(label=split.cases["label"], valid=split.cases["valid"])
    loaders = ImageDataLoaders.from_df(
        table,
        "/",
        valid_col="valid",
        item_tfms=Resize(SIZE),
        batch_tfms=aug_transforms(),
        device=split.run.device.where,
    )
    learner = vision_learner(loaders, RESNET, path=split.run.folder)
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(epochs)
        return torch.Tensor.numpy(learner.get_preds()[0])
