import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from medai_nb import aptos, read_image
from medai_nb.data.duplicates import signature, similar_pairs
from medai_nb.data.layouts.pooled import read_photos
from medai_nb.demo.fundus import paint_fundus
from medai_nb.errors import DataError
from medai_nb.presets.aptos import AptosSettings
from medai_nb.runs.run import Run


@pytest.fixture
def photo():
    rng = np.random.default_rng(0)

    def save(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(paint_fundus(2, rng)).save(path)

    return save


@pytest.fixture
def folder(tmp_path, photo, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = ["007", "7", "12e3", "a", "b", "c"]
    for name in ids:
        photo(tmp_path / "data" / "train_images" / f"{name}.png")
    pd.DataFrame({"id_code": ids, "diagnosis": [0, 1, 2, 3, 4, 0]}).to_csv("data/train.csv", index=False)
    return tmp_path / "data"


def read(folder, **parameters):
    return read_photos(folder, AptosSettings.of(**parameters), aptos.crop_and_pad)


def test_a_table_as_people_save_it_is_the_same_data(folder):
    clean = read(folder)
    assert dict(zip(clean.cases["id"], clean.labels, strict=True)) == {
        "007": 0,
        "7": 1,
        "12e3": 2,
        "a": 3,
        "b": 4,
        "c": 0,
    }
    (folder / "train.csv").write_text(
        "Grades\n\n ID_Code ;DIAGNOSIS\nc;0\n007;0,0\n\n7;1\n12e3;2,0\na.png;3\nb;4\n", "utf-16"
    )
    assert read(folder).key == clean.key


@pytest.mark.parametrize(
    ("grade", "message"),
    [("5", r"row 6 \(b\) has '5'"), ("1.5", "Choose from: 0, 1, 2, 3, 4"), ("", "row 6"), ("x", "row 6")],
)
def test_an_impossible_grade_is_named(folder, grade, message):
    table = folder / "train.csv"
    table.write_text(table.read_text().replace("b,4", f"b,{grade}"))
    with pytest.raises(DataError, match=message):
        read(folder)


def test_a_black_photo_is_left_out_and_unreadable_ones_are_all_named(folder):
    photos = folder / "train_images"
    Image.new("RGB", (50, 40), (3, 3, 3)).save(photos / "007.png")
    data = read(folder)
    assert (len(data), data.warnings) == (5, ["Left out as all black: 1 (007.png)."])
    (photos / "a.png").write_bytes((photos / "a.png").read_bytes()[:2000])
    (photos / "b.png").write_text("not a picture")
    with pytest.raises(DataError, match=r"2 faults.*a\.png.*b\.png"):
        read(folder)
    (photos / "c.png").unlink()
    with pytest.raises(DataError, match=r"row 7 \(c\)"):
        read(folder)


def test_outside_sets_are_pooled_by_their_own_columns(folder, photo):
    eyepacs, idrid, messidor = (folder.parent / name for name in ("eyepacs", "idrid", "messidor"))
    for name in ("10_left", "10_right", "11_left"):
        photo(eyepacs / "train" / f"{name}.jpeg")
    with Image.open(folder / "train_images" / "a.png") as image:
        image.resize((image.width * 2, image.height * 2)).save(eyepacs / "train" / "11_right.jpeg")
    (eyepacs / "trainLabels.csv").write_text("image,level\n10_left,0\n10_right,2\n11_left,1\n11_right,1\n")
    (idrid / "2. Groundtruths").mkdir(parents=True)
    for split, grade in (("a. Training", 3), ("b. Testing", 4)):
        photo(idrid / "1. Original Images" / f"{split} Set" / "IDRiD_001.jpg")
        text = f"Image name,Retinopathy grade,Risk of macular edema ,,\nIDRiD_001,{grade},0,,\n"
        (idrid / "2. Groundtruths" / f"{split} Labels.csv").write_text(text)
    for name in "xy":
        photo(messidor / "IMAGES" / f"{name}.png")
    header = "image_id,adjudicated_dr_grade,adjudicated_dme,adjudicated_gradable"
    (messidor / "messidor_data.csv").write_text(f"{header}\nx.png,1,0,1\ny.png,2,0,1\nz.png,,,0\n")
    (messidor / "messidor-2.csv").write_text("left;right\nx.png;y.png\n")

    settings = AptosSettings.of(outside_dirs=f"{eyepacs},{idrid},{messidor}", n_folds=2)
    data = read_photos(folder, settings, aptos.crop_and_pad)
    cases = data.cases.assign(fold=Run(aptos.Retinopathy(), settings, data).fold_of).set_index("id")
    outside = cases[~cases["scored"]]
    assert outside["label"].tolist() == [2, 1, 1, 3, 4, 1, 2]  # without the healthy eye and the ungradable one
    assert data.copies[["id", "label", "label_copy", "exact"]].to_numpy().tolist() == [["a", "3", "1", False]]
    assert outside["fold"].tolist() == [-1, *[cases["fold"]["a"]] * 2, -1, -1, -1, -1]  # the copy, and its other eye
    assert outside["group"].iloc[-1] == outside["group"].iloc[-2]


def test_ids_may_be_paths_and_a_note_is_no_table(folder):
    pd.DataFrame({"file": ["train_images\\a.png", "train_images/b"], "grade": [0, 1]}).to_csv(folder / "train.csv")
    (folder / "train_images" / "ATTRIBUTION.txt").touch()
    assert [path.name for path in read(folder).cases["path"]] == ["a.png", "b.png"]


def test_an_exact_copy_is_dropped(folder):
    shutil.copy(folder / "train_images" / "007.png", folder / "train_images" / "c.png")
    assert list(read(folder).cases["id"]) == ["007", "12e3", "7", "a", "b"]


def test_real_photos_match_their_recompressed_copies_and_nothing_else(samples):
    photos = [read_image(file) for file in sorted((samples / "retina" / "test_images").glob("*.jpg"))]
    copies = [cv2.imdecode(cv2.imencode(".jpg", cv2.resize(photo, None, fx=1.5, fy=1.5))[1], 1) for photo in photos]
    first, second = (
        np.stack([signature(aptos.crop_and_pad(image, 336)) for image in images]) for images in (photos, copies)
    )
    assert similar_pairs(first, second).tolist() == [[number, number] for number in range(len(photos))]
