"""`explain` beside LimeImageExplainer on one timm ResNet-18: time, and distance from a 10,000-sample run."""

from collections.abc import Iterator

import numpy as np
import skimage.data
import timm
import torch
from lime.lime_image import LimeImageExplainer

from benchmarks.common import Bench, Row, timed
from medai_nb.data.resize import squash
from medai_nb.explain.explanation import Explanation
from medai_nb.food import Predict, explain, mean_colours
from medai_nb.training.as_function import image_function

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


def compare(bench: Bench) -> Iterator[Row]:
    explain(model, squash(skimage.data.astronaut(), 224), max_calls=32)  # imports and kernels, for both sides
    for name, photo in {"coffee": skimage.data.coffee(), "cat": skimage.data.chelsea()}.items():
        image = squash(photo, 224)
        slow, _ = timed(LimeImageExplainer().explain_instance, image, in_float32)
        quick, ours = timed(explain, model, image)
        # Both use the quick precision, or the reference would take five minutes an image.
        reference, stock = (stock_weights(image_function(model), ours, count, count) for count in (10_000, 1000))
        mine, theirs = (np.linalg.norm(one - reference) / np.linalg.norm(reference) for one in (ours.weights, stock))
        yield Row(
            f"LIME, {name}", "lime, defaults", slow, quick, f"error {mine:.2f} against {theirs:.2f}", mine <= theirs
        )
