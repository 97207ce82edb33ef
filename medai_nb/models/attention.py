"""Attention pooling: a head that learns which places of an image to read."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from medai_nb.models.classifiers import novelty_of

QUERIES = 4
QUERY_SCALE = 0.03  # at a head's high learning rate, unscaled queries would fix on one place within a few steps


class AttentionHead(nn.Module):
    """Each query scores every place of a flattened grid, and takes the places' mean, weighted by those scores.

    `make_head(width)` gives the head that reads those means.
    """

    def __init__(self, channels: int, make_head: Callable[[int], nn.Module]):
        super().__init__()
        self.channels, self.norm = channels, nn.BatchNorm1d(channels, affine=False)
        self.queries = nn.Parameter(torch.randn(channels * QUERIES) / 2)  # flat, since vectors get no weight decay
        self.head = make_head(channels * QUERIES)

    def places(self, grid: Tensor) -> Tensor:
        """(batch, places, channels), standardised."""
        return self.norm(grid.float().reshape(-1, self.channels)).view(grid.shape[0], -1, self.channels)

    def pool(self, grid: Tensor) -> Tensor:
        places = self.places(grid)
        scores = places @ (QUERY_SCALE * self.queries.view(self.channels, QUERIES))
        return (scores.mT.softmax(2) @ places).flatten(1)

    def forward(self, grid: Tensor, *metadata: Tensor) -> Tensor:
        return self.head(self.pool(grid), *metadata)

    def novelty(self, grid: Tensor) -> Tensor:
        return novelty_of(self.places(grid))
