"""Reading the competition's layout, and screening unlabelled images."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medai_nb.data.layouts.siim_covid import CLASS_COLUMNS, read_pseudo_labels, read_test, read_train, read_unlabelled
from medai_nb.demo.chest_xray import Film, expose
from medai_nb.demo.siim_covid import write_radiograph
from medai_nb.errors import DataError, SettingsError
from medai_nb.io import boxes as box_text
from medai_nb.presets.siim_covid import CovidSettings

BOX = "[{'x': 10, 'y': 20, 'width': 30.5, 'height': 40}]"
# image, study, patient, class and boxes. 004 is the unread sibling of 003, and 005 is atypical without a box.
ROWS = [
    ("001", "s1", "anna", 1, "[{'x': -1, 'y': 0, 'width': 51, 'height': 40}]"),
    ("002", "s2", "anna", 0, ""),
    ("003", "s3", "ben", 2, BOX),
    ("004", "s3", "ben", 2, ""),
    ("005", "s4", "cleo", 3, ""),
]


def film(seed, gain=1.0):
    """100 pixels wide and 80 high."""
    return Film(gain * expose(np.random.default_rng(seed), "negative").pixels[:80, :100].copy(), np.empty((0, 4)))


def write_picture(path, seed, size=(100, 80)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((255 * film(seed).pixels).astype(np.uint8)).resize(size).save(path)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "data"
    for seed, (image, study, patient, *_) in enumerate(ROWS):
        write_radiograph(folder / "train" / study / "series" / f"{image}.dcm", film(seed), patient, inverted=seed == 2)
    images = [(f"{image}_image", boxes, study) for image, study, *_, boxes in ROWS]
    pd.DataFrame(images, columns=["id", "boxes", "StudyInstanceUID"]).to_csv(
        folder / "train_image_level.csv", index=False
    )
    studies = {f"{study}_study": np.eye(4, dtype=int)[label] for _, study, _, label, _ in ROWS}
    pd.DataFrame(studies, CLASS_COLUMNS).T.to_csv(folder / "train_study_level.csv", index_label="id")
    return folder


def settings_for(folder, **parameters):
    return CovidSettings.of(data_dir=folder, preset="demo", cache_dir=folder.parent / "cache", **parameters)


def read(folder, **parameters):
    return read_train(folder, settings_for(folder, **parameters))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_competition_s_layout(folder):
    data = read(folder)
    assert data.cases[["id", "label", "group"]].to_numpy().tolist() == [
        ["001", 1, 0],
        ["002", 0, 0],
        ["003", 2, 1],
        ["005", 3, 2],
    ]
    np.testing.assert_allclose(np.concatenate(data.boxes), [[0, 0, 0.5, 0.5], [0.1, 0.25, 0.405, 0.75]])
    assert data.images[[2]].mean() == pytest.approx(255 * film(2).pixels.mean(), abs=1)
    assert not any(b"anna" in file.read_bytes() for file in (folder.parent / "cache").rglob("*.json"))


def test_resized_copies_need_their_original_sizes_and_group_by_study_without_patients(folder):
    expected = np.concatenate(read(folder).boxes)
    shutil.rmtree(folder / "train")
    for seed, (image, *_) in enumerate(ROWS):
        write_picture(folder / "train" / f"{image}.png", seed, (40, 40))
    with pytest.raises(DataError, match="resized copies"):
        read(folder)
    meta = pd.DataFrame(
        {"image_id": [row[0] for row in ROWS], "dim0": 80, "dim1": 100, "who": [row[2] for row in ROWS]}
    )
    meta.to_csv(folder / "meta.csv", index=False)
    np.testing.assert_allclose(np.concatenate(read(folder).boxes), expected)
    assert read(folder).cases["group"].tolist() == [0, 1, 2, 3]
    assert read(folder, group_column="who").cases["group"].tolist() == [0, 0, 1, 2]
    assert read(folder, fold_column="who").cases["split"].tolist() == ["anna", "anna", "ben", "cleo"]
    with pytest.raises(DataError, match="no column 'ward'"):
        read(folder, group_column="ward")
    meta[1:].to_csv(folder / "meta.csv", index=False)
    with pytest.raises(DataError, match="no row for 001"):
        read(folder)


@pytest.mark.parametrize(
    ("table", "old", "new", "message"),
    [
        ("image", BOX, "[dict(x=1, y=2, width=3, height=4)]", "row 4: expected a list of boxes"),
        ("image", "'width': 30.5", "'width': -3", "above 0"),
        ("image", BOX, "[{'x': 0.1, 'y': 0.2, 'width': 0.3, 'height': 0.4}]", "must be in pixels"),
        ("image", "005_image", "006_image", "No such file"),
        ("image", "005_image", "002", "same value"),
        ("image", "s4", "s9", "no row for the study s9"),
        ("study", "s2_study,1,0", "s2_study,1,1", "exactly one"),
    ],
)
def test_a_faulty_table_names_its_fault(folder, table, old, new, message):
    edit(folder / f"train_{table}_level.csv", old, new)
    with pytest.raises(DataError, match=message):
        read(folder)


@given(st.lists(st.tuples(*[st.integers(1, 4000)] * 4), max_size=5))
def test_boxes_survive_both_text_forms(rows):
    boxes = np.array([[x, y, x + width, y + height, 0.25] for x, y, width, height in rows]).reshape(-1, 5) / 4
    assert box_text.parse_boxes(box_text.format_boxes(boxes)).tolist() == boxes[:, :4].tolist()
    assert box_text.parse_opacities(box_text.format_predictions(boxes)).tolist() == boxes.tolist()


def test_the_test_set_is_checked_against_the_sample_submission(folder):
    write_picture(folder / "test" / "s7" / "series" / "007.png", 7)
    (folder / "sample_submission.csv").write_text("id,PredictionString\ns7_study,\n007_image,\n")
    assert read_test(folder, settings_for(folder)).images[["id", "study"]].to_numpy().tolist() == [["007", "s7"]]
    edit(folder / "sample_submission.csv", "s7", "s8")
    with pytest.raises(DataError, match="s8_study"):
        read_test(folder, settings_for(folder))


def test_nothing_that_leads_back_to_a_labelled_patient_is_pseudo_labelled(folder):
    outside = folder.parent / "outside"
    files = {
        "fine": ("t1", "p1", film(10), "PA"),
        "darker_copy": ("t2", "p2", film(0, gain=0.8), "PA"),
        "its_study": ("t2", "", film(11), "PA"),
        "its_patient": ("t3", "p2", film(12), "PA"),
        "copy_of_unread": ("t4", "p4", film(3), "PA"),
        "labelled_patient": ("t5", "Anna", film(13), "PA"),
        "side": ("t1", "p1", film(14), "LL"),
        "listed": ("t6", "p6", film(15), "PA"),
    }
    for name, (study, patient, pixels, view) in files.items():
        write_radiograph(outside / study / "series" / f"{name}.dcm", pixels, patient, view)
    write_picture(outside / "sub-S1" / "ses-E1" / "mod-rx" / "larger_copy.jpg", 1, (200, 160))
    write_picture(outside / "sub-S1" / "ses-E2" / "mod-rx" / "later_visit.png", 16)
    (folder / "skip.txt").write_text("listed.dcm\n")
    settings = settings_for(folder, unlabelled_dirs=outside, exclude=folder / "skip.txt")
    pool = read_unlabelled(folder, read(folder), settings)
    assert pool.cases["id"].tolist() == ["t1/series/fine"]
    assert sorted(pool.dropped["reason"].value_counts()) == [1, 1, 3, 4]

    ready = folder / "ready.csv"
    ready.write_text("id,label\nfine_image,opacity 1 10 20 50 40\ndarker_copy_image,none 1 0 0 1 1\n")
    assert {row: boxes.tolist() for row, boxes in read_pseudo_labels(ready, pool).items()} == {
        0: [[0.1, 0.25, 0.5, 0.5]]
    }
    edit(ready, "fine", "001")
    with pytest.raises(DataError, match="named 001"):
        read_pseudo_labels(ready, pool)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"detector": "yolov5xx"}, "Did you mean 'yolov5x"),
        ({"image_weights": "study=2"}, "not one of its members"),
        ({"image_weights": "2,1"}, "yolo=2"),
        ({"image_weights": "yolo=0,vfnet=0"}, "weight 0"),
        ({"pseudo_thresholds": "0.6"}, "two numbers"),
        ({"unlabelled_dirs": "nowhere"}, "not a folder"),
    ],
)
def test_a_wrong_parameter_stops_the_run(parameters, message):
    with pytest.raises(SettingsError, match=message):
        CovidSettings.of(**parameters)


def test_the_real_sample(samples, tmp_path):
    data = read_train(samples / "cxr", CovidSettings.of(data_dir=samples / "cxr", preset="demo", cache_dir=tmp_path))
    assert (sum(map(len, data.boxes)), data.cases["study"].nunique(), data.cases["group"].nunique()) == (
        1564,
        1166,
        635,
    )
