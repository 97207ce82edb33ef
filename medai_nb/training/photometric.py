"""Changes of colour and sharpness for whole batches of RGB images, (batch, 3, height, width) from 0 to 255."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from medai_nb.training.augment import uniform
from medai_nb.training.devices import send

# RGB to lightness and two colour axes (YIQ), in which a change of hue is a rotation.
YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))


def shift_colour(images: Tensor, *, hue_degrees: float, saturation: float, value: float) -> Tensor:
    """Turn the hue, scale the saturation by a share, and add to the lightness, each at random up to these limits."""
    angle, gain = uniform(images, -1, 1) * math.radians(hue_degrees), uniform(images, 1 - saturation, 1 + saturation)
    cos, sin, zero = gain * angle.cos(), gain * angle.sin(), torch.zeros_like(gain)
    turn = torch.stack([zero + 1, zero, zero, zero, cos, -sin, zero, sin, cos], dim=1).view(-1, 3, 3)
    to_yiq = torch.tensor(YIQ)
    matrices = send(to_yiq.inverse(), images.device) @ turn @ send(to_yiq, images.device)
    return (matrices @ images.flatten(2)).view(images.shape) + uniform(images, -value, value).view(-1, 1, 1, 1)


def blur(images: Tensor, *, sigma: float) -> Tensor:
    """A Gaussian blur of 5 by 5 pixels, with a random width of up to `sigma` for each image."""
    offsets = torch.arange(-2, 3, device=images.device)
    taps = (-((offsets / uniform(images, 0.3, sigma)[:, None]) ** 2) / 2).softmax(1).view(-1, 5, 1, 1, 1)
    for _ in range(2):  # along the rows, then transposed
        padded = functional.pad(images, (2, 2, 0, 0), mode="replicate")
        images = (
            torch.stack([taps[:, n] * padded[..., n : n + images.shape[3]] for n in range(5)]).sum(0).transpose(2, 3)
        )
    return images


def add_noise(images: Tensor, *, sigma: float) -> Tensor:
    return images + torch.randn_like(images) * uniform(images, 0, sigma).view(-1, 1, 1, 1)


def equalise(images: Tensor, *, clip: float, tiles: int = 8, bins: int = 64) -> Tensor:
    """CLAHE on lightness, with a random clip limit from 1 to `clip`."""
    count, _, height, width = images.shape
    lightness = (images * send(torch.tensor(YIQ[0]), images.device).view(3, 1, 1)).sum(1).clamp(0, 255)
    down, across = ((torch.arange(side, device=images.device) + 0.5) / side for side in (height, width))
    tile = (down * tiles).long()[:, None] * tiles + (across * tiles).long()
    level = (lightness + 0.5) / 256  # the middle of each grey level's share of 0 to 1
    cell = (tile * bins + (level * bins).long()).flatten(1)
    shares = images.new_zeros(count, tiles * tiles * bins).scatter_add(1, cell, torch.ones_like(lightness).flatten(1))
    shares = functional.normalize(shares.view(count, tiles, tiles, bins), p=1, dim=3)
    shares = torch.minimum(shares, uniform(images, 1, clip).view(-1, 1, 1, 1) / bins)
    shares = shares + (1 - shares.sum(3, keepdim=True)) / bins  # what was clipped is spread evenly
    curves = 255 * (shares.cumsum(3) - shares / 2)
    # One trilinear look-up finds each pixel's value on the curves of the four tiles around it.
    places = torch.stack(torch.broadcast_tensors(level, across, down[:, None]), dim=-1) * 2 - 1
    spread = functional.grid_sample(curves[:, None], places[:, None], padding_mode="border", align_corners=False)
    return images + spread[:, 0] - lightness[:, None]
