"""Training one classifier on one fold: the whole network in two phases, or a head on cached features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medai_nb import team
from medai_nb.classification.method import Method
from medai_nb.classification.networks import ImageFeatures, channels_first
from medai_nb.data.cache import ArrayCache
from medai_nb.data.pictures import Pictures
from medai_nb.inference.features import batches, cached_features
from medai_nb.inference.saved import Spec
from medai_nb.runs.stages import Job, Trained
from medai_nb.training.feeds import Feed
from medai_nb.training.loop import Schedule, fit

WATCHED = 256  # validation images per epoch; they only draw the learning curve


@dataclass(frozen=True)
class Lesson:
    """What only training needs. `augment` maps (images, *extras, *targets) to the same; images are (b, 3, h, w)."""

    targets: Callable[[np.ndarray], tuple[np.ndarray, ...]]  # for these rows of the data
    loss: Callable[..., Tensor]
    augment: Callable[..., tuple[Tensor, ...]]
    penalty: Callable[[Any], Tensor] | None = None  # of the model's weights; it is added to the loss


def train_classifier(job: Job, data: Pictures, method: Method, lesson: Lesson, **own_spec: Any) -> Trained:
    """`own_spec` is whatever the notebook's network and decoding need to know, such as `n_outputs`."""
    member = job.member
    spec = member.model_dump(include={"arch", "image_size", "preprocess", "frozen", "pooling", "views", "dropout"})
    spec |= {
        "frame_size": data.frames[[0]].shape[1],
        "classes": data.classes,
        "n_outputs": len(data.classes),
    } | own_spec
    if job.donor:
        spec["arch"] = job.donor.spec["arch"]
    model = job.device.place(method.build(spec, _backbone(job, spec))).eval()
    as_cached = member.preprocess == "none" and member.image_size == spec["frame_size"]
    images = data.frames if as_cached else data.frames.derive(method.preparation(spec))
    extras, valid = method.extras(data.cases, spec), job.valid[data.cases["scored"].to_numpy()[job.valid]]
    schedule = Schedule(**member.model_dump(include=set(Schedule.__dataclass_fields__)))

    def loss(*batch: Any) -> Tensor:
        return lesson.loss(*batch) + (lesson.penalty(model) if lesson.penalty else 0)

    def feeds(inputs: Callable[[np.ndarray, np.random.Generator], np.ndarray]) -> tuple[Feed, Feed]:
        def load(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
            return inputs(rows, rng), *(extra[rows] for extra in extras), *lesson.targets(rows)

        return Feed(job.train, load), Feed(np.random.default_rng(0).permutation(valid)[:WATCHED], load)

    if member.frozen:
        stored = cached_features(partial(model.backbone.views, count=member.views), images, job.device)
        one_view = feeds(lambda rows, rng: stored[rows, rng.integers(member.views, size=len(rows))])
        history = fit(job.in_float32(), model.head, loss, one_view, schedule, n_inputs=1 + len(extras))
        features = stored[valid]
    else:
        augment, pixels = partial(_augment, lesson.augment), feeds(lambda rows, rng: images[rows])
        history = fit(job, model, loss, pixels, schedule, augment=augment, n_inputs=1 + len(extras))
        features = _features_of(valid, images, partial(method.features, model, spec, device=job.device), job)
    probabilities = method.probabilities(model, spec, features, data.cases.iloc[valid], job.device)
    oof = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in data.classes])
    oof.insert(0, "id", data.cases["id"].to_numpy()[valid])
    oof["novelty"] = method.novelty(model, features, job.device)
    return Trained(model, spec, history, oof, shared="backbone." if member.frozen else "")


def _augment(augment: Callable[..., tuple[Tensor, ...]], images: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
    return augment(channels_first(images), *rest)


def _features_of(
    rows: np.ndarray, images: ArrayCache, compute: Callable[[np.ndarray], np.ndarray], job: Job
) -> np.ndarray:
    parts = batches(len(rows), job.member.image_size, job.device)
    return np.concatenate(list(team.share(lambda part: compute(images[rows[part.start : part.stop]]), parts)))


def _backbone(job: Job, spec: Spec) -> ImageFeatures:
    if spec["frozen"] and not job.donor:
        return _frozen_backbone(spec["arch"], spec["image_size"], spec["pooling"], job.pretrained)
    backbone = ImageFeatures(spec["arch"], spec["image_size"], spec["pooling"], job.pretrained)
    if job.donor:
        job.donor.lend(backbone, prefix="backbone.")
    return backbone


def _frozen_backbone(arch: str, image_size: int, pooling: str, pretrained: bool | str) -> ImageFeatures:
    """The same network for every fold, so that they share its features. The job's random numbers are left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        build = ImageFeatures if isinstance(pretrained, str) else _remembered_backbone  # a file may change
        return build(arch, image_size, pooling, pretrained)


_remembered_backbone = lru_cache(maxsize=4)(ImageFeatures)
