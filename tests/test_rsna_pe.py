"""The ideas that the PE notebook exports."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import take_step
from pydicom import Dataset
from pydicom.pixels import apply_windowing
from sklearn.metrics import log_loss

from medai_nb import rsna_pe as pe
from medai_nb.errors import DataError
from medai_nb.presets.rsna_pe import PRESETS
from medai_nb.training.devices import EXACT

WEIGHTS = {
    "negative_exam_for_pe": 0.0736196319,
    "rv_lv_ratio_gte_1": 0.2346625767,
    "rv_lv_ratio_lt_1": 0.0782208589,
    "leftsided_pe": 0.06257668712,
    "chronic_pe": 0.1042944785,
    "rightsided_pe": 0.06257668712,
    "acute_and_chronic_pe": 0.1042944785,
    "central_pe": 0.1877300613,
    "indeterminate": 0.09202453988,
}
probabilities = st.one_of(st.floats(0, 1), st.sampled_from([0, 0.5, 1, 0.49, 0.51]))


def follows_rules(exam, slices):
    on = {name for name, value in zip(pe.EXAM_LABELS, exam, strict=True) if value > 0.5}
    if max(slices) <= 0.5:
        return on in ({"negative_exam_for_pe"}, {"indeterminate"})
    return (
        len(on & {"rv_lv_ratio_gte_1", "rv_lv_ratio_lt_1"}) == 1
        and bool(on & {"central_pe", "leftsided_pe", "rightsided_pe"})
        and not {"chronic_pe", "acute_and_chronic_pe"} <= on
        and not on & {"negative_exam_for_pe", "indeterminate"}
    )


@given(st.lists(probabilities, min_size=9, max_size=9), st.lists(probabilities, min_size=1, max_size=300))
def test_any_input_is_made_consistent_and_then_left_alone(exam, slices):
    repaired = pe.make_consistent(exam, slices)
    assert follows_rules(*repaired)
    assert all(map(np.array_equal, pe.make_consistent(*repaired), repaired))


@pytest.mark.parametrize("seed", range(25))
def test_the_repair_is_the_cheapest_of_all_by_brute_force(seed):
    believed = np.random.default_rng(seed).beta(0.7, 0.7, 12).clip(1e-6, 1 - 1e-6)
    weights = np.r_[[WEIGHTS[name] for name in pe.EXAM_LABELS], [0.07361963 * believed[9:].mean()] * 3]

    def cost(stated):
        return -(weights * (believed * np.log(stated) + (1 - believed) * np.log(1 - stated))).sum()

    # Log loss is convex, so the best value on either side of 0.5 is the belief itself or the border.
    options = itertools.product(*[(min(value, 0.5), max(value, 0.5 + 1e-9)) for value in believed])
    cheapest = min(cost(np.array(stated)) for stated in options if follows_rules(stated[:9], stated[9:]))
    assert cost(np.concatenate(pe.make_consistent(believed[:9], believed[9:]))) == pytest.approx(cheapest, abs=1e-5)


def test_the_metric_is_a_weighted_log_loss_over_all_rows():
    rng, truth, rows = np.random.default_rng(0), [], []
    for exam, present in {"007": [0, 1, 1, 0], "12e3": [0, 0], "c": [1, 0, 0]}.items():
        labels = dict(zip(WEIGHTS, rng.integers(2, size=9), strict=True))
        rows += [(f"{exam}_{name}", labels[name], WEIGHTS[name]) for name in WEIGHTS]
        for number, flag in enumerate(present):
            rows.append((f"{exam}{number}", flag, 0.07361963 * np.mean(present)))
            truth.append(
                {"StudyInstanceUID": exam, "SOPInstanceUID": rows[-1][0], "pe_present_on_image": flag} | labels
            )
    table = pd.DataFrame(rows, columns=["id", "true", "weight"]).assign(label=rng.random(len(rows)))
    truth, submission = pd.DataFrame(truth).sample(frac=1, random_state=0), table[["id", "label"]][::-1]
    expected = log_loss(table["true"], table["label"], sample_weight=table["weight"])
    assert pe.weighted_log_loss(truth, submission) == pytest.approx(expected)
    with pytest.raises(DataError, match="no probability for c2"):
        pe.weighted_log_loss(truth, submission[1:])


def test_wso_starts_as_dicom_s_sigmoid_windows():
    hu = np.random.default_rng(0).uniform(-1000, 1000, (8, 8))
    outputs = pe.WSO()(torch.tensor(hu)[None, None])[0].detach().numpy()
    for output, (level, width) in zip(outputs, [(-600, 1500), (100, 700), (40, 400)], strict=True):
        header = Dataset()
        header.PhotometricInterpretation, header.BitsStored, header.PixelRepresentation = "MONOCHROME2", 16, 0
        header.WindowCenter, header.WindowWidth, header.VOILUTFunction = level, width, "SIGMOID"
        shown = apply_windowing(hu, header)
        np.testing.assert_allclose(output, (shown - shown.mean()) / shown.std(), atol=1e-3)


def test_findings_are_zeroed_on_clear_slices_but_quality_is_not():
    labels = pd.DataFrame({"negative_exam_for_pe": 0, "central_pe": 1, "qa_motion": 1}, index=[7, 7])
    assert pe.slice_targets(np.array([0, 1]), labels).to_numpy().tolist() == [[0, 0, 1], [1, 1, 1]]


def test_the_slice_loss_is_a_third_for_the_clot():
    targets, right = torch.ones(1, 3), 30.0
    assert pe.slice_loss(torch.tensor([[0, right, right]]), targets) == pytest.approx(0.33 * np.log(2))
    assert pe.slice_loss(torch.tensor([[right, 0, 0]]), targets) == pytest.approx(0.67 * np.log(2))


def test_the_side_label_follows_the_clot_through_augmentation():
    torch.manual_seed(0)
    hu = torch.full((64, 1, 32, 32), -1000)
    hu[..., 10:22, 22:30] = 400  # the patient's left is on the picture's right
    names = ["this slice", "rightsided_pe", "leftsided_pe"]
    changed, targets = pe.augment_slices(hu, torch.tensor([[1.0, 0, 1]] * 64), names)
    on_left = changed[..., 16:].sum((1, 2, 3)) > changed[..., :16].sum((1, 2, 3))
    assert 10 < on_left.sum() < 54
    assert torch.equal(targets[:, 1:].bool(), torch.stack([~on_left, on_left], dim=1))
    assert pe.mirror_targets(torch.ones(1, 2), ["this slice", "left_kidney"])[0].isnan().tolist() == [False, True]


@given(st.integers(1, 1200))
def test_groups_hold_every_slice_once_and_leave_room_for_the_exam_token(n_slices):
    groups = pe.random_groups(n_slices, np.random.default_rng(0))
    assert sorted(np.concatenate(groups)) == list(range(n_slices))
    assert pe.pad(groups).shape[1] <= 128


def test_padding_changes_nothing():
    rng, model = np.random.default_rng(0), pe.SeriesTransformer(9, 2, 2, 32).eval()
    short, long = rng.normal(size=(5, 256)), rng.normal(size=(40, 256))
    alone = model(*map(torch.tensor, pe.series_inputs([short], [np.arange(5)], 0, rng)))
    padded = model(*map(torch.tensor, pe.series_inputs([short, long], [np.arange(5), np.arange(40)], 0, rng)))
    torch.testing.assert_close(padded[0][0], alone[0][0], atol=1e-5, rtol=0)
    torch.testing.assert_close(padded[1][0, :5], alone[1][0, :5], atol=1e-5, rtol=0)


@pytest.mark.parametrize("n_slices", [1, 300])
def test_each_slice_gets_its_own_answer_back(n_slices):
    features = np.zeros((n_slices, 256), "f")
    features[:, 0] = np.linspace(-2, 2, n_slices)
    _, slices = pe.read_exam(lambda x, *_: (x[:, 0, :9], x[..., 0]), features, EXACT, noise=0)
    np.testing.assert_allclose(slices, 1 / (1 + np.exp(-features[:, 0])), rtol=1e-5)


def test_a_false_slice_in_a_clear_exam_is_punished():
    label_weights, slice_total = pe.metric_weights(np.zeros(4), np.zeros(9), competition=True)
    targets = (
        torch.zeros(1, 9),
        torch.tensor(label_weights)[None],
        torch.zeros(1, 4),
        torch.zeros(1, 4),
        torch.ones(1, 4),
    )
    assert slice_total == 0
    assert pe.series_loss((torch.full((1, 9), -30.0), torch.zeros(1, 4)), *targets) == pytest.approx(0.1 * np.log(2))


class Reader:
    """Says what the case says, and takes one second over it."""

    def __init__(self):
        self.read = []

    def __call__(self, case):
        self.read.append(case)
        return np.array([case[0]]), np.array([0.01, case[1]])


CASES = [(0.01, 0.01), (0.5, 0.01), (0.99, 0.02), (0.01, 0.45), (0.2, 0.01), (0.01, 0.3), (0.05, 0.01), (0.9, 0.99)]


def test_later_models_read_only_the_cases_with_a_doubtful_exam_or_slice():
    readers = [Reader() for _ in range(4)]
    answers = pe.second_opinion(readers, CASES)
    assert [len(reader.read) for reader in readers] == [8, 4, 4, 2]
    assert set(readers[3].read) == {(0.5, 0.01), (0.01, 0.45)}
    np.testing.assert_allclose([(exam[0], slices[1]) for exam, slices in answers], CASES)


def test_logits_are_averaged_and_a_settled_case_is_passed_over():
    first, second, third = {"a": 0.5, "b": 0.7}, {"a": 0.9}, {"b": 0.7}
    answers = pe.second_opinion([first.get, second.get, third.get], ["a", "b"], (1, 0.5, 0.5))
    assert answers == pytest.approx([0.75, 0.7])


@pytest.mark.parametrize(("budget", "readings"), [(0, 8), (10.5, 10), (1000, 24)])
def test_a_time_budget_is_spent_on_the_most_uncertain(budget, readings):
    readers = [Reader() for _ in range(3)]
    pe.second_opinion(readers, CASES, budget=budget, clock=lambda: sum(len(reader.read) for reader in readers))
    assert sum(len(reader.read) for reader in readers) == readings
    assert readers[1].read[:2] == [(0.5, 0.01), (0.01, 0.45)][: readings - 8]


def test_the_writeup_preset_is_the_published_one_and_takes_a_step():
    members = PRESETS["writeup"]
    shapes = [(m.arch[16:18], m.image_size, m.layers, m.heads, m.feedforward) for m in members]
    assert shapes == [
        ("b5", 512, 4, 2, 2048),
        ("b5", 512, 4, 2, 3072),
        ("b5", 512, 4, 4, 3072),
        ("b3", 512, 6, 4, 2048),
    ]
    rng = np.random.default_rng(0)
    series = list(map(torch.tensor, pe.series_inputs([rng.normal(size=(3, 256))], [np.arange(3)], 0.3, rng)))
    for arch in {member.arch for member in members}:
        take_step(pe.SliceModel(arch, 64, 12), lambda model: model(300 * torch.randn(2, 1, 64, 64)))
    for member in members:
        take_step(
            pe.SeriesTransformer(9, member.layers, member.heads, member.feedforward), lambda m: torch.cat(m(*series), 1)
        )
