"""A plain timm classifier as a fast function of uint8 images."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from medai_nb.classification.networks import channels_first
from medai_nb.inference.features import in_batches
from medai_nb.machine import read_machine
from medai_nb.training.devices import choose_device


def quick_predictor(model: Any) -> Callable[[np.ndarray], np.ndarray]:
    """(n, h, w, 3) uint8 to class probabilities, on a copy of the model in this machine's fastest safe precision."""
    device = choose_device(read_machine())
    network = device.place(copy.deepcopy(model).eval())
    mean, std = (
        255 * torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1).to(device.where) for name in ("mean", "std")
    )

    def probabilities(images: Tensor) -> Tensor:
        return network((channels_first(images) - mean) / std).float().softmax(1)

    return lambda images: in_batches(probabilities, images, device)
