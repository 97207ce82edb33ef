"""The tables in results/, and the pages that take their figures from them."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import medai_nb
from medai_nb.api import find_task
from medai_nb.demo.own import write_demo

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks import results


@pytest.mark.parametrize("page", results.PAGES, ids=lambda path: path.name)
def test_a_page_has_the_figures_of_the_tables(page):
    text = page.read_text()
    assert len(results.FIGURE.findall(text)) == text.count("<!--") > 0
    assert results.with_figures(text) == text


def test_every_listed_run_has_been_measured_and_can_still_be_asked_for():
    runs = results.read_runs()
    for table in ("scores", "curves"):
        assert set(pd.read_csv(results.TABLES / f"{table}.csv")["run"]) == set(runs.index)
    for _, run in runs.iterrows():
        given = dict(pair.split("=") for pair in run["parameters"].split())
        assert find_task(run["notebook"]).settings(**{"preset": "fast"} | given).chosen


def test_a_new_run_reaches_the_tables_and_a_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(results, "TABLES", shutil.copytree(results.TABLES, tmp_path / "results"))
    write_demo(tmp_path / "data", n_train=80)
    run = medai_nb.train("data", preset="demo", epochs=2)
    before = results.with_figures("0<!-- own_skin auc -->")
    results.record("own_food", run.folder, seconds=90)
    auc = "{value:.3f} ({low:.3f} to {high:.3f})".format(**json.loads((run.folder / "metrics.json").read_text())["auc"])
    page = results.with_figures("AUC 0 (0 to 0)<!-- own_food auc --> in 0<!-- own_food minutes --> minutes")
    assert page == f"AUC {auc}<!-- own_food auc --> in 1.5<!-- own_food minutes --> minutes"
    assert results.with_figures(before) == before
    curves = pd.read_csv(tmp_path / "results" / "curves.csv").query("run == 'own_food'")
    assert curves["valid_loss"].tolist() == pytest.approx(run.members[0].history["valid_loss"].tolist(), abs=1e-5)
