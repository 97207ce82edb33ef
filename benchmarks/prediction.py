"""From files to probabilities with one ResNet-18's weights: our predictor, and timm in float32 with a PIL loader."""

import copy
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks.classifiers import SIZE, Plain, ours
from benchmarks.common import Bench, Row, in_turns
from medai_nb.data.decoding import read_resized
from medai_nb.data.resize import squash
from medai_nb.runs.folder import SavedRun
from medai_nb.runs.predictor import Predictor
from medai_nb.training.devices import Device

TO_TENSOR = transforms.Compose([transforms.Resize((SIZE, SIZE)), transforms.ToTensor()])


def load_batch(files: list[Path]) -> torch.Tensor:
    return torch.stack([TO_TENSOR(Image.open(file).convert("RGB")) for file in files])


def with_timm(model: Any, files: Any, where: torch.device, load: Any = load_batch) -> np.ndarray:
    answers = []
    with torch.inference_mode():
        for batch in DataLoader(files, batch_size=32, collate_fn=load, num_workers=4 * (where.type == "cuda")):
            maps = model.backbone.network.forward_features(model.backbone.normalise(255 * batch.to(where)))
            answers.append(model.head(torch.cat([maps.mean((2, 3)), maps.amax((2, 3))], dim=1)).softmax(1).cpu())
    return torch.cat(answers).numpy()


def with_ours(model: Predictor, files: list[Path]) -> np.ndarray:
    return model.predict(files).filter(regex="^p_").to_numpy()


def compare(bench: Bench) -> Iterator[Row]:
    trained = ours(bench.data("food"), bench.scratch, "tuned", epochs=1)
    files, device = list(trained.cases["path"][trained.cases["valid"]]), trained.run.device
    for own in dict.fromkeys([device, Device(device.where, torch.float32)]):
        model = Predictor(SavedRun(trained.run.folder), Plain(), own)
        plain = copy.deepcopy(model.ensemble.members[0].model).to(memory_format=torch.contiguous_format)
        works = partial(with_timm, plain, files, own.where), partial(with_ours, model, files)
        # On the same pixels: the two loaders resize with different filters, which also sways close calls.
        pixels = (
            torch.from_numpy(np.stack([read_resized(file, squash, SIZE) for file in files])).permute(0, 3, 1, 2) / 255
        )
        difference = np.abs(with_timm(plain, pixels, own.where, torch.stack) - works[1]()).max(1)
        agreement = f"probabilities within {difference.mean():.3f} on average", difference.mean() < 0.02
        yield Row(f"Predict {len(files)} files, {own}", "timm float32, PIL", *in_turns(*works, rounds=3), *agreement)
