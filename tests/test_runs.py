"""The run folder, with a model that is only a mean."""

import errno
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from faults import DAMAGES

import medai_nb
from medai_nb.data.dataset import Dataset
from medai_nb.errors import DataError, RunError, SettingsError
from medai_nb.evaluation.checks import Check
from medai_nb.presets.rsna_pe import PESettings
from medai_nb.report.page import Results
from medai_nb.rsna_pe import Embolism
from medai_nb.runs.folder import SavedRun
from medai_nb.runs.run import Run
from medai_nb.training.jobs import NO_HISTORY, Trained


@dataclass(frozen=True, eq=False, kw_only=True)
class Numbered(Dataset):
    key: str = ""
    decoding: str = "reader"


def twenty_cases(key="content", prefix="00"):
    numbers = np.arange(20)
    cases = pd.DataFrame({"id": [f"{prefix}{number}" for number in numbers], "group": numbers // 2})
    cases = cases.assign(digest=numbers.astype(str), stratum=0, person="", has_patient=False, scored=True)
    return Numbered(cases=cases, signatures=np.eye(20, 576, dtype=np.float32) * 0.1, key=key)


def build(spec):
    return torch.nn.Linear(1, 1)


def probe(model, spec):
    return model(torch.ones(1)).detach().numpy()


def learn(job):
    assert not set(job.train // 2) & set(job.valid // 2)
    return Trained(
        build({}), {"from_fold": job.warm_start and job.warm_start.fold}, NO_HISTORY, pd.DataFrame({"row": job.valid})
    )


def summarise(members):
    return Results(pd.concat(member.oof for member in members), {}, [])


class OneNumber(Embolism):
    def __init__(self, function=learn):
        self.function = function

    def check(self, data, settings):
        return Check()

    def train(self, run):
        run.train_stage(self.function, probe=probe)

    def summarise(self, run, members):
        return summarise(members)


def finish(folder, function=learn, data=None, **parameters):
    run = Run(
        OneNumber(function), PESettings.of(out_dir=folder, **{"members": "first"} | parameters), data or twenty_cases()
    )
    run.fit()
    run.publish()
    return SavedRun(folder)


@pytest.fixture(autouse=True)
def _empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_folds_added_later_join_the_run_and_nothing_is_trained_twice(capsys):
    finish("run", fold=1)
    saved = finish("run", fold="all")
    assert capsys.readouterr().out.count("already trained") == 1
    assert saved.ensemble["folds"] == [0, 1, 2, 3, 4]
    assert sorted(pd.read_csv("run/oof.csv")["row"]) == list(range(20))


def test_an_edited_function_trains_anew_and_loses_nothing():
    before = finish("run", fold="0,1").members
    after = finish("run", lambda job: learn(job), fold=0).members
    assert [member.fold for member in after] == [0]
    assert after[0].folder != before[0].folder
    assert [member.folder for member in finish("run", fold=0).members] == [member.folder for member in before]


@pytest.mark.parametrize(("change", "named"), [({"epochs": 1}, "epochs"), ({"data": twenty_cases("other")}, "data")])
def test_another_identity_is_refused(change, named):
    finish("run")
    with pytest.raises(RunError, match=rf"other settings or data \({named}\)"):
        finish("run", **change)


def test_a_setting_that_a_folder_does_not_record_was_switched_off():
    finish("run")
    config = json.loads(Path("run/config.json").read_text())
    del config["identity"]["freeze_slice_model"]
    Path("run/config.json").write_text(json.dumps(config))
    assert finish("run", fold=1).ensemble["folds"] == [0, 1]
    with pytest.raises(RunError, match=r"\(seed\)"):
        finish("run", seed=1)


def test_a_folder_with_someone_s_own_results_is_not_overwritten(tmp_path):
    (tmp_path / "submission.csv").write_text("mine")
    with pytest.raises(RunError, match="not a run folder"):
        finish(tmp_path)
    assert (tmp_path / "submission.csv").read_text() == "mine"


def test_data_that_cannot_be_split_leave_the_folder_free():
    with pytest.raises(DataError, match="Lower n_folds"):
        finish("run", n_folds=11)
    assert finish("run", n_folds=2).ensemble["folds"] == [0]


def test_a_folder_in_which_nothing_was_trained_takes_other_settings():
    def fail(job):
        raise MemoryError

    waiting = Run(OneNumber(), PESettings.of(out_dir="run", batch_size=32), twenty_cases())
    with pytest.raises(MemoryError):
        finish("run", fail, batch_size=64)
    assert finish("run", batch_size=8, n_folds=2).config["identity"]["n_folds"] == 2
    assert set(pd.read_csv("run/folds.csv")["fold"]) == {0, 1}
    with pytest.raises(RunError, match="Another run has taken"):
        waiting.fit()


def test_a_folder_is_not_free_while_its_first_member_trains():
    def intrude(job):
        with pytest.raises(RunError, match="holds a run"):
            finish("run", batch_size=8)
        return learn(job)

    finish("run", intrude)


def test_weights_do_not_load_into_other_code():
    (member,) = finish("run").members
    member.load(build, probe)
    with pytest.raises(RunError, match="edited notebook cell"):
        member.load(build, lambda model, spec: probe(model, spec) + 0.1)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"format_version": 99}, "Upgrade medai_nb"),
        ("config.json", {"kind": "os"}, "does not have"),
        ("ensemble.json", {"members": ["../elsewhere"]}, "points outside"),
        ("ensemble.json", {"members": ["fold0"]}, "points outside"),
        ("ensemble.json", {"members": 7}, "damaged"),
        ("config.json", {"kind": ["food"]}, "damaged"),
    ],
)
def test_a_foreign_run_folder_is_refused(tmp_path, file, change, message):
    shutil.copytree(finish("run").members[0].folder, "elsewhere")
    path = tmp_path / "run" / file
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    config = tmp_path / "run" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"needs_task": ""}))
    with pytest.raises(RunError, match=message):
        medai_nb.load("run")


def test_a_link_in_a_run_folder_is_not_followed_out_of_it(tmp_path):
    (member,) = finish("run").members
    weights = member.folder / "model.safetensors"
    weights.symlink_to(weights.rename(tmp_path / "private.safetensors"))
    with pytest.raises(RunError, match="points outside"):
        member.load(build)


@pytest.mark.parametrize("damage", [*DAMAGES[:2], lambda content: content[:-1] + bytes([content[-1] ^ 1])])
def test_damaged_weights_are_named(damage):
    (member,) = finish("run").members
    file = member.folder / "model.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(RunError, match=r"model\.safetensors is damaged.*train again"):
        member.load(build)


def test_a_full_disk_loses_no_finished_member_and_leaves_no_half_one(monkeypatch, capsys):
    def full(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    finish("run", fold=0)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        patch.setattr(Path, "write_bytes", full)
        finish("run", fold="0,1")
    assert [path.name for path in Path("run/fold1").iterdir() if path.suffix != ".lock"] == []
    assert finish("run", fold="0,1").ensemble["folds"] == [0, 1]
    assert capsys.readouterr().out.count("fold 0: already trained") == 2


def test_init_from_never_brings_in_a_validation_patient():
    finish("first", fold="0,1")
    assert [m.spec["from_fold"] for m in finish("second", init_from="first", fold="0,1", seed=5).members] == [0, 1]
    with pytest.raises(SettingsError, match="trained on validation cases of fold 2"):
        finish("second", init_from="first", fold=2, seed=5)
    with pytest.raises(SettingsError, match="trained on validation cases"):
        finish("renamed", data=twenty_cases(prefix="copy"), init_from="first", fold="all", seed=5)
