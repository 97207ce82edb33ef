"""The detectors that a name selects, and the members that find anyone's boxes."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from medai_nb.members import Member
from medai_nb.presets.classifiers import DINO_SMALL


@dataclass(frozen=True)
class Design:
    family: Literal["yolo", "vfnet"]
    arch: str  # the backbone, unless a member names another
    widths: tuple[int, ...]  # the channels of each pyramid level, finest first
    depth: int  # bottlenecks in each block of YOLO's neck, or convolutions in each tower of VFNet's head
    transformer: bool = False


def _yolo(arch: str, width: int, depth: int) -> Design:
    return Design("yolo", arch, (width, 2 * width, 4 * width), depth)


def _with_p6(design: Design) -> Design:
    return replace(design, widths=tuple(step * design.widths[0] for step in (1, 2, 3, 4)))


_YOLO = {
    "yolov5s": _yolo("cs3darknet_focus_s.ra4_e3600_r256_in1k", 128, 1),
    "yolov5m": _yolo("cs3darknet_m.c2ns_in1k", 192, 2),
    "yolov5l": _yolo("cs3darknet_l.c2ns_in1k", 256, 3),
    "yolov5x": _yolo("cs3darknet_x.c2ns_in1k", 320, 4),
}
DESIGNS = {
    **_YOLO,
    **{f"{name}6": _with_p6(design) for name, design in _YOLO.items()},
    "yolotrs": replace(_YOLO["yolov5s"], transformer=True),
    "vfnetr50": Design("vfnet", "resnet50.a1_in1k", (256,) * 5, 3),
    "vfnetr101": Design("vfnet", "resnet101.a1_in1k", (256,) * 5, 3),
    # Our own sizes, for a CPU.
    "yolo_small": Design("yolo", "resnet18.a1_in1k", (64, 96, 128), 1),
    "yolotr_small": Design("yolo", "resnet18.a1_in1k", (64, 96, 128), 1, transformer=True),
    "vfnet_small": Design("vfnet", "resnet18.a1_in1k", (64,) * 3, 1),
}


class DetectorMember(Member):
    """The fields that a classifier has too mean the same here."""

    design: str
    scales: tuple[float, ...] = (1,)  # its views at test time
    voting: bool = True  # whether overlapping candidates are averaged, rather than only suppressed
    frozen: bool = False
    head_epochs: NonNegativeInt = 0
    backbone_lr: PositiveFloat = 1.0
    freeze_batch_norm: bool = False
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    weight_decay: NonNegativeFloat = 0.05


def _family(*names: str, **shared: Any) -> tuple[DetectorMember, ...]:
    return tuple(DetectorMember(name=name, design=f"{name}_small", batch_size=16, **shared) for name in names)


# The backbone's rate counts only if `frozen` is switched off.
_ON_DINO: dict[str, Any] = {"arch": DINO_SMALL, "frozen": True, "lr": 3e-3, "backbone_lr": 0.02, "dropout": 0.2}
_TUNED: dict[str, Any] = {"image_size": 640, "epochs": 35, "lr": 1e-3, "backbone_lr": 0.2, "batch_size": 8}

BOX_PRESETS = {
    "demo": _family("yolo", arch="test_resnet", pretrained=False, image_size=96, epochs=15, lr=6e-3),
    "fast": _family("yolo", "vfnet", image_size=280, epochs=12, **_ON_DINO),
    "best": _family("yolo", "yolotr", "vfnet", image_size=392, epochs=16, scales=(1, 0.85), **_ON_DINO),
    # The X-ray write-up's two families, trained whole.
    "writeup": tuple(
        DetectorMember(name=name, design=name, arch=DESIGNS[name].arch, scales=(1, 0.83), **_TUNED)
        for name in ("yolov5m", "vfnetr50")
    ),
}
