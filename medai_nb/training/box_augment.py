"""Random views of a batch, with its boxes moved to match."""

import torch
from torch import Tensor

from medai_nb.io.boxes import area
from medai_nb.models.detection.views import move_boxes, move_inputs
from medai_nb.training.augment import chance, jitter, uniform

VISIBLE_SHARE = 0.3  # a box with less than this left in view is dropped


def augment_boxes(inputs: Tensor, boxes: Tensor, zoom: float = 0.3, shift: float = 0.12) -> tuple[Tensor, Tensor]:
    """Mirror, zoom, stretch and shift a batch with its boxes, and vary its contrast."""
    size, side = uniform(inputs, -zoom, zoom).exp(), 1 - 2 * chance(inputs, 0.5).float()
    scales = torch.stack([side * size * uniform(inputs, -zoom / 2, zoom / 2).exp(), size], dim=1)
    shifts = torch.stack([uniform(inputs, -shift, shift) for _ in "xy"], dim=1)
    moved = move_boxes(boxes, scales, shifts)
    visible = moved.clamp(0, 1)
    kept = area(visible) > VISIBLE_SHARE * area(moved)
    images = move_inputs(inputs, scales, shifts)
    return jitter(images, gain=(0.75, 1.25), offset=0.3) if inputs.shape[1] == 1 else images, visible * kept[..., None]
