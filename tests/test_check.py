"""`medai check` on data with planted faults."""

import shutil

import numpy as np
import pytest
from commands import medai
from dicom_files import write_slice

from medai_nb.demo import rsna_pe, save_image, siim_covid


@pytest.fixture(autouse=True)
def _empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(folder, count=40):
    rng = np.random.default_rng(0)
    for number in range(count):
        save_image(folder / "train" / f"i{number}.png", rng.integers(256, size=(40, 50, 3), dtype=np.uint8))
    rows = [f"i{number},{'xy'[number % 2]},SECRET{number // 2}" for number in range(count)]
    (folder / "train.csv").write_text("\n".join(["image,label,patient", *rows]))
    return rng


def test_sound_data_pass_and_leave_nothing_behind(tmp_path):
    photos(tmp_path / "data")
    said = medai("check", "data", "--strict")
    assert "x 20, y 20" in said
    assert "shortcut AUC" in said
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_one_pass_names_every_kind_of_fault(tmp_path):
    rng, train = photos(tmp_path / "data"), tmp_path / "data" / "train"
    (train / "i0.png").unlink()
    (train / "i1.png").write_bytes(b"")
    (train / "i2.png").write_bytes(b"")
    shutil.copy(train / "i4.png", train / "i5.png")
    for name in ("train/stray", "train/blank", "train/lone", "test/new"):
        save_image(tmp_path / "data" / f"{name}.png", rng.integers(256, size=(40, 50, 3), dtype=np.uint8))
    shutil.copy(train / "i9.png", tmp_path / "data" / "test" / "old.png")
    with (tmp_path / "data" / "train.csv").open("a") as file:
        file.write("\nblank,,A\nlone,z,B")
    (tmp_path / "data" / "test.csv").write_text("image,patient\nnew,SECRET7\nold,C\n")
    said = medai("check", "data", fails=True)
    expected = [
        *("row 2 (i0)", "i1.png is empty", "i2.png is empty", "no label for row 42 (blank)", "stray.png"),
        *("i4 is x but i5 is y", "have z (1)", "copies of training ones: 1 (old)", "training set too: 1 (new)"),
    ]
    assert [text for text in expected if text not in said] == []
    assert "SECRET" not in said


def test_a_shortcut_is_a_warning(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(40):
        pixels = rng.integers(256, size=(40 + 20 * (number % 2), 50, 3), dtype=np.uint8)
        save_image(tmp_path / "data" / "ab"[number % 2] / f"{number}.png", pixels)
    assert "Warning: File size, image size and border alone give a shortcut AUC of 1.000" in medai("check", "data")
    medai("check", "data", "--strict", fails=True)


def test_series_without_labels_are_checked_for_gaps_and_mixing(tmp_path):
    for folder in ("gap", "mixed"):
        (tmp_path / "ct" / folder).mkdir(parents=True)
    for z in (0, 1, 2, 3, 7, 8):
        write_slice(tmp_path / "ct" / "gap" / f"{z}.dcm", z, SeriesInstanceUID="1.1")
        write_slice(tmp_path / "ct" / "mixed" / f"{z}", z, SeriesInstanceUID=f"1.{2 + (z > 2)}")
    said = medai("check", "ct")
    assert "3 series with 12 slices" in said
    assert "mix several series: ct/mixed (2)" in said
    assert "Warning: gap: " in said


def test_every_faulty_exam_is_named_and_the_rest_are_described(tmp_path):
    rsna_pe.write_demo(tmp_path / "data", n_train=12, n_test=1)
    first, second, third = (next(exam.glob("*/*.dcm")) for exam in sorted((tmp_path / "data" / "train").iterdir())[:3])
    first.unlink()
    second.write_bytes(b"not DICOM")
    third.write_bytes(third.read_bytes()[:-500])
    said = medai("check", "data", fails=True)
    assert all(file.name in said for file in (first, second, third))
    assert "Exams per label" in said


def test_a_missing_radiograph_does_not_hide_a_damaged_one(tmp_path):
    siim_covid.write_demo(tmp_path / "data", n_train=20, n_test=2, n_external=5)
    first, second = sorted((tmp_path / "data").glob("train/*/*/*.dcm"))[:2]
    first.unlink()
    second.write_bytes(second.read_bytes()[:-500])
    said = medai("check", "data", fails=True)
    assert all(text in said for text in (first.stem, second.name, "boxes"))


def test_a_shortcut_to_one_label_of_many_is_a_warning(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(400):
        pixels = rng.integers(256, size=(60 if number % 20 == 7 else 40, 50, 3), dtype=np.uint8)
        save_image(tmp_path / "data" / f"c{number % 20}" / f"{number}.png", pixels)
    assert "For the label c7, it is 1.000" in medai("check", "data")


def test_a_black_ct_slice_is_no_fault(tmp_path):
    (tmp_path / "ct").mkdir()
    save_image(tmp_path / "ct" / "top.png", np.zeros((32, 32, 3), np.uint8))
    (tmp_path / "ct" / "slices.csv").write_text("exam_id,slice_index,file,bleed,swelling\n1,0,top.png,0,1\n")
    said = medai("check", "ct", fails=True)
    assert "label_column" in said
    assert "1 fault(s)" in said
