"""Parameters and presets of the food notebook."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import NonNegativeFloat, NonNegativeInt

from medai_nb.parameters import Settings
from medai_nb.presets.classifiers import CONVNEXT, DINO_BASE, DINO_SMALL, FROZEN, ClassifierMember, with_heads


class FoodMember(ClassifierMember):
    hidden: NonNegativeInt = 0  # the width of the head's hidden layer; 0 for none
    l2: NonNegativeFloat = 0.0  # the penalty on the squares of the head's weights


def _family(archs: dict[str, str], **shared: Any) -> tuple[FoodMember, ...]:
    return tuple(FoodMember(name=name, arch=arch, **shared) for name, arch in archs.items())


_HEAD: dict[str, Any] = {"hidden": 512, "dropout": 0.3, "l2": 1e-4}
_DEMO: dict[str, Any] = _HEAD | {
    "hidden": 64,
    "dropout": 0.1,
    "pretrained": False,
    "image_size": 64,
    "head_epochs": 1,
    "epochs": 6,
    "lr": 6e-3,
    "batch_size": 16,
}

PRESETS = {
    # Each sees one colour channel, so that they err on different photos.
    "demo": tuple(
        FoodMember(name=name, arch=f"test_{name}", preprocess=channel, **_DEMO)
        for name, channel in (("efficientnet", "red"), ("byobnet", "green"), ("resnet", "blue"))
    ),
    "fast": with_heads(FoodMember(name="dino_small", arch=DINO_SMALL, image_size=224, **FROZEN), "ridge"),
    "best": _family(
        {"dino_small": DINO_SMALL, "dino_base": DINO_BASE, "convnext": CONVNEXT},
        image_size=224,
        **FROZEN | {"pooling": "summary"},
    ),
    # The write-up gives no epochs, rates or head sizes: those are our choice.
    "writeup": _family(
        {
            "densenet169": "densenet169.tv_in1k",
            "inception_v3": "inception_v3.tf_in1k",
            "mobilenet": "mobilenetv1_100.ra4_e3600_r224_in1k",
            "resnet50_v2": "resnetv2_50.a1h_in1k",
            "xception": "legacy_xception.tf_in1k",
        },
        **_HEAD,
        image_size=244,
        head_epochs=5,
        epochs=15,
        lr=1e-3,
        backbone_lr=0.1,
        freeze_batch_norm=True,
        batch_size=32,
    ),
}


class FoodSettings(Settings[FoodMember]):
    notebook: ClassVar[str] = "food"
    presets: ClassVar[Mapping[str, tuple[Any, ...]]] = PRESETS
    preset_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {"writeup": {"n_folds": 10}}
