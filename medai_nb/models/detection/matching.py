"""What both families need in order to say which prediction answers for which true box, and how well."""

import torch
from torch import Tensor

from medai_nb.io.boxes import area, iou

TINY = 1e-7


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

    Returns which predictions are positive, (images, predictions), and each one's true box. The others get the whole
    image as a stand-in: to pick out the positive ones, the processor would have to wait for the GPU to count them.
    """
    strongest, owner = (claims * (sizes(truth) > 0).all(-1, keepdim=True)).max(1)
    positive, whole_image = strongest > 0, torch.arange(4, device=truth.device) // 2
    return positive, truth.gather(1, owner[..., None].expand(-1, -1, 4)).where(positive[..., None], whole_image)


def enclosing(first: Tensor, second: Tensor) -> Tensor:
    """The smallest box around both."""
    return torch.cat([first[..., :2].minimum(second[..., :2]), first[..., 2:].maximum(second[..., 2:])], dim=-1)


# torchvision has these two losses too, but each of its calls waits for the GPU several times.


def generalised_iou_loss(boxes: Tensor, wanted: Tensor) -> Tensor:
    """1 - IoU, plus the share of the enclosing box that neither covers (Rezatofighi et al., 2019)."""
    overlap = iou(boxes, wanted)
    union = (area(boxes) + area(wanted)) / (1 + overlap)
    return 2 - overlap - union / (area(enclosing(boxes, wanted)) + TINY)


def complete_iou_loss(boxes: Tensor, wanted: Tensor) -> Tensor:
    """1 - IoU, plus penalties for the distance between the centres and for another shape (Zheng et al., 2020)."""
    missed, diagonal = 1 - iou(boxes, wanted), sizes(enclosing(boxes, wanted)).square().sum(-1)
    distance = (centres(boxes) - centres(wanted)).square().sum(-1) / (diagonal + TINY)
    own_angle, wanted_angle = (torch.atan2(*sizes(corners).unbind(-1)) for corners in (boxes, wanted))
    shape = ((own_angle - wanted_angle) * 2 / torch.pi).square()
    return missed + distance + shape * (shape / (missed + shape + TINY)).detach()
