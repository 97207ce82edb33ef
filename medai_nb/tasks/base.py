"""The one interface that training, the commands, the server and the report know."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd

from medai_nb.data.listing import Listing
from medai_nb.errors import RunError, SettingsError
from medai_nb.evaluation.checks import Check
from medai_nb.evaluation.intervals import Score
from medai_nb.fingerprints import KeyedByUse
from medai_nb.models.saved import SavedMember, Spec
from medai_nb.parameters import Settings
from medai_nb.report.page import Results

if TYPE_CHECKING:  # torch loads only once a network is needed
    from medai_nb.training.devices import Device
    from medai_nb.training.jobs import Job, Stage, Trained
    from medai_nb.training.learner import MemberLearner

Fitted = Mapping[str, Any]  # all that is learnt after the networks, as plain data: it becomes ensemble.json
Service = Callable[[Path, Callable[[], dict[str, Any]], Fitted], dict[str, Any]]

ONLY_FOR_TRAINING = {"defaults", "read", "train", "spec", "augment", "targets", "loss", "penalty", "fit", "summarise"}


class Loaded(NamedTuple):
    """One member on one fold, ready to run."""

    name: str
    fold: int
    spec: Spec
    model: Any


@dataclass(frozen=True)
class Ensemble:
    """Loaded members, and what was fitted after them."""

    members: Sequence[Loaded]
    fitted: Fitted
    device: "Device"

    @property
    def spec(self) -> Spec:
        """The first member's, for what all of them agree on."""
        return self.members[0].spec


class Training(Protocol):
    """As much of a `Run` as a task may use."""

    settings: Any
    data: Any
    check: Check
    device: "Device"
    fold_of: np.ndarray
    folds: tuple[int, ...]
    n_folds: int
    warnings: list[str]
    stages: list["Stage"]

    def train_stage(
        self, function: Callable[["Job"], "Trained"], *, part: str = "", probe: Any = None, only: Any = ...
    ) -> "Stage": ...


class Task(KeyedByUse, ABC):
    """A question about images, and the way to answer it: from the data to a network, and from that to a table.

    A task holds no data and no weights. Its methods are given a `job` while a member trains, the member's `spec`
    wherever a network must be built again, and the `ensemble` once the members are saved.
    """

    settings_class: ClassVar[type[Settings]]
    defaults: ClassVar[Mapping[str, Any]] = {}  # parameters, unless the user gives others
    options: ClassVar[tuple[str, ...]] = ()  # what `predict` takes beside its inputs
    case_column: ClassVar[str] = "id"  # of the answers: the one that names each row's case
    reads_single_files: ClassVar[bool] = True
    variants: ClassVar[Mapping[str, type["Task"]]] = {}  # the tasks that take over for some values of `task`
    services: ClassVar[Mapping[str, Service]] = {}  # further endpoints: (image, its prediction, fitted) to JSON

    @property
    def replaced(self) -> set[str]:
        """The methods and values of a notebook's task that this one, a subclass of it, has replaced."""
        classes = type(self).__mro__
        first = max(place for place, one in enumerate(classes) if "settings_class" in vars(one))
        return {
            name for one in classes[:first] for name in vars(one) if name[0] != "_" and hasattr(classes[first], name)
        }

    # Reading

    def settings(self, **parameters: Any) -> Any:
        return self.settings_class.of(**{**self.defaults, **parameters})

    def for_data(self, settings: Any) -> tuple["Task", Any]:
        """The task and the settings that suit the data: these, unless it is one of the `variants`."""
        return self, settings

    @abstractmethod
    def read(self, settings: Any) -> Any:
        """The `Dataset` that the settings name, with the cases that a submission must answer for."""

    @abstractmethod
    def check(self, data: Any, settings: Any) -> Check: ...

    @abstractmethod
    def read_for(self, ensemble: Ensemble, source: Path, settings: Any, by: Sequence[str]) -> tuple[Any, Listing]:
        """All the labelled cases of another folder, or of one table in it, in the ensemble's own terms."""

    def settings_for_other_data(self, **parameters: Any) -> Any:
        """Those that `read_for` and `find_test` take."""
        return self.settings_class.of(**parameters)

    # Training

    def train(self, run: Training) -> None:
        run.train_stage(self.train_member, probe=self.probe)

    @abstractmethod
    def train_member(self, job: "Job") -> "Trained": ...

    @abstractmethod
    def learner(self, job: "Job") -> "MemberLearner":
        """A new fastai Learner for this member and fold."""

    @abstractmethod
    def summarise(self, run: Training, members: list[SavedMember]) -> Results:
        """Fit the postprocessing on the finished members' out-of-fold predictions, and score them."""

    def rules(self, fitted: Fitted) -> str:
        """Where there is more than one decision: which of them each score is about."""
        return ""

    # Loading

    @abstractmethod
    def build(self, spec: Spec, backbone: Any = None) -> Any:
        """The network that `spec` describes, round a frozen `backbone` if one is already loaded."""

    @abstractmethod
    def probe(self, model: Any, spec: Spec) -> np.ndarray:
        """The network's float32 output for a made-up input. Loading computes it again, and refuses a mismatch."""

    @abstractmethod
    def probe_answers(self, fitted: Fitted) -> pd.DataFrame:
        """The same for the postprocessing: its answers for made-up outputs."""

    def load(self, members: Sequence[SavedMember], fitted: Fitted, device: "Device") -> Ensemble:
        """Members that have one frozen backbone share it."""
        loaded: list[Loaded] = []
        backbones: dict[str, Any] = {}
        for saved in members:
            backbone = backbones.get(saved.shared)
            is_probed = any(one.name == saved.name for one in loaded)  # the folds of a member ran the same code
            build, probe = partial(self.build, backbone=backbone), None if is_probed else self.probe
            model = saved.load(build, probe, filled=("backbone.",) if backbone else ())
            loaded.append(Loaded(saved.name, saved.fold, saved.spec, model))
            if saved.shared:
                backbones[saved.shared] = model.backbone
        return Ensemble([one._replace(model=device.place(one.model)) for one in loaded], fitted, device)

    # Predicting. Cases, outputs and answers are tables that share an index, with one or more rows for a case.

    @abstractmethod
    def stream(self, ensemble: Ensemble, inputs: Any, *options: Any, **named: Any) -> Iterator[pd.DataFrame]:
        """The answers for a user's files, a few at a time."""

    @abstractmethod
    def readable(self, inputs: Sequence[Path]) -> Any:
        """Those of the inputs that can be read, as `stream` takes them. The others are rejected by name."""

    @abstractmethod
    def cases_of(self, data: Any, rows: np.ndarray) -> pd.DataFrame:
        """These rows of a data set, as `infer` takes them."""

    @abstractmethod
    def infer(self, ensemble: Ensemble, cases: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """The cases with the members' joint outputs, before any calibration, a few at a time."""

    @abstractmethod
    def answers(self, ensemble: Ensemble, outputs: pd.DataFrame) -> pd.DataFrame:
        """From outputs to the table that users see."""

    def as_coco(self, ensemble: Ensemble, answers: Iterator[pd.DataFrame], inputs: Any) -> list[dict[str, Any]]:
        """The answers for these inputs in COCO's format for results."""
        raise SettingsError("Only a run of your own boxes writes JSON. This output must end in .csv, .tsv or .xlsx.")

    @abstractmethod
    def find_test(self, ensemble: Ensemble, folder: Path | None, inputs: Sequence[Path], settings: Any) -> Any:
        """The cases of a submission: those that a competition's `folder` lists, or else the inputs."""

    @abstractmethod
    def submit(self, ensemble: Ensemble, test: Any, known: pd.DataFrame, **options: Any) -> pd.DataFrame:
        """The submission. `known` has any outputs that are computed already."""

    # Scoring

    @abstractmethod
    def scores(self, ensemble: Ensemble, data: Any, rows: np.ndarray, answers: pd.DataFrame) -> dict[str, Score]: ...

    @abstractmethod
    def recalibrate(self, ensemble: Ensemble, data: Any, rows: np.ndarray, outputs: pd.DataFrame) -> dict[str, Any]:
        """What changes in `fitted` if the postprocessing is fitted on these cases."""

    def saved_answers(self, ensemble: Ensemble, oof: pd.DataFrame, members: Sequence[SavedMember]) -> pd.DataFrame:
        """A run's oof.csv, with the columns as `answers` gives them."""
        return oof

    # Serving

    def metadata_fields(self, ensemble: Ensemble) -> dict[str, str]:
        """The metadata that the members read, each with a description."""
        return {}

    def reply(self, answers: pd.DataFrame) -> dict[str, Any]:
        """The answers for one image, as JSON."""
        return answers.to_dict("records")[0]

    def describe(self, ensemble: Ensemble) -> dict[str, Any]:
        """What a web page should know of this run."""
        return {}

    def classifiers(self, ensemble: Ensemble) -> tuple[Any, Ensemble]:
        """The `ImageTask` and the members that can be explained, and exported as ONNX."""
        raise RunError("This run has no classifier of single images, which is what that needs.")
