"""Which class a box is of. The detector's head then need only find things, whatever they are."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

GAIN = 100  # over the width: one learning rate then suits any number of features


class BoxClassifier(nn.ModuleList):
    """A linear layer on the mean of the backbone's features inside a box.

    Classes are lost in a neck that is narrow and starts from nothing. This reads the backbone itself, and learns from
    the true boxes from the first step on. The layer is applied before the mean, which gives the same for less work.
    """

    def __init__(self, widths: Sequence[int], n_classes: int):
        super().__init__()
        for width in widths:
            linear = nn.Conv2d(width, n_classes, 1)
            nn.init.zeros_(linear.weight)
            self.append(nn.Sequential(nn.BatchNorm2d(width, affine=False), linear))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Each map's logits, (b, classes, side, side)."""
        return [layer(own).float() * min(1, GAIN / own.shape[1]) for layer, own in zip(self, maps, strict=True)]


def logits_in_boxes(maps: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """(b, boxes, classes): each map's mean inside each box, added up."""
    means = []
    for own in maps:
        edges = torch.arange(own.shape[-1] + 1, device=own.device) / own.shape[-1]
        covered = (boxes[..., 2:4, None].minimum(edges[1:]) - boxes[..., :2, None].maximum(edges[:-1])).clamp(min=0)
        across, down = (covered / covered.sum(-1, keepdim=True).clamp(min=1e-9)).unbind(-2)
        means.append((torch.einsum("bkyx,bnx->bnky", own, across) * down[:, :, None]).sum(-1))
    return torch.stack(means).sum(0).float()


def class_loss(maps: Sequence[Tensor], truth: Tensor) -> Tensor:
    """The cross-entropy of the true boxes: four corners, then a 0/1 column per class. Padding has no class."""
    marks = truth[..., 4:]
    return -(marks * logits_in_boxes(maps, truth).log_softmax(-1)).sum() / marks.sum().clamp(min=1)
