"""Box fusion against ensemble-boxes, and the post-processing against sums done by hand."""

import ensemble_boxes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from medai_nb import siim_covid
from medai_nb.data.fusion import CONF_TYPES
from medai_nb.errors import DataError, DataWarning, SettingsError
from medai_nb.evaluation.verdicts import MemberOutputs
from medai_nb.presets.siim_covid import CovidSettings
from medai_nb.siim_covid import none_probability, post_process, weighted_boxes_fusion

LEFT, RIGHT = [0.1, 0.1, 0.3, 0.5], [0.6, 0.2, 0.9, 0.7]
SEEDS = st.integers(0, 2**32 - 1)


def crowd(seed):
    """Up to five models, some silent, with boxes round a few objects of three classes, partly over the edge."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 0.7, (4, 2))
    objects, counts = np.c_[corners, corners + rng.uniform(0.2, 0.4, (4, 2))], rng.integers(0, 25, rng.integers(1, 6))
    boxes = [objects[rng.integers(4, size=count)] + rng.uniform(-0.06, 0.06, (count, 4)) for count in counts]
    scores, labels = [rng.random(count) for count in counts], [rng.integers(3, size=count) for count in counts]
    return boxes, scores, labels, rng.uniform(0.2, 3, len(counts))


@pytest.mark.filterwarnings("ignore:.*in box")
@pytest.mark.parametrize("conf_type", CONF_TYPES)
@given(seed=SEEDS, iou=st.floats(0.1, 0.9), skip=st.sampled_from([0, 0.3]), overflow=st.booleans())
def test_fusion_agrees_with_ensemble_boxes(conf_type, seed, iou, skip, overflow):
    arguments = *crowd(seed), iou, skip, conf_type, overflow
    boxes, scores, labels = ensemble_boxes.weighted_boxes_fusion(*arguments)
    for ours, theirs in zip(weighted_boxes_fusion(*arguments), (boxes, scores.clip(max=1), labels), strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


@given(SEEDS)
def test_a_zero_weight_is_the_same_as_leaving_the_model_out(seed):
    boxes, scores, labels, weights = crowd(seed)
    for conf_type in CONF_TYPES:
        padded = weighted_boxes_fusion(
            [[LEFT], *boxes], [[1], *scores], [[0], *labels], [0, *weights], conf_type=conf_type
        )
        for first, second in zip(
            padded, weighted_boxes_fusion(boxes, scores, labels, weights, conf_type=conf_type), strict=True
        ):
            assert_allclose(first, second)


def test_a_heavy_model_that_repeats_a_box_cannot_push_the_score_past_one():
    arguments = [[LEFT, LEFT], [RIGHT]], [[1, 1], [0.5]], [[0, 0], [0]], [2, 1]
    assert_allclose(weighted_boxes_fusion(*arguments)[1], [2 / 3, 1 / 6])
    assert_allclose(weighted_boxes_fusion(*arguments, conf_type="avg")[1], [1, 1 / 6])


def test_pixels_are_refused_unless_declared():
    arguments = [[[10, 10, 50, 50]], [[14, 10, 54, 50]]], [[0.6], [0.2]], [[0], [0]]
    with pytest.raises(DataError, match="pixels=True"):
        weighted_boxes_fusion(*arguments)
    assert_allclose(weighted_boxes_fusion(*arguments, pixels=True)[0], [[11, 10, 51, 50]])


def test_odd_boxes_are_mended_or_reported():
    assert_allclose(weighted_boxes_fusion([[[0.3, 0.5, 0.1, 0.1]]], [[1]], [[0]])[0], [LEFT])
    assert_allclose(weighted_boxes_fusion([[LEFT, LEFT]], [[0, 0]], [[0, 0]])[0], [LEFT])
    with pytest.warns(DataWarning, match="without any area"):
        assert len(weighted_boxes_fusion([[LEFT, [1.1, 1.1, 1.5, 1.5]]], [[1, 1]], [[0, 0]])[0]) == 1
    for nothing in ([], [[], []]):
        assert [part.shape for part in weighted_boxes_fusion(nothing, nothing, nothing)] == [(0, 4), (0,), (0,)]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"weights": [1, 2]}, SettingsError, "as many"),
        ({"weights": [0]}, SettingsError, "above 0"),
        ({"weights": [-1]}, SettingsError, "not negative"),
        ({"conf_type": "average"}, SettingsError, "no conf_type"),
        ({"scores_list": [[0.5, 0.5]]}, DataError, "Model 0"),
        ({"scores_list": [[np.nan]]}, DataError, "finite"),
    ],
)
def test_a_wrong_call_names_its_fault(change, error, message):
    with pytest.raises(error, match=message):
        weighted_boxes_fusion(**{"boxes_list": [[LEFT]], "scores_list": [[1]], "labels_list": [[0]]} | change)


def test_the_batch_form_fuses_each_image_alone():
    images = [([[LEFT], [LEFT]], [[0.9], [0.3]], [[0], [0]]), ([[], [LEFT]], [[], [0.4]], [[], [0]])]
    fused = siim_covid.weighted_boxes_fusion_batch(*zip(*images, strict=True), weights=[3, 1])
    assert_allclose([scores for _, scores, _ in fused], [[0.75], [0.1]])
    with pytest.raises(DataError, match="Image 1"):
        siim_covid.weighted_boxes_fusion_batch([[[LEFT]], [[[0, 0, 9, 9]]]], [[[1]]] * 2, [[[0]]] * 2)


def test_none_probability():
    assert none_probability([0.5, 0.2]) == pytest.approx(0.4)
    assert none_probability([]) == 1
    with pytest.raises(DataError):
        none_probability([1.3])


def scored(*rows):
    return np.array([[*box, score] for box, score in rows]).reshape(-1, 5)


def test_post_processing_of_a_study_of_two_images():
    classes = {"p": np.array([0.1, 0.6, 0.2, 0.1]), "q": np.array([0.4, 0.3, 0.2, 0.1])}
    first = [("a", scored((LEFT, 0.8), (RIGHT, 0.00005))), ("b", scored(([0.1, 0.1, 0.3, 0.63], 0.2), (RIGHT, 0.4)))]
    second = [("a", scored()), ("b", scored())]
    readings = [MemberOutputs("s", first, classes), MemberOutputs("other", second), MemberOutputs("s", second, classes)]
    one, other, two = post_process(readings, {"a": 3}, {"q": 2})
    # Fused: (3 x 0.8 + 0.2) / 4 = 0.65 and 0.4 / 4 = 0.1, so d = 0.35 x 0.9. The classifiers' negative is 0.3.
    assert_allclose(one.fused, scored(([0.1, 0.1, 0.3, 0.51], 0.65), (RIGHT, 0.1)))
    assert_allclose([one.unboxed, one.none, two.none, other.none], [0.315, 0.3075, 0.65, 1])
    assert_allclose(one.boxes[:, 4], [0.65**0.84 * 0.6925**0.16, 0.1**0.84 * 0.6925**0.16])
    assert_allclose([one.classes, two.classes], [[0.21 + 0.3 * 0.6575, 0.4, 0.2, 0.1]] * 2)
    assert other.classes is None


def test_folds_share_their_member_s_weight():
    opinions = [("a", scored((LEFT, 1))), ("a", scored((LEFT, 0.6))), ("b", scored((LEFT, 0.2)))]
    assert_allclose(siim_covid.fuse(opinions, {})[:, 4], [0.5])


def test_a_floor_rescues_a_detector_with_many_weak_boxes_and_keeps_them_in_the_answer():
    litter = [([step / 50, 0.8, (step + 1) / 50, 0.9], 0.12) for step in range(50)]
    readings = [
        MemberOutputs("clear", [("noisy", scored(*litter))]),
        MemberOutputs("ill", [("noisy", scored((LEFT, 0.7)))]),
    ]
    floors = siim_covid.fit_floors(readings, [True, False])
    assert floors == {"noisy": 0.15}
    assert post_process(readings)[0].none < 0.01
    clear, ill = post_process(readings, floors=floors)
    assert (clear.none, ill.none, len(clear.boxes)) == pytest.approx((1, 0.3, 50))


def verdicts_of(*images):
    return post_process([MemberOutputs(str(number), [("a", boxes)]) for number, boxes in enumerate(images)])


def test_pseudo_labels_follow_the_published_thresholds():
    faint = [([step / 9, 0, (step + 1) / 9, 1], 0.09) for step in range(9)]
    labels = siim_covid.pseudo_labels_of(
        verdicts_of(scored((LEFT, 0.39)), scored((LEFT, 0.4), (RIGHT, 0.09)), scored(*faint))
    )
    assert {place: boxes[:, 4].tolist() for place, boxes in labels.items()} == {0: [], 1: [0.4]}


def test_f1_thresholds_separate_what_can_be_separated():
    verdicts = verdicts_of(scored((LEFT, 0.2)), scored((LEFT, 0.5), (RIGHT, 0.2)), scored((RIGHT, 0.9)))
    assert_allclose(
        siim_covid.f1_thresholds(verdicts, [np.empty((0, 4)), np.array([LEFT]), np.array([RIGHT])]), [0.6, 0.35]
    )


@pytest.mark.parametrize("sharp", ["yolo", "yolo_pseudo"])
def test_a_student_stays_only_if_it_helps(sharp):
    right, wrong = [0.1, 0.1, 0.4, 0.4], [0.6, 0.6, 0.9, 0.9]
    said = {name: np.array([[*wrong, 0.6], [*right, 0.5]]) for name in ("yolo", "yolo_pseudo")}
    said[sharp] = np.array([[*right, 0.9 if sharp == "yolo_pseudo" else 0.05]])
    outputs, truth = [MemberOutputs("a", list(said.items()))], [np.array([right])]
    weights = siim_covid.choose_weights(outputs, truth, CovidSettings.of())
    assert weights == ({"yolo_pseudo": 0} if sharp == "yolo" else {})
    assert siim_covid.choose_weights(outputs, truth, CovidSettings.of(keep_all_steps=True)) == {}


@pytest.mark.parametrize(("negative", "share"), [((0.9, 0.1), 0.25), ((0.1, 0.9), 0)])
def test_the_classifier_gets_a_share_of_none_only_if_it_helps(negative, share):
    """The detectors alone put the clear image just behind the other."""
    outputs = [
        MemberOutputs(str(n), [("a", np.array([[0, 0, 1, 1, sure]]))], {"b": np.array([own, 1 - own, 0, 0])})
        for n, (sure, own) in enumerate(zip((0.5, 0.45), negative, strict=True))
    ]
    assert siim_covid.choose_share(outputs, np.array([True, False]), {}, {}) == share
