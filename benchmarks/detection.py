"""Training a detector from X-ray files, beside torchvision's FCOS with the same backbone, size, epochs and split."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import timm
import torch
from torchvision.models import resnet18
from torchvision.models.detection import FCOS
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from benchmarks.common import Bench, Row, timed
from medai_nb.data.layouts.siim_covid import read_train
from medai_nb.data.radiographs import Radiographs
from medai_nb.evaluation.checks import Check
from medai_nb.evaluation.intervals import estimate
from medai_nb.evaluation.precision import box_ap
from medai_nb.io.boxes import parse_opacities
from medai_nb.presets.siim_covid import CovidMember, CovidSettings
from medai_nb.runs.run import Run
from medai_nb.siim_covid import Covid

ARCH, SIZE, EPOCHS, BATCH = "resnet18.a1_in1k", 192, 4, 16
YOLO = CovidMember(
    name="yolo", design="yolo_small", arch=ARCH, image_size=SIZE, epochs=EPOCHS, lr=2e-3, batch_size=BATCH, scales=(1,)
)


class BenchSettings(CovidSettings):
    presets: ClassVar[Mapping[str, tuple[Any, ...]]] = {"fast": (YOLO,), "demo": (YOLO,)}


def ours(bench: Bench) -> tuple[Run, Radiographs, list[np.ndarray]]:
    folder = bench.data("cxr")
    settings = BenchSettings.of(data_dir=folder, cache_dir=bench.scratch / "cache", out_dir=bench.scratch / "run")
    data = read_train(folder, settings)
    run = Run(Covid(), settings, data, Check())
    (saved,) = run.train_stage(run.task.train_member, probe=run.task.probe).finished()
    return run, data, list(saved.oof["opacities"].map(parse_opacities))


def fcos(run: Run, data: Radiographs) -> list[np.ndarray]:
    """As torchvision builds it, in float32 with mirroring. It is given our cached images and one-cycle AdamW."""
    torch.manual_seed(0)
    trunk, where = resnet18(), run.device.where
    trunk.load_state_dict(timm.create_model(ARCH, pretrained=True).state_dict())
    pyramid = _resnet_fpn_extractor(trunk, 3, returned_layers=[2, 3, 4], extra_blocks=LastLevelP6P7(256, 256))
    model = FCOS(pyramid, 1, min_size=SIZE, max_size=SIZE, score_thresh=0.01).to(where)
    train, valid, rng = np.flatnonzero(run.fold_of != 0), np.flatnonzero(run.fold_of == 0), np.random.default_rng(0)
    optimiser, steps = torch.optim.AdamW(model.parameters(), 5e-4), len(train) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-4, total_steps=EPOCHS * steps)

    def pixels(rows: np.ndarray) -> list[torch.Tensor]:
        return list(torch.from_numpy(data.images[rows]).to(where).permute(0, 3, 1, 2) / 255)

    for rows in (part for _ in range(EPOCHS) for part in np.array_split(rng.permutation(train), steps)):
        images, targets = pixels(rows), []
        for place, row in enumerate(rows):
            boxes = torch.tensor(data.boxes[row] * SIZE, dtype=torch.float32, device=where)
            if rng.random() < 0.5:
                images[place], boxes[:, [0, 2]] = images[place].flip(2), SIZE - boxes[:, [2, 0]]
            targets.append({"boxes": boxes, "labels": torch.zeros(len(boxes), dtype=torch.int64, device=where)})
        optimiser.zero_grad()
        sum(model(images, targets).values()).backward()
        optimiser.step()
        schedule.step()
    with torch.inference_mode():
        found = [one for rows in np.array_split(valid, len(valid) // BATCH) for one in model.eval()(pixels(rows))]
    return [np.c_[one["boxes"].cpu() / SIZE, one["scores"].cpu()] for one in found]


def compare(bench: Bench) -> Iterator[Row]:
    bench.data("cxr")
    quick, (run, data, own) = timed(ours, bench)
    slow, theirs = timed(fcos, run, data)
    valid = np.flatnonzero(run.fold_of == 0)
    truth, groups = [data.boxes[row] for row in valid], data.cases["group"].to_numpy()[valid]
    mine, peer = (estimate(box_ap(truth, found), groups) for found in (own, theirs))
    agreement = f"AP {mine.value:.3f} against {peer}"
    yield Row("Train a detector on X-rays", "torchvision FCOS", slow, quick, agreement, mine.value >= peer.low)
