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

from medai_nb import team
from medai_nb.runs.stages import Job
from medai_nb.training.devices import EXACT
from medai_nb.training.feeds import Feed
from medai_nb.training.loop import Schedule, fit


@atexit.register  # first, so that it runs last
def fail_if_gloo_outlives_python():
    time.sleep(0.2)  # a joined thread stays listed for a moment
    if any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")):
        os._exit(3)


team.join("cpu")
torch.manual_seed(0)
inputs, rows = np.random.default_rng(0).normal(size=(32, 3)), np.arange(32)
model = nn.Sequential(OrderedDict(backbone=nn.Linear(3, 4), head=nn.Linear(4, 1)))
feed = Feed(rows, lambda rows, rng: (inputs[rows], inputs[rows, :1] * 3))
job = Job(None, 0, rows, rows, 0, EXACT, Path(sys.argv[1]))
fit(job, model, nn.functional.mse_loss, (feed, feed), Schedule(3, 0.1, 8, accumulate=2, head_epochs=1))
np.save(f"{sys.argv[1]}{team.rank()}.npy", nn.utils.parameters_to_vector(model.parameters()).detach().numpy())
