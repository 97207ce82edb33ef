"""What a Learner needs beyond fastai's own callbacks: seeds, precision, several processes, and exact resume."""

import math
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from medai_nb import distributed
from medai_nb.errors import RunError
from medai_nb.progress import progress
from medai_nb.training.checkpoints import Checkpoint
from medai_nb.training.devices import Device
from medai_nb.training.quiet_fastai import Callback, CancelEpochException, MixedPrecision

CHECKPOINT_SECONDS = 10.0  # an epoch that ends sooner after the last checkpoint is not worth saving
CHECK_LOSS_EVERY = 20


class Reseed(Callback):
    """Start each epoch afresh: its randomness comes from its number, and no gradient is carried into it."""

    order = -5

    def __init__(self, seed: int):
        self.seed, self.epochs_begun = seed, 0

    def before_epoch(self) -> None:
        self.dls.train.seed, self.dls.train.epoch = self.seed, self.epochs_begun
        self.epochs_begun += 1

    def before_train(self) -> None:
        entropy = [self.seed, self.dls.train.epoch, distributed.rank()]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        self.opt.zero_grad()
        if hasattr(self.learn, "gradient_accumulation"):
            self.gradient_accumulation.count = 0


class Autocast(Callback):
    """Run the model, and nothing else, in the device's precision. fastai's own does nothing off CUDA."""

    order = 100

    def __init__(self, device: Device):
        self.autocast_of = device.autocast

    def before_batch(self) -> None:
        self.batch_contexts.enter_context(self.autocast_of())

    def after_pred(self) -> None:
        self.batch_contexts.close()
        outputs = self.pred
        self.learn.pred = tuple(part.float() for part in outputs) if isinstance(outputs, tuple) else outputs.float()


class FreezeBatchNorm(Callback):
    """Keep the backbone's batch norm in evaluation mode. fastai's `freeze` stops its weights, not its statistics."""

    def before_train(self) -> None:
        for layer in getattr(self.learn.trained, "backbone", nn.Module()).modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()


class LossScaling(MixedPrecision):
    """fastai's loss scaling for float16. The precision itself is left to `Autocast`."""

    def before_batch(self) -> None:
        pass

    def after_loss(self) -> None:
        pass


class DataParallel(Callback):
    """Under torchrun, divide each batch among the processes and average their gradients."""

    order = 11

    def before_fit(self) -> None:
        self.own_model = self.learn.model
        if not hasattr(self.learn, "gather_preds"):
            self.learn.model = distributed.data_parallel(self.own_model)
            for loader in self.dls.loaders:
                loader.is_sharded = True

    def after_fit(self) -> None:
        self.learn.model = self.own_model
        distributed.broadcast_buffers(self.own_model)


class History(Callback):
    """Show progress, record each epoch's losses, stop on NaN, and save and resume between epochs.

    It counts epochs over any number of calls of `fit`. To resume, it skips those that the checkpoint has behind it.
    """

    order = 70  # after the recorder, which expects to see every epoch begin

    def __init__(self, label: str, checkpoint: Path):
        self.label, self.file, self.saved = label, checkpoint, Checkpoint.read(checkpoint)
        self.epochs: list[dict[str, float]] = []
        self.saved_at, self.is_fitting = time.monotonic(), False

    def before_fit(self) -> None:
        self.is_fitting = not hasattr(self.learn, "lr_finder") and not hasattr(self.learn, "gather_preds")
        self.losses: dict[bool, list[Tensor]] = {True: [], False: []}
        if self.is_fitting:
            self.bar = progress(None, self.label, self.n_epoch * len(self.dls.train))

    def before_epoch(self) -> None:
        self.started, self.losses = time.monotonic(), {True: [], False: []}
        if self.is_fitting and self.saved:
            self._skip(self.saved)
            raise CancelEpochException

    def after_loss(self) -> None:
        if not self.is_fitting or self.dl not in self.dls.loaders:
            return
        self.losses[self.training].append(self.loss.detach())
        if self.training:
            self.bar.update()
            if self.iter % CHECK_LOSS_EVERY == 0:
                self.bar.set_postfix(epoch=len(self.epochs) + 1, loss=self._mean([self.loss.detach()]), refresh=False)

    def after_validate(self) -> None:
        if not self.losses[True] or self.dl is not self.dls.valid:
            return
        losses = {"train_loss": self._mean(self.losses[True]), "valid_loss": self._mean(self.losses[False])}
        seconds = round(time.monotonic() - self.started, 2)
        self.epochs.append({"epoch": len(self.epochs) + 1, **losses, "seconds": seconds})
        self.losses = {True: [], False: []}
        if distributed.rank() == 0 and time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS:
            state = {"epochs": self.epochs, "scaler": self._scaler.state_dict() if self._scaler else {}}
            Checkpoint.of(self.learn.trained, self.opt, state).write(self.file)
            self.saved_at = time.monotonic()

    def after_fit(self) -> None:
        if self.is_fitting:
            self.bar.close()

    @property
    def _scaler(self) -> torch.amp.GradScaler | None:
        return getattr(self.learn, "scaler", None)

    def _skip(self, saved: Checkpoint) -> None:
        self.epochs.append(saved.progress["epochs"][len(self.epochs)])
        self.bar.update(len(self.dls.train))
        if len(self.epochs) == len(saved.progress["epochs"]):
            saved.restore(self.learn.trained, self.opt)
            if self._scaler and saved.progress["scaler"]:  # the checkpoint may be of another precision
                self._scaler.load_state_dict(saved.progress["scaler"])
            print(f"{self.label}: resuming after epoch {len(self.epochs)}")
            self.saved = None

    def _mean(self, losses: list[Tensor]) -> float:
        if not losses:  # a callback has cancelled the validation
            return math.nan
        mean = float(np.mean(distributed.all_gather([torch.stack(losses).mean().item()])))
        if not math.isfinite(mean):
            raise RunError(
                f"{self.label}: the loss became {mean} in epoch {len(self.epochs) + 1}. The last checkpoint is kept. "
                "Try a lower lr, or precision float32."
            )
        return mean
