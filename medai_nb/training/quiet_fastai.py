"""The parts of fastai that training uses. Importing it warns of its own use of torch, which no user can mend."""

import warnings

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    import fastai.callback.schedule  # gives a Learner fit_one_cycle, fine_tune and lr_find
    from fastai.callback.core import Callback, CancelEpochException
    from fastai.callback.fp16 import MixedPrecision
    from fastai.callback.progress import ProgressCallback
    from fastai.callback.training import GradientAccumulation, GradientClip
    from fastai.data.core import DataLoaders
    from fastai.data.load import DataLoader
    from fastai.learner import Learner
    from fastai.optimizer import Optimizer

__all__ = [
    "Callback",
    "CancelEpochException",
    "DataLoader",
    "DataLoaders",
    "GradientAccumulation",
    "GradientClip",
    "Learner",
    "MixedPrecision",
    "Optimizer",
    "ProgressCallback",
    "fastai",
]
