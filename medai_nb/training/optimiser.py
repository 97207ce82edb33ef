"""fastai's optimiser with PyTorch's fused AdamW step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from medai_nb.training.quiet_fastai import Optimizer

MOMENTS = ("grad_avg", "sqr_avg", "step")


class FusedAdamW(Optimizer):
    """fastai's own Adam takes a dozen operations for each tensor, and this takes one for a whole group.

    Biases, norms and other vectors get no weight decay.
    """

    def __init__(self, groups: Any, lr: float):
        super().__init__(groups, [], lr=lr, mom=0.9, sqr_mom=0.99, eps=1e-8, wd=0.01)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:
        for group, hypers in zip(self.param_lists, self.hypers, strict=True):
            learning = [weight for weight in group if weight.grad is not None]
            self._update([weight for weight in learning if weight.ndim > 1], **hypers)
            self._update([weight for weight in learning if weight.ndim <= 1], **hypers | {"wd": 0})

    def zero_grad(self) -> None:
        for group in self.param_lists:
            for weight in group:
                weight.grad = None

    def moments(self, weight: nn.Parameter) -> dict[str, Tensor]:
        """The fused step pairs a weight with its moments by their place in memory, so they take its layout."""
        state = self.state[weight]
        if "step" not in state:
            state["grad_avg"], state["sqr_avg"] = torch.zeros_like(weight), torch.zeros_like(weight)
            state["step"] = torch.zeros((), device=weight.device)
        return {name: state[name] for name in MOMENTS}

    def _update(self, weights: list[Any], lr: float, mom: float, sqr_mom: float, eps: float, wd: float) -> None:
        if not weights:
            return
        states = [self.moments(weight) for weight in weights]
        means, squares, steps = ([state[name] for state in states] for name in MOMENTS)
        gradients = [weight.grad for weight in weights]
        rates: Any = {"lr": float(lr), "beta1": float(mom), "beta2": sqr_mom, "eps": eps, "weight_decay": float(wd)}
        adamw(weights, gradients, means, squares, [], steps, fused=True, amsgrad=False, maximize=False, **rates)
