"""Parameters and presets of the diabetic retinopathy notebook."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from medai_nb.parameters import Folders, Settings
from medai_nb.presets.classifiers import DINO_BASE, DINO_SMALL, FROZEN, ClassifierMember, with_heads

PREPROCESSORS = ("none", "blur", "clahe", "clahe_l")


class AptosMember(ClassifierMember):
    labels: Literal["ordinal", "softmax"] = "ordinal"


def _grid(archs: dict[str, str], **shared: Any) -> tuple[AptosMember, ...]:
    return tuple(
        AptosMember(name=f"{name}_{method}", arch=arch, preprocess=method, **shared)
        for name, arch in archs.items()
        for method in PREPROCESSORS
    )


def _with_softmax_twin(members: tuple[AptosMember, ...]) -> tuple[AptosMember, ...]:
    """The first member again with plain class labels, so that the run tests the ordinal idea."""
    return *members, members[0].model_copy(update={"name": f"{members[0].name}_softmax", "labels": "softmax"})


PRESETS = {
    "demo": _with_softmax_twin(
        _grid({"tiny": "test_resnet"}, pretrained=False, image_size=96, head_epochs=1, epochs=7, lr=6e-3, batch_size=16)
    ),
    "fast": _with_softmax_twin(
        with_heads(
            AptosMember(name="dino_none", arch=DINO_SMALL, image_size=294, **FROZEN).changed({"epochs": 20}),
            "ridge",
            "attention",
        )
    ),
    # Small lesions need pixels. ConvNeXt and attention heads added nothing on these photos.
    "best": _with_softmax_twin(
        (
            *with_heads(
                AptosMember(name="detail", arch=DINO_SMALL, image_size=448, **FROZEN), "ridge", prefix="detail_"
            ),
            *with_heads(AptosMember(name="whole", arch=DINO_BASE, image_size=280, **FROZEN), "ridge", prefix="whole_"),
        )
    ),
    # The write-up gives no rates or batch sizes: those are our choice.
    "writeup": _with_softmax_twin(
        _grid(
            {"resnet34": "resnet34.a1_in1k", "b6": "tf_efficientnet_b6.ns_jft_in1k"},
            image_size=512,
            head_epochs=10,
            epochs=20,
            lr=1e-3,
            backbone_lr=0.2,
            dropout=0.25,
            batch_size=8,
            accumulate=4,
        )
    ),
}


class AptosSettings(Settings[AptosMember]):
    notebook: ClassVar[str] = "aptos"
    presets: ClassVar[Mapping[str, tuple[Any, ...]]] = PRESETS

    outside_dirs: Folders = ()
    keep_outside_healthy: bool = False
    sensitivity: float = Field(0.9, gt=0, le=1)
