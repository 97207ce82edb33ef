import pytest

from medai_nb.errors import SettingsError
from medai_nb.machine import read_machine
from medai_nb.presets.aptos import AptosSettings
from medai_nb.presets.melanoma import MelanomaSettings
from medai_nb.presets.rsna_pe import PESettings


@pytest.fixture(autouse=True)
def _empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("parameters", "advice"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"fold": 5}, "numbered 0 to 4"),
        ({"fold": -1}, "fold number from 0"),
        ({"fold": "0,x"}, "a list such as 0,1"),
        ({"preset": "quick"}, "demo, fast, writeup"),
        ({"members": "frist"}, "Did you mean 'first'"),
        ({"epochs": 0}, "epochs = 0"),
        ({"pretrained": "perhaps"}, "pretrained = 'perhaps'"),
        ({"device": "gpu"}, "device = 'gpu'"),
        ({"data_dir": "nowhere"}, "not a folder"),
        ({"freeze_slice_model": True}, "needs init_from"),
        ({"fractions": "0.5,1,1,1"}, "the first is 1"),
    ],
)
def test_a_wrong_parameter_is_named(parameters, advice):
    with pytest.raises(SettingsError, match=advice):
        PESettings.of(**parameters)


@pytest.mark.parametrize(("fold", "folds"), [(2, (2,)), ("1, 0", (0, 1)), ([3], (3,)), ("ALL", (0, 1, 2, 3, 4))])
def test_ways_to_name_folds(fold, folds):
    assert PESettings.of(fold=fold).requested_folds(5) == folds


def test_papermill_strings_take_the_declared_type():
    settings = PESettings.of(preset="Writeup", pretrained="false", lr="1e-2", label_column=7)
    assert {(member.pretrained, member.lr) for member in settings.ensemble} == {(False, 0.01)}
    assert settings.label_column == "7"


def test_the_preset_follows_the_data(tmp_path):
    assert (PESettings.of().preset, PESettings.of(data_dir=tmp_path).preset) == ("demo", "fast")


def test_identity_leaves_out_how_and_where_a_run_is_called():
    key = PESettings.of().key
    assert (
        PESettings.of(fold="all", members="first", device="cpu", threads=1, out_dir="x", precision="float32").key == key
    )
    assert key not in (PESettings.of(seed=1).key, PESettings.of(epochs=2).key, PESettings.of(n_folds=4).key)


def test_only_the_latest_parameters_cell_counts():
    typo, mended = "# Parameters\nepoch = 3", "# Parameters\nepochs = 3"
    with pytest.raises(SettingsError, match="'epoch'"):
        PESettings.from_notebook({"In": [mended, typo], "epoch": 3})
    assert PESettings.from_notebook({"In": [typo, mended], "epoch": 3, "epochs": 3}).epochs == 3


def test_settings_ini_is_found_upward_and_beaten_by_parameters(tmp_path, monkeypatch):
    text = "[DEFAULT]\nlib_name = other\n[MedAI]\nCache_GB = 7 # small disk\nthreads = 3\ncache_dir = scratch\n"
    (tmp_path / "settings.ini").write_text(text, encoding="utf-8-sig")
    (tmp_path / "nbs").mkdir()
    monkeypatch.chdir(tmp_path / "nbs")
    machine = PESettings.of(threads=1).machine
    assert (machine.cache_gb, machine.threads, machine.cache) == (7, 1, tmp_path / "scratch")
    assert PESettings.of(cache_dir="here").machine.cache == tmp_path / "nbs" / "here"


def test_a_misspelt_setting_is_named(tmp_path):
    (tmp_path / "settings.ini").write_text("[medai]\nthread = 3\n")
    with pytest.raises(SettingsError, match="Did you mean 'threads'"):
        read_machine()


def test_a_list_scales_an_ensemble_down_and_keeps_it_one():
    sizes = MelanomaSettings.of(preset="writeup", arch="efficientnet_b0", image_size="128,160,192,224").ensemble
    assert [(member.arch, member.image_size) for member in sizes] == [
        ("efficientnet_b0", n) for n in (128, 160, 192, 224)
    ]
    grid = AptosSettings.of(preset="writeup", arch="resnet18,efficientnet_b0").ensemble
    assert [member.arch for member in grid] == ["resnet18"] * 4 + ["efficientnet_b0"] * 4 + ["resnet18"]  # the twin
    assert len({member.name for member in grid}) == 9
    with pytest.raises(SettingsError, match="one for each of the preset's 4: 384, 640, 448, 576"):
        MelanomaSettings.of(preset="writeup", image_size="128,160")
