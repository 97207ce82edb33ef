"""Average precision against pycocotools, scikit-learn and sums done by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import precision_recall_curve

from medai_nb.evaluation.precision import box_ap, class_ap, hits


def invent(seed, images=12):
    """True boxes that do not overlap, since COCO and VOC differ on a guess that fits two."""
    rng = np.random.default_rng(seed)
    places = np.array([[0, 0, 40, 60], [100, 10, 150, 80], [30, 150, 90, 190]], float)
    truth = [places[: rng.integers(number == 0, 4)] for number in range(images)]
    guesses = [places[rng.integers(3, size=rng.integers(number == 0, 8))] for number in range(images)]
    return truth, [np.c_[boxes + rng.uniform(-15, 15, boxes.shape), rng.random(len(boxes))] for boxes in guesses]


def coco_ap(truth, found):
    def entries(images):
        rows = [(number, box) for number, boxes in enumerate(images) for box in boxes.tolist()]
        return [
            {
                "id": place + 1,
                "image_id": number,
                "category_id": 1,
                "bbox": [x, y, right - x, bottom - y],
                "area": 1,
                "iscrowd": 0,
                "score": sum(score),
            }
            for place, (number, (x, y, right, bottom, *score)) in enumerate(rows)
        ]

    labels = COCO()
    labels.dataset = {
        "images": [{"id": n} for n in range(len(truth))],
        "categories": [{"id": 1}],
        "annotations": entries(truth),
    }
    labels.createIndex()
    judge, n_true = COCOeval(labels, labels.loadRes(entries(found)), "bbox"), sum(map(len, truth))
    # One sample within each step of recall makes COCO's mean the exact area.
    judge.params.iouThrs, judge.params.recThrs = np.array([0.5]), (np.arange(n_true) + 0.5) / n_true
    judge.evaluate()
    judge.accumulate()
    return judge.eval["precision"][0, :, 0, 0, -1].mean()


@given(st.integers(0, 10**6))
def test_box_ap_agrees_with_pycocotools(seed):
    truth, found = invent(seed)
    assert box_ap(truth, found)(np.ones(len(truth))) == pytest.approx(coco_ap(truth, found))


@given(st.integers(0, 10**6))
def test_counting_an_image_twice_is_the_same_as_repeating_it(seed):
    (truth, found), counts = invent(seed), np.r_[1, np.random.default_rng(seed).integers(3, size=11)]
    rows = np.repeat(np.arange(12), counts)
    repeated = box_ap([truth[row] for row in rows], [found[row] for row in rows])
    assert box_ap(truth, found)(counts) == pytest.approx(repeated(np.ones(len(rows))))


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 6)), min_size=1).filter(lambda rows: any(row[0] for row in rows))
)
def test_class_ap_is_the_envelope_of_scikit_learn_s_curve_ties_included(rows):
    truth, scores = np.array(rows).T
    precision, recall, _ = precision_recall_curve(truth, scores)
    expected = -np.diff(recall) @ np.maximum.accumulate(precision[:-1])
    assert class_ap(truth, scores)(np.ones(len(rows))) == pytest.approx(expected)


def test_a_hit_needs_more_than_half_and_counts_once():
    found = np.array([[0, 0, 10, 5, 0.9], [0, 0, 10, 6, 0.5], [0, 0, 10, 10, 0.4]])
    assert hits(np.array([[0, 0, 10, 10]]), found).tolist() == [False, True, False]


def test_a_study_of_several_images_counts_once():
    assert class_ap(np.array([0, 0, 1]), np.array([0.9, 0.9, 0.5]), np.array([True, False, True]))(np.ones(3)) == 0.5
