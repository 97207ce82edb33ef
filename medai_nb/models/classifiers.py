"""An image classifier in two parts, so that the first can be frozen and its output cached."""

import inspect
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from medai_nb.errors import SettingsError
from medai_nb.models.backbones import PooledBackbone, as_places, laid_out, mean_and_max
from medai_nb.models.saved import Spec

GRID_SIDE = 9  # at most


def channels_first(images: Tensor) -> Tensor:
    """uint8 (b, h, w, 3) as it is cached, or an already converted batch, to float (b, 3, h, w) from 0 to 255."""
    return images.permute(0, 3, 1, 2).float() if images.dtype == torch.uint8 else images


def view(images: Tensor, number: int) -> Tensor:
    """One of the eight flips and transposes of (b, 3, h, w). 0 is the image itself, and 1 its mirror."""
    flipped = images.flip([axis for bit, axis in ((1, 3), (2, 2)) if number & bit])
    return flipped.transpose(2, 3) if number & 4 else flipped


class Backbone(nn.Module):
    """Images from 0 to 255 to one vector each."""

    def views(self, images: Tensor, count: int) -> Tensor:
        """(b, count, width): the vectors of the first `count` views, for test-time augmentation."""
        return torch.stack([self(view(channels_first(images), number)) for number in range(count)], dim=1)


class Level(NamedTuple):
    """A network's features at one depth: (batch, places, channels), and its own summary of them if it has one."""

    places: Tensor
    summary: Tensor | None = None


class ImageFeatures(PooledBackbone, Backbone):
    """A timm network as a backbone. The normalisation is saved with the weights.

    `pooling` is "mean_max" of the last layer, the network's own "summary", or "deep". The last is for frozen
    networks on medical images: fine detail such as a small lesion is lost by the last layer, so it takes five
    statistics of every channel at several depths. That makes `width` features. With `grid`, they are followed by
    those of a coarse grid of places, `channels` for each, which an attention head reads.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        arch: str,
        image_size: int,
        pooling: str = "mean_max",
        pretrained: bool | str = False,
        grid: bool = False,
    ):
        super().__init__(arch, image_size, pretrained)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.network.pretrained_cfg[name]).view(3, 1, 1))
        has_depths = hasattr(self.network, "forward_intermediates")
        self.pooling, self.grid = "mean_max" if pooling == "deep" and not has_depths else pooling, grid
        if self.pooling != "mean_max" or grid:
            with torch.no_grad():
                levels = self.eval().levels(torch.zeros(1, 3, image_size, image_size))
                self.width, self.channels = self._pooled(levels).shape[1], _for_grid(levels).shape[2]

    def normalise(self, images: Tensor) -> Tensor:
        return (channels_first(images) - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        return self.pool(self.levels(images))

    def extra_repr(self) -> str:
        return self.pooling + " and a grid" * self.grid  # also tells the feature caches of two poolings apart

    def levels(self, images: Tensor) -> list[Level]:
        """All that the pooling reads."""
        images = laid_out(self.normalise(images))
        if self.pooling == "deep":
            return self._depths(images)
        last = self.network.forward_features(images)
        summary = self.network.forward_head(last) if self.pooling == "summary" else None
        return [Level(as_places(self.network, last), summary)]

    def pool(self, levels: list[Level]) -> Tensor:
        pooled = self._pooled(levels)
        return torch.cat([pooled, _coarse(_for_grid(levels))], dim=1) if self.grid else pooled

    def _pooled(self, levels: list[Level]) -> Tensor:
        if self.pooling == "deep":
            return torch.cat([part for level in levels for part in _statistics(level)], dim=1)
        ((places, summary),) = levels
        return mean_and_max(places) if summary is None else summary

    def _depths(self, images: Tensor) -> list[Level]:
        count = len(self.network.feature_info)
        depths = [count * sixths // 6 - 1 for sixths in (3, 4, 5, 6)] if count > 6 else min(count, 3)
        options: dict[str, Any] = {"indices": depths, "intermediates_only": True}
        if "return_prefix_tokens" in inspect.signature(self.network.forward_intermediates).parameters:
            options["return_prefix_tokens"] = True
        levels = []
        for level in self.network.forward_intermediates(images, **options):
            maps, summary = level if isinstance(level, tuple) else (level, None)
            places = functional.layer_norm(maps.flatten(2).transpose(1, 2).float(), maps.shape[1:2])
            if summary is not None:
                summary = functional.layer_norm(summary[:, 0].float(), maps.shape[1:2])
            levels.append(Level(places, summary))
        return levels


def _statistics(level: Level) -> list[Tensor]:
    places, mean = level.places, level.places.mean(1)
    spread = (places.square().mean(1) - mean.square()).clamp(min=1e-12).sqrt()
    return [mean, spread, places.amax(1), places.amin(1), *([] if level.summary is None else [level.summary])]


def _for_grid(levels: list[Level]) -> Tensor:
    """The second depth: its places already know what they show, and still know mostly of their own surroundings."""
    return levels[:2][-1].places


def _coarse(places: Tensor) -> Tensor:
    side = math.isqrt(places.shape[1])
    maps = places.mT.unflatten(2, (side, side))
    return functional.avg_pool2d(maps, math.ceil(side / GRID_SIDE), ceil_mode=True).permute(0, 2, 3, 1).flatten(1)


def novelty_of(standardised: Tensor) -> Tensor:
    """How far each image's features lie from those of training. The logarithm keeps a few wild ones from deciding."""
    return standardised.square().log1p().flatten(1).mean(1)


class Standardise(nn.Module):
    """Features to zero mean and unit variance, then dropout.

    Frozen features are also scaled by 30 / width. One learning rate and decay then suit a linear layer on any
    number of them, and its bias still moves as fast as the rest.
    """

    def __init__(self, width: int, spec: Spec):
        super().__init__()
        self.norm, self.dropout = nn.BatchNorm1d(width, affine=False), nn.Dropout(spec["dropout"])
        self.gain = 30 / width if spec["frozen"] else 1.0

    def forward(self, features: Tensor) -> Tensor:
        return self.dropout(self.norm(features.float())) * self.gain

    def novelty(self, features: Tensor) -> Tensor:
        return novelty_of(self.norm(features.float()))


class LinearHead(nn.Sequential):
    """Starts at zero, so that the first steps send no noise into a pretrained backbone."""

    def __init__(self, width: int, n_outputs: int, spec: Spec):
        linear = nn.Linear(width, n_outputs)
        nn.init.zeros_(linear.weight)
        super().__init__(Standardise(width, spec), linear)


class RidgeHead(LinearHead):
    """Its weights are solved for, from the image's features alone."""

    def forward(self, features: Tensor, *metadata: Tensor) -> Tensor:
        return super().forward(features)


class Classifier(nn.Module):
    """Training calls `forward`, which a subclass may extend. Prediction calls the two parts.

    `columns` are those of the backbone's features that the head reads, where they are not all.
    """

    def __init__(self, backbone: Backbone, head: nn.Module, columns: slice | None = None):
        super().__init__()
        self.backbone, self.head, self.columns = backbone, head, columns or slice(None)

    def forward(self, images: Tensor, *metadata: Tensor) -> Any:
        return self.head(self.backbone(images)[:, self.columns], *(part.flatten(1) for part in metadata))


class WholeNetwork(Classifier):
    """Any module from images (b, 3, h, w) between 0 and 1 to logits, in the two parts that prediction calls."""

    def __init__(self, network: nn.Module, spec: Spec):
        super().__init__(_FromPixels(network.eval()), _Unchanged())
        blank = torch.zeros(2, 3, spec["image_size"], spec["image_size"])
        with torch.no_grad():
            if (shape := getattr(self(blank), "shape", None)) != (wanted := (2, spec["n_outputs"])):
                raise SettingsError(f"For 2 images, `model` must give logits of shape {wanted}, not {shape}.")
            try:
                self._lay_out(torch.channels_last)(blank)
            except RuntimeError:  # that layout is faster, but a model that calls `view` cannot take it
                self._lay_out(torch.contiguous_format)

    def _lay_out(self, layout: Any) -> nn.Module:
        self.memory_format = self.backbone.memory_format = layout
        return self.to(memory_format=layout)


class _FromPixels(Backbone):
    memory_format: Any = torch.contiguous_format

    def __init__(self, network: nn.Module):
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network(laid_out(channels_first(images) / 255, self.memory_format))


class _Unchanged(nn.Module):
    def forward(self, logits: Tensor, *metadata: Tensor) -> Tensor:
        return logits
