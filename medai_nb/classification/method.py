"""The ideas that a notebook hands to the shared path, and the one way that they are applied."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from medai_nb.data.frames import Frame, squash
from medai_nb.inference.saved import Spec

if TYPE_CHECKING:  # torch loads only once a network is needed
    from medai_nb.classification.networks import Classifier, ImageFeatures
    from medai_nb.training.devices import Device


def unchanged(image: np.ndarray, name: str) -> np.ndarray:
    return image


def linear_classifier(backbone: "ImageFeatures", spec: Spec) -> "Classifier":
    from medai_nb.classification.networks import Classifier, LinearHead

    return Classifier(backbone, LinearHead(backbone.width, spec["n_outputs"], spec))


def softmax_decode(logits: np.ndarray, spec: Spec) -> np.ndarray:
    return softmax(logits, axis=-1)


def no_extras(table: pd.DataFrame, spec: Spec) -> tuple[np.ndarray, ...]:
    return ()


@dataclass(frozen=True)
class Method:
    """From an image to class probabilities. A notebook replaces the steps that it has ideas about."""

    frame: Frame = squash  # cached, and shared by all members
    preprocess: Callable[[np.ndarray, str], np.ndarray] = unchanged  # a frame, by the member's `preprocess` name
    network: Callable[["ImageFeatures", Spec], "Classifier"] = linear_classifier
    decode: Callable[[np.ndarray, Spec], np.ndarray] = softmax_decode
    extras: Callable[[pd.DataFrame, Spec], tuple[np.ndarray, ...]] = no_extras  # the head's inputs from metadata
    probe_metadata: tuple[tuple[str, Any], ...] = ()  # a made-up row of it, as (column, value) pairs

    def preparation(self, spec: Spec) -> Callable[[np.ndarray], np.ndarray]:
        """From a frame to what this member's network takes."""
        return partial(_prepare, self.preprocess, spec["preprocess"], spec["image_size"])

    def build(self, spec: Spec, backbone: "ImageFeatures | None" = None) -> "Classifier":
        from medai_nb.classification.networks import ImageFeatures

        return self.network(backbone or ImageFeatures(spec["arch"], spec["image_size"], spec["pooling"]), spec)

    def features(self, model: "Classifier", spec: Spec, images: np.ndarray, device: "Device") -> np.ndarray:
        """(n, views, width) for prepared images, rounded as the feature cache rounds them."""
        from medai_nb.inference.features import in_batches

        return in_batches(partial(model.backbone.views, count=spec["views"]), images, device).astype(np.float16)

    def probabilities(
        self, model: "Classifier", spec: Spec, features: np.ndarray, table: pd.DataFrame, device: "Device"
    ) -> np.ndarray:
        """The mean over the views. The head is small, so it always runs in float32."""
        extras, exact = self.extras(table, spec), device.in_float32()
        logits = [exact.infer(model.head, one.astype(np.float32), *extras) for one in features.swapaxes(0, 1)]
        return np.mean([self.decode(one.astype(float), spec) for one in logits], axis=0)

    def novelty(self, model: "Classifier", features: np.ndarray, device: "Device") -> np.ndarray:
        """How unlike the training images each image is; 0 for a head that keeps no statistics of them."""
        measure = next((part.novelty for part in model.head.modules() if hasattr(part, "novelty")), None)
        return device.in_float32().infer(measure, features[:, 0]) if measure else np.zeros(len(features))  # type: ignore[arg-type]

    def probe(self, model: Any, spec: Spec) -> np.ndarray:
        """A few features and the log probabilities for a seeded, blotchy picture with a black border."""
        from medai_nb.training.devices import EXACT

        blotches = np.pad(np.random.RandomState(0).randint(30, 256, (12, 16, 3), np.uint8), ((1, 1), (2, 2), (0, 0)))
        image = self.preparation(spec)(self.frame(blotches.repeat(16, 0).repeat(16, 1), spec["frame_size"]))
        features = EXACT.infer(partial(model.backbone.views, count=1), image[None])
        probabilities = self.probabilities(
            model, spec, features, pd.DataFrame(dict(self.probe_metadata), index=[0]), EXACT
        )
        return np.r_[features[0, 0, :16], np.log(probabilities[0] + 0.01)]


def _prepare(
    preprocess: Callable[[np.ndarray, str], np.ndarray], name: str, size: int, framed: np.ndarray
) -> np.ndarray:
    return preprocess(framed if len(framed) == size else squash(framed, size), name)
