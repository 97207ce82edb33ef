"""Runs that earlier releases wrote must open, and give the answers that they gave then."""

from pathlib import Path

import pandas as pd
import pytest
from commands import medai, table
from released.freeze import thaw

import medai_nb


@pytest.mark.parametrize("frozen", sorted(Path(__file__).parent.glob("released/format*/*")), ids=lambda path: path.name)
def test_a_released_run_predicts_as_it_did(frozen, tmp_path):
    run, inputs = thaw(frozen, tmp_path)
    now, then = medai_nb.load(run, precision="float32").predict(inputs), table(frozen / "expected.csv")
    comparable = [answers.drop(columns="opacities", errors="ignore") for answers in (now, then)]  # text with digits
    pd.testing.assert_frame_equal(*comparable, atol=2e-3, check_dtype=False)
    medai("export", run, "-o", tmp_path / "shared")
    assert "Wrote" in medai("predict", tmp_path / "shared", inputs, "--submission", "-o", tmp_path / "submission.csv")
