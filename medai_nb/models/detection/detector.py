"""A whole detector: a timm backbone, a neck and a head, and how its raw output becomes a few boxes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import nms

from medai_nb.data.resize import squash
from medai_nb.errors import SettingsError
from medai_nb.io.boxes import iou
from medai_nb.models.backbones import create_backbone, laid_out
from medai_nb.models.detection.box_classifier import BoxClassifier, class_loss, logits_in_boxes
from medai_nb.models.detection.matching import sizes
from medai_nb.models.detection.necks import PathAggregation, TopDown, convolution
from medai_nb.models.detection.vfnet import VarifocalHead
from medai_nb.models.detection.views import move_boxes, move_inputs
from medai_nb.models.detection.yolo import YoloHead
from medai_nb.models.saved import Spec
from medai_nb.presets.detectors import DESIGNS

NMS_IOU = 0.5
LEAST_CONFIDENCE = 0.001
MOST_CANDIDATES = 1000
MOST_BOXES = 100
VOTING_IOU = 0.6
IMAGENET_MEAN, IMAGENET_SPREAD = np.array([[123.7, 116.3, 103.5], [58.4, 57.1, 57.4]], np.float32)


def standardise(image: np.ndarray, size: int, colour: bool = False) -> np.ndarray:
    """An RGB image as grey (1, 1, size, size), with mean 0 and deviation 1 whatever its exposure.

    In `colour` it has three channels, on the one scale that the backbones know, since brightness may tell the class.
    """
    if colour:
        return np.moveaxis((squash(image, size) - IMAGENET_MEAN) / IMAGENET_SPREAD, 2, 0).astype(np.float16)[None]
    grey = squash(image, size).mean(-1)
    return ((grey - grey.mean()) / (grey.std() + 1)).astype(np.float16)[None, None]


class Trunk(nn.Module):
    """Standardised images (b, channels, side, side) to a backbone's last three stages; to one map if frozen or flat."""

    def __init__(self, spec: Spec, pretrained: bool | str = False):
        super().__init__()
        arch, image_size, frozen = spec["arch"], spec["image_size"], spec["frozen"]
        self.network = create_backbone(arch, image_size, pretrained)
        if not hasattr(self.network, "forward_intermediates"):
            raise SettingsError(f"timm does not expose the stages of {arch}, so it cannot carry a detector.")
        stages = self.network.feature_info
        count, flat = len(stages), stages[0]["reduction"] == stages[-1]["reduction"]
        self.merged = frozen or flat
        # Halfway through a frozen transformer, features still describe texture; later ones find opacities less well.
        halfway = [max(count // 2 - 2, 0), max(count // 2 - 1, 1)]
        if "classes" in spec:  # anyone's things may need a later block, and telling classes apart a later one still
            halfway[1] = max(count - 2 if len(spec["classes"]) > 1 else count * 3 // 4 - 1, 1)
        self.stages = halfway if flat and frozen else 2 if self.merged else 3
        with torch.no_grad():
            self.widths = [maps.shape[1] for maps in self.eval()(torch.zeros(1, 1, image_size, image_size))]

    def forward(self, images: Tensor) -> list[Tensor]:
        images = laid_out(images.expand(-1, 3, -1, -1))
        maps = self.network.forward_intermediates(images, indices=self.stages, intermediates_only=True, stop_early=True)
        if not self.merged:
            return maps
        normed = [functional.layer_norm(own.movedim(1, -1).float(), own.shape[1:2]).movedim(-1, 1) for own in maps]
        return [torch.cat([functional.interpolate(own, maps[0].shape[2:], mode="bilinear") for own in normed], dim=1)]

    def views(self, pixels: Tensor, mirror: bool) -> Tensor:
        """The frozen features of standardised images and perhaps of their mirrors, (b, views, channels, side, side)."""
        images = pixels[:, 0].float()
        return torch.stack([self(one)[0] for one in ([images, images.flip(-1)] if mirror else [images])], dim=1)


class Finder(nn.Module):
    """All that follows the backbone. Levels that the backbone lacks are made by strided convolutions."""

    def __init__(self, inputs: Sequence[int], spec: Spec):
        super().__init__()
        design, self.entry, given = DESIGNS[spec["detector"]], None, inputs
        if len(inputs) == 1:
            plain = nn.BatchNorm2d(inputs[0], affine=False), nn.Dropout2d(spec["dropout"])
            self.entry, inputs = nn.Sequential(*plain, convolution(inputs[0], design.widths[1])), design.widths[1:2]
        widths = [*inputs, *design.widths[len(inputs) :]]
        self.coarser = nn.ModuleList(convolution(*pair, 3, 2) for pair in pairwise(widths[len(inputs) - 1 :]))
        neck, head = (PathAggregation, YoloHead) if design.family == "yolo" else (TopDown, VarifocalHead)
        self.neck = neck(widths, design)
        self.head: Any = head(design)
        self.classifier = BoxClassifier(given if len(classes := spec.get("classes", ())) > 1 else (), len(classes))

    def forward(self, *maps: Tensor) -> tuple[Tensor, ...]:
        """The head's outputs and then, if there are several classes, the classifier's."""
        levels = [self.entry(laid_out(maps[0]))] if self.entry else list(maps)
        for shrink in self.coarser:
            levels.append(shrink(levels[-1]))
        return *self.head(self.neck(levels)), *(self.classifier(maps) if self.classifier else ())

    def loss(self, outputs: tuple[Tensor, ...], truth: Tensor) -> Tensor:
        own = len(outputs) - len(self.classifier)
        finding = self.head.loss(outputs[:own], truth[..., :4])
        return finding + class_loss(outputs[own:], truth) if self.classifier else finding

    def scores(self, outputs: tuple[Tensor, ...]) -> Tensor:
        """(b, n, classes): the head's confidence in each box, shared out among the classes."""
        logits, boxes = outputs[:2]
        shares = logits_in_boxes(outputs[-len(self.classifier) :], boxes).softmax(-1) if self.classifier else 1
        return logits.sigmoid()[..., None] * shares


class Detector(nn.Module):
    """`spec` has detector, arch, image_size, frozen, dropout, scales and voting.

    Without classes and mirror, it is an X-ray's: grey, of one class, and the same either way round.
    """

    def __init__(self, spec: Spec, backbone: Trunk | None = None):
        super().__init__()
        self.frozen, self.mirror = spec["frozen"], spec.get("mirror", True)
        self.backbone = backbone or Trunk(spec)
        self.finder = Finder(self.backbone.widths, spec)

    def encode(self, pixels: Tensor) -> Tensor:
        """Standardised images as the inputs that views are taken of. Features are rounded as in their cache."""
        return self.backbone.views(pixels, self.mirror).half() if self.frozen else pixels

    def forward(self, view: Tensor) -> tuple[Tensor, ...]:
        return self.finder(view) if self.frozen else self.finder(*self.backbone(view))

    def candidates(self, inputs: Tensor, scales: Sequence[float]) -> Tensor:
        """Scored boxes, (b, views, n, 4 + classes), moved back from each view. A negative scale mirrors."""
        found = []
        for scale in scales:
            factors = torch.tensor([scale, abs(scale)], device=inputs.device).float().expand(len(inputs), 2)
            outputs = self(move_inputs(inputs, factors, 0 * factors))
            found.append(
                torch.cat([move_boxes(outputs[1], 1 / factors, 0 * factors), self.finder.scores(outputs)], dim=-1)
            )
        return torch.stack(found, dim=1)


def suppress(candidates: np.ndarray, voting: bool = False) -> np.ndarray:
    """One image's candidates, (views, n, 5), to the surest of each crowd. `voting` moves it to the crowd's mean."""
    everything = torch.from_numpy(candidates).flatten(0, 1).clamp(0, 1)
    scores = everything[:, 4] * (sizes(everything[:, :4]) > 0).all(-1)
    best = scores.topk(min(MOST_CANDIDATES, int((scores >= LEAST_CONFIDENCE).sum()))).indices
    boxes, scores = everything[best, :4], scores[best]
    found = everything[best[nms(boxes, scores, NMS_IOU)[:MOST_BOXES]]]
    if voting:
        votes = (iou(found[:, None, :4], boxes) > VOTING_IOU) * scores
        found[:, :4] = votes @ boxes / votes.sum(1, keepdim=True).clamp(min=1e-9)
        # Neighbours have moved together, and in fusion a weak twin would drag the sure box's confidence down.
        found = found[nms(found[:, :4], found[:, 4], NMS_IOU)]
    return found.clamp(0, 1).double().numpy()


def suppress_by_class(candidates: np.ndarray, voting: bool = False) -> np.ndarray:
    """The same for candidates with a score per class. The boxes get their class's number as a last column."""
    found = [np.empty((0, 6))]
    for label in np.flatnonzero(candidates[..., 4:].max((0, 1)) >= LEAST_CONFIDENCE).tolist():
        boxes = suppress(candidates[..., [0, 1, 2, 3, 4 + label]], voting)
        found.append(np.c_[boxes, np.full(len(boxes), label)])
    boxes = np.concatenate(found)
    return boxes[np.argsort(-boxes[:, 4], kind="stable")[: 3 * MOST_BOXES]]
