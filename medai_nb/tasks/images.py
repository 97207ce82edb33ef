"""The base for tasks that answer for each image with one row: classes, grades, findings or a number."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import softmax

from medai_nb.data.assembly import assemble
from medai_nb.data.dataset import Images
from medai_nb.data.decoding import read_resized
from medai_nb.data.joining import list_folder
from medai_nb.data.layouts import Layout, run_layout
from medai_nb.data.layouts.images import NO_METADATA, list_labelled
from medai_nb.data.layouts.submission import TestImages, list_test
from medai_nb.data.listing import Listing
from medai_nb.data.metadata import rows_for
from medai_nb.errors import DataError, SettingsError
from medai_nb.evaluation import metrics
from medai_nb.evaluation.checks import Check, check_images
from medai_nb.evaluation.cross_fit import CrossFit
from medai_nb.evaluation.intervals import Metric, Score, estimate, reaching
from medai_nb.evaluation.out_of_fold import OutOfFold, blend, by_member
from medai_nb.io.levels import levels_of
from medai_nb.io.tables import read_table
from medai_nb.io.uploads import Inputs, find_images
from medai_nb.models.saved import SavedMember
from medai_nb.presets.your_data import OwnSettings
from medai_nb.tasks.base import Ensemble, Fitted, Task
from medai_nb.tasks.classifier import ImageClassifier
from medai_nb.tasks.image_files import in_parts, infer_the_rest, readable_images


class ImageTask(ImageClassifier, Task):
    """`ImageClassifier` has the hooks of one network. Here are those of what follows the networks."""

    options: ClassVar[tuple[str, ...]] = ("metadata",)
    submits_file_names: ClassVar[bool] = True  # where no table gives the ids: whether they keep their extensions
    resamples: ClassVar[int] = 1000

    @abstractmethod
    def fit_postprocess(self, oof: OutOfFold, given: Fitted) -> dict[str, Any]:
        """The members' `weights`, and any calibration and thresholds. `given` has the classes and the parameters."""

    @abstractmethod
    def postprocess(self, probabilities: np.ndarray, fitted: Fitted) -> pd.DataFrame:
        """From the members' weighted mean to `prediction` and the other columns that users see."""

    @abstractmethod
    def metrics(self, truth: np.ndarray, answers: pd.DataFrame, fitted: Fitted) -> dict[str, Metric]:
        """The headline score first."""

    def submission(self, answers: pd.DataFrame, fitted: Fitted) -> pd.DataFrame:
        """For a competition with a format of its own."""
        return answers

    def layout(self, ensemble: Ensemble) -> Layout:
        """How `medai evaluate` finds and reads the labels of other data."""
        return run_layout({"task": "classes", "classes": ensemble.spec["classes"], **ensemble.fitted})

    def clean_metadata(self, ensemble: Ensemble, table: pd.DataFrame) -> pd.DataFrame:
        """A user's table as `encode_metadata` takes it."""
        return pd.DataFrame(index=range(len(table)))

    # Reading and training

    def settings(self, **parameters: Any) -> Any:
        """Your own network is trained whole, and named after your class. Your own head gets only named metadata."""
        own: dict[str, Any] = {}
        if "model" in self.replaced:
            own = {"frozen": False, "arch": type(self).__name__.lower()}
            own |= dict.fromkeys(self.settings_class.member_fields() & {"metadata"}, False)
        if self.replaced & {"model", "head", "targets", "loss", "fit"}:  # a ridge head would go round those
            own["ridge"] = False
        if self.replaced & {"model", "head"} and "metadata_columns" in self.settings_class.model_fields:
            own["metadata_columns"] = "none"
        settings = super().settings(**{**own, **self.defaults, **parameters})
        if "model" in self.replaced and getattr(settings, "metadata_columns", ("none",)) != ("none",):
            raise SettingsError("A `model` of your own gets only images. To read metadata_columns, replace `head`.")
        return settings

    def settings_for_other_data(self, **parameters: Any) -> Any:
        return OwnSettings.of(**parameters)

    def check(self, data: Images, settings: Any) -> Check:
        return check_images(data, settings.n_folds)

    def read_for(self, ensemble: Ensemble, source: Path, settings: Any, by: Sequence[str]) -> tuple[Images, Listing]:
        tables = [source.name] if source.is_file() else settings.table
        listing = list_folder(settings.data_path, settings.id_column, tables, nothing_else=source.is_file())
        settings = settings.model_copy(update={"metadata_columns": ("none",)})
        listed = list_labelled(listing, settings, replace(self.layout(ensemble), metadata=None))
        table = listing.table.frame.iloc[listed.rows.index].rename(columns=settings.label_map)
        try:
            metadata = self.clean_metadata(ensemble, table)
        except DataError:  # --by site means the hospital, where the model would look for a body site
            without = table.drop(columns=[listing.named(name, "--by").name for name in by])
            metadata = self.clean_metadata(ensemble, without)
        notes = [note for note in listed.notes if note != NO_METADATA]
        listed = replace(listed, rows=listed.rows.join(metadata.set_axis(listed.rows.index)), notes=notes)
        spec = ensemble.spec
        data = assemble(listed, self.resize_for(spec), spec["frame_size"], settings, levels_of(spec), keep_copies=True)
        return data, listing

    # Scoring

    def cross_fit(self, oof: OutOfFold, **given: Any) -> tuple[pd.DataFrame, dict[str, Any]]:
        """A row of answers for each case, and the postprocessing that is fitted on all of them.

        A row's decisions and `log_loss` come from choices that never saw its patient. Its probabilities are on the
        saved model's scale, so that they can be ranked.
        """

        def apply(fitted: Fitted, places: np.ndarray) -> pd.DataFrame:
            return self.postprocess(blend(oof[places].members, fitted["weights"]), fitted)

        fits = CrossFit(lambda places: given | self.fit_postprocess(oof[places], given), oof.groups, oof.strata)
        answers, blended = fits.held_out(apply), blend(oof.members)
        if len(oof.members) > 1:
            blended = fits.ranked(lambda fitted: blend(oof.members, fitted["weights"]))
        if oof.has_classes:
            answers["log_loss"] = class_losses(oof.truth, answers)
            blended /= blended.sum(1, keepdims=True)
        return answers.assign(**_ranked_columns(self.postprocess(blended, fits.final))), fits.final

    def estimate(self, oof: OutOfFold, answers: pd.DataFrame, fitted: Fitted) -> dict[str, Score]:
        """The `metrics`, with their intervals."""
        measures = self.metrics(oof.truth, answers, fitted)
        if "accuracy" in measures:  # the score that calibration improves
            losses = answers["log_loss"] if "log_loss" in answers else class_losses(oof.truth, answers)
            measures["log_loss"] = metrics.mean_loss(losses)
        scores = {name: estimate(metric, oof.groups, self.resamples) for name, metric in measures.items()}
        if oof.members:
            as_saved = self.postprocess(blend(oof.members, fitted["weights"]), fitted)
            for name, metric in self.metrics(oof.truth, as_saved, fitted).items():
                if getattr(metric, "is_share", False):
                    scores[name] = reaching(scores[name], estimate(metric, oof.groups))
        return scores

    def scores(self, ensemble: Ensemble, data: Images, rows: np.ndarray, answers: pd.DataFrame) -> dict[str, Score]:
        return self.estimate(OutOfFold.of(data, rows, {}), answers.reset_index(drop=True), ensemble.fitted)

    def recalibrate(self, ensemble: Ensemble, data: Images, rows: np.ndarray, outputs: pd.DataFrame) -> dict[str, Any]:
        seen = OutOfFold.of(data, rows, {"blend": np.stack(outputs["probabilities"])})
        fitted = self.fit_postprocess(seen, {**ensemble.fitted, "offsets": True})
        return fitted | {"weights": ensemble.fitted["weights"]}

    def saved_answers(self, ensemble: Ensemble, oof: pd.DataFrame, members: Sequence[SavedMember]) -> pd.DataFrame:
        fitted, classes = ensemble.fitted, ensemble.spec["classes"]
        oof = oof.astype(self.postprocess(np.full((1, len(classes)), 0.5), fitted).dtypes)
        if "probe" in fitted:
            return oof
        # Format 1 has no probe there, and its probabilities are on ten scales, which cannot be ranked.
        if fitted.get("task") != "multilabel":
            oof["log_loss"] = class_losses(pd.Index(classes).get_indexer(oof["label"].astype(str)), oof)
        own = {name: table.reindex(oof["id"]).to_numpy(float) for name, table in by_member(members).items()}
        return oof.assign(**_ranked_columns(self.postprocess(blend(own, fitted["weights"]), fitted)))

    def probe_answers(self, fitted: Fitted) -> pd.DataFrame:
        """For seeded probabilities, from the doubtful to the sure."""
        rng, width = np.random.RandomState(0), len(fitted["classes"])
        sureness = rng.uniform(0, 5, (min(2000, 40_000 // width), 1))
        chances = softmax(sureness * rng.standard_normal((len(sureness), max(width, 2))), axis=1)
        return self.postprocess(chances[:, :width], fitted)

    # Predicting

    def stream(
        self, ensemble: Ensemble, inputs: Inputs, metadata: pd.DataFrame | None = None
    ) -> Iterator[pd.DataFrame]:
        """`metadata`, a table or its file, has a row per image, matched by the column that names the images.

        Only a table that holds nothing like an id is taken in the images' order.
        """
        cases = self.find(ensemble, *find_images(inputs), metadata)
        return map(partial(self.answers, ensemble), self.infer(ensemble, cases))

    def find(self, ensemble: Ensemble, ids: list[str], files: list[Path], metadata: Any = None) -> pd.DataFrame:
        """The cases for these files."""
        if isinstance(metadata, str | Path):
            metadata = read_table(Path(metadata)).frame
        if metadata is not None:
            names, id_column = list(self.metadata_fields(ensemble)), ensemble.fitted.get("id_column", "")
            metadata = rows_for(ids, metadata, names, id_column)
        return self._cases(ensemble, ids, files, metadata)

    def _cases(
        self, ensemble: Ensemble, ids: list[str], files: list[Path], metadata: pd.DataFrame | None, **reading: Any
    ) -> pd.DataFrame:
        spec, table = ensemble.spec, pd.DataFrame(index=range(len(ids))) if metadata is None else metadata
        how = self.resize_for(spec), spec["frame_size"], levels_of(spec)
        readers = [partial(read_resized, file, *how, **reading) for file in files]
        return self.clean_metadata(ensemble, table).reset_index(drop=True).assign(id=ids, path=files, read=readers)

    def cases_of(self, data: Images, rows: np.ndarray) -> pd.DataFrame:
        return data.cases.iloc[rows].assign(read=[partial(data.images.row, row) for row in rows])

    def readable(self, inputs: Sequence[Path]) -> dict[str, Path]:
        return readable_images(inputs)

    def infer(self, ensemble: Ensemble, cases: pd.DataFrame) -> Iterator[pd.DataFrame]:
        def work(images: list[np.ndarray], rows: slice) -> pd.DataFrame:
            own = cases.iloc[rows].drop(columns="read")
            return own.assign(**self.examine(ensemble, images, own))

        return in_parts(work, list(cases["read"]))

    def examine(self, ensemble: Ensemble, images: list[np.ndarray], cases: pd.DataFrame) -> dict[str, Any]:
        """The columns of the outputs, for a few resized images."""
        members, novelty = self.run_members(ensemble, images, cases)
        return {"probabilities": list(blend(members, ensemble.fitted["weights"])), "novelty": novelty}

    def answers(self, ensemble: Ensemble, outputs: pd.DataFrame) -> pd.DataFrame:
        answers = self.postprocess(np.stack(outputs["probabilities"]), ensemble.fitted)
        answers.insert(0, "id", outputs["id"].to_numpy())
        return answers.set_axis(outputs.index)

    def find_test(self, ensemble: Ensemble, folder: Path | None, inputs: Sequence[Path], settings: Any) -> TestImages:
        if folder and (test := list_test(folder, settings)):
            return test
        ids, files = find_images(inputs)
        if self.submits_file_names:
            ids = [name + file.suffix for name, file in zip(ids, files, strict=True)]
        return TestImages(pd.DataFrame({"id": ids, "path": files}))

    def submit(self, ensemble: Ensemble, test: TestImages, known: pd.DataFrame, **options: Any) -> pd.DataFrame:
        ids, files, metadata = list(test.images["id"]), list(test.images["path"]), test.metadata
        if "metadata" in options:
            metadata = rows_for(ids, options["metadata"], list(self.metadata_fields(ensemble)))
        cases = self._cases(ensemble, ids, files, metadata, may_be_black=True)  # a submission needs every row
        outputs = infer_the_rest(partial(self.infer, ensemble), cases, known)
        return self.submission(self.answers(ensemble, outputs), ensemble.fitted)

    def classifiers(self, ensemble: Ensemble) -> tuple["ImageTask", Ensemble]:
        return self, ensemble


def class_losses(truth: np.ndarray, answers: pd.DataFrame) -> np.ndarray:
    return metrics.log_losses(np.ones(1), metrics.chance_of_truth(answers.filter(regex="^p_").to_numpy(), truth))


def _ranked_columns(answers: pd.DataFrame) -> pd.DataFrame:
    return answers.drop(columns="prediction").select_dtypes(float)
