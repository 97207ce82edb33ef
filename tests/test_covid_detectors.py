"""The detectors, their assigners and losses, the views, and the classifier's mask head."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import take_step
from torch.testing import assert_close
from torchvision.ops import complete_box_iou_loss, deform_conv2d, generalized_box_iou_loss, masks_to_boxes

import medai_nb
from medai_nb import siim_covid
from medai_nb.csv_files import read_csv
from medai_nb.demo.chest_xray import expose
from medai_nb.demo.siim_covid import write_demo
from medai_nb.evaluation.precision import box_ap
from medai_nb.io.boxes import pad_boxes, parse_opacities
from medai_nb.models.detection import vfnet, yolo
from medai_nb.models.detection.detector import Detector, standardise, suppress
from medai_nb.models.detection.matching import around, cell_centres, complete_iou_loss, generalised_iou_loss
from medai_nb.models.detection.views import move_inputs
from medai_nb.presets.detectors import DESIGNS
from medai_nb.presets.siim_covid import CovidSettings
from medai_nb.training.box_augment import augment_boxes


def build(design, arch="", size=64, frozen=False):
    return Detector(
        {"detector": design, "arch": arch or DESIGNS[design].arch, "image_size": size, "frozen": frozen, "dropout": 0}
    )


@pytest.mark.parametrize("design", ["yolo_small", "vfnet_small"])
def test_each_family_overfits_eight_images(design):
    torch.manual_seed(0)
    films = [expose(np.random.default_rng(seed), ("typical", "indeterminate")[seed % 2]) for seed in range(8)]
    truth = [film.boxes / np.tile(film.pixels.shape[::-1], 2) for film in films]
    inputs = torch.from_numpy(np.stack([standardise(255 * np.dstack([film.pixels] * 3), 64) for film in films]))
    model, boxes = build(design, "test_resnet"), torch.from_numpy(pad_boxes(truth))
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=160)
    for _ in range(160):
        model.finder.head.loss(model(inputs[:, 0].float()), boxes).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    found = [suppress(views) for views in model.eval().candidates(inputs, [1]).detach().numpy()]
    assert box_ap(truth, found)(np.ones(8)) > 0.9


@pytest.mark.parametrize("design", [name for name in DESIGNS if not name.endswith("_small")])
def test_every_published_design_takes_a_step(design):
    model, boxes = build(design), torch.tensor([[[0.2, 0.3, 0.5, 0.8]], [[0.0, 0, 0, 0]]])
    take_step(model, lambda model: model.finder.head.loss(model(torch.randn(2, 1, 64, 64)), boxes))


def test_the_published_classifier_takes_a_step_through_both_heads():
    spec = CovidSettings.of(preset="writeup").ensemble[0].model_dump() | {"image_size": 64, "n_outputs": 4}
    targets = torch.eye(4)[:2], torch.tensor([[[0.2, 0.3, 0.5, 0.8]]] * 2)
    take_step(
        siim_covid.StudyClassifier().build(spec | {"pretrained": False}),
        lambda model: siim_covid.study_loss(model(255 * torch.rand(2, 3, 64, 64)), *targets),
    )


@pytest.mark.parametrize(
    ("arch", "frozen"), [("test_vit", False), ("test_vit", True), ("test_convnext", True), ("test_resnet", False)]
)
@pytest.mark.parametrize("design", ["yolotr_small", "vfnet_small"])
def test_other_backbones_and_odd_sizes_fit_and_a_batch_may_have_no_box(design, arch, frozen):
    model = build(design, arch, 80, frozen)
    outputs = model(model.encode(torch.randn(2, 1, 1, 80, 80))[:, 0].float())
    assert 0 < model.finder.head.loss(outputs, torch.zeros(2, 1, 4)) < math.inf


def test_a_yolo_box_that_shrinks_without_limit_keeps_a_finite_loss():
    head = yolo.YoloHead(DESIGNS["yolo_small"])
    for output in head.outputs:
        torch.nn.init.constant_(output.bias, -50)
    outputs = head([torch.zeros(1, width, 4, 4) for width in DESIGNS["yolo_small"].widths])
    assert head.loss(outputs, torch.tensor([[[0.2, 0.3, 0.5, 0.8]]])).isfinite()


def test_the_writeup_preset_is_the_final_submission_and_its_table_can_be_asked_for():
    chosen = CovidSettings.of(preset="writeup").chosen
    rows = [(member.design, member.image_size, member.epochs, member.pseudo) for member in chosen[1:]]
    assert rows == [("yolotrs", 384, 40, False), ("yolov5x", 640, 35, False), ("yolov5x", 512, 50, True)]
    assert CovidSettings.of(preset="writeup").pseudo_thresholds == (0.6, 0.095)
    assert [member.arch for member in CovidSettings.of(preset="writeup", members="vfnetr50").chosen] == [
        "resnet50.a1_in1k"
    ]
    swapped = CovidSettings.of(preset="writeup", detector="vfnetr101").chosen
    assert [member.design for member in swapped] == ["", *["vfnetr101"] * 3]
    assert swapped[1].arch.startswith("resnet101")


def test_the_star_convolution_is_torchvision_s_deformable_one():
    torch.manual_seed(0)
    features, star = torch.randn(2, 3, 6, 6), vfnet.StarConvolution(3)
    left, top, right, bottom = reach = 3 * torch.rand(4, 2, 36)  # in cells
    places, zero = cell_centres(features)[:, :2], torch.zeros(2, 36)
    boxes = torch.cat([places - reach[:2].permute(1, 2, 0) / 6, places + reach[2:].permute(1, 2, 0) / 6], dim=-1)
    offsets = [shift for dy in (1 - top, zero, bottom - 1) for dx in (1 - left, zero, right - 1) for shift in (dy, dx)]
    weight, bias = star.taps.weight.view(3, 3, 3, 3), star.taps.bias
    expected = deform_conv2d(features, torch.stack(offsets, 1).view(2, 18, 6, 6), weight, bias, padding=1)
    assert_close(star(features, vfnet.star_points(places, boxes)), expected.flatten(2).transpose(1, 2))


def test_varifocal_loss_by_hand():
    loss = vfnet.varifocal_loss(torch.logit(torch.tensor([0.8, 0.8])), torch.tensor([0.6, 0]))
    assert_close(loss, torch.tensor([-0.6 * (0.6 * math.log(0.8) + 0.4 * math.log(0.2)), -0.75 * 0.64 * math.log(0.2)]))


@given(st.integers(0, 10**6))
def test_the_box_losses_and_their_gradients_are_torchvisions(seed):
    torch.manual_seed(seed)
    boxes, wanted = (around(torch.rand(20, 2), torch.rand(20, 2) + 0.05).double() for _ in range(2))
    boxes.requires_grad_()
    for pair in ((generalised_iou_loss, generalized_box_iou_loss), (complete_iou_loss, complete_box_iou_loss)):
        losses = [loss(boxes, wanted) for loss in pair]
        assert_close(*losses, atol=1e-4, rtol=1e-4)
        assert_close(*(torch.autograd.grad(own.sum(), boxes) for own in losses), atol=1e-3, rtol=1e-3)


def test_atss_takes_the_places_whose_anchors_fit_unusually_well():
    cells = cell_centres(torch.empty(8, 8))
    places = torch.cat([cells[:, :2], torch.full((64, 1), 3 / 8)], dim=1)
    # The box is the anchor of row 2, column 3. IoUs are 1, four of 0.5 and four of 2/7: mean 0.46, deviation 0.23.
    positive, _ = vfnet.assign_adaptively([places], torch.tensor([[[2.0, 1, 5, 4], [0, 0, 0, 0]]]) / 8)
    assert positive[0].nonzero().flatten().tolist() == [2 * 8 + 3]


def test_yolo_takes_the_cell_and_its_two_nearest_neighbours_if_the_anchor_fits():
    cells = cell_centres(torch.empty(4, 4))
    slots = torch.cat([torch.cat([cells, torch.full((16, 2), side)], dim=1) for side in (0.3, 0.04)])
    positive, _ = yolo.assign_anchors(slots, torch.tensor([[[0.2, 0.6, 0.4, 0.8]]]))  # centre: column 1.2, row 2.8
    assert positive[0].nonzero().flatten().tolist() == [2 * 4 + 0, 2 * 4 + 1, 3 * 4 + 1]


@given(st.integers(0, 10**6))
def test_augmented_boxes_stay_on_their_pixels(seed):
    torch.manual_seed(seed)
    image = torch.zeros(4, 1, 1, 100, 100)
    image[..., 20:70, 5:35] = 100
    changed, boxes = augment_boxes(image, torch.tensor([[[0.05, 0.2, 0.35, 0.7], [0, 0, 0, 0]]] * 4))
    bright = changed[:, 0] > changed.amax((1, 2, 3))[:, None, None] / 2
    assert_close(100 * boxes[:, 0], masks_to_boxes(bright) + torch.tensor([0, 0, 1, 1]), atol=1, rtol=0)
    assert not boxes[:, 1].any()


def test_frozen_features_are_mirrored_by_taking_those_of_the_mirror():
    features = torch.randn(2, 2, 3, 4, 4)
    assert_close(move_inputs(features, torch.tensor([[1.0, 1], [-1, 1]]), torch.zeros(2, 2)), features[[0, 1], [0, 1]])


def test_every_test_time_view_puts_its_box_back_on_the_object():
    class BrightFinder(Detector):
        def forward(self, view):
            return torch.zeros(1, 1), (masks_to_boxes(view[:, 0] > 0.5) + torch.tensor([0, 0, 1, 1]))[None] / 200

    image = torch.zeros(1, 1, 1, 200, 200)
    image[..., 40:140, 10:70] = 1
    model = BrightFinder({"detector": "yolo_small", "arch": "test_resnet", "image_size": 64, "frozen": False})
    found = model.candidates(image, [1, -0.83, 0.67])[0, :, 0]
    assert_close(found, torch.tensor([[0.05, 0.2, 0.35, 0.7, 0.5]] * 3), atol=0.006, rtol=0)


def test_suppression_keeps_the_surest_and_voting_averages():
    views = np.array(
        [[[0, 0, 0.4, 0.4, 0.6], [0.5, 0.5, 1, 1, 0.0005]], [[0, 0, 0.4, 0.48, 0.2], [2, 2, 3, 3, 0.9]]], "f"
    )
    np.testing.assert_allclose(suppress(views), [[0, 0, 0.4, 0.4, 0.6]], rtol=1e-6)
    np.testing.assert_allclose(suppress(views, voting=True), [[0, 0, 0.4, 0.42, 0.6]], rtol=1e-6)


def test_a_mask_holds_the_share_of_each_cell_that_is_covered():
    masks = siim_covid.box_masks(torch.tensor([[[0.25, 0, 1, 0.5], [0, 0, 0, 0]]]), 2)
    assert masks.tolist() == [[[0.5, 1], [0, 0]]]


def test_a_saved_frozen_detector_finds_in_files_what_it_found_in_cached_features(tmp_path):
    write_demo(tmp_path / "data", n_train=20, n_test=0, n_external=0)
    toy = {"arch": "test_vit", "pretrained": False, "image_size": 64, "epochs": 1, "precision": "float32"}
    folders = {"data_dir": tmp_path / "data", "out_dir": tmp_path / "run", "cache_dir": tmp_path / "cache"}
    run = medai_nb.train(task="siim_covid", preset="fast", members="yolo", **toy, **folders)
    assert [name.rpartition("_")[2] for name in run.scores if "gain" in name] == ["tta", "rescoring"]  # no others ran
    oof = read_csv(run.folder / "oof.csv")
    paths = run.data.cases.set_index("id")["path"][oof["id"]]
    again = medai_nb.load(run.folder, precision="float32").predict(dict(paths))
    for now, then in zip(again["opacities"], oof["opacities"], strict=True):  # rescoring moves no corner
        np.testing.assert_allclose(parse_opacities(now)[:3, :4], parse_opacities(then)[:3, :4], atol=0.1)
