"""Parameters and presets of the notebook for your own data."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from medai_nb.errors import SettingsError
from medai_nb.machine import LowerCase
from medai_nb.parameters import Names, Settings
from medai_nb.presets.classifiers import CONVNEXT, DINO_SMALL, FROZEN, ClassifierMember, three_backbones, with_heads
from medai_nb.presets.detectors import BOX_PRESETS

QUESTIONS = ("auto", "classes", "ordinal", "multilabel", "regression", "boxes")  # the values of the parameter `task`

_DEMO: dict[str, Any] = {"pretrained": False, "image_size": 64, "epochs": 12, "lr": 6e-3, "batch_size": 16}
_TUNED: dict[str, Any] = {"head_epochs": 2, "epochs": 12, "lr": 1e-3, "batch_size": 16, "dropout": 0.3}

PRESETS = {
    "demo": (ClassifierMember(name="resnet", arch="test_resnet", **_DEMO),),
    "fast": with_heads(
        ClassifierMember(name="detail", arch=DINO_SMALL, image_size=252, **FROZEN).changed({"epochs": 20}),
        "ridge",
        "attention",
    ),
    "best": three_backbones(ClassifierMember),
    # There is no write-up for your data. This is what the five have in common: fine-tuned networks of two families.
    "writeup": (
        ClassifierMember(name="convnext", arch=CONVNEXT, image_size=384, pooling="summary", backbone_lr=0.1, **_TUNED),
        ClassifierMember(name="b3", arch="tf_efficientnet_b3.ns_jft_in1k", image_size=448, backbone_lr=0.3, **_TUNED),
    ),
}


class OwnSettings(Settings[ClassifierMember]):
    notebook: ClassVar[str] = "your_data"
    presets: ClassVar[Mapping[str, tuple[Any, ...]]] = PRESETS
    preset_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {name: {"fold": "all"} for name in ("fast", "best")}
    identity_fields: ClassVar[tuple[str, ...]] = (*Settings.identity_fields, "task", "mirror")

    metadata_columns: Names = ("auto",)
    task: Annotated[Literal["auto", "classes", "ordinal", "multilabel", "regression", "boxes"], LowerCase] = "auto"
    grades: Names = ()
    positive: str = ""
    sensitivity: float = Field(0.9, gt=0, le=1)
    mirror: bool = False
    box_format: Annotated[Literal["", "coco", "yolo", "voc", "table", "xyxy", "xywh", "cxcywh"], LowerCase] = ""
    unlisted: Annotated[Literal["", "empty", "leave_out"], LowerCase] = ""  # images that no file of boxes mentions

    @classmethod
    def of(cls, **parameters: Any) -> Self:
        """Every fold is the default only for frozen classifiers, whose heads train in seconds."""
        if _asks_for_boxes(parameters):
            parameters = parameters | {"task": "boxes"}
        settings = super().of(**parameters)
        is_cheap = settings.task != "boxes" and all(member.frozen for member in settings.ensemble)
        if parameters.get("fold") in (None, "") and not is_cheap:
            return super().of(**parameters | {"fold": 0})
        return settings

    @property
    def preset_members(self) -> tuple[Any, ...]:
        return BOX_PRESETS[self.preset] if self.task == "boxes" else super().preset_members

    def check(self) -> None:
        super().check()
        if self.grades and (self.task not in ("auto", "ordinal") or len(set(self.grades)) < max(len(self.grades), 2)):
            raise SettingsError("grades lists two or more different labels, from the lowest up, for an ordinal task.")
        if (self.box_format or self.unlisted) and self.task != "boxes":
            raise SettingsError(f"box_format and unlisted are for boxes, and the task is {self.task}.")
        if self.task == "boxes" and (self.positive or self.metadata_columns not in (("auto",), ("none",))):
            raise SettingsError("A detector reads only the image, so it takes neither positive nor metadata_columns.")


def _asks_for_boxes(parameters: Mapping[str, Any]) -> bool:
    """Whether the task is left open, but a parameter makes sense only for boxes."""
    detectors = {member.name for members in BOX_PRESETS.values() for member in members}
    names_a_detector = not detectors.isdisjoint(re.findall(r"\w+", str(parameters.get("members"))))
    is_open = str(parameters.get("task") or "auto").lower() == "auto"
    return is_open and bool(names_a_detector or parameters.get("box_format") or parameters.get("unlisted"))
