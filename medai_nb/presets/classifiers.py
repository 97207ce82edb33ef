"""What the image classification notebooks' members have in common."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from medai_nb.errors import SettingsError
from medai_nb.machine import LowerCase
from medai_nb.members import Member

DINO_SMALL = "vit_small_patch14_dinov2.lvd142m"
DINO_BASE = "vit_base_patch14_dinov2.lvd142m"
CONVNEXT = "convnext_tiny.fb_in22k"


class ClassifierMember(Member):
    preprocess: Annotated[str, LowerCase] = "none"
    frozen: bool = False  # compute the backbone's features once for all folds, and train only a head on them
    pooling: Annotated[Literal["mean_max", "summary", "deep"], LowerCase] = "mean_max"
    ridge: bool = False  # in place of the task's head, a linear one that is solved in closed form; needs `frozen`
    attention: bool = False  # the head learns which places to read, in place of the pooling
    views: Annotated[int, Field(ge=1, le=8)] = 1  # flips and transposes averaged at prediction: 1, 2 (mirror), 4 or 8
    head_epochs: NonNegativeInt = 0  # before `epochs`, with the backbone held still
    backbone_lr: PositiveFloat = 1.0  # as a share of `lr`
    freeze_batch_norm: bool = False  # a pretrained backbone normalises by its own statistics, and not by each batch's
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    weight_decay: NonNegativeFloat = 0.01

    def changed(self, parameters: Mapping[str, Any]) -> Self:
        """A head's learning rate would wreck a backbone, so changing `frozen` brings the settings that go with it."""
        member = super().changed(parameters)
        if member.frozen != self.frozen:
            member = super().changed({**(FROZEN | {"head_epochs": 0} if member.frozen else FINE_TUNED), **parameters})
        if member.ridge and (member.attention or not member.frozen):
            raise SettingsError("A ridge head reads frozen, pooled features. Set frozen true and attention false.")
        return member


AnyClassifier = TypeVar("AnyClassifier", bound=ClassifierMember)

FINE_TUNED: dict[str, Any] = {
    "pooling": "mean_max",
    "ridge": False,
    "attention": False,
    "image_size": 224,
    "head_epochs": 1,
    "epochs": 8,
    "lr": 2e-3,
    "backbone_lr": 0.2,
    "weight_decay": 0.01,
    "batch_size": 16,
}
# The decay is the head's regulariser: it forgets over about a hundred steps, whatever the size of the data.
FROZEN: dict[str, Any] = {
    "frozen": True,
    "pooling": "deep",
    "epochs": 30,
    "lr": 0.1,
    "weight_decay": 0.1,
    "batch_size": 64,
}


def with_heads(first: AnyClassifier, *kinds: str, prefix: str = "") -> tuple[AnyClassifier, ...]:
    """A frozen member, and a copy for each other kind of head, "ridge" or "attention". They share one backbone."""
    return first, *(first.model_copy(update={"name": prefix + kind, kind: True}) for kind in kinds)


def three_backbones(member: type[AnyClassifier]) -> tuple[AnyClassifier, ...]:
    """The members of `best`: one network for fine detail, a larger one for the whole, and one of another family."""
    frozen: dict[str, Any] = FROZEN | {"epochs": 20}
    detail = member(name="detail", arch=DINO_SMALL, image_size=392, **frozen)
    whole = member(name="whole", arch=DINO_BASE, image_size=224, **frozen)
    convnext = member(name="convnext", arch=CONVNEXT, image_size=288, **frozen)
    return (
        *with_heads(detail, "ridge", "attention", prefix="detail_"),
        *with_heads(whole, "ridge", "attention", prefix="whole_"),
        *with_heads(convnext, "ridge", "attention", prefix="convnext_"),
    )
