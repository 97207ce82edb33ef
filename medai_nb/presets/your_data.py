"""Parameters and presets of the notebook for your own data."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from medai_nb.errors import SettingsError
from medai_nb.machine import LowerCase
from medai_nb.parameters import Names, Settings
from medai_nb.presets.classifiers import CONVNEXT, DINO_BASE, DINO_SMALL, FROZEN, ClassifierMember

QUESTIONS = ("auto", "classes", "ordinal", "multilabel", "regression")  # the values of the parameter `task`

_DEMO: dict[str, Any] = {"pretrained": False, "image_size": 64, "epochs": 12, "lr": 6e-3, "batch_size": 16}
_TUNED: dict[str, Any] = {"head_epochs": 2, "epochs": 12, "lr": 1e-3, "batch_size": 16, "dropout": 0.3}

_SUMMARY: dict[str, Any] = FROZEN | {"pooling": "summary"}

PRESETS = {
    "demo": (ClassifierMember(name="resnet", arch="test_resnet", **_DEMO),),
    # One member for small details, and one for the picture as a whole. The blend finds out which the task needs.
    "fast": (
        ClassifierMember(name="detail", arch=DINO_SMALL, image_size=336, **FROZEN),
        ClassifierMember(name="whole", arch=DINO_BASE, image_size=224, **_SUMMARY),
    ),
    # There is no write-up for your data. This is what the five have in common: fine-tuned networks of two families.
    "writeup": (
        ClassifierMember(name="convnext", arch=CONVNEXT, image_size=384, pooling="summary", backbone_lr=0.1, **_TUNED),
        ClassifierMember(name="b3", arch="tf_efficientnet_b3.ns_jft_in1k", image_size=448, backbone_lr=0.3, **_TUNED),
    ),
}


class OwnSettings(Settings[ClassifierMember]):
    notebook: ClassVar[str] = "your_data"
    presets: ClassVar[Mapping[str, tuple[Any, ...]]] = PRESETS
    preset_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {"fast": {"fold": "all"}}
    identity_fields: ClassVar[tuple[str, ...]] = (*Settings.identity_fields, "task", "mirror")

    metadata_columns: Names = ("auto",)
    task: Annotated[Literal["auto", "classes", "ordinal", "multilabel", "regression"], LowerCase] = "auto"
    grades: Names = ()
    positive: str = ""
    sensitivity: float = Field(0.9, gt=0, le=1)
    mirror: bool = False

    @classmethod
    def of(cls, **parameters: Any) -> Self:
        """`fast` trains every fold only because frozen members share their features."""
        settings = super().of(**parameters)
        if parameters.get("fold") in (None, "") and not all(member.frozen for member in settings.ensemble):
            return super().of(**parameters | {"fold": 0})
        return settings

    def check(self) -> None:
        super().check()
        if self.grades and (self.task not in ("auto", "ordinal") or len(set(self.grades)) < max(len(self.grades), 2)):
            raise SettingsError("grades lists two or more different labels, from the lowest up, for an ordinal task.")
