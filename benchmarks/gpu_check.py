"""`make gpu-check`: train each `writeup` network at full size on a GPU, for some steps on generated data."""

import argparse
import contextlib
import copy
import gc
import io
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from fastai.vision.all import (
    Callback,
    CancelFitException,
    CancelValidException,
    GradientAccumulation,
    ImageDataLoaders,
    Resize,
    aug_transforms,
    vision_learner,
)

from medai_nb.api import find_task
from medai_nb.demo.dishes import write_demo
from medai_nb.machine import read_machine
from medai_nb.presets import NOTEBOOKS
from medai_nb.runs.run import Run
from medai_nb.training.devices import EXACT, Device, choose_device
from medai_nb.training.learner import repeatable

WARM_UP, TIMED = 8, 32  # batches
ALSO = {"siim_covid": {"members": "study,yolotrs_384,yolov5x_640,vfnetr50"}}  # VFNet is trained only when named
COLUMNS = "Notebook", "Network", "Batch", "GiB", "Images/s", "fastai's", "Ratio", "Waits", "Repeats", "From the CPU"


class Pace(Callback):
    """Stop after the timed batches, and note their rate."""

    order = 200

    def before_fit(self) -> None:
        self.batches, self.images, self.started = 0, 0, 0.0

    def before_validate(self) -> None:
        raise CancelValidException

    def after_batch(self) -> None:
        self.batches += 1
        self.images += len(self.xb[0])
        if self.batches == WARM_UP:
            torch.accelerator.synchronize()
            self.images, self.started = 0, time.perf_counter()
        if self.batches == WARM_UP + TIMED:
            torch.accelerator.synchronize()
            self.rate = self.images / (time.perf_counter() - self.started)
            raise CancelFitException


def rate_of(learn: Any) -> float:
    """Images a second, with every layer learning."""
    with learn.no_bar(), learn.no_logging():
        learn.fit(WARM_UP + TIMED, cbs=(pace := Pace()))
    return pace.rate


def stock_rate(member: Any, photos: list[Path], device: Device) -> float:
    """fastai's own loader, augmentation and mixed precision, on the same backbone and batches."""
    changes = {"item_tfms": Resize(member.image_size), "batch_tfms": aug_transforms()}
    loaders = ImageDataLoaders.from_path_func(
        ".", photos * 4, lambda photo: photo.parent.name, bs=member.batch_size, device=device.where, **changes
    )
    accumulation = GradientAccumulation(member.batch_size * member.accumulate)
    return rate_of(vision_learner(loaders, member.arch, pretrained=False, cbs=accumulation).to_fp16())


@contextlib.contextmanager
def counting_waits(device: Device) -> Iterator[list[Any]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        if device.where.type == "cuda":
            warnings.filterwarnings("always", "called a synchronizing")
            torch.cuda.set_sync_debug_mode("warn")
        yield caught
        if device.where.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")


def distance_from_cpu(learn: Any, device: Device) -> str:
    """The outputs' relative error for two validation images: in float32, and in the precision of training."""
    images, *rest = (part[:2] for part in learn.dls.valid.one_batch()[: learn.dls.n_inp])

    def outputs(on: Device) -> torch.Tensor:
        model = on.place(copy.deepcopy(learn.model)).eval()
        with torch.no_grad(), on.autocast():
            given = model(*(part.to(on.where) for part in (images, *rest)))
        return (given[0] if isinstance(given, tuple) else given).float().cpu()

    exact = outputs(EXACT)
    return ", ".join(f"{(outputs(on) - exact).norm() / exact.norm():.0e}" for on in (device.in_float32(), device))


def release_memory() -> None:
    gc.collect()
    torch.accelerator.empty_cache()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()


def measure(run: Run, member: Any, photos: list[Path]) -> list[Any]:
    """The network is trained twice: once to count the waits, and once against the clock."""
    device, is_cuda = run.device, run.device.where.type == "cuda"
    learn = run.learner(member.name)
    with repeatable(device.where), counting_waits(device) as waits:
        rate_of(learn)
    first = {name: weight.cpu() for name, weight in learn.model.state_dict().items()}
    del learn
    release_memory()
    learn = run.learner(member.name)
    with repeatable(device.where):
        rate = rate_of(learn)
    memory = torch.cuda.max_memory_reserved() if is_cuda else torch.mps.driver_allocated_memory()
    repeats = all(weight.cpu().equal(first[name]) for name, weight in learn.model.state_dict().items())
    distance = distance_from_cpu(learn, device)
    design = getattr(member, "design", "")  # fastai has no detectors
    stock = 0 if design else stock_rate(member, photos, device)
    return [
        f"{design or member.arch.split('.')[0]} at {member.image_size}",
        f"{member.batch_size} x {member.accumulate}",
        f"{memory / 2**30:.1f}",
        f"{rate:.0f}",
        *((f"{stock:.0f}", f"{rate / stock:.1f}x") if stock else "--"),
        f"{len(waits) / (WARM_UP + TIMED):.0f}" if is_cuda else "-",
        "yes" if repeats else "no",
        distance,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NOTEBOOK", help=f"{', '.join(NOTEBOOKS)} (all)")
    parser.add_argument("--precision", help="such as float16, which cards before Ampere get")
    options = parser.parse_args()
    device = choose_device(read_machine(precision=options.precision))
    if device.where.type == "cpu":
        parser.exit(1, "PyTorch sees no GPU that it can use.\n")
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else "Apple silicon"
    print(f"{card}, {device}, torch {torch.__version__}")
    print("", f"| {' | '.join(COLUMNS)} |", "|---" * len(COLUMNS) + "|", sep="\n")
    with tempfile.TemporaryDirectory(prefix="medai-gpu-") as scratch:
        write_demo(Path(scratch, "photos"))
        photos = sorted(Path(scratch, "photos").rglob("*.jpg"))
        for name in options.names or NOTEBOOKS:
            task, places = find_task(name), {"cache_dir": Path(scratch, "cache"), "out_dir": Path(scratch, name)}
            given = places | ALSO.get(name, {}) | {"precision": options.precision}
            with contextlib.redirect_stdout(io.StringIO()):
                run = Run(task, task.settings(preset="writeup", pretrained=False, **given))
            for member in {(one.arch, one.image_size): one for one in run.settings.chosen}.values():
                print("", name, *measure(run, member, photos), "", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
