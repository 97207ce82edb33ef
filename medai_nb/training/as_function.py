"""Any PyTorch module as a function from arrays to probabilities."""

import copy
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from medai_nb.machine import read_machine
from medai_nb.models.classifiers import channels_first
from medai_nb.training.devices import choose_device
from medai_nb.training.features import in_batches


def image_function(model: nn.Module, normalise: tuple[Any, Any] | None = None) -> Callable[[np.ndarray], np.ndarray]:
    """(n, h, w, 3) uint8 to class probabilities, on a copy of the model in this machine's fastest safe precision.

    The model gets (n, 3, h, w) from 0 to 1, normalised by the given mean and deviation, or as a timm model says.
    """
    device, own = choose_device(read_machine()), getattr(model, "pretrained_cfg", {})
    # Channels-last is faster, but breaks the `view` calls of many a handwritten model.
    network = (device.place if own else lambda plain: plain.to(device.where))(copy.deepcopy(model).eval())
    mean, std = (
        255 * torch.tensor(values).view(-1, 1, 1).to(device.where)
        for values in normalise or (own.get("mean", 0.0), own.get("std", 1.0))
    )
    call = _with_activation(network, lambda logits: logits.softmax(1) if logits.shape[1] > 1 else logits.sigmoid())

    def probabilities(images: Tensor) -> Tensor:
        batch = (channels_first(images) - mean) / std
        chances = call(batch if own else batch.contiguous())
        return chances if chances.shape[1] > 1 else torch.cat([1 - chances, chances], dim=1)

    return lambda images: in_batches(probabilities, images, device)


def case_function(model: nn.Module) -> Callable[[Any], np.ndarray]:
    """One case, without a batch axis, to its probabilities. Each logit is taken for a yes-or-no question."""
    network = copy.deepcopy(model).eval()
    call, like = _with_activation(network, torch.sigmoid), next(network.parameters(), torch.empty(0))

    @torch.no_grad()
    def probabilities(case: Any) -> np.ndarray:
        batch = torch.as_tensor(case)[None].to(like.device)
        return call(batch.to(like.dtype) if batch.is_floating_point() else batch)[0].cpu().numpy()

    return probabilities


def _with_activation(model: nn.Module, activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """`activation` is left out for a model that ends in a sigmoid or a softmax of its own."""
    has_own: list[bool] = []

    def call(batch: Tensor) -> Tensor:
        if not has_own:
            has_own.append(_ends_in_activation(model, batch[:1]))
        outputs = model(batch).float().reshape(len(batch), -1)
        return outputs if has_own[0] else activation(outputs)

    return call


def _ends_in_activation(model: nn.Module, batch: Tensor) -> bool:
    """The values cannot tell, since logits may lie between 0 and 1 too. The record of the last operations can."""
    with torch.inference_mode(False), torch.enable_grad():
        step = model(batch.clone().requires_grad_(batch.is_floating_point())).grad_fn
    while step and re.match("View|Reshape|Squeeze|Unsqueeze|Select|Slice|ToCopy|Clone", step.name()):
        step = step.next_functions[0][0]
    return bool(step and step.name().startswith(("Sigmoid", "Softmax")))
