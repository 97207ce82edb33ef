"""Runs that earlier releases wrote must open, and give the answers that they gave then."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import medai, table
from released.freeze import thaw

import medai_nb
from medai_nb.io.boxes import parse_opacities


@pytest.mark.parametrize("frozen", sorted(Path(__file__).parent.glob("released/format*/*")), ids=lambda path: path.name)
def test_a_released_run_predicts_as_it_did(frozen, tmp_path):
    run, inputs = thaw(frozen, tmp_path)
    now, then = medai_nb.load(run, precision="float32").predict(inputs), table(frozen / "expected.csv")
    pd.testing.assert_frame_equal(
        now.drop(columns="opacities", errors="ignore"),
        then.drop(columns="opacities", errors="ignore"),
        atol=2e-3,
        check_dtype=False,
    )
    for ours, theirs in zip(now.get("opacities", ()), then.get("opacities", ()), strict=True):
        boxes, released = parse_opacities(ours), parse_opacities(theirs)
        assert len(boxes) == pytest.approx(len(released), rel=0.05)  # a last digit can decide a weak box
        distances = np.abs(released[:20, None] - boxes) / [1, 1, 1, 1, 0.02]  # in pixels, and in fiftieths
        assert (distances.max(2).min(1) < 0.1).all()
    medai("export", run, "-o", tmp_path / "shared")
    assert "Wrote" in medai("predict", tmp_path / "shared", inputs, "--submission", "-o", tmp_path / "submission.csv")
