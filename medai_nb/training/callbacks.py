"""The fastai callbacks of the training loop."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fastai.callback.core import Callback, CancelBatchException, CancelEpochException, CancelStepException
from torch import Tensor, nn

from medai_nb import team
from medai_nb.errors import RunError
from medai_nb.progress import progress
from medai_nb.training.checkpoints import load_checkpoint, save_checkpoint
from medai_nb.training.devices import Device

CHECKPOINT_SECONDS = 10.0  # an epoch that ends sooner after the last checkpoint is not worth saving
CHECK_LOSS_EVERY = 20  # reading the loss stalls a GPU, so not at every step


class Reseed(Callback):
    """Derive each epoch's randomness from its number, so that no generator's state needs saving."""

    def __init__(self, seed: int):
        self.seed = seed

    def before_train(self) -> None:
        torch.manual_seed(int(np.random.SeedSequence([self.seed, self.epoch, team.rank()]).generate_state(1)[0]))
        self.dls.train.epoch = self.epoch


class HeadFirst(Callback):
    """Hold the pretrained weights still for the first epochs."""

    def __init__(self, pretrained: list[nn.Parameter], head_epochs: int):
        self.pretrained, self.head_epochs = pretrained, head_epochs

    def before_train(self) -> None:
        for weight in self.pretrained:
            weight.requires_grad_(self.epoch >= self.head_epochs)


class Augment(Callback):
    order, run_valid = 0, False

    def __init__(self, change: Callable[..., tuple[Tensor, ...]]):
        self.change = change

    def before_batch(self) -> None:
        batch, n_inputs = self.change(*self.xb, *self.yb), len(self.xb)
        self.learn.xb, self.learn.yb = batch[:n_inputs], batch[n_inputs:]


class Step(Callback):
    """Accumulate, clip and apply gradients, with loss scaling in float16. Nothing carries over an epoch's end."""

    order, run_valid = 10, False

    def __init__(self, scaler: torch.amp.GradScaler, accumulate: int):
        self.loss_scaler, self.accumulate = scaler, accumulate

    def before_backward(self) -> None:
        first = self.iter - self.iter % self.accumulate
        self.learn.loss_grad = self.loss_scaler.scale(self.loss_grad / min(self.accumulate, self.n_iter - first))

    def before_step(self) -> None:
        if (self.iter + 1) % self.accumulate and self.iter + 1 < self.n_iter:
            raise CancelBatchException  # skips zero_grad too
        self.loss_scaler.unscale_(self.opt.opt)
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.loss_scaler.step(self.opt.opt)
        self.loss_scaler.update()
        raise CancelStepException  # the scaler has taken the step


class History(Callback):
    """Show progress, record each epoch's losses, stop on NaN, and save and resume between epochs."""

    order = 20

    def __init__(self, label: str, checkpoint: Path, network: nn.Module, scaler: torch.amp.GradScaler):
        self.label, self.checkpoint, self.network, self.loss_scaler = label, checkpoint, network, scaler
        self.epochs: list[dict[str, float]] = []

    def before_fit(self) -> None:
        if saved := load_checkpoint(self.checkpoint, self.network, self.opt.opt):
            self.epochs = saved["epochs"]
            self.loss_scaler.load_state_dict(saved["scaler"])
            print(f"{self.label}: resuming after epoch {len(self.epochs)}")
        self.bar = progress(None, self.label, (self.n_epoch - len(self.epochs)) * len(self.dls.train))
        self.saved_at = time.monotonic()

    def before_epoch(self) -> None:
        if self.epoch < len(self.epochs):
            raise CancelEpochException
        self.started = time.monotonic()
        self.losses: dict[bool, list[Tensor]] = {True: [], False: []}

    def after_loss(self) -> None:
        self.losses[self.training].append(self.loss.detach())
        if self.training:
            self.bar.update()
            if self.iter % CHECK_LOSS_EVERY == 0:
                self.bar.set_postfix(epoch=self.epoch + 1, loss=self._mean([self.loss.detach()]), refresh=False)

    def after_validate(self) -> None:
        losses = {"train_loss": self._mean(self.losses[True]), "valid_loss": self._mean(self.losses[False])}
        self.epochs.append({"epoch": self.epoch + 1, **losses, "seconds": round(time.monotonic() - self.started, 2)})
        if team.rank() == 0 and time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS:
            state = {"epochs": self.epochs, "scaler": self.loss_scaler.state_dict()}
            save_checkpoint(self.checkpoint, self.network, self.opt.opt, state)
            self.saved_at = time.monotonic()

    def after_fit(self) -> None:
        self.bar.close()

    def _mean(self, losses: list[Tensor]) -> float:
        mean = float(np.mean(team.gathered([torch.stack(losses).mean().item()])))
        if not math.isfinite(mean):
            raise RunError(
                f"{self.label}: the loss became {mean} in epoch {self.epoch + 1}. The last checkpoint is kept. "
                "Try a lower lr, or precision float32."
            )
        return mean


class Autocast(nn.Module):
    """A model run in the device's precision that returns float32. fastai's own does nothing off CUDA."""

    def __init__(self, model: nn.Module, device: Device):
        super().__init__()
        self.model, self.autocast = model, device.autocast

    def forward(self, *inputs: Tensor) -> Any:
        with self.autocast():
            output = self.model(*inputs)
        return tuple(part.float() for part in output) if isinstance(output, tuple) else output.float()
