"""Augmentation of whole batches, (batch, channels, height, width) floats, on whichever device they are."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from medai_nb.training.devices import send


def uniform(images: Tensor, low: float, high: float) -> Tensor:
    """One random number per image."""
    return torch.empty(len(images), device=images.device).uniform_(low, high)


def chance(images: Tensor, probability: float) -> Tensor:
    """One coin toss per image."""
    return uniform(images, 0, 1) < probability


def sometimes(images: Tensor, probability: float, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Change a random share of the batch, and spend nothing on the rest."""
    # The coins are tossed on the CPU, which would otherwise have to wait for a GPU to learn how many images there are.
    chosen = send((torch.rand(len(images)) < probability).nonzero()[:, 0], images.device)
    return images.index_put((chosen,), change(images[chosen])) if len(chosen) else images


def warp(
    images: Tensor,
    *,
    degrees: float = 0,
    zoom: tuple[float, float] = (1, 1),
    shift: float = 0,
    mirror: Tensor | None = None,
    distort: Tensor | None = None,
    fill: float | Tensor | None = 0,
) -> Tensor:
    """Rotate, zoom and shift each square image at random, and mirror those marked, in a single resampling.

    `shift` is a fraction of the side, and so is `distort`, each image's amount of smooth random bending. `fill` is
    the value outside the original; with None the image is reflected there.
    """
    angle = uniform(images, -1, 1) * math.radians(degrees)
    scale = 1 / uniform(images, *zoom)
    cos, sin = scale * angle.cos(), scale * angle.sin()
    side = 1 if mirror is None else 1 - 2 * mirror.float()
    across, down = uniform(images, -2 * shift, 2 * shift), uniform(images, -2 * shift, 2 * shift)
    matrices = torch.stack([side * cos, -sin, across, side * sin, cos, down], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    if distort is not None:
        knots = torch.randn(len(images), 2, 5, 5, device=images.device) * 2 * distort.view(-1, 1, 1, 1)
        grid = grid + functional.interpolate(knots, images.shape[2:], mode="bilinear").permute(0, 2, 3, 1)
    if fill is None:
        return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return functional.grid_sample(images - fill, grid, align_corners=False) + fill


def jitter(images: Tensor, *, gain: tuple[float, float] = (1, 1), offset: float = 0) -> Tensor:
    """Multiply each image by a random gain, and add up to `offset` either way."""
    return images * uniform(images, *gain).view(-1, 1, 1, 1) + uniform(images, -offset, offset).view(-1, 1, 1, 1)


def cutout(images: Tensor, *, size: float, probability: float, fill: float | Tensor = 0) -> Tensor:
    """Erase a square, `size` of the side wide, from some of the images."""

    def band(length: int) -> Tensor:
        places = (torch.arange(length, device=images.device) + 0.5) / length
        return (places - uniform(images, 0, 1)[:, None]).abs() < size / 2

    square = band(images.shape[2])[:, :, None] & band(images.shape[3])[:, None, :]
    return torch.where((square & chance(images, probability)[:, None, None])[:, None], fill, images)
