"""A linear head in closed form: ridge regression on the targets, then scaled into logits by the task's own loss."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0)  # relative to a row's mean squared length
PARTS = 4
MOST_ROWS = 3000  # the cost grows with the cube of the rows, so more are solved in shares, and the heads averaged
USUAL_SLOPE = 5.0

LossFunction = Callable[[Tensor, Tensor], Tensor]


def fit_ridge_head(
    head: Any,
    features_of: Callable[[np.ndarray], np.ndarray],
    targets: np.ndarray,
    groups: np.ndarray,
    loss: LossFunction,
) -> None:
    """Set the weights of a `LinearHead`. `features_of(places)` gives the features of those rows of `targets`."""
    standardise, linear = head.eval()
    order = np.random.default_rng(0).permutation(len(targets))
    solutions: list[tuple[Tensor, Tensor]] = []
    for share in map(np.sort, np.array_split(order, math.ceil(len(order) / MOST_ROWS))):
        features = torch.from_numpy(features_of(share)).to(linear.weight.device)
        if not solutions:
            standardise.norm.running_mean.copy_(features.mean(0))
            standardise.norm.running_var.copy_(features.var(0, correction=0))
        own = torch.from_numpy(targets[share])
        solutions.append(solve(standardise(features).cpu(), own, groups[share], linear.out_features, loss))
    for parameter, values in zip((linear.weight, linear.bias), zip(*solutions, strict=True), strict=True):
        parameter.data.copy_(torch.stack(values).mean(0))


def solve(
    features: Tensor, targets: Tensor, groups: np.ndarray, n_outputs: int, loss: LossFunction
) -> tuple[Tensor, Tensor]:
    """The weights and biases. The penalty and the scale are chosen on rows held out in turn, with each group whole."""
    targets = targets.float() if targets.is_floating_point() else targets.long()
    wanted = targets if targets.is_floating_point() else functional.one_hot(targets, n_outputs).float()
    wanted = (wanted - wanted.nanmean(0)).nan_to_num().double()  # an unknown answer counts as the usual one
    # There are fewer rows than features, so it is quicker to solve for a weight per row than for one per feature.
    similarity = (features @ features.T).double()
    unit, part_of = similarity.diagonal().mean() + 1e-30, torch.from_numpy(pd.factorize(groups)[0] % PARTS)

    def weights_of_rows(rows: Tensor, penalty: float) -> Tensor:
        system = similarity[rows][:, rows] / unit + penalty * torch.eye(len(wanted[rows]))
        return torch.cholesky_solve(wanted[rows], torch.linalg.cholesky(system)) / unit

    def held_out(penalty: float) -> Tensor:
        scores = torch.empty_like(wanted)
        for held in (part_of == part for part in range(PARTS)):
            scores[held] = similarity[held][:, ~held] @ weights_of_rows(~held, penalty)
        return scores

    tried = {penalty: held_out(penalty) for penalty in PENALTIES}
    best = min(tried, key=lambda penalty: float((tried[penalty] - wanted).square().sum()))
    slope, biases = _as_logits(tried[best].float(), targets, loss)
    return slope * weights_of_rows(part_of >= 0, best).float().T @ features, biases


def _as_logits(scores: Tensor, targets: Tensor, loss: LossFunction) -> tuple[Tensor, Tensor]:
    """One slope, and a bias per output. A gentle pull keeps them finite when the rows are few or all right."""
    change, biases = torch.zeros((), requires_grad=True), torch.zeros(scores.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([change, biases], max_iter=50, line_search_fn="strong_wolfe")

    def cost() -> Tensor:
        optimiser.zero_grad()
        pull = 0.5 * change.square() + 0.01 * biases.square().mean()
        total = len(scores) * loss(USUAL_SLOPE * change.exp() * scores + biases, targets) + pull
        total.backward()
        return total.detach()

    optimiser.step(cost)
    return USUAL_SLOPE * change.detach().exp(), biases.detach()
