"""The GPU's path without a GPU: every notebook on a pretend device, and the choice of a real one."""

import functools
import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import torch
import yaml

import medai_nb
from medai_nb.demo import dishes
from medai_nb.demo.own import write_demo
from medai_nb.errors import RunError, SettingsError
from medai_nb.food import Food
from medai_nb.machine import read_machine
from medai_nb.models.backbones import layout_for
from medai_nb.runs.run import Run
from medai_nb.training.devices import choose_device
from medai_nb.training.quiet_fastai import Callback

TESTS = Path(__file__).parent
RUNS = {
    "01_aptos": "members=tiny_blur,tiny_none_softmax",
    "02_rsna_pe": "members=first,second series_epochs=1 slices_per_epoch=128 image_size=32",
    "03_siim_covid": "image_size=64 batch_size=32 scales=-0.9",
    "04_melanoma": "members=small",
    "05_food": "members=efficientnet",
    "06_your_data": "frozen=True arch=test_vit",
}


@functools.cache
def declarations():
    """torch's own list of its operators, each with the devices that have a kernel for it."""
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    return {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}


def runs_on_apple(operator):
    entry = declarations()[operator]
    devices = ", ".join(entry.get("dispatch", {}))
    if "MPS" in devices:
        return True
    if "structured_delegate" in entry:
        return runs_on_apple(entry["structured_delegate"])
    if "Composite" in devices:  # made of other operators, as a rule of its variant that writes into a given tensor
        variant = f"{operator.partition('.')[0]}.out"
        return variant == operator or variant not in declarations() or runs_on_apple(variant)
    return not devices and "ufunc_inner_loop" not in entry


def test_the_list_of_operators_is_read_as_torch_means_it():
    assert all(map(runs_on_apple, ["add.Tensor", "linspace", "convolution", "view"]))
    assert not any(map(runs_on_apple, ["logspace", "linalg_eig"]))


OTHER_NETWORKS = [
    "task=boxes",
    "preset=fast arch=test_resnet pretrained=False image_size=64 fold=0",
]  # and all its heads


@pytest.mark.parametrize(("name", "given"), [*RUNS.items(), *(("06_your_data", one) for one in OTHER_NETWORKS)])
def test_a_notebook_runs_on_a_gpu_with_one_wait_a_step(name, given, tmp_path):
    notebook, parameters = TESTS.parent / "nbs" / f"{name}.ipynb", ["epochs=1", *given.split()]
    command = [sys.executable, TESTS / "on_pretend_gpu.py", notebook, *parameters]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:]
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert seen["device"].startswith("pretend")
    # The one wait is fastai's, whose recorder fetches each loss.
    assert seen["waits"] == {member: ["_to_copy"] for member in seen["waits"]} != {}
    assert [operator for operator in seen["operators"] if not runs_on_apple(operator)] == []
    medai_nb.load(seen["folder"], device="cpu")  # it refuses a network that answers otherwise here


PLANTED = """
import pytest, torch
from pretend_gpu import DEVICE, pretending, record

with pretending():
    there = torch.arange(3.0, device=DEVICE)
    for fault in (lambda: there + torch.ones(3), there.numpy, there.double, lambda: torch.ones(3)[there.long()]):
        pytest.raises((RuntimeError, TypeError), fault)
    assert (there * torch.tensor(2) + 1).tolist() == [1, 3, 5]
    record.waits.clear()
    there.sum().item(), there[there > 0], there.cpu(), there[torch.tensor([0])]
    assert record.waits == ["_local_scalar_dense", "index", "_to_copy"], record.waits
"""


def test_the_pretend_gpu_catches_planted_faults():
    subprocess.run([sys.executable, "-c", PLANTED], cwd=TESTS, check=True)


def test_a_card_that_torch_has_no_kernels_for_is_passed_over_or_refused(monkeypatch, capsys):
    def ones(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    assert choose_device(read_machine(device="auto")).where.type != "cuda"
    assert "no kernel image" in capsys.readouterr().out
    with pytest.raises(SettingsError, match="Install a build for this card"):
        choose_device(read_machine(device="cuda"))


def test_gpu_check_measures_a_toy_network_with_the_cpu_for_a_card(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(TESTS.parent)
    from benchmarks import gpu_check

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gpu_check, "TIMED", 2)
    for name in ("synchronize", "empty_cache"):
        monkeypatch.setattr(torch.accelerator, name, lambda: None)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: 3 * 2**30)
    dishes.write_demo(tmp_path / "data", per_class=10)
    task = Food()
    run = Run(task, task.settings(data_dir="data", preset="demo", device="cpu", precision="float32"))
    row = gpu_check.measure(run, run.settings.ensemble[2], sorted(tmp_path.glob("data/train/*/*.jpg")))
    cells = dict(zip(gpu_check.COLUMNS[1:], row, strict=True))
    assert [cells[name] for name in ("GiB", "Repeats", "From the CPU")] == ["3.0", "yes", "0e+00, 0e+00"]
    assert cells["Ratio"].endswith("x")


def test_apple_gets_no_channels_last():
    assert layout_for(torch.device("mps")) == torch.contiguous_format
    assert layout_for(torch.device("cuda")) == torch.channels_last


def test_full_memory_gives_parameters_that_keep_the_images_per_step(tmp_path, monkeypatch):
    class Full(Callback):
        def before_batch(self):
            raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.chdir(tmp_path)
    write_demo(tmp_path / "data", n_train=80)
    with pytest.raises(RunError, match="-p batch_size 8 -p accumulate 6"):
        medai_nb.train("data", preset="demo", batch_size=16, accumulate=3, callbacks=[Full()])
