"""Chest CT phantoms whose painted emboli decide every label. They are cartoons, made to be learnt in a minute."""

from dataclasses import dataclass

import cv2
import numpy as np

SIZE = 96
AIR, LUNG, FAT, TISSUE, CLOT, BONE = -1000, -820, -90, 45, 40, 700
# Centres as (x, y) on the standard view, where the patient's right is on the picture's left.
ARTERIES = {"right": (-0.50, 0.10), "left": (0.50, 0.10), "central": (0.0, 0.14)}


@dataclass(frozen=True)
class Embolus:
    artery: str
    slices: range
    chronic: bool  # an old clot lines the wall; a fresh one sits in the middle of the vessel


@dataclass(frozen=True)
class Patient:
    n_slices: int
    emboli: tuple[Embolus, ...]
    swirls: tuple[Embolus, ...]  # unmixed blood, which looks like the tip of a clot for a single slice
    poor_contrast: bool
    moved: bool
    strained_heart: bool  # the right ventricle is wider than the left

    def labels(self) -> dict[str, int]:
        """The exam-level columns of train.csv, in its order."""
        positive, arteries = bool(self.emboli), {embolus.artery for embolus in self.emboli}
        ages = {embolus.chronic for embolus in self.emboli}
        flags = {
            "negative_exam_for_pe": not positive and not self.poor_contrast,
            "qa_motion": self.moved,
            "qa_contrast": self.poor_contrast,
            "flow_artifact": bool(self.swirls),
            "rv_lv_ratio_gte_1": positive and self.strained_heart,
            "rv_lv_ratio_lt_1": positive and not self.strained_heart,
            "leftsided_pe": "left" in arteries,
            "chronic_pe": ages == {True},
            "true_filling_defect_not_pe": False,
            "rightsided_pe": "right" in arteries,
            "acute_and_chronic_pe": ages == {True, False},
            "central_pe": "central" in arteries,
            "indeterminate": self.poor_contrast,
        }
        return {name: int(flag) for name, flag in flags.items()}

    def positive_slices(self) -> list[int]:
        return [int(any(number in embolus.slices for embolus in self.emboli)) for number in range(self.n_slices)]


def invent_patient(rng: np.random.Generator, n_slices: int) -> Patient:
    kind = rng.choice(["embolism", "clear", "unreadable"], p=[0.55, 0.35, 0.10])
    emboli = []
    for artery in rng.permutation(list(ARTERIES))[: rng.integers(1, 4) * (kind == "embolism")]:
        length = round(3 + n_slices * rng.uniform(0.05, 0.2))
        start = round(rng.uniform(0.1 * n_slices, 0.9 * n_slices - length))
        emboli.append(Embolus(str(artery), range(start, start + length), chronic=rng.random() < 0.25))
    places = rng.integers(n_slices, size=rng.integers(3))
    swirls = [Embolus(rng.choice(list(ARTERIES)), range(place, place + 1), chronic=False) for place in places]
    unreadable = bool(kind == "unreadable")
    # As in life, it is a clot in the main artery that strains the heart.
    strained = any(embolus.artery == "central" for embolus in emboli) and rng.random() < 0.85
    return Patient(n_slices, tuple(emboli), tuple(swirls), unreadable, unreadable and rng.random() < 0.5, strained)


def paint(patient: Patient, rng: np.random.Generator) -> np.ndarray:
    """The patient's slices in Hounsfield units, from feet to head."""
    across = np.linspace(-1, 1, SIZE, dtype=np.float32) / rng.uniform(0.92, 1.05)
    x, y = across[None] + rng.uniform(-0.03, 0.03), across[:, None] + rng.uniform(-0.03, 0.03)
    blood = rng.uniform(90, 130) if patient.poor_contrast else rng.uniform(320, 450)
    volume = np.stack([_paint_slice(patient, number, x, y, blood) for number in range(patient.n_slices)])
    if patient.moved:
        volume = (volume + np.roll(volume, 3, axis=2)) / 2
    return (volume + rng.normal(0, 15, volume.shape)).clip(-1024, None).round().astype(np.int16)


def _paint_slice(patient: Patient, number: int, x: np.ndarray, y: np.ndarray, blood: float) -> np.ndarray:
    hu = np.full((SIZE, SIZE), AIR, np.float32)

    def oval(centre_x: float, centre_y: float, width: float, height: float) -> np.ndarray:
        return ((x - centre_x) / width) ** 2 + ((y - centre_y) / height) ** 2 < 1

    fullness = 0.75 + 0.25 * np.sin(np.pi * (number + 0.5) / patient.n_slices)
    hu[oval(0, 0, 0.95, 0.76)] = FAT
    hu[oval(0, 0, 0.88, 0.69)] = TISSUE
    hu[oval(-0.48, 0.04, 0.33 * fullness, 0.52 * fullness) | oval(0.48, 0.04, 0.33 * fullness, 0.52 * fullness)] = LUNG
    hu[oval(0, 0.52, 0.13, 0.12)] = BONE
    hu[oval(0.04, -0.30, 0.36, 0.26)] = TISSUE
    right_ventricle, left_ventricle = (0.17, 0.08) if patient.strained_heart else (0.08, 0.15)
    hu[oval(-0.11, -0.32, right_ventricle, 0.17) | oval(0.22, -0.28, left_ventricle, 0.16)] = blood
    for centre in ARTERIES.values():
        hu[oval(*centre, 0.16, 0.16)] = blood
    for embolus in (embolus for embolus in patient.emboli + patient.swirls if number in embolus.slices):
        centre_x, centre_y = ARTERIES[embolus.artery]
        # A clot tapers, so its first and last slices are the hard ones.
        depth = min(number - embolus.slices.start, embolus.slices.stop - 1 - number)
        girth = min(0.45 + 0.3 * depth, 1)
        if embolus.chronic:
            hu[oval(centre_x, centre_y, 0.16, 0.16) & ~oval(centre_x, centre_y - 0.16 * girth, 0.17, 0.17)] = CLOT
        else:
            hu[oval(centre_x, centre_y, 0.11 * girth, 0.11 * girth)] = CLOT
    return cv2.GaussianBlur(hu, (0, 0), 0.6)
