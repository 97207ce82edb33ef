"""The YOLOv5-style head: each place of each level adjusts three anchors, and says how well it did."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from medai_nb.io.boxes import area, iou
from medai_nb.models.detection.matching import around, best_claims, cell_centres, centres, complete_iou_loss, sizes
from medai_nb.presets.detectors import Design

ANCHORS_PER_LEVEL = 3
LEAST_SIDE = 1e-4  # a box that shrinks to a point has no shape, and its loss is NaN
LARGEST_STRETCH = 4  # an anchor answers for boxes whose sides are within this factor of its own


class YoloHead(nn.Module):
    """Levels to logits (b, n), boxes (b, n, 4) and the n slots: x, y and side of the cell, then the anchor's size."""

    anchors: Tensor

    def __init__(self, design: Design):
        super().__init__()
        self.outputs = nn.ModuleList(nn.Conv2d(width, 5 * ANCHORS_PER_LEVEL, 1) for width in design.widths)
        for output in self.outputs:
            nn.init.constant_(output.get_parameter("bias")[4::5], -4.5)  # nearly every slot is background
        sides = torch.logspace(-1.2, -0.2, len(design.widths) * ANCHORS_PER_LEVEL)
        self.register_buffer("anchors", sides.view(-1, ANCHORS_PER_LEVEL, 1).repeat(1, 1, 2))

    def adapt(self, boxes: Tensor) -> None:
        """Make the anchors the typical sizes of these boxes, from the smallest to the largest."""
        shapes = sizes(boxes)[area(boxes).argsort()].log()
        if len(shapes) >= (count := self.anchors.numel() // 2):
            typical = torch.stack([part.mean(0).exp() for part in shapes.tensor_split(count)])
            self.anchors.copy_(typical.view_as(self.anchors))

    def forward(self, levels: list[Tensor]) -> tuple[Tensor, ...]:
        raws, slots = [], []
        for features, output, anchors in zip(levels, self.outputs, self.anchors, strict=True):
            raws.append(output(features).float().permute(0, 2, 3, 1).reshape(len(features), -1, 5))
            cells = cell_centres(features)
            slots.append(torch.cat([cells.repeat_interleave(len(anchors), 0), anchors.repeat(len(cells), 1)], dim=1))
        raw, slot = torch.cat(raws, dim=1), torch.cat(slots)
        middles = slot[:, :2] + (2 * raw[..., :2].sigmoid() - 1) * slot[:, 2:3]
        sides = slot[:, 3:] * (2 * raw[..., 2:4].sigmoid()) ** 2 + LEAST_SIDE
        return raw[..., 4], around(middles, sides), slot

    @staticmethod
    def loss(outputs: tuple[Tensor, ...], truth: Tensor) -> Tensor:
        """Complete IoU on the assigned boxes, and a log loss that teaches each slot the IoU that it reached."""
        logits, boxes, slots = outputs
        positive, wanted = assign_anchors(slots, truth)
        quality = iou(boxes.detach(), wanted) * positive
        placing = (complete_iou_loss(boxes, wanted) * positive).sum()
        scoring = functional.binary_cross_entropy_with_logits(logits, quality, reduction="sum")
        return (2 * placing + scoring) / positive.sum().clamp(min=len(logits))


def assign_anchors(slots: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """A box goes to every anchor of a like size, in the cell of its centre and in the two nearest neighbours."""
    cells_away = (centres(truth)[:, :, None] - slots[:, :2]).abs() / slots[:, 2:3]
    near = (cells_away.amax(-1) < 1) & (cells_away.amin(-1) <= 0.5)
    ratios = sizes(truth)[:, :, None].clamp(min=1e-9) / slots[:, 3:]
    stretch = ratios.maximum(1 / ratios).amax(-1)
    return best_claims((near & (stretch < LARGEST_STRETCH)) / stretch, truth)
