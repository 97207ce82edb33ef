"""Run alone and under torchrun: a network without batch norm or dropout, so that both must end on the same weights."""

import atexit
import os
import sys
import time
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from medai_nb import distributed
from medai_nb.training.devices import EXACT
from medai_nb.training.jobs import Job
from medai_nb.training.learner import Loss, new_learner, train_resumably
from medai_nb.training.loaders import BatchLoader


@atexit.register  # first, so that it runs last
def fail_if_gloo_outlives_python():
    time.sleep(0.2)  # a joined thread stays listed for a moment
    if any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")):
        os._exit(3)


distributed.initialise("cpu")
torch.manual_seed(0)
inputs, rows = np.random.default_rng(0).normal(size=(32, 3)), np.arange(32)
model = nn.Sequential(OrderedDict(backbone=nn.Linear(3, 4), head=nn.Linear(4, 1)))
loaders = [BatchLoader(rows, lambda rows, rng: (inputs[rows], inputs[rows, :1] * 3), bs=8) for _ in "tv"]
job = Job(None, 0, rows, rows, 0, EXACT, Path(sys.argv[1]))
learn = new_learner(job, model, Loss(nn.functional.mse_loss), *loaders, accumulate=2)
train_resumably(learn, job, lambda learn, job: learn.fine_tune(3, 0.1), watched=32)
del learn
np.save(f"{sys.argv[1]}{distributed.rank()}.npy", nn.utils.parameters_to_vector(model.parameters()).detach().numpy())
