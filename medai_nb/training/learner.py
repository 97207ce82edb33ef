"""A fastai Learner for one member on one fold, and training it so that it can be resumed."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import deterministic

from medai_nb import distributed
from medai_nb.models.saved import Spec
from medai_nb.training import callbacks
from medai_nb.training.jobs import ONE_CYCLE, Job
from medai_nb.training.loaders import BatchLoader
from medai_nb.training.optimiser import FusedAdamW
from medai_nb.training.quiet_fastai import DataLoaders, GradientAccumulation, GradientClip, Learner, ProgressCallback


@dataclass
class Loss:
    """A function of a batch, with what fastai expects of a loss. `activation` turns outputs into probabilities."""

    function: Callable[..., Tensor]
    activation: Callable[[Any], Any] = lambda outputs: outputs
    decodes: Callable[[Any], Any] = lambda probabilities: probabilities
    reduction: str = "mean"

    y_int = True  # MixUp then blends two losses, which suits any kind of target

    def __call__(self, outputs: Any, *targets: Tensor) -> Tensor:
        if self.reduction != "none":
            return self.function(outputs, *targets)
        rows = range(len(targets[0]))
        return torch.stack([self.function(_row(outputs, row), *_row(targets, row)) for row in rows])


def _row(batch: Any, row: int) -> Any:
    return tuple(_row(part, row) for part in batch) if isinstance(batch, tuple) else batch[row : row + 1]


class MemberLearner(Learner):
    """`model` is what learns. `network` is all that is saved, a frozen backbone too, and `spec` describes it."""

    network: Any
    spec: Spec
    inputs: Any  # by row of the data: the cached arrays that batches are made of
    trained: nn.Module  # `model`, without the wrapper that it has under torchrun
    steered_by = ""  # a callback that has acted on the validation cases, such as early stopping

    # Stock callbacks and metrics take these for single tensors, also where a batch has more inputs or targets.
    x = property(lambda self: self.xb[0])
    y = property(lambda self: self.yb[0])

    def fit_in_two_phases(self, member: Any) -> None:
        """The head alone for the member's `head_epochs`, then everything, with the backbone at its lower rate."""
        if member.head_epochs:
            self.freeze()
            self.fit_one_cycle(member.head_epochs, member.lr, **ONE_CYCLE)
        self.unfreeze()
        self.fit_one_cycle(member.epochs, slice(member.backbone_lr * member.lr, member.lr), **ONE_CYCLE)

    def add_cb(self, callback: Any) -> Any:
        if not getattr(callback, "monitor", "train").startswith("train"):
            self.steered_by = getattr(callback, "__name__", type(callback).__name__)
        if hasattr(callback, "trace_model"):  # TensorBoard can trace only one input, and draw only single images
            callback.trace_model &= self.dls.n_inp == 1
            callback.log_preds &= hasattr(self.dls.valid, "show_results")
        return super().add_cb(callback)

    def predict(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(
            "This Learner reads cached arrays, and no files. For a trained run, medai_nb.load(run).predict predicts "
            "new images, the parameter `views` averages flips, and `medai export` saves it."
        )

    tta = export = predict

    def one_batch(self, number: int, batch: Any) -> None:
        with ExitStack() as self.batch_contexts:  # so that an interrupted batch leaves no autocast switched on
            super().one_batch(number, batch)


def new_learner(
    job: Job,
    model: nn.Module,
    loss: Loss,
    train: BatchLoader,
    valid: BatchLoader,
    *,
    n_inputs: int = 1,
    accumulate: int = 1,
    **options: Any,
) -> MemberLearner:
    """`model` on the job's device and in its precision. `options` are fastai's, such as `lr` and `wd`."""
    train.accumulate, train.shuffle = accumulate, True
    loaders = DataLoaders(train, valid, device=job.device.where)
    loaders.n_inp = n_inputs
    steps = [callbacks.Reseed(job.seed), callbacks.Autocast(job.device), GradientClip(1.0)]
    if accumulate > 1:
        steps.append(GradientAccumulation(train.rows_per_step))
    if getattr(job.member, "freeze_batch_norm", False) and job.member.pretrained:
        steps.append(callbacks.FreezeBatchNorm())
    if job.device.dtype == torch.float16:
        steps.append(callbacks.LossScaling())
    if distributed.world_size() > 1:
        steps.append(callbacks.DataParallel())
    options |= {"opt_func": FusedAdamW, "splitter": backbone_and_rest, "moms": (0.9, 0.9, 0.9), "train_bn": False}
    learn = MemberLearner(loaders, job.device.place(model), loss, cbs=[*steps, *job.callbacks], **options)
    learn.network = learn.trained = model
    return learn


def backbone_and_rest(model: nn.Module) -> list[list[nn.Parameter]]:
    """The parameter groups that `freeze` and a slice of learning rates go by."""
    pretrained = {id(weight) for weight in getattr(model, "backbone", nn.Module()).parameters()}
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    groups = [[weight for weight in weights if (id(weight) in pretrained) == first] for first in (True, False)]
    return [group for group in groups if group]


def train_resumably(learn: MemberLearner, job: Job, fit: Callable[[Any, Job], None], watched: int) -> pd.DataFrame:
    """Call `fit(learn, job)` with checkpoints, and return the losses by epoch.

    Validation only draws the learning curve, so it reads no more than `watched` rows. The last epoch is the one kept.
    """
    valid = learn.dls.valid
    learn.dls.valid = valid.new(np.random.default_rng(0).permutation(valid.dataset)[:watched])
    history = callbacks.History(job.label, job.checkpoint)
    if not hasattr(learn, "show_graph"):  # that callback draws in fastai's progress bar
        learn.remove_cb(ProgressCallback)
    with learn.no_logging(), learn.added_cbs(history), repeatable(job.device.where):
        fit(learn, job)
    learn.remove_cbs(job.callbacks)
    learn.network.eval()
    epochs = pd.DataFrame(history.epochs)
    return epochs.assign(steered_by=learn.steered_by) if learn.steered_by else epochs


@contextmanager
def repeatable(where: torch.device) -> Iterator[None]:
    """CUDA's default kernels add in a varying order; the CPU's do not. Only the plain attention keeps its order."""
    if where.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    # That also fills each new tensor, as an aid to debugging, which costs time.
    deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*does not have a deterministic implementation")  # the docs list these
            yield
    finally:
        torch.use_deterministic_algorithms(False)
