"""What the image classification notebooks' members have in common."""

from typing import Any, Literal

from medai_nb.parameters import Member

DINO_SMALL = "vit_small_patch14_dinov2.lvd142m"
DINO_BASE = "vit_base_patch14_dinov2.lvd142m"
CONVNEXT = "convnext_tiny.fb_in22k"


class ClassifierMember(Member):
    preprocess: str = "none"
    frozen: bool = False  # compute the backbone's features once for all folds, and train only a head on them
    pooling: Literal["mean_max", "summary", "deep"] = "mean_max"
    views: int = 1  # flips and transposes averaged at prediction: 1, 2 (mirror), 4 or 8
    head_epochs: int = 0  # before `epochs`, with the backbone held still
    backbone_lr: float = 1.0  # as a share of `lr`
    dropout: float = 0.0
    weight_decay: float = 0.01


# The decay is the head's regulariser: it forgets over about a hundred steps, whatever the size of the data.
FROZEN: dict[str, Any] = {
    "frozen": True,
    "pooling": "deep",
    "epochs": 30,
    "lr": 0.1,
    "weight_decay": 0.1,
    "batch_size": 64,
}
