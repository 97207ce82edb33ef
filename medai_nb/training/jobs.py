"""One step of training, done for each member on each fold, and never done twice."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from medai_nb import distributed
from medai_nb.csv_files import write_csv
from medai_nb.errors import RunError
from medai_nb.files import atomic, locked, write_json, write_text
from medai_nb.fingerprints import fingerprint
from medai_nb.models.saved import Probe, SavedMember, Spec
from medai_nb.models.tensor_files import save_tensors
from medai_nb.training.devices import EXACT, Device

ONE_CYCLE = {"pct_start": 0.2, "div": 25, "div_final": 1000}  # the shape of every learning rate schedule
NO_HISTORY = pd.DataFrame(columns=["epoch", "train_loss", "valid_loss", "seconds"])  # of a frozen model


@dataclass(frozen=True)
class Job:
    """What a training function is told. `train` and `valid` are row numbers of the cases."""

    member: Any
    fold: int
    train: np.ndarray
    valid: np.ndarray
    seed: int
    device: Device
    folder: Path
    warm_start: SavedMember | None = None  # the earlier model to start from
    weights_file: str = ""
    data: Any = None
    settings: Any = None
    callbacks: Sequence[Any] = ()

    @property
    def label(self) -> str:
        return f"{self.folder.name.rsplit('-', 1)[0]}, fold {self.fold}"

    def in_float32(self) -> "Job":
        return replace(self, device=self.device.in_float32())

    @property
    def checkpoint(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.checkpoint")

    @property
    def pretrained(self) -> bool | str:
        """Where a new backbone gets its weights: the model hub, a file, or nowhere."""
        return False if self.warm_start else self.weights_file or self.member.pretrained


@dataclass(frozen=True)
class Trained:
    """What a training function returns. `spec` is the JSON from which the network can be built again."""

    model: nn.Module
    spec: Spec
    history: pd.DataFrame
    oof: pd.DataFrame
    shared: str = ""  # the prefix of frozen weights, which are stored once for all the members that have them
    settings: dict[str, Any] = field(default_factory=dict)  # where they came to differ from those of the job's member


@dataclass(frozen=True)
class Stage:
    """The folders of one training function as it now stands. Those of its earlier versions stay beside them."""

    run_folder: Path
    members: tuple[str, ...]
    n_folds: int
    part: str
    key: str

    def folder(self, member: str, fold: int) -> Path:
        name = f"{member}.{self.part}" if self.part else member
        return self.run_folder / f"fold{fold}" / f"{name}-{self.key[:8]}"

    def of(self, job: Job) -> SavedMember:
        """This stage's result for the member and fold of a later stage's job."""
        return SavedMember(self.folder(job.member.name, job.fold))

    def finished(self) -> list[SavedMember]:
        """By fold, then in the preset's order. It includes what other processes have finished."""
        folders = (self.folder(member, fold) for fold in range(self.n_folds) for member in self.members)
        return [SavedMember(folder) for folder in folders if folder.is_dir()]


def complete(job: Job, train: Callable[[Job], Trained], probe: Probe | None, seen: set[str]) -> None:
    """Train and save one member, unless it is there already. The caller holds the lock on its folder."""
    if distributed.on_main_process(job.folder.is_dir):
        print(f"{job.label}: already trained")
        return
    started = time.monotonic()
    torch.manual_seed(job.seed)
    try:
        trained = train(job)
    except torch.OutOfMemoryError as error:
        member = job.member
        smaller = f"-p batch_size {max(member.batch_size // 2, 2)} -p accumulate {2 * member.accumulate}"
        raise RunError(
            f"{job.label}: the GPU's memory is full. {smaller} halves the need, and keeps the images per step."
        ) from error
    distributed.on_main_process(
        lambda: _save(job, trained, probe, seen | (job.warm_start.seen if job.warm_start else set()))
    )
    print(f"{job.label}: trained in {time.monotonic() - started:.0f} s")


def _save(job: Job, trained: Trained, probe: Probe | None, seen: set[str]) -> None:
    model = EXACT.place(trained.model).eval()
    description = {"name": job.member.name, "fold": job.fold, "spec": trained.spec}
    asked = job.member.model_dump(mode="json")
    description["settings"] = (
        asked | {name: trained.spec[name] for name in asked.keys() & trained.spec} | trained.settings
    )
    if probe:
        description["probe"] = np.ravel(probe(model, trained.spec)).tolist()
    weights = model.state_dict()
    if trained.shared:
        frozen = {name: weights.pop(name) for name in list(weights) if name.startswith(trained.shared)}
        description["shared"] = f"shared/{fingerprint(frozen)}.safetensors"
        with locked(file := job.folder.parents[1] / description["shared"]):
            if not file.exists():
                save_tensors(file, frozen)
    with atomic(job.folder) as folder:
        save_tensors(folder / "model.safetensors", weights)
        write_json(folder / "model.json", description)
        write_csv(folder / "history.csv", trained.history)
        write_csv(folder / "oof.csv", trained.oof)
        write_text(folder / "seen.txt", "\n".join(sorted(seen)))
    job.checkpoint.unlink(missing_ok=True)
