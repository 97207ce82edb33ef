"""Reading a run folder. Nothing here unpickles, imports a name from the folder, or reads outside it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medai_nb.errors import RunError
from medai_nb.files import read_csv, read_json

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
PROBE_TOLERANCE = 1e-3  # float32 sums differ a little between processors
DEMO_NOTE = "demo model: trained on generated data, so it says nothing about real patients"

Spec = dict[str, Any]
Probe = Callable[[Any, Spec], np.ndarray]


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise RunError(f"{name} points outside {folder}.")
    if not path.exists():
        raise RunError(f"{folder} has no {name}, so it is not a finished run.")
    return path


def _read_json(folder: Path, name: str) -> Any:
    path = _inside(folder, name)
    try:
        return read_json(path)
    except ValueError as error:
        raise RunError(f"{path} is damaged: {error}") from None


def read_config(folder: Path) -> dict[str, Any]:
    config = _read_json(folder, "config.json")
    if not isinstance(config, dict) or not isinstance(config.get("format_version"), int):
        raise RunError(f"{folder / 'config.json'} was not written by medai_nb.")
    if config["format_version"] > FORMAT_VERSION:
        raise RunError(
            f"{folder} has format version {config['format_version']}, and this medai_nb reads up to "
            f"{FORMAT_VERSION}. Upgrade medai_nb."
        )
    return config


@dataclass(frozen=True)
class SavedMember:
    """One finished model of one fold."""

    folder: Path

    @cached_property
    def _description(self) -> dict[str, Any]:
        return _read_json(self.folder, "model.json")

    @property
    def name(self) -> str:
        return self._description["name"]

    @property
    def fold(self) -> int:
        return self._description["fold"]

    @property
    def spec(self) -> Spec:
        """Everything needed to build the network again."""
        return self._description["spec"]

    @property
    def shared(self) -> str:
        """The file, from the run folder, that holds its frozen weights; empty if it has none."""
        return self._description.get("shared", "")

    @property
    def stamp(self) -> int:
        """Changes if the member is deleted and trained again, perhaps to other weights on another device."""
        return _inside(self.folder, "model.safetensors").stat().st_mtime_ns

    @property
    def history(self) -> pd.DataFrame:
        return read_csv(_inside(self.folder, "history.csv"))

    @property
    def oof(self) -> pd.DataFrame:
        """Its predictions for the validation cases of its fold."""
        return read_csv(_inside(self.folder, "oof.csv"))

    @property
    def seen(self) -> set[str]:
        """Content digests of the cases that shaped its weights, in this run or in those that it started from."""
        return set(_inside(self.folder, "seen.txt").read_text().split())

    def lend(self, model: Any, prefix: str = "", leave_out: tuple[str, ...] = ()) -> None:
        """Copy the weights under `prefix` into `model`, which keeps its own where names start with `leave_out`."""
        own = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(leave_out)}
        try:
            model.load_state_dict(self.weights(prefix) | own)
        except RuntimeError as error:
            raise RunError(
                f"The weights in {self.folder} do not fit this network. They were trained with another image size "
                "or other code, such as an edited notebook cell."
            ) from error

    def weights(self, prefix: str = "") -> dict[str, "Tensor"]:
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        try:
            tensors = load_file(_inside(self.folder, "model.safetensors"))
            if self.shared:
                tensors |= load_file(_inside(self.folder.parents[1], self.shared))
        except SafetensorError as error:
            raise RunError(f"The weights in {self.folder} are damaged ({error}). Delete it to train again.") from None
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    def load(self, build: Callable[[Spec], Any], probe: Probe | None = None) -> Any:
        """The trained network, on the CPU. With `probe`, it must still compute what it computed when saved."""
        model = build(self.spec).eval()
        self.lend(model)
        if probe:
            now, then = np.ravel(probe(model, self.spec)), np.array(self._description["probe"])
            if now.shape != then.shape or not np.allclose(now, then, rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE):
                raise RunError(
                    f"{self.folder} does not give the output that it gave when saved. It was trained with other code, "
                    "such as an edited notebook cell: export that notebook (make export), or train again."
                )
        return model


class SavedRun:
    """A run folder's settings and current members."""

    def __init__(self, folder: str | Path):
        self.folder = Path(folder).expanduser()
        self.config = read_config(self.folder)
        self.ensemble: dict[str, Any] = _read_json(self.folder, "ensemble.json")
        self.members = [SavedMember(_inside(self.folder, name)) for name in self.ensemble["members"]]

    @property
    def kind(self) -> str:
        return self.config["kind"]

    @property
    def demo(self) -> bool:
        return self.config["demo"]

    def marked(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """The predictions, with a note on every row if the models learnt from generated data."""
        return predictions.assign(note=DEMO_NOTE) if self.demo else predictions
