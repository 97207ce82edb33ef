from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from medai_nb.errors import RunError, SettingsError
from medai_nb.models.backbones import PooledBackbone, create_backbone
from medai_nb.training import augment, callbacks
from medai_nb.training.checkpoints import Checkpoint
from medai_nb.training.devices import EXACT, Device
from medai_nb.training.jobs import Job
from medai_nb.training.learner import Loss, new_learner, train_resumably
from medai_nb.training.loaders import BatchLoader
from medai_nb.training.optimiser import FusedAdamW

IMAGES = np.random.default_rng(0).normal(size=(33, 2, 6, 6)).astype("f")
TARGETS = IMAGES.mean((2, 3))


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Conv2d(2, 4, 3)
        self.head = nn.Sequential(nn.BatchNorm2d(4), nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, 2))

    def forward(self, images):
        return self.head(self.backbone(images))


def schedule_of(epochs, lr, batch_size, accumulate=1, head_epochs=0):
    return SimpleNamespace(**locals(), backbone_lr=1.0)


def train(folder, schedule, device=EXACT, seed=0, loss=functional.mse_loss):
    def load(rows, rng):
        return IMAGES[rows] + rng.normal(0, 0.01, IMAGES[rows].shape), TARGETS[rows]

    torch.manual_seed(seed)
    model, rows = Small(), np.arange(33)
    job = Job(schedule, 0, rows, rows, seed, device, folder / "member-key")
    loaders = BatchLoader(rows, load, bs=schedule.batch_size), BatchLoader(rows, load, bs=schedule.batch_size)
    loaders[0].after_batch = lambda batch: (augment.jitter(batch[0], offset=0.01), batch[1])
    learn = new_learner(job, model, Loss(loss), *loaders, accumulate=schedule.accumulate)
    return model, train_resumably(learn, job, lambda learn, job: learn.fit_in_two_phases(job.member), watched=5)


def failing_after(steps, fault):
    calls = iter(range(10**6))

    def loss(output, target):
        return functional.mse_loss(output, target) * (fault() if next(calls) >= steps else 1)

    return loss


def interrupt():
    raise KeyboardInterrupt


def same_weights(first, second):
    return all(
        torch.equal(a, b) for a, b in zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    )


@pytest.fixture(autouse=True)
def _save_every_epoch(monkeypatch):
    monkeypatch.setattr(callbacks, "CHECKPOINT_SECONDS", 0)


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = [Device(torch.device("cpu"), dtype) for dtype in (torch.float32, torch.bfloat16)] + [
    pytest.param(Device(torch.device("cuda"), dtype), marks=needs_cuda) for dtype in (torch.bfloat16, torch.float16)
]


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("steps", [8, 15, 22])
def test_resuming_gives_the_unbroken_run_bit_for_bit(tmp_path, device, steps, capsys):
    schedule = schedule_of(3, 0.01, 8, accumulate=2, head_epochs=2)
    unbroken, expected = train(tmp_path / "a", schedule, device)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "b", schedule, device, loss=failing_after(steps, interrupt))
    resumed, history = train(tmp_path / "b", schedule, device)
    assert f"resuming after epoch {steps // 7}" in capsys.readouterr().out
    assert same_weights(unbroken, resumed)
    assert history.drop(columns="seconds").equals(expected.drop(columns="seconds"))


@needs_cuda
def test_a_float16_card_resumes_what_another_precision_began(tmp_path, capsys):
    schedule = schedule_of(15, 0.01, 8)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, schedule, loss=failing_after(8, interrupt))
    _, history = train(tmp_path, schedule, Device(torch.device("cuda"), torch.float16))
    assert "resuming after epoch 1" in capsys.readouterr().out
    assert history["valid_loss"].iloc[-1] < history["valid_loss"].iloc[0] / 3


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux lists the mapped files")
def test_a_checkpoint_that_was_read_is_not_kept_mapped(tmp_path):
    Checkpoint({"weight": torch.ones(100_000)}, {}).write(file := tmp_path / "checkpoint")
    saved = Checkpoint.read(file)
    assert str(file) not in Path("/proc/self/maps").read_text()
    assert saved.tensors["weight"].sum() == 100_000


def test_it_learns_and_the_seed_matters(tmp_path):
    model, history = train(tmp_path / "a", schedule_of(15, 0.01, 8))
    assert history["valid_loss"].iloc[-1] < history["valid_loss"].iloc[0] / 3
    assert not same_weights(model, train(tmp_path / "b", schedule_of(15, 0.01, 8), seed=1)[0])


def test_the_backbone_stays_still_in_the_head_phase(tmp_path):
    torch.manual_seed(0)
    start = Small()
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, schedule_of(2, 0.01, 8, head_epochs=2), loss=failing_after(13, interrupt))
    from safetensors.torch import load_file

    saved = load_file(tmp_path / "member-key.checkpoint")
    assert torch.equal(saved["model/backbone.weight"], start.backbone.weight)
    assert not torch.equal(saved["model/head.3.weight"], start.head[3].weight)


@pytest.mark.parametrize(("freeze", "pretrained"), [(True, True), (True, False), (False, True)])
def test_only_a_pretrained_backbone_s_batch_norm_is_frozen(tmp_path, freeze, pretrained):
    model, rows = Small(), np.arange(33)
    model.backbone = nn.Sequential(model.backbone, nn.BatchNorm2d(4))
    job = Job(SimpleNamespace(freeze_batch_norm=freeze, pretrained=pretrained), 0, rows, rows, 0, EXACT, tmp_path)
    loaders = [BatchLoader(rows, lambda rows, rng: (IMAGES[rows], TARGETS[rows]), bs=8) for _ in "tv"]
    new_learner(job, model, Loss(functional.mse_loss), *loaders).fit(2, 0.01)
    assert model.backbone[1].running_mean.any() != (freeze and pretrained)
    assert model.head[0].running_mean.any()
    assert model.backbone[1].bias.any()  # its weights learn all the same


def test_a_nan_loss_stops_the_run_and_keeps_the_good_checkpoint(tmp_path):
    schedule = schedule_of(4, 0.01, 8)
    with pytest.raises(RunError, match="became nan in epoch 2"):
        train(tmp_path / "a", schedule, loss=failing_after(8, lambda: float("nan")))
    assert same_weights(train(tmp_path / "a", schedule)[0], train(tmp_path / "b", schedule)[0])


def test_a_damaged_checkpoint_starts_again(tmp_path):
    (tmp_path / "member-key.checkpoint").write_bytes(b"cut off")
    assert same_weights(train(tmp_path, schedule_of(2, 0.01, 8))[0], train(tmp_path / "b", schedule_of(2, 0.01, 8))[0])


@pytest.mark.parametrize(("count", "batch_size"), [(33, 8), (3, 2), (17, 16), (2, 64)])
def test_every_row_comes_once_and_never_alone(count, batch_size):
    batches = [
        rows.tolist()
        for (rows,) in BatchLoader(
            np.arange(count), lambda rows, rng: (rows,), bs=batch_size, shuffle=True, device="cpu"
        )
    ]
    assert sorted(row for batch in batches for row in batch) == list(range(count))
    assert min(map(len, batches)) >= 2


def test_a_step_is_torch_s_adamw_without_decay_on_vectors():
    ours, theirs = nn.Linear(3, 2), nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    groups = [{"params": [theirs.weight]}, {"params": [theirs.bias], "weight_decay": 0}]
    optimisers = FusedAdamW([list(ours.parameters())], lr=0.1), torch.optim.AdamW(groups, 0.1, (0.9, 0.99))
    for inputs in torch.randn(5, 4, 3):
        for model, optimiser in zip((ours, theirs), optimisers, strict=True):
            model(inputs).square().sum().backward()
            optimiser.step()
            optimiser.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_accumulated_batches_take_the_steps_of_larger_ones(tmp_path):
    def weights(batch_size, accumulate):
        torch.manual_seed(0)
        model, rows = nn.Linear(2, 2), np.arange(32)
        job = Job(None, 0, rows, rows, 0, EXACT, tmp_path)
        loaders = [BatchLoader(rows, lambda rows, rng: (TARGETS[rows], -TARGETS[rows]), bs=batch_size) for _ in "tv"]
        new_learner(job, model, Loss(functional.mse_loss), *loaders, accumulate=accumulate).fit(3, 0.05)
        return model.state_dict()

    torch.testing.assert_close(weights(4, 4), weights(16, 1))


def test_an_interrupted_batch_leaves_no_autocast_on(tmp_path, monkeypatch):
    monkeypatch.setattr(Small, "forward", lambda self, images: interrupt())
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, schedule_of(1, 0.01, 8), Device(torch.device("cpu"), torch.bfloat16))
    assert not torch.is_autocast_enabled("cpu")


def test_warp_mirrors_only_the_marked_images():
    images = torch.rand(2, 1, 8, 8)
    warped = augment.warp(images, mirror=torch.tensor([True, False]))
    torch.testing.assert_close(warped, torch.stack([images[0].flip(-1), images[1]]))


def test_a_local_weights_file_is_used(tmp_path):
    from safetensors.torch import save_file

    weights = create_backbone("test_resnet", 64).state_dict()
    save_file(weights, tmp_path / "weights.safetensors")
    loaded = create_backbone("test_resnet", 64, str(tmp_path / "weights.safetensors"))
    assert torch.equal(loaded.conv1[0].weight, weights["conv1.0.weight"])


@pytest.mark.parametrize("arch", ["resnet_18", "hf-hub:someone/model", "local-dir:/tmp"])
def test_only_timm_s_own_names_are_built(arch):
    with pytest.raises(SettingsError, match="timm has no network"):
        create_backbone(arch, 64)


@pytest.mark.parametrize("arch", ["test_vit", "test_convnext", "swin_tiny_patch4_window7_224", "mobilenetv3_small_100"])
def test_any_family_of_backbone_pools_to_its_stated_width(arch):
    backbone = PooledBackbone(arch, 64)
    assert backbone(torch.rand(2, 3, 64, 64)).shape == (2, backbone.width)
