"""Reading a run folder. Nothing here unpickles, imports a name from the folder, or reads outside it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medai_nb.csv_files import read_csv
from medai_nb.errors import RunError
from medai_nb.files import read_json

if TYPE_CHECKING:
    from torch import Tensor

PROBE_TOLERANCE = 1e-3  # float32 sums differ a little between processors
GIVE_THE_TASK = (
    "For a run of an edited notebook cell or of your own Task, give that notebook or Task: as `task` to load, or as "
    "--task to a command."
)
LARGEST = {"image_size": 4096, "frame_size": 4096, "views": 8}

Spec = dict[str, Any]
Probe = Callable[[Any, Spec], np.ndarray]


def file_inside(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise RunError(f"{name} points outside {folder}.")
    if not (path.is_file() or path.is_dir()):
        raise RunError(f"{folder} has no {name}, so it is not a finished run.")
    return path


def json_inside(folder: Path, name: str) -> Any:
    path = file_inside(folder, name)
    try:
        return read_json(path)
    except ValueError as error:
        raise RunError(f"{path} is damaged: {error}") from None


def digests_inside(folder: Path, name: str) -> set[str]:
    """An exported run has none."""
    return set(file_inside(folder, name).read_text().split()) if (folder / name).exists() else set()


def _checked(spec: Spec, folder: Path) -> Spec:
    """Someone else's description must not name weights to fetch, nor ask for pictures that fill the memory."""
    for name, value in spec.items():
        if isinstance(value, Mapping):
            _checked(dict(value), folder)
        elif name == "pretrained" or (name in LARGEST and not 0 < value <= LARGEST[name]):
            raise RunError(f"{folder / 'model.json'} has {name} = {value!r}, which medai_nb never writes.")
    return spec


@dataclass(frozen=True)
class SavedMember:
    """One finished model of one fold."""

    folder: Path

    @cached_property
    def _description(self) -> dict[str, Any]:
        return json_inside(self.folder, "model.json")

    @property
    def name(self) -> str:
        return self._description["name"]

    @property
    def fold(self) -> int:
        return self._description["fold"]

    @property
    def spec(self) -> Spec:
        """Everything needed to build the network again."""
        return _checked(self._description["spec"], self.folder)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that it was really trained with."""
        return self._description["settings"]

    @property
    def shared(self) -> str:
        """The file, from the run folder, that holds its frozen weights; empty if it has none."""
        return self._description.get("shared", "")

    @property
    def files(self) -> list[Path]:
        """All that is needed to predict."""
        shared = [file_inside(self.folder.parents[1], self.shared)] if self.shared else []
        return [file_inside(self.folder, "model.json"), file_inside(self.folder, "model.safetensors"), *shared]

    @property
    def stamp(self) -> int:
        """Changes if the member is deleted and trained again, perhaps to other weights on another device."""
        return file_inside(self.folder, "model.safetensors").stat().st_mtime_ns

    @property
    def history(self) -> pd.DataFrame:
        return read_csv(file_inside(self.folder, "history.csv"))

    @property
    def oof(self) -> pd.DataFrame:
        """Its predictions for the validation cases of its fold."""
        return read_csv(file_inside(self.folder, "oof.csv"))

    @property
    def seen(self) -> set[str]:
        """Content digests of the cases that shaped its weights, in this run or in those that it started from."""
        return digests_inside(self.folder, "seen.txt")

    def load_into(self, model: Any, prefix: str = "", leave_out: tuple[str, ...] = (), shared: bool = True) -> None:
        """Copy the weights under `prefix` into `model`, which keeps its own where names start with `leave_out`."""
        own = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(leave_out)}
        try:
            model.load_state_dict(self.weights(prefix, shared) | own)
        except RuntimeError as error:
            raise RunError(
                f"The weights in {self.folder} do not fit this network. They were trained with another image size "
                f"or other code. {GIVE_THE_TASK}"
            ) from error

    def weights(self, prefix: str = "", shared: bool = True) -> dict[str, "Tensor"]:
        from medai_nb.models.tensor_files import load_tensors

        files = self.files[1 : 3 if shared else 2]
        try:
            tensors = {name: tensor for file in files for name, tensor in load_tensors(file)[0].items()}
        except RunError as error:
            raise RunError(f"{error} Delete it and {self.folder}, then train again.") from None
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    def load(self, build: Callable[[Spec], Any], probe: Probe | None = None, filled: tuple[str, ...] = ()) -> Any:
        """The trained network, on the CPU. With `probe`, it must still compute what it computed when saved.

        `filled` are the prefixes of shared weights that `build` already puts in place.
        """
        model = build(self.spec).eval()
        self.load_into(model, leave_out=filled, shared=not filled)
        if probe:
            now, then = np.ravel(probe(model, self.spec)), np.array(self._description["probe"])
            if now.shape != then.shape or not np.allclose(now, then, rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE):
                raise RunError(
                    f"{self.folder} does not give the output that it gave when saved. It was trained with other code. "
                    + GIVE_THE_TASK
                )
        return model
