"""Other views of an image, with the boxes moved to match: at random in training, and fixed at test time.

Inputs are (b, 1, channels, side, side) pixels, or (b, 2, channels, side, side) frozen features of the image and of its
mirror. Features are moved just as pixels are, but cannot be mirrored: a left lung is not a right lung reversed.
"""

import torch
from torch import Tensor
from torch.nn import functional

from medai_nb.detection.matching import sizes
from medai_nb.training.augment import chance, jitter, uniform

VISIBLE_SHARE = 0.3  # a box with less than this left in view is dropped


def move_inputs(inputs: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Scale about the centre and then shift, by (b, 2) amounts in x and y. A negative x scale mirrors."""
    mirrored = scale[:, 0] < 0
    if inputs.shape[1] == 2:
        inputs, scale = inputs[torch.arange(len(inputs)), mirrored.long()], scale.abs()
    else:
        inputs = inputs[:, 0]
    matrices = torch.cat([torch.diag_embed(1 / scale), (-2 * shift / scale)[..., None]], dim=-1)
    with torch.autocast(inputs.device.type, enabled=False):  # bfloat16 cannot tell neighbouring pixels apart
        grid = functional.affine_grid(matrices, list(inputs.shape), align_corners=False)
        return functional.grid_sample(inputs.float(), grid, align_corners=False)


def move_boxes(boxes: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Where `move_inputs` takes the boxes."""
    corners = (boxes.unflatten(-1, (2, 2)) - 0.5) * scale[:, None, None] + 0.5 + shift[:, None, None]
    return torch.cat([corners.amin(-2), corners.amax(-2)], dim=-1)


def augment_boxes(inputs: Tensor, boxes: Tensor, zoom: float = 0.3, shift: float = 0.12) -> tuple[Tensor, Tensor]:
    """Mirror, zoom, stretch and shift a batch with its boxes, and vary its contrast."""
    size, side = uniform(inputs, -zoom, zoom).exp(), 1 - 2 * chance(inputs, 0.5).float()
    scales = torch.stack([side * size * uniform(inputs, -zoom / 2, zoom / 2).exp(), size], dim=1)
    shifts = torch.stack([uniform(inputs, -shift, shift) for _ in "xy"], dim=1)
    moved = move_boxes(boxes, scales, shifts)
    visible = moved.clamp(0, 1)
    kept = sizes(visible).prod(-1) > VISIBLE_SHARE * sizes(moved).prod(-1)
    images = move_inputs(inputs, scales, shifts)
    return jitter(images, gain=(0.75, 1.25), offset=0.3) if inputs.shape[1] == 1 else images, visible * kept[..., None]
