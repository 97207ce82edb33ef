"""The state of an unfinished training in one safetensors file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from medai_nb.errors import RunError
from medai_nb.models.tensor_files import load_tensors, save_tensors
from medai_nb.training.optimiser import FusedAdamW


@dataclass(frozen=True)
class Checkpoint:
    """`tensors` has the model's weights and the optimiser's moments. `progress` is plain data."""

    tensors: dict[str, Tensor]
    progress: dict[str, Any]

    @classmethod
    def of(cls, model: nn.Module, optimiser: FusedAdamW, progress: dict[str, Any]) -> "Checkpoint":
        tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        for name, weight in model.named_parameters():
            if "step" in optimiser.state[weight]:
                tensors |= {f"{kind}/{name}": value for kind, value in optimiser.moments(weight).items()}
        return cls(tensors, progress)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint | None":
        """None without a usable one."""
        if not path.exists():
            return None
        try:
            tensors, note = load_tensors(path)
            # Copies, since Windows does not let the next checkpoint replace a file that is still mapped.
            return cls({name: tensor.clone() for name, tensor in tensors.items()}, json.loads(note))
        except (RunError, json.JSONDecodeError):
            print(f"The checkpoint {path.name} is damaged, so this training starts again.")
            return None

    def write(self, path: Path) -> None:
        save_tensors(path, self.tensors, json.dumps(self.progress))

    def restore(self, model: nn.Module, optimiser: FusedAdamW) -> None:
        model.load_state_dict({name: self.tensors[f"model/{name}"] for name in model.state_dict()})
        for name, weight in model.named_parameters():
            if f"step/{name}" in self.tensors:
                for kind, value in optimiser.moments(weight).items():
                    value.copy_(self.tensors[f"{kind}/{name}"])
