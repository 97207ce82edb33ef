"""The state of an unfinished training in one safetensors file."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from medai_nb.errors import RunError
from medai_nb.training.tensor_files import load_tensors, save_tensors


def save_checkpoint(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, progress: dict[str, Any]) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for number, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": tensor for name, tensor in state.items()}
    save_tensors(path, tensors, json.dumps(progress))


def load_checkpoint(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> dict[str, Any] | None:
    """Restore the model and optimiser and return the saved progress, or None without a usable checkpoint."""
    if not path.exists():
        return None
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    try:
        tensors, note = load_tensors(path)
        progress = json.loads(note)
    except (RunError, json.JSONDecodeError):
        print(f"The checkpoint {path.name} is damaged, so this training starts again.")
        return None
    for key, tensor in tensors.items():
        owner, name = key.split("/", 1)
        parts[owner][name] = tensor
    model.load_state_dict(parts.pop("model"))
    optimiser.load_state_dict(optimiser.state_dict() | {"state": {int(number): parts[number] for number in parts}})
    for weight, state in optimiser.state.items():
        # The fused optimiser pairs a weight with its moments by their place in memory, so layouts must match.
        state.update({name: torch.empty_like(weight).copy_(state[name]) for name in ("exp_avg", "exp_avg_sq")})
    return progress
