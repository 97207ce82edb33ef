"""The detectors that a name selects."""

from dataclasses import dataclass, replace
from typing import Literal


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
