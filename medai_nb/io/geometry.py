"""Where slices lie in the patient. DICOM's axes point to the patient's left (x), back (y) and head (z)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from medai_nb.errors import DataError, first_few
from medai_nb.io.dicom import Header, decimals, reporting_damage, text

_SAME_POSITION_MM = 0.01
_GAP_IN_STEPS = 1.5
_SAME_DIRECTION = 0.01  # in direction cosines: about half a degree
_MAX_TILT_DEGREES = 40  # gantries tilt by up to 30


@dataclass(frozen=True, eq=False)
class Plane:
    """One frame of one file. Position and orientation are empty where the header lacks them."""

    header: Header
    frame: int
    position: tuple[float, ...]
    orientation: tuple[float, ...]

    @property
    def name(self) -> str:
        return self.header.path.name + (f" frame {self.frame}" if self.header.frames > 1 else "")


@dataclass(frozen=True, eq=False)
class Stack:
    planes: list[Plane]  # ascending along the normal
    normal: np.ndarray
    step: float  # the usual distance between slices in mm; NaN if the positions do not tell
    notes: list[str]


def locate(header: Header, frame: int) -> Plane:
    with reporting_damage(header.path):
        source = header.group(frame, "PlanePositionSequence")
        position = decimals(source, "ImagePositionPatient")
        orientation = decimals(header.group(frame, "PlaneOrientationSequence"), "ImageOrientationPatient")
    is_own = header.frames == 1 or source is not header.dataset  # at the top level it is only the first frame's
    has_position = is_own and len(position) == 3
    has_orientation = len(orientation) == 6 and any(orientation[:3]) and any(orientation[3:])
    return Plane(header, frame, position if has_position else (), orientation if has_orientation else ())


def stack(planes: Sequence[Plane]) -> Stack:
    """Put parallel planes in order, and note what is irregular about them."""
    normal = _common_normal(planes)
    unplaced = [plane.name for plane in planes if not plane.position]
    if len(unplaced) == len(planes):
        return _stack_without_positions(planes, normal)
    if unplaced:
        raise DataError(f"{_folder(planes)}: {first_few(unplaced)} lack a position, unlike the other slices.")
    heights = np.array([plane.position for plane in planes]) @ normal
    order = np.argsort(heights, kind="stable")
    ordered = [planes[place] for place in order]
    steps = np.diff(heights[order])
    real_steps = np.sort(steps[steps >= _SAME_POSITION_MM])
    usual = float(real_steps[(len(real_steps) - 1) // 2]) if len(real_steps) else np.nan
    notes = _spacing_notes(ordered, steps, usual)
    if not any(plane.orientation for plane in planes):
        notes.append("The slices state no orientation, so they are taken to be axial.")
    return Stack(ordered, normal, usual, notes)


def _folder(planes: Sequence[Plane]) -> str:
    return str(planes[0].header.path.parent)


def _common_normal(planes: Sequence[Plane]) -> np.ndarray:
    oriented = [plane for plane in planes if plane.orientation]
    if not oriented:
        return np.array([0.0, 0.0, 1.0])
    orientations = np.array([plane.orientation for plane in oriented])
    usual = np.sort(orientations, axis=0)[len(oriented) // 2]
    differs = np.abs(orientations - usual).max(axis=1) > _SAME_DIRECTION
    normal = np.cross(usual[:3], usual[3:])
    if differs.any() or not np.linalg.norm(normal) > 0:
        odd = first_few(oriented[place].name for place in np.flatnonzero(differs)) or oriented[0].name
        raise DataError(
            f"{_folder(planes)}: the orientation of {odd} does not fit the series. Move scout views elsewhere."
        )
    return normal / np.linalg.norm(normal)


def _stack_without_positions(planes: Sequence[Plane], normal: np.ndarray) -> Stack:
    numbers = [text(plane.header.dataset, "InstanceNumber") for plane in planes]
    ordered, rule = list(planes), "file name"
    if all(number.isdecimal() for number in numbers):
        ordered = [plane for _, plane in sorted(zip(map(int, numbers), planes, strict=True), key=lambda pair: pair[0])]
        rule = "InstanceNumber"
    note = f"The slices state no position, so they are ordered by {rule} and frame; their direction is unknown."
    return Stack(ordered, normal, np.nan, [note] if len(planes) > 1 else [])


def _spacing_notes(planes: Sequence[Plane], steps: np.ndarray, usual: float) -> list[str]:
    repeats, gaps = [], []
    for (lower, upper), step in zip(pairwise(planes), steps.tolist(), strict=True):
        if step < _SAME_POSITION_MM:
            repeats.append(f"{lower.name} and {upper.name}")
        elif step > _GAP_IN_STEPS * usual:
            gaps.append(f"{step:.4g} mm between {lower.name} and {upper.name}")
    notes = []
    if repeats:
        notes.append(f"Repeated position (duplicate slices, all kept): {first_few(repeats, separator='; ')}.")
    if gaps:
        notes.append(f"Gap in slices that are usually {usual:.4g} mm apart: {first_few(gaps, separator='; ')}.")
    return notes


def require_axial(plane: Plane) -> None:
    if not plane.orientation:
        return
    normal = np.abs(np.cross(plane.orientation[:3], plane.orientation[3:]))
    if not normal[2] > np.cos(np.radians(_MAX_TILT_DEGREES)) * np.linalg.norm(normal):
        kind = ("sagittal", "coronal", "oblique")[int(normal.argmax())]
        raise DataError(f"{plane.header.path} is {kind}, but axial slices are needed.")


def to_standard_view(pixels: np.ndarray, plane: Plane) -> np.ndarray:
    """Turn an axial slice so that the patient's left is on the right and the front is at the top."""
    require_axial(plane)
    if not plane.orientation:
        return pixels
    rightwards, downwards = plane.orientation[:3], plane.orientation[3:]
    if abs(rightwards[0]) < abs(downwards[0]):
        pixels, rightwards, downwards = pixels.T, downwards, rightwards
    return np.ascontiguousarray(pixels[:: -1 if downwards[1] < 0 else 1, :: -1 if rightwards[0] < 0 else 1])
