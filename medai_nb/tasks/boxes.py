"""The base for tasks that answer for each image with boxes, of any number of classes."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from medai_nb.data.boxed_images import BoxedImages
from medai_nb.data.layouts.boxes import assemble_boxed, list_boxed
from medai_nb.data.layouts.submission import TestImages, list_test
from medai_nb.data.listing import Listing
from medai_nb.evaluation.cross_fit import CrossFit
from medai_nb.evaluation.detections import Detections
from medai_nb.evaluation.intervals import Metric, Score, estimate
from medai_nb.io.box_answers import box_table, coco_ids, coco_results, table_boxes
from medai_nb.io.boxes import NONE, parse_classed
from medai_nb.io.images import image_size
from medai_nb.io.levels import levels_of
from medai_nb.io.uploads import Inputs, find_images
from medai_nb.models.saved import SavedMember, Spec
from medai_nb.report.detection_report import detection_sections
from medai_nb.report.page import Results
from medai_nb.tasks.base import Ensemble, Fitted, Training
from medai_nb.tasks.detection import AtEachSize, DetectionTask, frame_sizes, read_at_each_size
from medai_nb.tasks.image_files import in_parts, infer_the_rest

if TYPE_CHECKING:
    from medai_nb.training.jobs import Job

Found = Sequence[np.ndarray]  # for each image, rows of four corners in fractions, a confidence and a class


class BoxTask(DetectionTask):
    """Its answers have a row per box: id, prediction, confidence, xmin, ymin, xmax, ymax and flag."""

    @abstractmethod
    def fuse(self, opinions: Found) -> np.ndarray:
        """One image's boxes, from those of each member."""

    @abstractmethod
    def fit_postprocess(self, judged: Detections) -> dict[str, Any]:
        """A `calibration` and the confidence above which a box is flagged, `flag_above`."""

    @abstractmethod
    def postprocess(self, boxes: np.ndarray, fitted: Fitted) -> np.ndarray:
        """From one image's fused boxes to those that users see."""

    def spec(self, job: "Job") -> Spec:
        spec = super().spec(job) | {"classes": job.data.classes, "mirror": job.settings.mirror}
        return spec | {"scales": [*spec["scales"], *(-scale for scale in spec["scales"] if spec["mirror"])]}

    def settings(self, **parameters: Any) -> Any:
        return super().settings(**{"task": "boxes"} | parameters)

    def settings_for_other_data(self, **parameters: Any) -> Any:
        return self.settings_class.of(**parameters | {"task": "boxes"})

    def read_for(
        self, ensemble: Ensemble, source: Path, settings: Any, by: Sequence[str]
    ) -> tuple[BoxedImages, Listing]:
        if source.is_file():
            settings = settings.model_copy(update={"table": (str(source.absolute()),)})
        listing, listed = list_boxed(settings.data_path, settings, ensemble.spec["classes"], source.is_file())
        size, levels = max(frame_sizes(ensemble)), levels_of(ensemble.spec)
        return assemble_boxed(listed, size, settings, levels, keep_copies=True), listing

    # Scoring

    def summarise(self, run: Training, members: list[SavedMember]) -> Results:
        """Calibration keeps the boxes' order, so only the flags need a fit that never saw their patients."""
        data, said = run.data, _out_of_fold(members, run.data)
        rows, fused = np.array(list(said)), [self.fuse(opinions) for opinions in said.values()]
        cases, given = data.cases.iloc[rows], {"task": "boxes", "classes": data.classes, **data.context}
        judged = Detections.on(data, rows, fused)
        fits = CrossFit(
            lambda places: given | self.fit_postprocess(judged.of_images(places)),
            cases["group"].to_numpy(),
            cases["stratum"].to_numpy(),
        )
        found, least = [self.postprocess(boxes, fits.final) for boxes in fused], np.empty(len(rows))
        for places, fitted in fits.fits:
            least[places] = fitted["flag_above"]
        answers = box_table(cases, found, data.classes, least)
        found, flags = table_boxes(cases, answers, data.classes)
        delivered = Detections.on(data, rows, found)
        scores = _scores(data, rows, delivered, flags)
        sections = detection_sections(data, rows, found, delivered, flags, scores, members)
        answers.insert(1, "fold", run.fold_of[answers.index])
        return Results(answers, scores, sections, fits.final)

    def scores(
        self, ensemble: Ensemble, data: BoxedImages, rows: np.ndarray, answers: pd.DataFrame
    ) -> dict[str, Score]:
        found, flags = table_boxes(data.cases.iloc[rows], answers, data.classes)
        return _scores(data, rows, Detections.on(data, rows, found), flags)

    def recalibrate(
        self, ensemble: Ensemble, data: BoxedImages, rows: np.ndarray, outputs: pd.DataFrame
    ) -> dict[str, Any]:
        return self.fit_postprocess(Detections.on(data, rows, list(outputs["found"])))

    def rules(self, fitted: Fitted) -> str:
        return (
            "AP counts every box. Sensitivity, precision and false alarms are about those with a `flag`, which is "
            f"raised above a confidence of {fitted['flag_above']:.3f}."
        )

    def probe_answers(self, fitted: Fitted) -> pd.DataFrame:
        rng = np.random.RandomState(0)
        numbers = rng.uniform([0, 0, 0.5, 0.5, 0], [0.3, 0.3, 0.8, 0.8, 1], (30, 2, 4, 5))
        labels = rng.randint(len(fitted["classes"]), size=(30, 2, 4, 1))
        found = [self.postprocess(self.fuse(list(one)), fitted) for one in np.concatenate([numbers, labels], axis=-1)]
        return pd.DataFrame([np.r_[boxes.sum(0), sum(boxes[:, 4] > fitted["flag_above"])] for boxes in found])

    # Predicting

    def stream(self, ensemble: Ensemble, inputs: Inputs) -> Iterator[pd.DataFrame]:
        ids, paths = find_images(inputs)
        return map(partial(self.answers, ensemble), self.infer(ensemble, pd.DataFrame({"id": ids, "path": paths})))

    def cases_of(self, data: BoxedImages, rows: np.ndarray) -> pd.DataFrame:
        return data.cases.iloc[rows]

    def infer(self, ensemble: Ensemble, cases: pd.DataFrame) -> Iterator[pd.DataFrame]:
        from medai_nb.tasks import detectors

        def work(images: list[AtEachSize], rows: slice) -> pd.DataFrame:
            own = cases.iloc[rows][["id", "path"]]
            said = zip(*(found for _, found in detectors.run_members(ensemble, images)), strict=True)
            widths, heights = zip(*map(image_size, own["path"]), strict=True)
            return own.assign(width=widths, height=heights, found=pd.Series(list(map(self.fuse, said)), own.index))

        # The top slice of a scan may well be black, and has no box.
        return in_parts(work, [partial(read_at_each_size, path, ensemble, may_be_black=True) for path in cases["path"]])

    def answers(self, ensemble: Ensemble, outputs: pd.DataFrame) -> pd.DataFrame:
        found = [self.postprocess(boxes, ensemble.fitted) for boxes in outputs["found"]]
        return box_table(outputs, found, ensemble.fitted["classes"], ensemble.fitted["flag_above"])

    def as_coco(self, ensemble: Ensemble, answers: Iterator[pd.DataFrame], inputs: Inputs) -> list[dict[str, Any]]:
        images, categories = coco_ids(dict(zip(*find_images(inputs), strict=True)))
        trained = dict(zip(ensemble.fitted["classes"], ensemble.fitted["category_ids"], strict=True))
        return coco_results(pd.concat(answers), images, trained | categories)

    def reply(self, answers: pd.DataFrame) -> dict[str, Any]:
        flagged = answers["prediction"][answers["flag"]]
        boxes = answers.dropna(subset="confidence").drop(columns=["id", "note"], errors="ignore")
        about = answers.filter(["id", "note"]).iloc[0].to_dict()
        return about | {"prediction": "|".join(flagged.unique()) or NONE, "boxes": boxes.to_dict("records")}

    def find_test(self, ensemble: Ensemble, folder: Path | None, inputs: Sequence[Path], settings: Any) -> TestImages:
        test = list_test(folder, settings) if folder else None
        return test or TestImages(pd.DataFrame(dict(zip(("id", "path"), find_images(inputs), strict=True))))

    def submit(self, ensemble: Ensemble, test: TestImages, known: pd.DataFrame, **options: Any) -> pd.DataFrame:
        return self.answers(ensemble, infer_the_rest(partial(self.infer, ensemble), test.images, known))


def _out_of_fold(members: Sequence[SavedMember], data: BoxedImages) -> dict[int, list[np.ndarray]]:
    """By row of the data, in order, the boxes of each member of its own fold."""
    said: dict[int, list[np.ndarray]] = {}
    for oof in (member.oof for member in members):
        for row, text in zip(pd.Index(data.cases["id"]).get_indexer(oof["id"]).tolist(), oof["boxes"], strict=True):
            said.setdefault(row, []).append(parse_classed(text))
    return dict(sorted(said.items()))


def _scores(data: BoxedImages, rows: np.ndarray, judged: Detections, flags: np.ndarray) -> dict[str, Score]:
    measures: dict[str, Metric] = {"ap": judged.mean_ap(), **judged.at(flags)}
    if len(data.classes) > 1:
        measures |= {f"ap_{name}": judged.class_ap(label) for label, name in enumerate(data.classes)}
    return {name: estimate(metric, data.cases["group"].to_numpy()[rows]) for name, metric in measures.items()}
