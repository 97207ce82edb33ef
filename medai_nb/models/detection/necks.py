"""From a backbone's maps to a pyramid in which every level has both detail and context."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation, FeaturePyramidNetwork

from medai_nb.presets.detectors import Design


def convolution(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return Conv2dNormActivation(inputs, outputs, kernel, stride, activation_layer=nn.SiLU)


class Bottleneck(nn.Sequential):
    def __init__(self, width: int):
        super().__init__(convolution(width, width), convolution(width, width, 3))


class Attention(nn.Module):
    """YoloTR's layer: four-head attention between all places of a map, without LayerNorm."""

    def __init__(self, width: int):
        super().__init__()
        self.place = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.attend = nn.MultiheadAttention(width, 4, batch_first=True)
        self.mix = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, features: Tensor) -> Tensor:
        tokens = (features + self.place(features)).flatten(2).transpose(1, 2)
        tokens = tokens + self.attend(tokens, tokens, tokens, need_weights=False)[0]
        return (tokens + self.mix(tokens)).transpose(1, 2).unflatten(2, features.shape[2:])


class CrossStage(nn.Module):
    """Half of the channels go through `depth` layers and half go round them: YOLOv5's C3, or C3TR with attention."""

    def __init__(self, inputs: int, outputs: int, depth: int, layer: type[nn.Module] = Bottleneck):
        super().__init__()
        self.split, self.join = convolution(inputs, outputs), convolution(outputs, outputs)
        self.layers = nn.Sequential(*(layer(outputs // 2) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        through, around = self.split(features).chunk(2, dim=1)
        return self.join(torch.cat([self.layers(through), around], dim=1))


class PoolingPyramid(nn.Module):
    """Maxima over 5, 9 and 13 places, beside the features themselves: a wide view at little cost."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.narrow, self.join = convolution(inputs, outputs // 2), convolution(2 * outputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        pooled = [self.narrow(features)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, stride=1, padding=2))
        return self.join(torch.cat(pooled, dim=1))


class PathAggregation(nn.Module):
    """YOLOv5's neck: context flows down the pyramid, and then detail flows back up."""

    def __init__(self, inputs: Sequence[int], design: Design):
        super().__init__()
        widths, depth, top = design.widths, design.depth, design.widths[-1]
        self.top = nn.Sequential(
            PoolingPyramid(inputs[-1], top),
            CrossStage(top, top, depth, Attention if design.transformer else Bottleneck),
        )
        steps = list(pairwise(widths))
        self.narrow = nn.ModuleList(convolution(coarse, fine) for fine, coarse in steps)
        self.down = nn.ModuleList(
            CrossStage(own + fine, fine, depth) for own, fine in zip(inputs[:-1], widths[:-1], strict=True)
        )
        self.shrink = nn.ModuleList(convolution(fine, fine, 3, 2) for fine, _ in steps)
        self.up = nn.ModuleList(CrossStage(2 * fine, coarse, depth) for fine, coarse in steps)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        features, context = self.top(maps[-1]), []
        for level in reversed(range(len(maps) - 1)):
            context.append(self.narrow[level](features))
            enlarged = functional.interpolate(context[-1], maps[level].shape[2:])
            features = self.down[level](torch.cat([enlarged, maps[level]], dim=1))
        levels = [features]
        for shrink, block, coarse in zip(self.shrink, self.up, reversed(context), strict=True):
            detail = functional.interpolate(shrink(levels[-1]), coarse.shape[2:])  # an odd side may round either way
            levels.append(block(torch.cat([detail, coarse], dim=1)))
        return levels


class TopDown(FeaturePyramidNetwork):
    """VFNet's neck: torchvision's feature pyramid, on lists."""

    def __init__(self, inputs: Sequence[int], design: Design):
        super().__init__(list(inputs), design.widths[0])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return list(super().forward({str(level): features for level, features in enumerate(maps)}).values())
