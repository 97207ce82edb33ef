"""One detector on one fold: training it, whole or on frozen features, and running it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from medai_nb import distributed
from medai_nb.data.decoding import image_cache
from medai_nb.data.resize import squash
from medai_nb.errors import SettingsError
from medai_nb.io.boxes import format_classed, format_predictions, pad_boxes
from medai_nb.io.levels import levels_of
from medai_nb.machine import Machine
from medai_nb.models.detection.detector import Detector, Trunk, standardise, suppress, suppress_by_class
from medai_nb.models.saved import SavedMember, Spec
from medai_nb.tasks.base import Ensemble
from medai_nb.training.devices import EXACT, Device
from medai_nb.training.features import cached_features
from medai_nb.training.jobs import Job, Trained

if TYPE_CHECKING:  # predicting needs no fastai
    from medai_nb.training.learner import MemberLearner

WATCHED = 64  # validation images per epoch


def learner(
    job: Job,
    spec: Spec,
    augment: Callable[..., Any],
    pool: Sequence[Path] = (),
    pseudo: Mapping[int, np.ndarray] | None = None,
) -> "MemberLearner":
    """`pseudo` has the boxes, perhaps none, of some rows of `pool`. Those join the training images."""
    from medai_nb.training.learner import Loss, new_learner
    from medai_nb.training.loaders import BatchLoader

    data, member, machine, pseudo = job.data, job.member, job.settings.machine, pseudo or {}
    model = job.device.place(_new_detector(job, spec, np.concatenate([data.boxes[row] for row in job.train])))
    own = stored_inputs(model, spec, list(data.cases["path"]), machine, job.device)
    extra: Any = stored_inputs(model, spec, pool, machine, job.device) if pseudo else None
    first_extra = len(data.boxes)

    def load(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        labelled, guessed = rows[rows < first_extra], rows[rows >= first_extra] - first_extra
        inputs = [source[places] for source, places in ((own, labelled), (extra, guessed)) if len(places)]
        boxes = [data.boxes[row] for row in labelled] + [pseudo[row] for row in guessed]
        return np.concatenate(inputs), pad_boxes(boxes, len(spec.get("classes", ())))

    rows = np.r_[job.train, first_extra + np.array(list(pseudo), int)]
    train = BatchLoader(rows, load, bs=member.batch_size, after_batch=lambda batch: augment(*batch, spec))
    valid = BatchLoader(job.valid, load, bs=member.batch_size, after_batch=_first_view)
    if "classes" in spec:
        train.weights, train.count = _balanced([len(data.boxes[row]) > 0 for row in job.train])
    options = {"accumulate": member.accumulate, "lr": member.lr, "wd": member.weight_decay}
    learning = model.finder if model.frozen else model
    learn = new_learner(job, learning, Loss(model.finder.loss), train, valid, **options)
    learn.network, learn.spec, learn.inputs = model, spec, own
    return learn


def _balanced(has_boxes: list[bool]) -> tuple[np.ndarray | None, int | None]:
    """Where most images are empty, an epoch draws only as many of them as of the others. They teach little."""
    boxed, empty = sum(has_boxes), has_boxes.count(False)
    return (np.where(has_boxes, 1, boxed / empty), 2 * boxed) if empty > boxed else (None, None)


def _first_view(batch: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return batch[0][:, 0].float(), batch[1]


def train(learn: "MemberLearner", job: Job, fit: Callable[[Any, Job], None]) -> Trained:
    """Its out-of-fold table has each image's boxes as text. An X-ray's also has those of its first view alone."""
    from medai_nb.training.learner import train_resumably

    history, model = train_resumably(learn, job, fit, WATCHED), learn.network
    plain, augmented = zip(*detect(model, learn.spec, learn.inputs, job.valid, job.device), strict=True)
    oof = pd.DataFrame({"id": job.data.cases["id"].to_numpy()[job.valid]})
    if "classes" in learn.spec:
        oof = oof.assign(boxes=list(map(format_classed, augmented)))
    else:
        oof = oof.assign(
            opacities=list(map(format_predictions, augmented)), one_view=list(map(format_predictions, plain))
        )
    return Trained(model, learn.spec, history, oof, shared="backbone." if model.frozen else "")


def run_members(ensemble: Ensemble, images: Sequence[Mapping[int, np.ndarray]]) -> Iterator[tuple[str, list[Any]]]:
    """Each detector's name and its boxes for each image. Those on one frozen backbone run it once."""
    encoded: dict[tuple[int, int], np.ndarray] = {}
    for name, _, spec, model in (member for member in ensemble.members if "detector" in member.spec):
        if (source := (id(model.backbone), spec["image_size"])) not in encoded:
            pixels = (_preparation(spec)(image[spec["frame_size"]]) for image in images)
            encoded[source] = np.concatenate([ensemble.device.infer(model.encode, one[None]) for one in pixels])
        found = detect(model, spec, encoded[source], np.arange(len(images)), ensemble.device)
        yield name, [boxes for _, boxes in found]


def stored_inputs(model: Detector, spec: Spec, paths: Sequence[Path], machine: Machine, device: Device) -> Any:
    """`model.encode` of each file, by row, from the cache."""
    images, *_ = image_cache(paths, squash, spec["frame_size"], machine, levels_of(spec))
    pixels = images.derive(_preparation(spec), store=not model.frozen)
    return (
        cached_features(partial(model.backbone.views, mirror=model.mirror), pixels, device) if model.frozen else pixels
    )


def _preparation(spec: Spec) -> Callable[[np.ndarray], np.ndarray]:
    return partial(standardise, size=spec["image_size"], colour="classes" in spec)


def detect(
    model: Detector, spec: Spec, inputs: Any, rows: np.ndarray, device: Device
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each row's boxes, in fractions of the image: from its first view alone, and from all of them.

    Images go through one at a time. Rounding varies with a batch's size, and a last digit can decide which box stays.
    """

    def read(row: int) -> tuple[np.ndarray, np.ndarray]:
        (views,) = device.infer(partial(model.candidates, scales=spec["scales"]), inputs[[row]])
        keep = partial(suppress_by_class if "classes" in spec else suppress, voting=spec["voting"])
        return (first := keep(views[:1])), keep(views) if len(views) > 1 else first

    return list(distributed.map_shared(read, rows.tolist()))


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
    pixels = _preparation(spec)(squash(blotches, spec["frame_size"]))[None]
    candidates = EXACT.infer(lambda pixels: model.candidates(model.encode(pixels), spec["scales"][-1:]), pixels)[0, 0]
    return candidates[np.linspace(0, len(candidates) - 1, 16, dtype=int)]


def _new_detector(job: Job, spec: Spec, boxes: np.ndarray) -> Detector:
    """With a warm start, `spec` takes on the earlier design."""
    if job.warm_start:
        if "detector" not in job.warm_start.spec:
            raise SettingsError(f"init_from has no detector that {job.label} could start from.")
        spec |= {name: job.warm_start.spec[name] for name in ("detector", "arch", "frozen")}
    model = Detector(spec, Trunk(spec, job.pretrained))
    if job.warm_start:
        job.warm_start.load_into(model)
    elif hasattr(model.finder.head, "adapt"):
        model.finder.head.adapt(torch.from_numpy(boxes[:, :4]).float())
    return model
