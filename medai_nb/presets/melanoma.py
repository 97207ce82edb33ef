"""Parameters and presets of the melanoma notebook."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from medai_nb.machine import LowerCase
from medai_nb.parameters import Folders, Settings
from medai_nb.presets.classifiers import DINO_BASE, DINO_SMALL, FROZEN, ClassifierMember, with_heads


class MelanomaMember(ClassifierMember):
    metadata: bool = True


def _with_image_only_twin(*members: MelanomaMember) -> tuple[MelanomaMember, ...]:
    """The first member again without metadata, so that the run measures what the second head adds."""
    return *members, members[0].model_copy(update={"name": f"{members[0].name}_image_only", "metadata": False})


_DEMO: dict[str, Any] = {"arch": "test_resnet", "pretrained": False, "epochs": 7, "lr": 6e-3, "batch_size": 16}
_PUBLISHED: dict[str, Any] = {"epochs": 15, "lr": 3e-4, "batch_size": 8, "accumulate": 4, "dropout": 0.5}

PRESETS = {
    "demo": _with_image_only_twin(
        MelanomaMember(name="small", image_size=64, **_DEMO), MelanomaMember(name="large", image_size=96, **_DEMO)
    ),
    "fast": _with_image_only_twin(
        *with_heads(MelanomaMember(name="dino_small", arch=DINO_SMALL, image_size=224, views=2, **FROZEN), "ridge")
    ),
    "best": _with_image_only_twin(
        MelanomaMember(name="dino_small", arch=DINO_SMALL, image_size=224, views=4, **FROZEN),
        MelanomaMember(name="dino_base", arch=DINO_BASE, image_size=224, views=2, **FROZEN),
    ),
    # The write-up says only "EfficientNets of several sizes". These four span the range of Ha et al.'s ensemble.
    "writeup": tuple(
        MelanomaMember(name=f"{name}_{size}", arch=f"tf_efficientnet_{name}.ns_jft_in1k", image_size=size, **_PUBLISHED)
        for name, size in (("b3", 384), ("b4", 640), ("b5", 448), ("b6", 576))
    ),
}


class MelanomaSettings(Settings[MelanomaMember]):
    notebook: ClassVar[str] = "melanoma"
    presets: ClassVar[Mapping[str, tuple[Any, ...]]] = PRESETS

    outside_dirs: Folders = ()
    photo_kind: Annotated[Literal["", "dermoscopy", "phone"], LowerCase] = ""
    sensitivity: float = Field(0.95, gt=0, le=1)
    prevalence: float = Field(0.018, gt=0, lt=1)
