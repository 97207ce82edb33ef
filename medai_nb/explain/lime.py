"""LIME in fewer calls of the model: planned masks, and guesses at the answers that leave no doubt.

The food notebook teaches plain LIME, and a test holds this version to it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from PIL.Image import Image
from scipy.special import expit, logit

from medai_nb.explain.explanation import Explanation
from medai_nb.io.uploads import as_array


def segment(image: np.ndarray, count: int = 48) -> np.ndarray:
    """About `count` patches that follow the edges of an RGB image, numbered from 0."""
    from skimage.segmentation import slic

    small = cv2.resize(
        image, None, fx=min(1, 256 / image.shape[1]), fy=min(1, 256 / image.shape[0]), interpolation=cv2.INTER_AREA
    )
    low, high = np.percentile(small, (1, 99))
    patches = slic(((small - low) / max(high - low, 1)).clip(0, 1), count, compactness=20, sigma=1, start_label=0)
    return cv2.resize(patches.astype(np.int32), image.shape[1::-1], interpolation=cv2.INTER_NEAREST)


def mean_colours(image: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """The image with each segment in its own mean colour."""
    sums = [np.bincount(segments.ravel(), channel.ravel()) for channel in image.transpose(2, 0, 1)]
    return (np.transpose(sums) / np.bincount(segments.ravel())[:, None]).astype(np.uint8)[segments]


def mask_block(n_segments: int, rng: np.random.Generator) -> np.ndarray:
    """(masks, segments) of shown or not: a shuffled Hadamard design, each row followed by its opposite."""
    from scipy.linalg import hadamard

    size = 2 ** math.ceil(math.log2(max(n_segments, 8)))
    design = hadamard(size)[rng.permutation(size)][:, rng.permutation(size)[:n_segments]]
    shown = design * rng.choice([-1, 1], n_segments) > 0
    return np.stack([shown, ~shown], axis=1).reshape(-1, n_segments)


def guess_answers(masks: np.ndarray, asked: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probability for every mask and the doubt about it, given the `answers` to the masks numbered `asked`."""
    signs, odds = masks.astype(np.float32) * 2 - 1, logit(answers.clip(1e-6, 1 - 1e-6))
    known, centred, count = signs[asked], odds - odds.mean(), masks.shape[1]
    # Two masks are alike if they agree on the segments that matter, as a first straight fit judges those.
    matter = np.abs(np.linalg.solve(known.T @ known + 3 * np.eye(count), known.T @ centred)) + 1e-9
    agreement = (signs * (matter / matter.sum()).astype(np.float32)) @ known.T
    likeness = 0.5 * signs @ known.T / count + 1.5 * np.exp(2 * (agreement - 1))
    inverse = np.linalg.inv(likeness[asked] + 0.1 * np.eye(len(asked)))
    pull = inverse @ centred
    error = np.std(pull / np.diag(inverse))  # the error on answers left out one at a time
    plausible = expit(odds.mean() + (likeness @ pull)[:, None] + error * np.array([-1.5, -0.6, 0, 0.6, 1.5]))
    plausible[asked] = answers[:, None]
    return plausible.mean(1), plausible.std(1)


def fit_surrogate(masks: np.ndarray, guesses: np.ndarray, doubts: np.ndarray) -> tuple[np.ndarray, float]:
    """LIME's weight for each segment, and its R squared, with our own doubt counted as unexplained."""
    from lime.lime_image import LimeImageExplainer

    distances = 1 - np.sqrt(masks.mean(1))  # the cosine distance from the whole image
    base = LimeImageExplainer(feature_selection="none").base
    _, pairs, score, _ = base.explain_instance_with_data(masks * 1.0, guesses[:, None], distances, 0, masks.shape[1])
    explained = guesses.var() / (guesses.var() + np.square(doubts).mean() + 1e-18)
    return np.array([weight for _, weight in sorted(pairs)]), max(0.0, float(score * explained))


def stability_of(masks: np.ndarray, asked: np.ndarray, answers: np.ndarray) -> float:
    """The correlation of the two halves' maps, stepped up to the whole by the Spearman-Brown formula."""
    first = np.arange(len(asked)) % 4 < 2  # a mask stays with its opposite
    maps = [fit_surrogate(masks, *guess_answers(masks, asked[half], answers[half]))[0] for half in (first, ~first)]
    halves = max(0.0, np.corrcoef(maps)[0, 1]) if min(map(np.std, maps)) > 1e-12 else 0.0
    return float(2 * halves / (1 + halves))


Predict = Callable[[np.ndarray], np.ndarray]


def _ask(
    predict: Predict, image: np.ndarray, hidden: np.ndarray, segments: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    answers, at_once = [], int(np.clip(2**23 // segments.size, 1, 32))  # fewer of a large image
    for start in range(0, len(masks), at_once):
        part = masks[start : start + at_once].view(np.uint8)
        copies = np.repeat(hidden[None], len(part), axis=0)
        for copy, mask in zip(copies, part, strict=True):
            cv2.copyTo(image, mask.take(segments), copy)
        answers.append(np.asarray(predict(copies), float))
        if answers[-1].ndim != 2 or len(answers[-1]) != len(copies) or not (abs(answers[-1] - 0.5) <= 0.5001).all():
            raise ValueError("predict must return probabilities from 0 to 1, shaped (images, classes), and no logits.")
    return np.concatenate(answers)


def ways_to_hide(image: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """The image with each segment in its own mean colour, and all in one."""
    return np.stack([mean_colours(image, segments), mean_colours(image, np.zeros_like(segments))])


def way_to_hide(lost_in_own_colours: float, lost_in_one_colour: float) -> int:
    """Which of those to use. A segment's own colour hides nothing from a model that goes by colour."""
    return int(abs(lost_in_one_colour) > 2 * abs(lost_in_own_colours))


POOL, ROUND, STABLE = 8192, 64, 0.99


def explain(
    predict: Any,
    image: np.ndarray | Image,
    label: int | None = None,
    seed: int = 0,
    *,
    segments: np.ndarray | None = None,
    max_calls: int = 387,
    normalise: tuple[Any, Any] | None = None,
) -> Explanation:
    """Which parts of a PIL image, or of an RGB or grey uint8 array, speak for `label`, by default the likeliest class.

    `predict` maps (n, h, w, 3) uint8 to (n, classes) probabilities. It sees at most `max_calls` images.
    Any PyTorch module may be given in its place. It gets (n, 3, h, w) from 0 to 1, less the mean and over the deviation
    in `normalise`; a timm model knows its own. It runs in this machine's fastest safe precision.

    >>> picture = np.zeros((32, 32, 3), np.uint8)
    >>> explain(lambda images: np.tile([0.2, 0.8], (len(images), 1)), picture).label
    1
    """
    if hasattr(predict, "state_dict"):
        from medai_nb.training.as_function import image_function

        predict = image_function(predict, normalise)
    image, segments = _checked(as_array(image), segments, max_calls)
    rng, count = np.random.default_rng(seed), segments.max() + 1
    (whole,) = _ask(predict, image, image, segments, np.ones((1, count), bool))
    label = int(whole.argmax()) if label is None else label
    if not 0 <= label < len(whole):
        raise ValueError(f"label is a class number from 0 to {len(whole) - 1}.")
    ways, budget = ways_to_hide(image, segments), max_calls - 3
    hidden = ways[way_to_hide(*whole[label] - np.asarray(predict(ways), float)[:, label])]
    block = len(mask_block(count, rng))
    masks = np.concatenate([mask_block(count, rng) for _ in range(math.ceil(POOL / block))])
    asked, answers, chosen = np.empty(0, int), np.empty(0), np.arange(min(max(block, 2 * ROUND), budget))
    while True:
        asked, answers = (
            np.r_[asked, chosen],
            np.r_[answers, _ask(predict, image, hidden, segments, masks[chosen])[:, label]],
        )
        (guesses, doubts), stability = guess_answers(masks, asked, answers), stability_of(masks, asked, answers)
        room = min(ROUND, min(budget, POOL // 2) - len(asked))
        if room <= 0 or stability >= STABLE or np.ptp(answers) == 0:
            break
        interest = doubts + 0.1 * doubts.mean() + 1e-15
        interest[asked] = 0
        chosen = rng.choice(len(masks), room, replace=False, p=interest / interest.sum())
    weights, fit = fit_surrogate(masks, guesses, doubts)
    return Explanation(image, hidden, segments, weights, label, float(whole[label]), len(asked) + 3, fit, stability)


def _checked(image: np.ndarray, segments: np.ndarray | None, max_calls: int) -> tuple[np.ndarray, np.ndarray]:
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"Give an RGB or grey uint8 image, not {image.dtype} of shape {image.shape}.")
    if max_calls < 32 or (segments is not None and segments.shape != image.shape[:2]):
        raise ValueError("max_calls must be at least 32, and segments must have the image's height and width.")
    image = np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3)).copy()
    numbers = segment(image) if segments is None else segments
    return image, np.unique(numbers, return_inverse=True)[1].reshape(numbers.shape)


def deletion_curve(predict: Predict, explanation: Explanation, order: Sequence[int] | np.ndarray) -> np.ndarray:
    """The label's probability with the first 0, 1, 2... segments of `order` hidden."""
    shown = np.argsort(order) >= np.arange(len(order) + 1)[:, None]
    return _ask(predict, explanation.image, explanation.hidden, explanation.segments, shown)[:, explanation.label]
