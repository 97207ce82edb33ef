"""An image classifier in two parts, so that the first can be frozen and its output cached."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from medai_nb.errors import SettingsError
from medai_nb.models.backbones import PooledBackbone, laid_out
from medai_nb.models.saved import Spec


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


class ImageFeatures(PooledBackbone, Backbone):
    """A timm network as a backbone. The normalisation is saved with the weights.

    `pooling` is "mean_max" of the last layer, the network's own "summary", or "deep". The last is for frozen
    networks on medical images: fine detail such as a small lesion is lost by the last layer, so it takes five
    statistics of every channel at several depths.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, arch: str, image_size: int, pooling: str = "mean_max", pretrained: bool | str = False):
        super().__init__(arch, image_size, pretrained)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.network.pretrained_cfg[name]).view(3, 1, 1))
        self.pooling = (
            "mean_max" if pooling == "deep" and not hasattr(self.network, "forward_intermediates") else pooling
        )
        if self.pooling != "mean_max":
            with torch.no_grad():
                self.width = self.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]

    def normalise(self, images: Tensor) -> Tensor:
        return (channels_first(images) - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        images = self.normalise(images)
        if self.pooling == "mean_max":
            return super().forward(images)
        return self._statistics(images) if self.pooling == "deep" else self.network(laid_out(images))

    def extra_repr(self) -> str:
        return self.pooling  # also tells the feature caches of two poolings apart

    def _statistics(self, images: Tensor) -> Tensor:
        count = len(self.network.feature_info)
        depths = [count * sixths // 6 - 1 for sixths in (3, 4, 5, 6)] if count > 6 else min(count, 3)
        options: dict[str, Any] = {"indices": depths, "intermediates_only": True}
        if "return_prefix_tokens" in inspect.signature(self.network.forward_intermediates).parameters:
            options["return_prefix_tokens"] = True
        parts = []
        for level in self.network.forward_intermediates(laid_out(images), **options):
            maps, summary = level if isinstance(level, tuple) else (level, None)
            places = functional.layer_norm(maps.flatten(2).transpose(1, 2).float(), maps.shape[1:2])
            mean = places.mean(1)
            spread = (places.square().mean(1) - mean.square()).clamp(min=0).sqrt()
            parts += [mean, spread, places.amax(1), places.amin(1)]
            if summary is not None:
                parts.append(functional.layer_norm(summary[:, 0].float(), maps.shape[1:2]))
        return torch.cat(parts, dim=1)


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
        """How far the features lie from those of training. The logarithm keeps a few wild ones from deciding."""
        return self.norm(features.float()).square().log1p().mean(1)


class LinearHead(nn.Sequential):
    """Starts at zero, so that the first steps send no noise into a pretrained backbone."""

    def __init__(self, width: int, n_outputs: int, spec: Spec):
        linear = nn.Linear(width, n_outputs)
        nn.init.zeros_(linear.weight)
        super().__init__(Standardise(width, spec), linear)


class Classifier(nn.Module):
    """Training calls `forward`, which a subclass may extend. Prediction calls the two parts."""

    def __init__(self, backbone: Backbone, head: nn.Module):
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, images: Tensor, *metadata: Tensor) -> Any:
        return self.head(self.backbone(images), *(part.flatten(1) for part in metadata))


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
