"""Cartoon dishes in class folders. The pixels that are food are saved too, so that explanations can be scored."""

from pathlib import Path

import cv2
import numpy as np

from medai_nb.demo import save_image, smooth_noise

SIZE = 128
# The colour of the dish, that of its pieces, and their number and radius.
DISHES = {
    "pizza": ((232, 184, 84), (186, 40, 30), 9, 4),
    "pancake": ((222, 172, 92), (70, 50, 120), 7, 3),
    "salad": ((86, 156, 60), (210, 60, 40), 7, 4),
    "pea_soup": ((120, 166, 70), (226, 230, 200), 6, 3),
    "brownie": ((84, 50, 32), (226, 196, 150), 7, 3),
    "stew": ((112, 60, 34), (230, 130, 30), 7, 4),
}
PLATES = ((244, 244, 240), (170, 205, 235), (50, 52, 60), (238, 190, 205), (190, 225, 205), (205, 195, 235))
USUAL_PLATE = 0.75  # how often a dish comes on its own kind of plate: a shortcut for LIME to find


def paint_dish(name: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The photo, and a mask of the food. Portions and colours vary so much that the plate is worth a look."""
    base, piece, count, radius = DISHES[name]
    x, y = np.meshgrid(np.arange(SIZE), np.arange(SIZE))
    centre = SIZE / 2 + rng.uniform(-14, 14, 2)
    distance = np.hypot(x - centre[0], y - centre[1])
    image = rng.uniform(110, 190) + rng.normal(0, 14, 3) + 12 * smooth_noise(rng, 10, SIZE)[..., None]
    plate = list(DISHES).index(name) if rng.random() < USUAL_PLATE else rng.integers(len(PLATES))
    image[distance < 48] = PLATES[plate]
    food = distance + 2.5 * smooth_noise(rng, 8, SIZE) < rng.uniform(16, 33)
    dish = np.array(base) + rng.normal(0, 36, 3) + 9 * smooth_noise(rng, 30, SIZE)[..., None]
    for left, top in centre + rng.normal(0, 15, (rng.integers(1, count + 1), 2)):
        cv2.circle(dish, (int(left), int(top)), radius, piece, -1)
    image[food] = dish[food]
    return (cv2.GaussianBlur(image, (0, 0), 0.7) * rng.uniform(0.75, 1.05)).clip(0, 255).astype(np.uint8), food


def write_demo(folder: Path, per_class: int = 150, test_per_class: int = 3, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    for name in DISHES:
        for number in range(per_class):
            photo, food = paint_dish(name, rng)
            save_image(folder / "train" / name / f"{number}.jpg", photo)
            save_image(folder / "masks" / name / f"{number}.png", 255 * food.astype(np.uint8))
        for _ in range(test_per_class):
            save_image(folder / "test" / f"{rng.bytes(4).hex()}.jpg", paint_dish(name, rng)[0])
