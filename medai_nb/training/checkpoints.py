"""The state of an unfinished training in one safetensors file."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from medai_nb.files import atomic


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with atomic(path) as temporary:
        temporary.touch()
        usual_mode = temporary.stat().st_mode  # safetensors would hide the file from the user's group
        save_file({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, temporary, metadata)
        temporary.chmod(usual_mode)


def save_checkpoint(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, progress: dict[str, Any]) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for number, state in optimiser.state_dict()["state"].items():
        tensors |= {f"{number}/{name}": tensor for name, tensor in state.items()}
    save_tensors(path, tensors, {"progress": json.dumps(progress)})


def load_checkpoint(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> dict[str, Any] | None:
    """Restore the model and optimiser and return the saved progress, or None without a usable checkpoint."""
    if not path.exists():
        return None
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    try:
        with safe_open(path, "pt") as file:
            progress = json.loads(file.metadata()["progress"])
            for key in file.keys():  # noqa: SIM118 (not a dict)
                owner, name = key.split("/", 1)
                parts[owner][name] = file.get_tensor(key)
    except SafetensorError:
        print(f"The checkpoint {path.name} is damaged, so this training starts again.")
        return None
    model.load_state_dict(parts.pop("model"))
    optimiser.load_state_dict(optimiser.state_dict() | {"state": {int(number): parts[number] for number in parts}})
    for weight, state in optimiser.state.items():
        # The fused optimiser pairs a weight with its moments by their place in memory, so layouts must match.
        state.update({name: torch.empty_like(weight).copy_(state[name]) for name in ("exp_avg", "exp_avg_sq")})
    return progress
