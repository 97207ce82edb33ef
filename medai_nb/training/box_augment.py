"""Random views of a batch, with its boxes moved to match."""

import torch
from torch import Tensor

from medai_nb.io.boxes import area
from medai_nb.models.detection.views import move_boxes, move_inputs
from medai_nb.training.augment import chance, jitter, uniform

VISIBLE_SHARE = 0.3  # a box with less than this left in view is dropped


def augment_boxes(
    inputs: Tensor, boxes: Tensor, zoom: float = 0.3, shift: float = 0.12, mirror: bool = True
) -> tuple[Tensor, Tensor]:
    """Mirror, zoom, stretch and shift a batch with its boxes, and vary the contrast of pixels."""
    size, side = uniform(inputs, -zoom, zoom).exp(), 1 - 2 * chance(inputs, 0.5 * mirror).float()
    scales = torch.stack([side * size * uniform(inputs, -zoom / 2, zoom / 2).exp(), size], dim=1)
    shifts = torch.stack([uniform(inputs, -shift, shift) for _ in "xy"], dim=1)
    moved = move_boxes(boxes[..., :4], scales, shifts)
    visible = moved.clamp(0, 1)
    kept = area(visible) > VISIBLE_SHARE * area(moved)
    images = move_inputs(inputs, scales, shifts)
    if images.shape[1] <= 3:
        images = jitter(images, gain=(0.75, 1.25), offset=0.3)
    return images, torch.cat([visible, boxes[..., 4:]], dim=-1) * kept[..., None]
