"""Keep a run of this release as a test: python tests/released/freeze.py RUN tests/released/FORMAT/NAME

The descriptions stay as the release wrote them. The weights would take megabytes, so each tensor is replaced by seeded
noise of its own mean and spread, and the release computes the probes and the predictions for those.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save_file

import medai_nb

sys.path.insert(0, str(Path(__file__).parents[1]))
from dicom_files import write_slice


def thaw(frozen, folder):
    """A run folder with its weights, and the inputs that were predicted."""
    run = shutil.copytree(frozen, folder / "run")
    for file in run.rglob("*.safetensors.json"):
        rng, tensors = np.random.RandomState(0), {}
        for name, (dtype, shape, *values) in json.loads(file.read_text()).items():
            noise = values[0] if len(values) == 1 else values[0] + values[1] * rng.standard_normal(shape)
            tensors[name] = np.array(np.abs(noise) if name.endswith("running_var") else noise, dtype).reshape(shape)
        save_file(tensors, file.with_suffix(""))
    (inputs := folder / "inputs").mkdir()
    for number, noise in enumerate(np.random.RandomState(0).randint(30, 256, (3, 8, 10, 3)).repeat(8, 1).repeat(8, 2)):
        if "rsna_pe" in frozen.name:
            write_slice(
                inputs / f"{number}.dcm",
                number,
                (4 * noise[..., 0] - 500).astype(np.int16),
                SOPInstanceUID=f"1.{number}",
            )
        elif "your_data" in frozen.name and number == 0:  # 16 bits, with a black margin
            Image.fromarray(np.pad(9 * noise[..., 0], 20).astype(np.uint16)).save(inputs / "0.png")
        else:
            Image.fromarray(noise.astype(np.uint8)).save(inputs / f"{number}.png")
    return run, inputs


def freeze(run, frozen):
    ensemble = json.loads((run / "ensemble.json").read_text())
    weights = ensemble.get("weights", {})
    used = [name for name in ensemble["members"] if weights.get(name.split("/")[1].rsplit("-")[0], 1)]
    ensemble["members"] = used[-3:] if "siim_covid" in frozen.name else used[:1]
    frozen.mkdir(parents=True)
    shutil.copy(run / "config.json", frozen)
    (frozen / "ensemble.json").write_text(json.dumps(ensemble))
    for member in ensemble["members"]:
        (frozen / member).mkdir(parents=True)
        shared = json.loads(Path(shutil.copy(run / member / "model.json", frozen / member)).read_text()).get("shared")
        for name in filter(None, (f"{member}/model.safetensors", shared)):
            summary = {
                key: [str(value.dtype), value.shape, *_summary(value)] for key, value in load_file(run / name).items()
            }
            (frozen / name).parent.mkdir(exist_ok=True)
            (frozen / f"{name}.json").write_text(json.dumps(summary, separators=(",", ":")))
    with tempfile.TemporaryDirectory() as scratch:
        copy, _ = thaw(frozen, Path(scratch))
        _probe_again(copy, frozen)
    with tempfile.TemporaryDirectory() as scratch:
        copy, inputs = thaw(frozen, Path(scratch))
        medai_nb.load(copy, precision="float32").predict(inputs).to_csv(frozen / "expected.csv", index=False)


def _summary(tensor):
    return (
        [tensor.tolist()] if tensor.size <= 18 else [float(f"{value:.3g}") for value in (tensor.mean(), tensor.std())]
    )


def _probe_again(run, frozen):
    from unittest.mock import patch

    from medai_nb.models.saved import SavedMember

    load = SavedMember.load

    def record(member, build, probe=None, *rest, **named):
        model, file = load(member, build, None, *rest, **named), frozen / member.folder.relative_to(run) / "model.json"
        description = json.loads(file.read_text()) | {"probe": np.ravel(probe(model, member.spec)).tolist()}
        file.write_text(json.dumps(description))
        return model

    with patch.object(SavedMember, "load", record):
        medai_nb.load(run)


if __name__ == "__main__":
    freeze(*map(Path, sys.argv[1:]))
