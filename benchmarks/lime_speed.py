"""`explain` beside LimeImageExplainer on one float32 timm ResNet-18: time, and distance from a long run.

python benchmarks/lime_speed.py [IMAGE ...]
"""

import sys
import time

import numpy as np
import skimage.data
import timm
import torch
from lime.lime_image import LimeImageExplainer

from medai_nb import read_image
from medai_nb.data.frames import squash
from medai_nb.evaluation.explanation import Explanation
from medai_nb.food import Predict, explain, mean_colours
from medai_nb.inference.quick import quick_predictor

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def in_float32(images: np.ndarray) -> np.ndarray:
    with torch.inference_mode():
        return model((torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255 - MEAN) / STD).softmax(1).numpy()


def stock_weights(predict: Predict, ours: Explanation, samples: int, seed: int) -> np.ndarray:
    """The lime package's own answer, on our segments and with our way of hiding them."""
    own_colours = np.array_equal(ours.hidden, mean_colours(ours.image, ours.segments))
    found = LimeImageExplainer(random_state=seed).explain_instance(
        ours.image,
        predict,
        labels=[ours.label],
        top_labels=None,
        hide_color=None if own_colours else ours.hidden[0, 0],
        num_samples=samples,
        segmentation_fn=lambda _: ours.segments,
    )
    return np.array([weight for _, weight in sorted(found.local_exp[ours.label])])


def compare(name: str, image: np.ndarray) -> None:
    started = time.perf_counter()
    LimeImageExplainer().explain_instance(image, in_float32)
    slow, started = time.perf_counter() - started, time.perf_counter()
    ours = explain(model, image)
    quick = time.perf_counter() - started
    # Both use the quick precision, or the reference would take five minutes an image.
    reference, stock = (stock_weights(quick_predictor(model), ours, count, count) for count in (10_000, 1000))
    errors = [np.linalg.norm(weights - reference) / np.linalg.norm(reference) for weights in (ours.weights, stock)]
    other_seed = np.corrcoef(ours.weights, explain(model, image, seed=1).weights)[0, 1]
    print(
        f"{name}: lime {slow:.1f} s, ours {quick:.1f} s in {ours.calls} calls, {slow / quick:.1f}x. "
        f"Relative error: ours {errors[0]:.2f}, lime {errors[1]:.2f}. "
        f"Stated stability {ours.stability:.2f}, correlation with another seed {other_seed:.2f}.",
        flush=True,
    )


if __name__ == "__main__":
    images = {path: read_image(path) for path in sys.argv[1:]}
    images = images or {"coffee": skimage.data.coffee(), "cat": skimage.data.chelsea()}
    explain(model, squash(skimage.data.astronaut(), 224), max_calls=32)  # imports and kernels, for both sides
    for name, image in images.items():
        compare(name, squash(image, 224))
