"""A run's classifiers as one ONNX graph, from prepared images to each member's logits."""

import io
import json
import logging
import os
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from medai_nb.errors import RunError
from medai_nb.models.classifiers import channels_first, view
from medai_nb.models.saved import Spec
from medai_nb.tasks.base import Ensemble
from medai_nb.tasks.classifier import ImageClassifier

TOLERANCE = 2e-3  # the original rounds its features to float16
LARGEST_FILE = 19 * 10**8  # protobuf ends at 2 GB


class _Graph(nn.Module):
    """A member's output is (images, folds times views, logits). Members that share a frozen backbone run it once."""

    def __init__(self, ensemble: Ensemble, routes: list[list[str]], inputs: list[str]):
        super().__init__()
        self.networks = nn.ModuleList(model for *_, model in ensemble.members)
        # The backbones are told apart here, since the tracer wraps a shared one anew for each member.
        self.plan = [
            (name, id(model.backbone), spec["views"], route)
            for (name, _, spec, model), route in zip(ensemble.members, routes, strict=True)
        ]
        self.inputs = inputs

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        given, features, logits = dict(zip(self.inputs, tensors, strict=True)), {}, {}  # type: ignore[var-annotated]
        for network, (name, backbone, views, (image, *metadata)) in zip(self.networks, self.plan, strict=True):
            model: Any = network
            if (source := (backbone, image, views)) not in features:
                # The views are one batch, so that the backbone is traced once.
                batch = torch.cat([view(channels_first(given[image]), number) for number in range(views)])
                features[source] = model.backbone(batch).unflatten(0, (views, -1))
            answers = [
                model.head(one[:, model.columns], *map(given.get, metadata)) for one in features[source].unbind()
            ]
            logits[name] = [*logits.get(name, []), *answers]
        return tuple(torch.stack(answers, dim=1) for answers in logits.values())


def write_onnx(task: ImageClassifier, ensemble: Ensemble, demo: bool, file: Path, single_file: bool) -> float:
    """Returns the largest difference from the original's probabilities, on images that the export never saw."""
    routes = _routes(task, [member.spec for member in ensemble.members])
    example = _inputs(task, ensemble, routes, *_made_up(task, ensemble, count=2))
    graph, outputs = (
        _Graph(ensemble, routes, list(example)).eval(),
        list(dict.fromkeys(one.name for one in ensemble.members)),
    )
    if single_file and sum(weight.nbytes for weight in graph.parameters()) > LARGEST_FILE:
        raise RunError("These models do not fit into one ONNX file. Give a folder as the output, with --onnx.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):  # the exporter's own chatter
        program = torch.onnx.export(
            graph,
            ([torch.from_numpy(array) for array in example.values()],),
            input_names=list(example),
            dynamic_shapes=([{0: "images"} for _ in example],),
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
        for value in (value for value in node.outputs if value.name in outputs):  # a member may be called `linear`
            value.name = f"{value.name}/inner"
    for value, name in zip(program.model.graph.outputs, outputs, strict=True):
        value.name = name
    models = [
        {"output": name, "inputs": route} | spec
        for (name, _, spec, _), route in zip(ensemble.members, routes, strict=True)
    ]
    program.model.metadata_props["medai_nb"] = json.dumps(
        {"models": models, "ensemble": {**ensemble.fitted, "demo": demo}}
    )
    program.save(file)
    if not (error := _largest_error(task, ensemble, routes, file)) <= TOLERANCE:
        raise RunError(f"The ONNX graph's probabilities differ from the original's by {error:.3f}, so it was not kept.")
    return error


def _routes(task: ImageClassifier, specs: list[Spec]) -> list[list[str]]:
    """The names of each model's inputs. They are plain `image` and `metadata` where all models agree on them."""
    looks = [f"_{spec['preprocess']}_{spec['image_size']}" for spec in specs]
    codings = [json.dumps(spec.get("facts")) for spec in specs]
    blank, distinct = pd.DataFrame(index=[0]), list(dict.fromkeys(codings))
    routes = []
    for spec, look, coding in zip(specs, looks, codings, strict=True):
        routes.append([f"image{look}" if len(set(looks)) > 1 else "image"])
        if task.encode_metadata(blank, spec):
            routes[-1].append(f"metadata_{distinct.index(coding)}" if len(distinct) > 1 else "metadata")
    return routes


def _made_up(task: ImageClassifier, ensemble: Ensemble, count: int) -> tuple[list[np.ndarray], pd.DataFrame]:
    blotches = np.random.default_rng(count).integers(30, 256, (count, 12, 16, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    table = pd.DataFrame(dict(task.probe_metadata), index=range(count))
    return [task.resize_for(ensemble.spec)(image, ensemble.spec["frame_size"]) for image in blotches], table


def _inputs(
    task: ImageClassifier, ensemble: Ensemble, routes: list[list[str]], squares: list[np.ndarray], table: pd.DataFrame
) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for (_, _, spec, _), route in zip(ensemble.members, routes, strict=True):
        images = np.stack(list(map(task.preparation(spec), squares)))
        arrays |= zip(route, (images, *task.encode_metadata(table, spec)), strict=True)
    return arrays


def _largest_error(task: ImageClassifier, ensemble: Ensemble, routes: list[list[str]], file: Path) -> float:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports to its makers unless this is set before it starts
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    squares, table = _made_up(task, ensemble, count=3)
    expected, errors = task.run_members(ensemble, squares, table)[0], []
    for name, logits in zip(
        expected, session.run(list(expected), _inputs(task, ensemble, routes, squares, table)), strict=True
    ):
        specs = [spec for own, _, spec, _ in ensemble.members if own == name for _ in range(spec["views"])]
        decoded = [task.decode(logits[:, place].astype(float), spec) for place, spec in enumerate(specs)]
        errors.append(np.abs(np.mean(decoded, axis=0) - expected[name]).max())
    return float(np.max(errors))
