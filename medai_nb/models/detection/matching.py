"""What both families need in order to say which prediction answers for which true box."""

import torch
from torch import Tensor


def cell_centres(features: Tensor) -> Tensor:
    """A row per place of a square map: the x and y of its centre, and its side."""
    count = features.shape[-1]
    steps = (torch.arange(count, device=features.device) + 0.5) / count
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    return torch.stack([x, y, torch.full_like(x, 1 / count)], dim=-1).flatten(0, 1)


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def around(middles: Tensor, sides: Tensor) -> Tensor:
    return torch.cat([middles - sides / 2, middles + sides / 2], dim=-1)


def best_claims(claims: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Give each prediction to the true box with the highest claim, (images, true boxes, predictions), above zero.

    Returns which predictions are positive, (images, predictions), and the true box of each positive one.
    """
    strongest, owner = (claims * (sizes(truth) > 0).all(-1, keepdim=True)).max(1)
    positive = strongest > 0
    return positive, truth.gather(1, owner[..., None].expand(-1, -1, 4))[positive]
