"""The VFNet head (Zhang et al., 2021): guess a box, look at nine points of the guess, then refine and score it."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import Conv2dNormActivation

from medai_nb.io.boxes import iou
from medai_nb.models.detection.matching import around, best_claims, cell_centres, centres, generalised_iou_loss
from medai_nb.presets.detectors import Design

CANDIDATES_PER_LEVEL = 9


def star_points(places: Tensor, boxes: Tensor) -> Tensor:
    """Nine (x, y) per box, row by row: its corners, its place, and where lines through the place cross its sides."""
    x, y = (torch.stack([boxes[..., i], places[:, i].expand(boxes.shape[:2]), boxes[..., i + 2]], -1) for i in (0, 1))
    return torch.stack([x.repeat(1, 1, 3), y.repeat_interleave(3, dim=-1)], dim=-1)


class StarConvolution(nn.Module):
    """A 3 x 3 deformable convolution whose taps lie on given points, (b, places, 9, 2), to (b, places, channels).

    It equals torchvision's `deform_conv2d`, without the detour through offsets from a grid.
    """

    def __init__(self, width: int):
        super().__init__()
        self.taps = nn.Linear(9 * width, width)

    def forward(self, features: Tensor, points: Tensor) -> Tensor:
        samples = functional.grid_sample(features.float().contiguous(), 2 * points - 1, align_corners=False)
        return self.taps(samples.transpose(1, 2).flatten(2))


class VarifocalHead(nn.Module):
    """Levels to logits (b, n), refined and first boxes (b, n, 4), and each level's places: x, y and anchor side."""

    def __init__(self, design: Design):
        super().__init__()
        width = design.widths[0]
        layer = partial(Conv2dNormActivation, width, width, norm_layer=partial(nn.GroupNorm, width // 8))
        self.box_tower = nn.Sequential(*(layer() for _ in range(design.depth)))
        self.score_tower = nn.Sequential(*(layer() for _ in range(design.depth)))
        self.box_star, self.score_star = StarConvolution(width), StarConvolution(width)
        self.guess, self.refine, self.score = (
            nn.Conv2d(width, 4, 3, padding=1),
            nn.Linear(width, 4),
            nn.Linear(width, 1),
        )
        for output in (self.guess, self.refine, self.score):
            nn.init.normal_(output.weight, std=0.01)
        nn.init.constant_(self.score.bias, -4.5)  # nearly every place is background

    def forward(self, levels: list[Tensor]) -> tuple[Tensor, ...]:
        anchor_cells = min(8, levels[0].shape[-1] / 4)  # ATSS's eight cells would span half of a coarse map
        *predictions, places = zip(*(self._level(features, anchor_cells) for features in levels), strict=True)
        return *(torch.cat(parts, dim=1) for parts in predictions), *places

    def _level(self, features: Tensor, anchor_cells: float) -> tuple[Tensor, ...]:
        cells, for_boxes = cell_centres(features), self.box_tower(features)
        places, anchors = cells[:, :2], anchor_cells * cells[:, 2:]
        reach = anchors / 2 * _factor(self.guess(for_boxes).flatten(2).transpose(1, 2))
        first = _reaching(places, reach)
        # The points pass back a tenth of their gradient, so that the guess stays a box rather than a pointer.
        points = star_points(places, 0.1 * first + 0.9 * first.detach())
        refined = _reaching(places, reach.detach() * _factor(self.refine(self.box_star(for_boxes, points).relu())))
        logits = self.score(self.score_star(self.score_tower(features), points).relu()).float()[..., 0]
        return logits, refined, first, torch.cat([places, anchors], dim=1)

    @staticmethod
    def loss(outputs: tuple[Tensor, ...], truth: Tensor) -> Tensor:
        logits, refined, first, *places = outputs
        positive, wanted = assign_adaptively(places, truth)
        quality = iou(refined.detach(), wanted) * positive
        scoring = varifocal_loss(logits, quality).sum() / positive.sum().clamp(min=len(logits))
        return scoring + 1.5 * _box_loss(first, wanted, positive) + 2 * _box_loss(refined, wanted, positive)


def varifocal_loss(logits: Tensor, quality: Tensor) -> Tensor:
    """Log loss against the IoU reached. Good boxes count most, and background only as far as it is believed."""
    weights = torch.where(quality > 0, quality, 0.75 * logits.sigmoid() ** 2)
    return weights * functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")


def assign_adaptively(levels: Sequence[Tensor], truth: Tensor) -> tuple[Tensor, Tensor]:
    """ATSS: of the nine nearest anchors on each level, those inside the box whose IoU is a deviation above the mean."""
    points, anchors = torch.cat(list(levels)).split(2, dim=1)
    overlaps = iou(truth[:, :, None], around(points, anchors))
    distances = (centres(truth)[:, :, None] - points).norm(dim=-1)
    nearest, start = [], 0
    for count in map(len, levels):
        own = distances[..., start : start + count]
        nearest.append(start + own.topk(min(CANDIDATES_PER_LEVEL, count), largest=False).indices)
        start += count
    candidates = torch.cat(nearest, dim=-1)
    theirs = overlaps.gather(-1, candidates)
    # Capped at the best, or a box whose candidates are all alike would get none.
    bar = (theirs.mean(-1, keepdim=True) + theirs.std(-1, keepdim=True)).minimum(theirs.amax(-1, keepdim=True))
    claims = torch.zeros_like(overlaps).scatter(-1, candidates, theirs * (theirs >= bar - 1e-6))
    inside = ((points > truth[:, :, None, :2]) & (points < truth[:, :, None, 2:])).all(-1)
    return best_claims(claims * inside, truth)


def _factor(raw: Tensor) -> Tensor:
    return raw.float().clamp(max=4).exp()


def _reaching(places: Tensor, reach: Tensor) -> Tensor:
    return torch.cat([places - reach[..., :2], places + reach[..., 2:]], dim=-1)


def _box_loss(boxes: Tensor, wanted: Tensor, positive: Tensor) -> Tensor:
    weights = iou(boxes.detach(), wanted).clamp(min=1e-3) * positive
    return (weights * generalised_iou_loss(boxes, wanted)).sum() / weights.sum().clamp(min=1e-3)
