"""The base for tasks that answer for each image with boxes, and for its study with a class."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from medai_nb.data.layouts import siim_covid
from medai_nb.data.listing import Listing
from medai_nb.data.radiographs import Radiographs, describe
from medai_nb.errors import RunError
from medai_nb.evaluation import verdicts
from medai_nb.evaluation.box_scores import class_metrics
from medai_nb.evaluation.calibration import fit_classes, fit_each
from medai_nb.evaluation.intervals import Score, estimate
from medai_nb.evaluation.verdicts import MemberOutputs, Verdict
from medai_nb.io.uploads import Inputs, find_images
from medai_nb.models.saved import Spec
from medai_nb.tasks.base import Ensemble, Fitted
from medai_nb.tasks.classifier import ImageClassifier
from medai_nb.tasks.detection import AtEachSize, DetectionTask, frame_sizes, read_at_each_size
from medai_nb.tasks.image_files import IMAGES_AT_ONCE, in_parts

if TYPE_CHECKING:  # fusing boxes should not have to wait for torch
    from medai_nb.training.jobs import Job
    from medai_nb.training.learner import MemberLearner


class RadiographTask(DetectionTask):
    """A member with a `design` is a detector, and any other is a `classifier` of studies."""

    classifier: ClassVar[ImageClassifier]

    @abstractmethod
    def postprocess(self, outputs: Sequence[MemberOutputs], fitted: Fitted) -> list[Verdict]:
        """From what each member said of the images of whole studies to one verdict on each."""

    # Reading and training

    def read_for(
        self, ensemble: Ensemble, source: Path, settings: Any, by: Sequence[str]
    ) -> tuple[Radiographs, Listing]:
        listing, rows = siim_covid.list_train(settings.data_path, settings)
        return siim_covid.assemble_radiographs(listing, rows, settings, max(frame_sizes(ensemble))), listing

    def learner(self, job: "Job") -> "MemberLearner":
        return super().learner(job) if job.member.design else self.classifier.learner(job)

    def build(self, spec: Spec, backbone: Any = None) -> Any:
        return super().build(spec, backbone) if "detector" in spec else self.classifier.build(spec, backbone)

    def probe(self, model: Any, spec: Spec) -> np.ndarray:
        return self.probe_detector(model, spec) if "detector" in spec else self.classifier.probe(model, spec)

    def probe_answers(self, fitted: Fitted) -> pd.DataFrame:
        rng, outputs = np.random.RandomState(0), []

        def some_boxes() -> np.ndarray:
            return np.c_[rng.uniform([0, 0, 0.5, 0.5], [0.3, 0.3, 0.8, 0.8], (6, 4)), rng.rand(6) ** 4]

        for number in range(60):
            boxes = [(name, some_boxes()) for name in fitted["floors"]]
            outputs.append(MemberOutputs(str(number // 2), boxes, {"made up": rng.dirichlet(np.ones(4))}))
        return pd.DataFrame(
            [np.r_[one.none, one.classes, one.boxes.sum(0)] for one in self.postprocess(outputs, fitted)]
        )

    # Predicting

    def stream(self, ensemble: Ensemble, inputs: Inputs) -> Iterator[pd.DataFrame]:
        """DICOM files of one study share their class probabilities. A file that names no study is one by itself."""
        ids, paths = find_images(inputs)
        cases = describe(paths).assign(id=ids, path=paths)
        one_patient = cases.groupby("study")["patient"].transform("nunique") == 1  # else it is a placeholder
        cases = cases.assign(study=cases["study"].where((cases["study"] != "") & one_patient, cases["id"]))
        return map(partial(self.answers, ensemble), self.infer(ensemble, cases))

    def cases_of(self, data: Radiographs, rows: np.ndarray) -> pd.DataFrame:
        return data.as_labelled(rows)

    def infer(self, ensemble: Ensemble, cases: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Each part ends as soon as it is large enough and holds only whole studies."""
        studies, places = list(cases["study"]), pd.Series(range(len(cases)))
        is_whole = places.groupby(studies).transform("max").cummax() == places
        readers = [partial(read_at_each_size, path, ensemble) for path in cases["path"]]
        parts = in_parts(lambda images, rows: self._run_members(ensemble, images, studies[rows]), readers)
        waiting: list[MemberOutputs] = []
        for place, output in enumerate(chain.from_iterable(parts)):
            waiting.append(output)
            if is_whole[place] and (len(waiting) >= IMAGES_AT_ONCE or place + 1 == len(cases)):
                own = cases.iloc[place + 1 - len(waiting) : place + 1]
                yield own.assign(verdict=pd.Series(self.postprocess(waiting, ensemble.fitted), own.index))
                waiting = []

    def _run_members(self, ensemble: Ensemble, images: list[AtEachSize], studies: list[str]) -> list[MemberOutputs]:
        from medai_nb.tasks import detectors

        outputs = [MemberOutputs(study, []) for study in studies]
        for name, found in detectors.run_members(ensemble, images):
            for output, boxes in zip(outputs, found, strict=True):
                output.boxes.append((name, boxes))
        if (classifiers := _classifiers(ensemble)).members:
            own = [image[classifiers.spec["frame_size"]] for image in images]
            for name, rows in self.classifier.run_members(classifiers, own, pd.DataFrame(index=studies))[0].items():
                for output, probabilities in zip(outputs, rows, strict=True):
                    output.classes[name] = probabilities
        return outputs

    def answers(self, ensemble: Ensemble, outputs: pd.DataFrame) -> pd.DataFrame:
        final = [verdicts.calibrated(verdict, ensemble.fitted.get("calibration")) for verdict in outputs["verdict"]]
        return verdicts.verdict_table(outputs, final).set_axis(outputs.index)

    def find_test(
        self, ensemble: Ensemble, folder: Path | None, inputs: Sequence[Path], settings: Any
    ) -> siim_covid.TestSet:
        return (siim_covid.read_test(folder, settings) if folder else None) or siim_covid.loose_test(inputs, settings)

    def submit(self, ensemble: Ensemble, test: siim_covid.TestSet, known: pd.DataFrame, **options: Any) -> pd.DataFrame:
        answers = self.answers(ensemble, pd.concat(self.infer(ensemble, test.images)))
        return verdicts.as_submission(answers, test.ids)

    def classifiers(self, ensemble: Ensemble) -> tuple[ImageClassifier, Ensemble]:
        """The detectors point at their own evidence."""
        if not (own := _classifiers(ensemble)).members:
            raise RunError("This run has no study classifier, which is what that needs.")
        return self.classifier, own

    # Scoring

    def scores(
        self, ensemble: Ensemble, data: Radiographs, rows: np.ndarray, answers: pd.DataFrame
    ) -> dict[str, Score]:
        cases = data.as_labelled(rows)
        measures = class_metrics(cases, list(cases["boxes"]), verdicts.table_verdicts(cases, answers))
        return {name: estimate(metric, cases["group"].to_numpy()) for name, metric in measures.items()}

    def recalibrate(
        self, ensemble: Ensemble, data: Radiographs, rows: np.ndarray, outputs: pd.DataFrame
    ) -> dict[str, Any]:
        clear, given = np.array([[len(data.boxes[row]) == 0] for row in rows], float), list(outputs["verdict"])
        calibration = {"none": fit_each(np.array([[verdict.none] for verdict in given]), clear)}
        if given[0].classes is not None:
            calibration["classes"] = fit_classes(np.array([verdict.classes for verdict in given]), data.labels[rows])
        return {"calibration": calibration}


def _classifiers(ensemble: Ensemble) -> Ensemble:
    return replace(ensemble, members=[member for member in ensemble.members if "detector" not in member.spec])
