"""Second opinions against all four members on every exam, with the demo run, on new generated exams."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import medai_nb
from benchmarks.common import Bench, Row, timed
from medai_nb.cli.run import run_notebook
from medai_nb.data.layouts.ct import read_exams
from medai_nb.demo.rsna_pe import write_demo
from medai_nb.presets.rsna_pe import PESettings
from medai_nb.rsna_pe import EXAM_LABELS, log_loss, make_consistent


def compare(bench: Bench) -> Iterator[Row]:
    run_notebook("rsna_pe", {"out_dir": str(bench.scratch / "run"), "cache_dir": str(bench.scratch / "cache")}, None)
    write_demo(bench.scratch / "new", n_train=100, n_test=1, seed=1)
    data = read_exams(bench.scratch / "new", PESettings.of(cache_dir=bench.scratch / "cache"), EXAM_LABELS)
    model, scans = medai_nb.load(bench.scratch / "run"), [data.scan(exam) for exam in range(len(data))]

    def score(cascade: dict[str, Any]) -> float:
        opinions = [make_consistent(*opinion) for opinion in model.task.opinions(model.ensemble, scans, **cascade)]
        return log_loss(data, dict(enumerate(opinions)))(np.ones(len(data)))

    slow, full = timed(score, {})
    cascades = {"the published fractions": {"fractions": (1, 0.5, 0.5, 0.25)}, "half the time": {"budget": slow / 2}}
    for name, cascade in cascades.items():
        quick, loss = timed(score, cascade)
        agreement = f"log loss {loss:.4f} against {full:.4f}, on generated data"
        yield Row(f"100 CT exams, {name}", "all four members", slow, quick, agreement, loss <= 1.01 * full)
