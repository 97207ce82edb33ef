"""A run's classifiers as one ONNX graph, from prepared images to each member's logits."""

import io
import json
import logging
import os
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from medai_nb.classification.networks import channels_first, view
from medai_nb.classification.predictor import LoadedMembers
from medai_nb.errors import RunError
from medai_nb.inference.saved import Spec

TOLERANCE = 2e-3  # the original rounds its features to float16
LARGEST_FILE = 19 * 10**8  # protobuf ends at 2 GB


class _Graph(nn.Module):
    """A member's output is (images, folds times views, logits). Members that share a frozen backbone run it once."""

    def __init__(self, members: LoadedMembers, routes: list[list[str]], inputs: list[str]):
        super().__init__()
        self.networks = nn.ModuleList(model for _, _, model in members.models)
        self.plan = [
            (name, spec["views"], route) for (name, spec, _), route in zip(members.models, routes, strict=True)
        ]
        self.inputs = inputs

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        given, features, logits = dict(zip(self.inputs, tensors, strict=True)), {}, {}  # type: ignore[var-annotated]
        for network, (name, views, (image, *extras)) in zip(self.networks, self.plan, strict=True):
            model: Any = network
            if (source := (id(model.backbone), image, views)) not in features:
                # The views are one batch, since tracing a large backbone takes a minute each time.
                batch = torch.cat([view(channels_first(given[image]), number) for number in range(views)])
                features[source] = model.backbone(batch).unflatten(0, (views, -1))
            answers = [model.head(of_view, *map(given.get, extras)) for of_view in features[source].unbind()]
            logits[name] = [*logits.get(name, []), *answers]
        return tuple(torch.stack(answers, dim=1) for answers in logits.values())


def write_onnx(members: LoadedMembers, ensemble: Mapping[str, Any], file: Path, single_file: bool) -> float:
    """Returns the largest difference from the original's probabilities, on images that the export never saw."""
    routes = _routes([spec for _, spec, _ in members.models], members)
    example = _inputs(members, routes, *_made_up(members, count=2))
    graph, outputs = _Graph(members, routes, list(example)).eval(), list(dict.fromkeys(m[0] for m in members.models))
    if single_file and sum(weight.nbytes for weight in graph.parameters()) > LARGEST_FILE:
        raise RunError("These models do not fit into one ONNX file. Give a folder as the output, with --onnx.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):  # the exporter's own chatter
        program = torch.onnx.export(
            graph,
            ([torch.from_numpy(array) for array in example.values()],),
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=([{0: "images"} for _ in example],),
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    models = [
        {"output": name, "inputs": route} | spec for (name, spec, _), route in zip(members.models, routes, strict=True)
    ]
    program.model.metadata_props["medai_nb"] = json.dumps({"models": models, "ensemble": ensemble})
    program.save(file)
    if not (error := _largest_error(members, routes, file)) <= TOLERANCE:
        raise RunError(f"The ONNX graph's probabilities differ from the original's by {error:.3f}, so it was not kept.")
    return error


def _routes(specs: list[Spec], members: LoadedMembers) -> list[list[str]]:
    """The names of each model's inputs. They are plain `image` and `metadata` where all models agree on them."""
    looks = [f"_{spec['preprocess']}_{spec['image_size']}" for spec in specs]
    codings = [json.dumps(spec.get("facts")) for spec in specs]
    blank, distinct = pd.DataFrame(index=[0]), list(dict.fromkeys(codings))
    return [
        ["image" + look * (len(set(looks)) > 1)]
        + ["metadata" + f"_{distinct.index(coding)}" * (len(distinct) > 1)] * len(members.method.extras(blank, spec))
        for spec, look, coding in zip(specs, looks, codings, strict=True)
    ]


def _made_up(members: LoadedMembers, count: int) -> tuple[list[np.ndarray], pd.DataFrame]:
    blotches = np.random.default_rng(count).integers(30, 256, (count, 12, 16, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    table = pd.DataFrame(dict(members.method.probe_metadata), index=range(count))
    return [members.method.frame(image, members.frame_size) for image in blotches], table


def _inputs(
    members: LoadedMembers, routes: list[list[str]], frames: list[np.ndarray], table: pd.DataFrame
) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for (_, spec, _), route in zip(members.models, routes, strict=True):
        images = np.stack(list(map(members.method.preparation(spec), frames)))
        arrays |= zip(route, (images, *members.method.extras(table, spec)), strict=True)
    return arrays


def _largest_error(members: LoadedMembers, routes: list[list[str]], file: Path) -> float:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it reports to its makers unless this is set before it starts
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    frames, table = _made_up(members, count=3)
    expected, errors = members.member_probabilities(frames, table), []
    for name, logits in zip(
        expected, session.run(list(expected), _inputs(members, routes, frames, table)), strict=True
    ):
        specs = [spec for own, spec, _ in members.models if own == name for _ in range(spec["views"])]
        decoded = [members.method.decode(logits[:, place].astype(float), spec) for place, spec in enumerate(specs)]
        errors.append(np.abs(np.mean(decoded, axis=0) - expected[name]).max())
    return float(np.max(errors))
