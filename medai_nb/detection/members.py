"""Training one detector on one fold, whole or on frozen features, and running it."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from medai_nb import team
from medai_nb.data.box_text import format_predictions
from medai_nb.data.frames import frame_cache, squash
from medai_nb.data.radiographs import Radiographs
from medai_nb.detection.detector import Detector, Trunk, standardise, suppress
from medai_nb.detection.views import augment_boxes
from medai_nb.errors import SettingsError
from medai_nb.inference.features import batches, cached_features
from medai_nb.inference.saved import SavedMember, Spec
from medai_nb.machine import Machine
from medai_nb.runs.stages import Job, Trained
from medai_nb.training.devices import EXACT, Device
from medai_nb.training.feeds import Feed
from medai_nb.training.loop import Schedule, fit

WATCHED = 64  # validation images per epoch; they only draw the learning curve


def pad_boxes(boxes: Sequence[np.ndarray]) -> np.ndarray:
    """Each image's boxes as one float32 batch, filled up with empty ones."""
    padded = np.zeros((len(boxes), max(1, *map(len, boxes)), 4), np.float32)
    for target, own in zip(padded, boxes, strict=True):
        target[: len(own)] = own[:, :4]
    return padded


def train_detector(
    job: Job,
    data: Radiographs,
    machine: Machine,
    pool: Sequence[Path] = (),
    pseudo: Mapping[int, np.ndarray] | None = None,
) -> Trained:
    """`pseudo` has the boxes, perhaps none, of some rows of `pool`. Those join the training images."""
    member, pseudo = job.member, pseudo or {}
    spec = member.model_dump(mode="json", include={"arch", "image_size", "frozen", "dropout", "scales", "voting"})
    spec |= {"detector": member.design, "frame_size": max(member.image_size, data.pictures.frames[[0]].shape[1])}
    model = job.device.place(_new_detector(job, spec, np.concatenate([data.boxes[row] for row in job.train])))
    own = stored_inputs(model, spec, list(data.cases["path"]), machine, job.device)
    extra = stored_inputs(model, spec, pool, machine, job.device) if pseudo else None
    first_extra = len(data.boxes)

    def load(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        labelled, guessed = rows[rows < first_extra], rows[rows >= first_extra] - first_extra
        inputs = [source[places] for source, places in ((own, labelled), (extra, guessed)) if len(places)]  # type: ignore[index]
        boxes = [data.boxes[row] for row in labelled] + [pseudo[row] for row in guessed]
        return np.concatenate(inputs), pad_boxes(boxes)

    def load_plain(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        inputs, boxes = load(rows, rng)
        return inputs[:, 0].astype(np.float32), boxes

    train = np.r_[job.train, first_extra + np.array(list(pseudo), int)]
    feeds = Feed(train, load), Feed(np.random.default_rng(0).permutation(job.valid)[:WATCHED], load_plain)
    schedule = Schedule(**member.model_dump(include=set(Schedule.__dataclass_fields__)))
    learning: nn.Module = model.finder if model.frozen else model
    history = fit(job, learning, model.finder.head.loss, feeds, schedule, augment=augment_boxes)
    plain, augmented = zip(*detect(model.eval(), spec, own, job.valid, job.device), strict=True)
    oof = pd.DataFrame({"id": data.cases["id"].to_numpy()[job.valid]})
    oof = oof.assign(opacities=list(map(format_predictions, augmented)), one_view=list(map(format_predictions, plain)))
    return Trained(model, spec, history, oof, shared="backbone." if model.frozen else "")


def stored_inputs(model: Detector, spec: Spec, paths: Sequence[Path], machine: Machine, device: Device) -> Any:
    """`model.encode` of each file, by row, from the cache."""
    frames, _ = frame_cache(paths, squash, spec["frame_size"], machine)
    pixels = frames.derive(partial(standardise, size=spec["image_size"]))
    return cached_features(model.backbone.both_ways, pixels, device) if model.frozen else pixels


def detect(
    model: Detector, spec: Spec, inputs: Any, rows: np.ndarray, device: Device
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each row's boxes, in fractions of the image: from its first view alone, and from all of them."""

    def read(part: range) -> list[tuple[np.ndarray, np.ndarray]]:
        candidates = device.infer(
            partial(model.candidates, scales=spec["scales"]), inputs[rows[part.start : part.stop]]
        )
        return [(suppress(views[:1], spec["voting"]), suppress(views, spec["voting"])) for views in candidates]

    return [found for part in team.share(read, batches(len(rows), spec["image_size"], device)) for found in part]


def detect_files(
    saved: SavedMember, paths: Sequence[Path], rows: np.ndarray, machine: Machine, device: Device
) -> list[np.ndarray]:
    """A saved detector's boxes for some rows of `paths`."""
    model = device.place(saved.load(Detector, probe))
    inputs = stored_inputs(model, saved.spec, paths, machine, device)
    return [boxes for _, boxes in detect(model, saved.spec, inputs, rows, device)]


def probe(model: Detector, spec: Spec) -> np.ndarray:
    """A sample of the candidates for a seeded, blotchy picture."""
    blotches = np.random.RandomState(0).randint(0, 256, (12, 16, 3), np.uint8)
    pixels = standardise(squash(blotches, spec["frame_size"]), spec["image_size"])[None]
    candidates = EXACT.infer(lambda pixels: model.candidates(model.encode(pixels), spec["scales"][-1:]), pixels)[0, 0]
    return candidates[np.linspace(0, len(candidates) - 1, 16, dtype=int)]


def _new_detector(job: Job, spec: Spec, boxes: np.ndarray) -> Detector:
    """With a donor, `spec` takes on the donor's design."""
    if job.donor:
        if "detector" not in job.donor.spec:
            raise SettingsError(f"init_from has no detector that {job.label} could start from.")
        spec |= {name: job.donor.spec[name] for name in ("detector", "arch", "frozen")}
    model = Detector(spec, Trunk(spec["arch"], spec["image_size"], spec["frozen"], job.pretrained))
    if job.donor:
        job.donor.lend(model)
    elif hasattr(model.finder.head, "adapt"):
        model.finder.head.adapt(torch.from_numpy(boxes).float())
    return model
