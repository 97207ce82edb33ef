"""Training from Python: a Task of one's own, the Learner, and an edited copy of a notebook."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from commands import medai, table
from fastapi.testclient import TestClient
from torch import nn

import medai_nb
from medai_nb.app.server import create_app
from medai_nb.cli.export import export_run
from medai_nb.demo.own import write_demo
from medai_nb.errors import RunError, SettingsError
from medai_nb.runs.run import Run
from medai_nb.training.quiet_fastai import Callback, DataLoaders, Learner
from medai_nb.your_data import YourData

MANUAL = (Path(__file__).parents[1] / "docs" / "your-own-task.md").read_text()
FROZEN = {"preset": "fast", "arch": "test_vit", "pretrained": False, "image_size": 64, "members": "detail", "fold": 0}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    write_demo((home := tmp_path_factory.mktemp("home")) / "photos")
    return home


@pytest.fixture(autouse=True)
def _at_home(home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setenv("MPLBACKEND", "agg")


def some_photos(count=4):
    return sorted(Path("photos/photos").iterdir())[:count]


def new_learner(**parameters):
    return Run(task := YourData(), task.settings(data_dir="photos", **{"preset": "demo"} | parameters)).learner()


def test_the_manual_s_own_network_loss_and_preprocessor_train_and_load():
    source = re.search(r"```python\n(import cv2.*?class Tiny.*?)```", MANUAL, re.DOTALL)[1]
    assert source.count("\n") < 25
    Path("tiny.py").write_text(source)
    run = medai_nb.train("photos", "tiny.py", image_size=48, epochs=10, lr=0.01)
    assert [member.name for member in run.members] == ["tiny"]
    assert run.scores["auc"].value > 0.7

    saved = run.members[0].oof[:6]
    files = [Path("photos/photos", f"{name}.jpg") for name in saved["id"]]
    now = medai_nb.load(run.folder, task=type(run.task)).predict(files)
    expected = table(run.folder / "oof.csv")[:6]
    np.testing.assert_allclose(now["p_melanoma"], expected["p_melanoma"], atol=0.02)
    medai("predict", run.folder, *files, "--task", "tiny.py", "-o", "tiny.csv")
    np.testing.assert_allclose(table("tiny.csv")["p_melanoma"], now["p_melanoma"], atol=1e-6)
    assert "Task of your own, Tiny" in medai("predict", run.folder, *files, "-o", "tiny.csv", fails=True)

    class OtherPixels(type(run.task)):
        def preprocess(self, image, method):
            return image

    with pytest.raises(RunError, match="does not give the output"):
        medai_nb.load(run.folder, task=OtherPixels)


def test_a_handwritten_network_may_call_view_and_must_give_a_logit_for_each_class():
    class Old(nn.Module):
        def __init__(self, outputs):
            super().__init__()
            self.convolve, self.decide = nn.Conv2d(3, 4, 8, 8), nn.LazyLinear(outputs)

        def forward(self, images):
            return self.decide(self.convolve(images).relu().view(len(images), -1))

    class Mine(YourData):
        def __init__(self, outputs=2):
            self.outputs = outputs

        def model(self, spec):
            return Old(self.outputs)

    run = medai_nb.train("photos", Mine, image_size=32, epochs=1)
    assert len(medai_nb.load(run.folder, Mine).predict(some_photos())) == 4
    with pytest.raises(SettingsError, match=r"shape \(2, 2\)"):
        medai_nb.train("photos", Mine(outputs=1), image_size=32, epochs=1)


def test_a_plain_head_learns_on_frozen_features_and_an_own_loss_needs_no_task_to_load():
    class Wide(YourData):
        def head(self, width, spec):
            return nn.Sequential(nn.Linear(width, 8), nn.ReLU(), nn.Linear(8, spec["n_outputs"]))

    class Smooth(YourData):
        def loss(self, logits, labels, spec):
            return nn.functional.cross_entropy(logits, labels, label_smoothing=0.5)

    wide, smooth, plain = (medai_nb.train("photos", task, **FROZEN) for task in (Wide, Smooth, YourData))
    assert len({wide.folder, smooth.folder, plain.folder}) == 3
    assert len(medai_nb.load(wide.folder, Wide).predict(some_photos())) == 4
    # Half-smoothed labels cannot cost less than their own entropy.
    assert smooth.members[0].history["train_loss"].min() > 0.56 > plain.members[0].history["train_loss"].min()
    with pytest.warns(UserWarning, match="there is no Age"):
        assert len(medai_nb.load(smooth.folder).predict(some_photos())) == 4


def test_a_stage_s_key_covers_what_training_uses_of_a_task_and_no_more():
    from medai_nb.fingerprints import fingerprint

    def key(**changes):
        task = type("Mine", (YourData,), {"__module__": __name__, **changes})()
        return fingerprint(task.train_member)

    def scaled(self, logits, labels, spec):
        return self.scale * nn.functional.cross_entropy(logits, labels)

    assert key() == key(metrics=lambda self, *_: {}) == key(submission=lambda self, *_: None)
    assert len({key(), key(loss=scaled, scale=1), key(loss=scaled, scale=2), key(augment=lambda self, *_: ())}) == 4
    assert len({key(loss=scaled, scale=SimpleNamespace(inner=[SimpleNamespace(by=by)])) for by in (1, 1, 2)}) == 2


@pytest.mark.parametrize("parameters", [{}, FROZEN], ids=["fine-tuned", "frozen"])
def test_the_learner_does_what_fastai_s_does(parameters):
    from fastai.interpret import ClassificationInterpretation

    learn = new_learner(**parameters)
    assert isinstance(learn, Learner)
    assert isinstance(learn.dls, DataLoaders)
    before = [weight.clone() for weight in learn.model.parameters()]
    assert 1e-6 < learn.lr_find(num_it=30).valley < 10
    assert all(map(torch.equal, before, learn.model.parameters()))
    learn.fine_tune(2, 0.02)
    learn.fit_one_cycle(2, 0.01)
    assert learn.recorder.plot_loss().lines
    learn.recorder.plot_sched()
    learn.dls.show_batch(max_n=2)
    learn.show_results(max_n=2)

    chances, labels, losses = learn.get_preds(with_loss=True)
    assert labels.tolist() == learn.dls.valid.data.labels[learn.dls.valid.dataset].tolist()
    np.testing.assert_allclose(losses, -chances[range(len(labels)), labels].log(), atol=1e-4)
    assert (
        ClassificationInterpretation.from_learner(learn).confusion_matrix().trace()
        == (chances.argmax(1) == labels).sum()
    )
    assert len(learn.get_preds(0)[0]) == learn.dls.train.n


def test_freezing_holds_the_backbone_and_only_that():
    learn = new_learner()
    learn.freeze()
    assert not any(weight.requires_grad for weight in learn.model.backbone.parameters())
    assert all(weight.requires_grad for weight in learn.model.head.parameters())


@pytest.mark.parametrize(
    "parameters", [{"preset": "demo", "epochs": 2}, FROZEN | {"epochs": 2}], ids=["tuned", "frozen"]
)
def test_stock_and_own_callbacks_take_part_in_a_run(tmp_path, parameters, capsys):
    from fastai.callback.mixup import MixUp
    from fastai.callback.tensorboard import TensorBoardCallback
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    class Count(Callback):
        epochs = 0

        def after_train(self):
            self.epochs += 1

    count, plain = Count(), medai_nb.train("photos", **parameters)
    mixed = medai_nb.train("photos", callbacks=[MixUp(0.4), TensorBoardCallback(tmp_path), count], **parameters)
    assert count.epochs == 2
    assert not mixed.members[0].oof.equals(plain.members[0].oof)
    logged = EventAccumulator(str(tmp_path)).Reload().Tags()
    assert {"train_loss", "valid_loss"} <= set(logged["scalars"])
    assert logged["images"]

    capsys.readouterr()
    for alpha in (0.4, 0.4, 2.0):
        medai_nb.train("photos", callbacks=[MixUp(alpha)], **parameters)
    assert re.findall("already trained|trained in", capsys.readouterr().out) == [
        "trained in",
        "already trained",
        "trained in",
    ]


def test_a_callback_that_watches_the_validation_cases_is_called_out():
    from fastai.callback.tracker import EarlyStoppingCallback

    class Stops(YourData):
        def fit(self, learn, job):
            learn.fit(2, cbs=EarlyStoppingCallback())

    for given in ({"callbacks": [EarlyStoppingCallback()]}, {"task": Stops}, {"task": Stops}):
        assert "scores are too good" in (medai_nb.train("photos", **given, **FROZEN).folder / "report.html").read_text()


def test_a_network_that_a_task_keeps_is_never_trained_so_no_fold_learns_from_another():
    class View(YourData):  # also the name of a value in its ONNX graph
        network = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 2))

        def model(self, spec):
            return self.network

    before = View.network[2].weight.clone()
    run = medai_nb.train("photos", View, image_size=32, epochs=1, fold="0,1")
    assert torch.equal(View.network[2].weight, before)
    first, second = medai_nb.load(run.folder, View).ensemble.members
    assert not torch.equal(*(member.model.backbone.network[2].weight for member in (first, second)))
    assert "within" in export_run(run.folder, Path("view.onnx"), False, View)
    with pytest.raises(SettingsError, match="gets only images"):
        medai_nb.train("photos", View, metadata_columns="Age")


def test_a_run_of_an_edited_copy_predicts_and_is_served():
    assert "--task your_data.ipynb" in medai("new", "your_data")
    assert "exists already" in medai("new", "your_data", fails=True)
    copy = Path("your_data.ipynb")
    assert "](../docs" not in copy.read_text()
    copy.write_text(copy.read_text().replace("return aptos.enhance(image, method)", "return 255 - image"))
    medai(
        "run",
        copy,
        *["-p", "data_dir", "photos", "-p", "preset", "demo", "-p", "epochs", "2", "-p", "out_dir", "edited"],
    )

    photo = some_photos(1)[0]
    assert "--task" in medai("predict", "edited", photo, "-o", "edited.csv", fails=True)
    medai("predict", "edited", photo, "-o", "edited.csv", "--task", copy)
    client = TestClient(create_app("edited", task=copy), base_url="http://127.0.0.1")
    served = client.post("/api/predict", content=photo.read_bytes()).json()
    assert served["p_melanoma"] == pytest.approx(table("edited.csv")["p_melanoma"][0], abs=1e-6)


def test_a_notebook_and_train_make_the_same_model():
    medai(
        "run",
        "your_data",
        *["-p", "data_dir", "photos", "-p", "preset", "demo", "-p", "epochs", "2", "-p", "out_dir", "by_notebook"],
    )
    run = medai_nb.train("photos", preset="demo", epochs=2, out_dir="by_python")
    pd.testing.assert_frame_equal(table(run.folder / "oof.csv"), table("by_notebook/oof.csv"))


def test_a_number_is_learnt_scored_and_predicted(tmp_path):
    from PIL import Image, ImageDraw

    def paint(folder, count, seed):
        folder.mkdir()
        rng = np.random.default_rng(seed)
        years = rng.integers(4, 19, count)
        for number, age in enumerate(years):
            image = Image.fromarray(rng.integers(0, 160, (16, 16), np.uint8)).resize((64, 64), Image.Resampling.BICUBIC)
            ImageDraw.Draw(image).circle(tuple(rng.uniform(26, 38, 2)), 1.3 * age, fill=220)
            image.save(folder / f"{seed}x{number:03}.png")
        names = [f"{seed}x{number:03}" for number in range(count)]
        pd.DataFrame({"id": names, "boneage": years, "male": years % 2 == 0}).to_csv(folder / "train.csv", index=False)
        return years

    paint(tmp_path / "hands", 200, seed=1)
    assert "-p task regression" in medai("check", tmp_path / "hands", "-p", "label_column", "boneage", fails=True)
    run = medai_nb.train(tmp_path / "hands", "regression", preset="demo", metadata_columns="none")
    oof, (headline, mae) = table(run.folder / "oof.csv"), next(iter(run.scores.items()))
    assert headline == "mae"
    assert mae.low < mae.value == pytest.approx((oof["label"] - oof["prediction"]).abs().mean())
    assert mae.high < run.scores["mae_of_the_median"].low / 2
    assert "Predicted against true" in (run.folder / "report.html").read_text()

    years = paint(tmp_path / "others", 40, seed=2)
    errors = medai_nb.load(run.folder).predict(tmp_path / "others")["prediction"] - years
    said = medai(
        "evaluate", run.folder, tmp_path / "others", "-o", tmp_path / "a.json", "--recalibrate", tmp_path / "new"
    )
    assert "Scored 40" in said
    assert json.loads((tmp_path / "a.json").read_text())["mae"]["value"] == pytest.approx(errors.abs().mean(), abs=0.01)
    assert "out-of-fold" in medai("evaluate", run.folder, tmp_path / "hands")


@pytest.mark.parametrize(
    ("notebook", "parameters", "names"),
    [
        ("your_data", {"arch": "resnet18", "frozen": "false"}, ["resnet18"]),
        ("your_data", {"arch": "resnet18.a1_in1k"}, ["resnet18", "resnet18_ridge", "resnet18_attention"]),
        ("your_data", {"preset": "writeup", "members": "b3", "arch": "resnet18"}, ["resnet18_448"]),
        ("your_data", {"views": 4, "preprocess": "CLAHE"}, ["detail", "ridge", "attention"]),
        ("aptos", {"preset": "demo", "preprocess": "blur"}, ["test_resnet", "test_resnet_softmax"]),
        ("melanoma", {"arch": "resnet18", "views": 2}, ["resnet18", "resnet18_ridge", "resnet18_no_metadata"]),
        ("rsna_pe", {"arch": "resnet34", "layers": 3}, ["resnet34"]),
    ],
)
def test_any_member_setting_is_a_parameter_and_names_stay_true(notebook, parameters, names):
    from medai_nb.api import find_task

    settings = find_task(notebook).settings(**{"preset": "fast"} | parameters)
    assert [member.name for member in settings.chosen] == names
    for name in parameters.keys() - {"preset", "members"}:
        assert {str(getattr(member, name)).lower() for member in settings.chosen} == {str(parameters[name]).lower()}


def test_thawing_a_member_brings_rates_that_suit_a_backbone():
    member = YourData().settings(preset="fast", frozen=False, epochs=3).ensemble[0]
    assert member.lr * member.backbone_lr < 1e-3
    assert member.epochs == 3


@pytest.mark.parametrize("parameters", [{"views": 0}, {"dropout": 1}, {"pooling": "sum"}, {"name": "mine"}])
def test_an_impossible_member_setting_is_refused(parameters):
    with pytest.raises(SettingsError, match=next(iter(parameters))):
        YourData().settings(**parameters)
