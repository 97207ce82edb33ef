"""timm networks as feature extractors."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from medai_nb.errors import SettingsError, suggest


def create_backbone(arch: str, image_size: int, pretrained: bool | str = False) -> Any:
    """A timm network without its classifier. `pretrained` may be the path of a weights file."""
    import timm

    _check_name(arch, needs_weights=pretrained is True)
    options: dict[str, Any] = {"num_classes": 0, "pretrained": bool(pretrained)}
    if isinstance(pretrained, str):
        options["pretrained_cfg_overlay"] = {"file": pretrained}
    try:
        try:
            return timm.create_model(arch, img_size=image_size, **options)
        except TypeError:  # only networks with position embeddings take a size
            return timm.create_model(arch, **options)
    except (OSError, RuntimeError) as error:
        if not pretrained:
            raise
        raise SettingsError(
            f"The pretrained weights of {arch} could not be loaded ({str(error).splitlines()[0][:200]}). Check the "
            "connection to huggingface.co, give a weights file of this network as init_from, or set pretrained False."
        ) from error


def _check_name(arch: str, needs_weights: bool) -> None:
    """Only registered names pass: timm would follow `hf-hub:` or `local-dir:` in someone else's model.json."""
    import timm

    if not timm.is_model(arch):
        raise SettingsError(f"timm has no network {arch!r}. {suggest(arch, timm.list_models())}")
    tagged = timm.list_pretrained(f"{arch.split('.')[0]}.*")
    if needs_weights and "." in arch and arch not in tagged:
        raise SettingsError(f"timm has no weights {arch!r}. {suggest(arch, tagged)}")


def layout_for(device: torch.device, wanted: torch.memory_format = torch.channels_last) -> torch.memory_format:
    """Channels-last is what the fast convolutions of CPUs and CUDA want. On Apple's GPUs it can break batch norm."""
    return torch.contiguous_format if device.type == "mps" else wanted


def laid_out(images: Tensor, wanted: torch.memory_format = torch.channels_last) -> Tensor:
    return images.contiguous(memory_format=layout_for(images.device, wanted))


def feature_map(backbone: Any, images: Tensor) -> Tensor:
    """The last features as (batch, places, channels), whichever way the network lays them out."""
    return as_places(backbone, backbone.forward_features(laid_out(images)))


def as_places(backbone: Any, features: Tensor) -> Tensor:
    if features.ndim == 3:
        return features[:, getattr(backbone, "num_prefix_tokens", 0) :]
    if getattr(backbone, "output_fmt", "NCHW") == "NHWC":
        return features.flatten(1, 2)
    return features.flatten(2).transpose(1, 2)


@contextmanager
def stage_output(backbone: Any, stage: int) -> Iterator[list[Tensor]]:
    """A list that receives a stage's square maps, (batch, channels, side, side), whenever the network runs."""
    maps: list[Tensor] = []

    def keep(module: nn.Module, inputs: Any, features: Tensor) -> None:
        places = as_places(backbone, features)
        maps.append(places.transpose(1, 2).unflatten(2, (math.isqrt(places.shape[1]), -1)))

    with backbone.get_submodule(backbone.feature_info[stage]["module"]).register_forward_hook(keep):
        yield maps


def mean_and_max(places: Tensor) -> Tensor:
    return torch.cat([places.mean(1), places.amax(1)], dim=1)


class PooledBackbone(nn.Module):
    """Images to the mean and the maximum of each feature. A small lesion vanishes in the mean, not in the maximum."""

    def __init__(self, arch: str, image_size: int, pretrained: bool | str = False):
        super().__init__()
        self.network = create_backbone(arch, image_size, pretrained)
        self.width = 2 * self.network.num_features

    def forward(self, images: Tensor) -> Tensor:
        return mean_and_max(feature_map(self.network, images))
