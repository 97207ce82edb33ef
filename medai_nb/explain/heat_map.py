"""A heat map from four passes of the backbone: integrated gradients, from its feature maps to the answer.

The maps of the image are blended into those of a copy with every segment hidden, and each place is credited with the
change of probability that it causes on the way. For a linear head on mean features, that is a class activation map.
"""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medai_nb.explain.explanation import Explanation
from medai_nb.explain.lime import segment, way_to_hide, ways_to_hide
from medai_nb.models.classifiers import ImageFeatures, Level, channels_first
from medai_nb.tasks.base import Ensemble, Loaded
from medai_nb.tasks.classifier import ImageClassifier

HEAD_STEPS, NETWORK_STEPS = 8, 3  # blends on the way; through a whole network, each costs two passes
LEAST_SIZE = 224  # at which a usual last map has 7 x 7 places
NUDGE = 1e-4


@dataclass(frozen=True)
class _Readers:
    """The members that read one pass of a backbone, each with its share of the ensemble."""

    task: ImageClassifier
    ensemble: Ensemble
    members: list[tuple[Loaded, float]]
    case: pd.DataFrame
    label: int

    @property
    def backbone(self) -> Any:
        return self.members[0][0].model.backbone

    @property
    def has_maps(self) -> bool:
        """If the head reads no feature maps, or only ones too coarse to point with, the pixels stand in for them."""
        if type(self.backbone) is not ImageFeatures or self.backbone.pooling == "summary":
            return False
        return self.backbone.pooling == "deep" or self.members[0][0].spec["image_size"] >= LEAST_SIZE

    def maps(self, image: np.ndarray) -> list[Level]:
        device, prepared = self.ensemble.device, self.task.preparation(self.members[0][0].spec)(image)
        batch = torch.from_numpy(prepared[None].copy()).to(device.where)
        if not self.has_maps:
            return [Level(channels_first(batch).flatten(2).mT)]
        with torch.no_grad(), device.quickly():
            return [level._replace(places=level.places.float()) for level in self.backbone.levels(batch)]

    def chances(self, maps: list[Level]) -> tuple[np.ndarray, Tensor]:
        """The label's probability for each row, and a number with the same gradient as the sum of those."""
        if self.has_maps:
            features = self.backbone.pool(maps)
        else:
            features = self.backbone(maps[0].places.mT.unflatten(2, (math.isqrt(maps[0].places.shape[1]), -1)))
        chances, stand_ins, table = [], [], self.case.iloc[[0] * len(features)]
        for (_, _, spec, model), share in self.members:
            metadata = (torch.from_numpy(part).to(features.device) for part in self.task.encode_metadata(table, spec))
            logits = model.head(features[:, model.columns], *metadata)
            own, slopes = self._decode(logits.detach().cpu().double().numpy(), spec)
            chances.append(share * own)
            stand_ins.append(share * (logits * logits.new_tensor(slopes)).sum())
        return np.sum(chances, axis=0), torch.stack(stand_ins).sum()

    def _decode(self, logits: np.ndarray, spec: Any) -> tuple[np.ndarray, np.ndarray]:
        """A task decodes in NumPy, so the slope with respect to each logit is found by nudging it."""
        chances = self.task.decode(logits, spec)[:, self.label]
        nudged = [self.task.decode(row + NUDGE * np.eye(len(row)), spec)[:, self.label] for row in logits]
        return chances, (np.array(nudged) - chances[:, None]) / NUDGE

    def chance(self, maps: list[Level]) -> float:
        with torch.no_grad():
            return float(self.chances(maps)[0][0])

    @torch.enable_grad()
    def credit(self, shown: list[Level], hidden: list[Level], side: int) -> np.ndarray:
        """What each pixel adds to the probability."""
        count = HEAD_STEPS if self.has_maps else NETWORK_STEPS
        steps = shown[0].places.new_tensor((np.arange(count) + 0.5) / count)[:, None]
        blends = []
        for start, end in zip(hidden, shown, strict=True):
            places = (start.places + steps[..., None] * (end.places - start.places)).requires_grad_()
            summary = None if start.summary is None or end.summary is None else start.summary.lerp(end.summary, steps)
            blends.append(Level(places, summary))
        slopes = torch.autograd.grad(
            self.chances(blends)[1], [blend.places for blend in blends], materialize_grads=True
        )
        total = np.zeros((side, side))
        for slope, start, end in zip(slopes, hidden, shown, strict=True):
            by_place = (slope.mean(0) * (end.places - start.places)[0]).sum(1).cpu().numpy()
            total += cv2.resize(by_place.reshape(math.isqrt(len(by_place)), -1), (side, side)) * len(by_place) / side**2
        return total


def heat_map(
    task: ImageClassifier, ensemble: Ensemble, image: np.ndarray, case: pd.DataFrame, label: int
) -> Explanation:
    """For a resized image and its row of metadata. It is checked by hiding the quarter that speaks most for `label`."""
    groups = [_Readers(task, ensemble, members, case, label) for members in _by_pass(ensemble)]

    def read(picture: np.ndarray) -> tuple[float, list[list[Level]]]:
        maps = [group.maps(picture) for group in groups]
        return sum(group.chance(own) for group, own in zip(groups, maps, strict=True)), maps

    segments, (whole, shown) = segment(image), read(image)
    ways = ways_to_hide(image, segments)
    readings = [read(way) for way in ways]
    chosen = way_to_hide(*(whole - chance for chance, _ in readings))
    trios = zip(groups, shown, readings[chosen][1], strict=True)
    credit = np.sum([group.credit(own, hidden, len(image)) for group, own, hidden in trios], axis=0)
    weights = np.bincount(segments.ravel(), credit.ravel())
    best = np.isin(segments, np.argsort(-weights)[: math.ceil(len(weights) / 4)])
    left, _ = read(np.where(best[..., None], ways[chosen], image))
    return Explanation(image, ways[chosen], segments, weights, label, whole, calls=4, lost=1 - left / max(whole, 1e-12))


def _by_pass(ensemble: Ensemble) -> list[list[tuple[Loaded, float]]]:
    """A member's folds divide its weight."""
    weights, names = ensemble.fitted.get("weights", {}), [member.name for member in ensemble.members]
    total = sum(weights.get(name, 1.0) for name in set(names))
    passes: dict[tuple[Any, ...], list[tuple[Loaded, float]]] = {}
    for member in ensemble.members:
        look = id(member.model.backbone), member.spec["preprocess"], member.spec["image_size"]
        passes.setdefault(look, []).append((member, weights.get(member.name, 1.0) / total / names.count(member.name)))
    return list(passes.values())
