"""The base for tasks that train detectors: the hooks of one network."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from medai_nb.data.boxed_images import BoxedImages
from medai_nb.data.decoding import read_resized
from medai_nb.data.resize import squash
from medai_nb.evaluation.checks import Check, check_boxes
from medai_nb.io.levels import levels_of
from medai_nb.models.saved import Spec
from medai_nb.tasks.base import Ensemble, Task
from medai_nb.tasks.image_files import readable_images

if TYPE_CHECKING:  # fusing boxes should not have to wait for torch
    from torch import Tensor

    from medai_nb.training.jobs import Job, Trained
    from medai_nb.training.learner import MemberLearner

AtEachSize = dict[int, np.ndarray]  # one image, at each size that a member was cached at


class DetectionTask(Task):
    """`BoxTask` answers with anyone's boxes, and `RadiographTask` in the terms of the COVID competition."""

    def spec(self, job: "Job") -> Spec:
        """Plain data that is saved with a detector, and from which it can be built again."""
        member, data = job.member, job.data
        spec = member.model_dump(mode="json", include={"arch", "image_size", "frozen", "dropout", "scales", "voting"})
        return spec | {
            "detector": member.design,
            "frame_size": max(member.image_size, data.side),
            "levels": data.levels,
        }

    def augment(self, inputs: "Tensor", boxes: "Tensor", spec: Spec) -> tuple["Tensor", "Tensor"]:
        """A detector's training batch to a batch."""
        from medai_nb.training.box_augment import augment_boxes

        return augment_boxes(inputs, boxes, mirror=spec.get("mirror", True))

    def fit(self, learn: "MemberLearner", job: "Job") -> None:
        """A detector's training call."""
        learn.fit_in_two_phases(job.member)

    def check(self, data: BoxedImages, settings: Any) -> Check:
        return check_boxes(data, settings.n_folds)

    def learner(self, job: "Job") -> "MemberLearner":
        from medai_nb.tasks import detectors

        return detectors.learner(job, self.spec(job), self.augment)

    def train_member(self, job: "Job", pool: Sequence[Path] = (), pseudo: Any = None) -> "Trained":
        """A detector. `pseudo` has the boxes, perhaps none, of some rows of `pool`, which join the training images."""
        from medai_nb.tasks import detectors

        return detectors.train(detectors.learner(job, self.spec(job), self.augment, pool, pseudo), job, self.fit)

    def build(self, spec: Spec, backbone: Any = None) -> Any:
        from medai_nb.models.detection.detector import Detector

        return Detector(spec, backbone)

    def probe(self, model: Any, spec: Spec) -> np.ndarray:
        return self.probe_detector(model, spec)

    def probe_detector(self, model: Any, spec: Spec) -> np.ndarray:
        from medai_nb.tasks import detectors

        return detectors.probe(model, spec)

    def readable(self, inputs: Sequence[Path]) -> dict[str, Path]:
        return readable_images(inputs)


def frame_sizes(ensemble: Ensemble) -> set[int]:
    return {member.spec["frame_size"] for member in ensemble.members}


def read_at_each_size(path: Path, ensemble: Ensemble, may_be_black: bool = False) -> AtEachSize:
    levels = levels_of(ensemble.spec)
    return {size: read_resized(path, squash, size, levels, may_be_black) for size in frame_sizes(ensemble)}
