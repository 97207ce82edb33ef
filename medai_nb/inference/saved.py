"""Reading a run folder. Nothing here unpickles, imports a name from the folder, or reads outside it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medai_nb.csv_files import read_csv
from medai_nb.errors import MedaiError, RunError
from medai_nb.files import read_json

if TYPE_CHECKING:
    from torch import Tensor

    from medai_nb.training.devices import Device

FORMAT_VERSION = 1
PROBE_TOLERANCE = 1e-3  # float32 sums differ a little between processors
LARGEST = {"image_size": 4096, "frame_size": 4096, "views": 8}
DEMO_NOTE = "demo model: trained on generated data, so it says nothing about real patients"

Spec = dict[str, Any]
Probe = Callable[[Any, Spec], np.ndarray]


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise RunError(f"{name} points outside {folder}.")
    if not (path.is_file() or path.is_dir()):
        raise RunError(f"{folder} has no {name}, so it is not a finished run.")
    return path


def _read_json(folder: Path, name: str) -> Any:
    path = _inside(folder, name)
    try:
        return read_json(path)
    except ValueError as error:
        raise RunError(f"{path} is damaged: {error}") from None


def _digests(folder: Path, name: str) -> set[str]:
    """An exported run has none."""
    return set(_inside(folder, name).read_text().split()) if (folder / name).exists() else set()


def _checked(spec: Spec, folder: Path) -> Spec:
    """Someone else's description must not name weights to fetch, nor ask for pictures that fill the memory."""
    for name, value in spec.items():
        if isinstance(value, Mapping):
            _checked(dict(value), folder)
        elif name == "pretrained" or (name in LARGEST and not 0 < value <= LARGEST[name]):
            raise RunError(f"{folder / 'model.json'} has {name} = {value!r}, which medai_nb never writes.")
    return spec


@contextmanager
def naming_damage(folder: Path) -> Iterator[None]:
    """A description that parses but lacks a field, or has the wrong type in one, fails wherever that is first used."""
    try:
        yield
    except MedaiError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise RunError(f"{folder} is damaged, or was not written by medai_nb ({error!r}).") from error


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
        return _checked(self._description["spec"], self.folder)

    @property
    def shared(self) -> str:
        """The file, from the run folder, that holds its frozen weights; empty if it has none."""
        return self._description.get("shared", "")

    @property
    def files(self) -> list[Path]:
        """All that is needed to predict."""
        shared = [_inside(self.folder.parents[1], self.shared)] if self.shared else []
        return [_inside(self.folder, "model.json"), _inside(self.folder, "model.safetensors"), *shared]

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
        return _digests(self.folder, "seen.txt")

    def lend(self, model: Any, prefix: str = "", leave_out: tuple[str, ...] = (), shared: bool = True) -> None:
        """Copy the weights under `prefix` into `model`, which keeps its own where names start with `leave_out`."""
        own = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(leave_out)}
        try:
            model.load_state_dict(self.weights(prefix, shared) | own)
        except RuntimeError as error:
            raise RunError(
                f"The weights in {self.folder} do not fit this network. They were trained with another image size "
                "or other code, such as an edited notebook cell."
            ) from error

    def weights(self, prefix: str = "", shared: bool = True) -> dict[str, "Tensor"]:
        from medai_nb.training.tensor_files import load_tensors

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
        self.lend(model, leave_out=filled, shared=not filled)
        if probe:
            now, then = np.ravel(probe(model, self.spec)), np.array(self._description["probe"])
            if now.shape != then.shape or not np.allclose(now, then, rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE):
                raise RunError(
                    f"{self.folder} does not give the output that it gave when saved. It was trained with other code, "
                    "such as an edited notebook cell: export that notebook (make export), or train again."
                )
        return model


def load_members(
    members: Sequence[SavedMember], build: Callable[..., Any], probe: Probe, device: "Device"
) -> list[Any]:
    """The networks, placed on the device. Those that have one frozen backbone share it; `build` takes it by name."""
    models: list[Any] = []
    backbones: dict[str, Any] = {}
    probed: set[str] = set()
    for saved in members:
        backbone = backbones.get(saved.shared)
        own_probe = None if saved.name in probed else probe  # the folds of a member ran the same code
        models.append(saved.load(partial(build, backbone=backbone), own_probe, ("backbone.",) if backbone else ()))
        probed.add(saved.name)
        if saved.shared:
            backbones[saved.shared] = models[-1].backbone
    return [device.place(model) for model in models]


class SavedRun:
    """A run folder's settings and current members."""

    def __init__(self, folder: str | Path):
        self.folder = Path(folder).expanduser()
        self.config = read_config(self.folder)
        self.ensemble: dict[str, Any] = _read_json(self.folder, "ensemble.json")
        with naming_damage(self.folder):
            for name in self.ensemble["members"]:
                if not re.fullmatch(r"fold\d+/\w[\w.-]*", name):
                    raise RunError(f"The member {name} points outside the folds of {self.folder}.")
            self.members = [SavedMember(_inside(self.folder, name)) for name in self.ensemble["members"]]

    @property
    def kind(self) -> str:
        return self.config["kind"]

    @property
    def demo(self) -> bool:
        return self.config["demo"]

    @property
    def seen(self) -> set[str]:
        """Content digests of the cases that trained the models, or chose their calibration and thresholds."""
        return _digests(self.folder, "scored.txt").union(*(member.seen for member in self.members))

    def marked(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """The predictions, with a note on every row if the models learnt from generated data."""
        return predictions.assign(note=DEMO_NOTE) if self.demo else predictions
