import tracemalloc

import cv2
import numpy as np
import pytest

from medai_nb.data import duplicates
from medai_nb.data.duplicates import SIDE, copy_sets, signature, similar_pairs
from medai_nb.io.images import list_images, read_image


@pytest.fixture(params=["all pairs", "buckets"])
def either_search(request, monkeypatch):
    if request.param == "buckets":
        monkeypatch.setattr(duplicates, "ALL_PAIRS_UP_TO", 0)


def texture(seed):
    return cv2.resize(np.random.default_rng(seed).integers(40, 200, (20, 30, 3), np.uint8), (240, 160))


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def unrelated(count, seed=0):
    return unit(np.random.default_rng(seed).standard_normal((count, SIDE * SIDE)))


def test_mirrored_and_turned_copies_are_found(either_search):
    originals = [texture(seed) for seed in range(8)]
    copies = [np.rot90(image[:, ::-1] if place > 3 else image, place) for place, image in enumerate(originals)]
    copies = [cv2.resize(image + 20, None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA) for image in copies]
    first, second = (np.stack([signature(image) for image in images]) for images in (originals, copies))
    assert similar_pairs(first, second).tolist() == [[place, place] for place in range(8)]
    assert similar_pairs(np.r_[first, second]).tolist() == [[place, place + 8] for place in range(8)]
    assert copy_sets(np.r_[first, second]).tolist() == [*range(8), *range(8)]


def test_blank_pictures_match_nothing(either_search):
    blank = np.stack([signature(np.full((50, 50, 3), 90, np.uint8))] * 3)
    assert copy_sets(blank).tolist() == [0, 1, 2]
    assert similar_pairs(blank).shape == similar_pairs(blank, blank[:0]).shape == (0, 2)


def test_copies_of_copies_form_one_set(either_search):
    angles = np.radians(np.random.default_rng(0).permutation([0, 15, 30, 45, 60, 120]))
    sets = copy_sets(unit(np.c_[np.cos(angles), np.sin(angles)] @ unrelated(2)))
    assert np.array_equal(sets == np.bincount(sets).argmax(), angles < 2)


def test_thousands_of_copies_of_one_picture_need_little_memory():
    originals = unrelated(1000)
    source = np.r_[np.arange(1000), np.arange(1000), np.zeros(6000, int)]
    signatures = unit(originals[source] + 0.15 * unrelated(len(source), seed=1))
    tracemalloc.start()
    sets = copy_sets(signatures)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(sets, source)
    assert peak < 150e6  # the 18 million pairs alone would take 288 MB


@pytest.mark.parametrize("folder", ["retina", "cxr"])
def test_other_eyes_and_chests_are_not_mirrored_copies(samples, folder):
    signatures = np.stack([signature(read_image(path, min_side=128)) for path in list_images(samples / folder)])
    as_they_lie = np.argwhere(np.triu(signatures @ signatures.T, 1) > duplicates.ALIKE)
    assert np.array_equal(similar_pairs(signatures), as_they_lie)
