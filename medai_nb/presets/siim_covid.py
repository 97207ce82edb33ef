"""Parameters and presets of the COVID chest X-ray notebook."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field

from medai_nb.errors import SettingsError, suggest
from medai_nb.machine import LowerCase
from medai_nb.members import Member
from medai_nb.parameters import CommaList, Folders, Settings, Text
from medai_nb.presets.classifiers import DINO_SMALL, FROZEN, ClassifierMember
from medai_nb.presets.detectors import DESIGNS


class CovidMember(ClassifierMember):
    """A detector of the given `design`, or without one a study classifier. An empty `arch` is the design's own."""

    design: str = ""
    scales: Annotated[tuple[float, ...], CommaList] = ()  # a detector's views at test time; a negative one is mirrored
    voting: bool = False  # whether overlapping candidates are averaged, rather than only suppressed
    pseudo: bool = False  # whether it also learns from pseudo labels
    twin: str = ""  # the member that is the same but for the pseudo labels
    optional: bool = False  # trained only when `members` names it

    fixed: ClassVar[set[str]] = {"name", "design", "pseudo", "twin", "optional"}

    def changed(self, parameters: Mapping[str, Any]) -> Self:
        """A detector's rates suit it frozen or not."""
        return Member.changed(self, parameters) if self.design else super().changed(parameters)


def _with_pseudo_labels(twin: CovidMember, **changes: Any) -> CovidMember:
    own = {"name": f"{twin.name}_pseudo", "pseudo": True, "twin": twin.name, "optional": False}
    return twin.model_copy(update=own | changes)


def _demo(name: str, **own: Any) -> CovidMember:
    toy: dict[str, Any] = {"arch": "test_resnet", "pretrained": False, "image_size": 96, "epochs": 10, "batch_size": 16}
    return CovidMember(name=name, lr=6e-3, **toy | own)


def _fast(name: str, design: str) -> CovidMember:
    own: dict[str, Any] = {"epochs": 14, "lr": 3e-3, "batch_size": 16, "dropout": 0.3, "weight_decay": 0.05}
    return CovidMember(
        name=name,
        design=design,
        arch=DINO_SMALL,
        image_size=336,
        frozen=True,
        scales=(1, -1, 0.85, -0.85),
        voting=True,
        **own,
    )


def _published(
    name: str, design: str, size: int, epochs: int = 35, batch_size: int = 8, optional: bool = True
) -> CovidMember:
    # The write-up gives no rates, and its libraries' are for SGD: ours are for AdamW.
    own: dict[str, Any] = {"lr": 1e-3, "backbone_lr": 0.2, "scales": (1, -0.83, 0.67), "optional": optional}
    return CovidMember(name=name, design=design, arch="", image_size=size, epochs=epochs, batch_size=batch_size, **own)


_DEMO_YOLO = _demo("yolo", design="yolotr_small", scales=(1, -0.9))
_FAST_YOLO = _fast("yolo", "yolo_small")
_YOLOV5X = _published("yolov5x", "yolov5x", 512)

PRESETS = {
    "demo": (
        _demo("study", views=2, epochs=14),
        _DEMO_YOLO,
        _demo("vfnet", design="vfnet_small", scales=(1, -0.9), epochs=8),
        _with_pseudo_labels(_DEMO_YOLO),
    ),
    "fast": (
        CovidMember(name="study", arch=DINO_SMALL, image_size=224, views=2, **FROZEN),
        _FAST_YOLO,
        _fast("yolotr", "yolotr_small"),
        _fast("vfnet", "vfnet_small"),
        _with_pseudo_labels(_FAST_YOLO),
    ),
    "writeup": (
        CovidMember(
            name="study",
            arch="tf_efficientnet_b5.ns_jft_in1k",
            image_size=512,
            epochs=30,
            lr=3e-4,
            batch_size=8,
            views=2,
        ),
        _published("yolotrs_384", "yolotrs", 384, 40, 32, optional=False),
        _published("yolov5x_640", "yolov5x", 640, optional=False),
        _with_pseudo_labels(_YOLOV5X, epochs=50),
        # The other rows of the write-up's table, and then the other names that its scripts take.
        _published("vfnetr50", "vfnetr50", 640),
        _published("yolov5m", "yolov5m", 1024),
        _YOLOV5X,
        _published("yolotrs", "yolotrs", 512, 40, 32),
        *(
            _published(name, name, 512)
            for name in ("yolov5l6", "yolov5x6", "yolov5s", "yolov5l", "yolov5s6", "yolov5m6")
        ),
        _published("vfnetr101", "vfnetr101", 640),
    ),
}


def _named_numbers(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value
    pairs = [part.split("=") for part in str(value).split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("give members and numbers, such as yolo=2,vfnet=1")
    return {name.strip(): number.strip() for name, number in pairs}


def _thresholds(value: Any) -> Any:
    parts = re.findall(r"[^\s,()\[\]]+", str(value))
    if [part.lower() for part in parts] != ["f1"] and len(parts) != 2:
        raise ValueError("give f1, or two numbers such as 0.6,0.095")
    return tuple(parts) if len(parts) == 2 else "f1"


Weights = Annotated[dict[str, Annotated[float, Field(ge=0)]], BeforeValidator(_named_numbers)]
Probability = Annotated[float, Field(ge=0, le=1)]
Thresholds = tuple[Probability, Probability] | Literal["f1"]


class CovidSettings(Settings[CovidMember]):
    notebook: ClassVar[str] = "siim_covid"
    presets: ClassVar[Mapping[str, tuple[Any, ...]]] = PRESETS
    preset_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "writeup": {"pseudo_thresholds": (0.6, 0.095), "keep_all_steps": True}
    }

    detector: Annotated[str, LowerCase] = ""
    study_weights: Weights = Field(default_factory=dict)
    image_weights: Weights = Field(default_factory=dict)
    unlabelled_dirs: Folders = ()
    exclude: Text = ""
    pseudo_labels: Text = ""
    pseudo_thresholds: Annotated[Thresholds, BeforeValidator(_thresholds)] = "f1"
    keep_all_steps: bool = False  # also those that the validation images show to do harm

    def check(self) -> None:
        super().check()
        for parameter, detectors in (("study_weights", False), ("image_weights", True)):
            known = [member.name for member in self.ensemble if bool(member.design) == detectors]
            for name in getattr(self, parameter).keys() - set(known):
                raise SettingsError(
                    f"{parameter} names {name!r}, which is not one of its members. {suggest(name, known)}"
                )
        teaching = self.pseudo_labels or any(self.weights.get(name, 1) for name in self.teachers)
        if not (teaching and any(self.weights.get(member.name, 1) for member in self.chosen)):
            raise SettingsError(f"The weight 0 leaves out every chosen member, or all of {', '.join(self.teachers)}.")
        if self.exclude and not Path(self.exclude).expanduser().is_file():
            raise SettingsError(f"exclude = {self.exclude!r} is not a file.")

    def named(self, before: Sequence[CovidMember], after: list[CovidMember]) -> list[CovidMember]:
        """The names stay, since weights and twins go by them. The design and the backbone are filled in."""

        def resolved(member: CovidMember) -> CovidMember:
            design = member.design and (self.detector or member.design)
            if design and design not in DESIGNS:
                raise SettingsError(f"There is no detector {design!r}. {suggest(design, DESIGNS)}")
            return member.model_copy(update={"design": design, "arch": member.arch or DESIGNS[design].arch})

        return list(map(resolved, after))

    @property
    def chosen(self) -> tuple[CovidMember, ...]:
        return tuple(member for member in super().chosen if not member.optional or member.name in self.members)

    @property
    def teachers(self) -> list[str]:
        """The detectors whose fused boxes become pseudo labels."""
        return [member.name for member in self.ensemble if member.design and not member.pseudo and not member.optional]

    @property
    def weights(self) -> dict[str, float]:
        return self.study_weights | self.image_weights

    @property
    def cache_size(self) -> int:
        """The side at which images are cached."""
        return max(member.image_size for member in self.ensemble if not member.optional)

    def pseudo_file(self, fold: int) -> Path:
        return Path(self.pseudo_labels.replace("{fold}", str(fold))).expanduser()
