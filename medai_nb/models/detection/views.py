"""Other views of an image, with the boxes moved to match.

Inputs are (b, 1, channels, side, side) pixels or features, or (b, 2, channels, side, side) frozen features of the
image and of its mirror. Features are moved just as pixels are, but cannot be mirrored: a left lung is not a right
lung reversed.
"""

import torch
from torch import Tensor
from torch.nn import functional


def move_inputs(inputs: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Scale about the centre and then shift, by (b, 2) amounts in x and y. A negative x scale mirrors."""
    mirrored = scale[:, 0] < 0
    if inputs.shape[1] == 2:
        inputs, scale = inputs[torch.arange(len(inputs), device=inputs.device), mirrored.long()], scale.abs()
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
