"""The one training loop: a fastai Learner with one-cycle AdamW, mixed precision and exact resume."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from medai_nb import team
from medai_nb.runs.stages import Job
from medai_nb.training.feeds import Feed, Loader


@dataclass(frozen=True)
class Schedule:
    """`head_epochs` with the model's `backbone` held still, then `epochs` with it at `backbone_lr` times `lr`."""

    epochs: int
    lr: float
    batch_size: int
    accumulate: int = 1
    head_epochs: int = 0
    backbone_lr: float = 1.0
    weight_decay: float = 0.01


def fit(
    job: Job,
    model: nn.Module,
    loss: Callable[..., Tensor],
    feeds: tuple[Feed, Feed],
    schedule: Schedule,
    *,
    augment: Callable[..., tuple[Tensor, ...]] | None = None,
    n_inputs: int = 1,
) -> pd.DataFrame:
    """Train `model` in place on the first feed and return the losses by epoch.

    The second feed is only watched: the last epoch is the one kept. `augment` maps a training batch to a batch.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")  # fastai's import, not the user's doing
        from fastai.callback.core import TrainEvalCallback
        from fastai.callback.schedule import ParamScheduler
        from fastai.learner import Learner
        from fastai.optimizer import OptimWrapper

    from medai_nb.training import callbacks

    device = job.device
    device.place(model)
    pretrained = [weight for weight in getattr(model, "backbone", nn.Module()).parameters() if weight.requires_grad]
    groups = _parameter_groups(model, pretrained, schedule)
    scaler = torch.amp.GradScaler(device.where.type, enabled=device.dtype == torch.float16)
    history = callbacks.History(job.label, job.checkpoint, model, scaler)
    steps = [
        TrainEvalCallback(),
        callbacks.Reseed(job.seed),
        callbacks.HeadFirst(pretrained, schedule.head_epochs),
        callbacks.Step(scaler, schedule.accumulate),
        ParamScheduler({"lr": _one_cycle_per_phase(schedule, np.array([group["lr"] for group in groups]))}),
        history,
        *([callbacks.Augment(augment)] if augment else []),
    ]
    train, valid = (Loader(feed, schedule.batch_size, job.seed, device) for feed in feeds)
    loaders = _Loaders(train, valid, device.where, n_inputs)
    learner = Learner(
        loaders, team.data_parallel(callbacks.Autocast(model, device)), loss, cbs=steps, default_cbs=False
    )
    learner.opt = OptimWrapper(opt=torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True))
    with _repeatable(device.where):
        learner.fit(schedule.head_epochs + schedule.epochs)
    team.agree_on_buffers(model.eval())
    return pd.DataFrame(history.epochs)


@dataclass
class _Loaders:
    """As much of fastai's DataLoaders as a Learner needs."""

    train: Loader
    valid: Loader
    device: torch.device
    n_inp: int

    def __getitem__(self, index: int) -> Loader:
        return (self.train, self.valid)[index]


def _parameter_groups(model: nn.Module, pretrained: list[nn.Parameter], schedule: Schedule) -> list[dict[str, Any]]:
    """Backbone and head each get a rate. Biases, norms and other vectors get no weight decay."""
    slow = {id(weight) for weight in pretrained}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for weight in model.parameters():
        if weight.requires_grad:
            lr = schedule.lr * (schedule.backbone_lr if id(weight) in slow else 1)
            groups.setdefault((lr, schedule.weight_decay * (weight.ndim > 1)), []).append(weight)
    return [{"params": weights, "lr": lr, "weight_decay": decay} for (lr, decay), weights in groups.items()]


def _one_cycle_per_phase(schedule: Schedule, peaks: np.ndarray) -> Callable[[float], list[float]]:
    from fastai.callback.schedule import combined_cos

    cycle = combined_cos(0.2, 1 / 25, 1, 1 / 1000)
    turn = schedule.head_epochs / (schedule.head_epochs + schedule.epochs)

    def rates(done: float) -> list[float]:
        return list(peaks * cycle(done / turn if done < turn else (done - turn) / (1 - turn)))

    return rates


@contextmanager
def _repeatable(where: torch.device) -> Iterator[None]:
    """CUDA's default kernels add in a varying order; the CPU's do not."""
    if where.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
