import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydicom import dcmread

from medai_nb.data.layouts import rsna_pe as layout
from medai_nb.data.layouts.ct import read_exams
from medai_nb.demo import save_image
from medai_nb.demo.rsna_pe import ct_dataset, write_demo
from medai_nb.errors import DataError
from medai_nb.io.scans import KeptPixels, find_scans
from medai_nb.io.tables import read_table
from medai_nb.presets.rsna_pe import PESettings
from medai_nb.rsna_pe import EXAM_LABELS, obeys_rules


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_demo(folder, n_train=6, n_test=1)
    return folder


@pytest.fixture
def read(tmp_path):
    return lambda folder, **own: read_exams(folder, PESettings.of(cache_dir=tmp_path / ".cache", **own), EXAM_LABELS)


@pytest.fixture
def own(tmp_path):
    """Three exams of pictures whose grey value is ten times their order, in a shuffled table."""
    rows = []
    for number, exam in enumerate(["007", "7", "12e3"]):
        (tmp_path / exam).mkdir()
        for order in (10, 2, 1):
            Image.new("L", (40, 32 + number), 10 * order).save(tmp_path / exam / f"s{order}.png")
            rows.append({"exam": exam, "order": order, "file": f"{exam}/s{order}.png", "bleed": int(order == 2)})
    pd.DataFrame(rows).to_csv(tmp_path / "slices.csv", index=False)
    return tmp_path


def test_the_demo_is_in_the_competition_s_layout_and_obeys_its_rules(phantoms, read):
    data = read(phantoms)
    assert data.competition
    assert (data.cases["stop"] - data.cases["start"]).max() > 128
    headers = [dcmread(path, stop_before_pixels=True) for path in data.slices["path"]]
    assert {header.file_meta.TransferSyntaxUID.is_compressed for header in headers} == {True, False}
    heights = pd.Series([float(header.ImagePositionPatient[2]) for header in headers])
    assert (heights.groupby(data.slices["exam"]).diff().dropna() > 0).all()
    table = pd.read_csv(phantoms / "train.csv", dtype={"SOPInstanceUID": str}).set_index("SOPInstanceUID")
    assert table["pe_present_on_image"][data.slices["id"]].tolist() == data.slices["label"].tolist()
    assert all(map(obeys_rules, data.labels.to_numpy(), data.positive_share > 0))


def test_a_missing_slice_is_named(phantoms, read, tmp_path):
    folder = shutil.copytree(phantoms, tmp_path / "copy")
    lost = next((folder / "train").rglob("*.dcm"))
    lost.unlink()
    with pytest.raises(DataError, match=lost.name):
        read(folder)


def test_models_see_the_same_patient_whichever_way_it_was_stored(tmp_path):
    volume = np.random.default_rng(0).integers(-1000, 1000, (3, 20, 32))
    for name, stored_otherwise in (("plain", False), ("turned", True)):
        (tmp_path / name).mkdir()
        for place, hu in enumerate(volume):
            dataset = ct_dataset(hu, place, compressed=stored_otherwise, upside_down=stored_otherwise)
            dataset.SOPInstanceUID = f"1.2.{place}"
            dataset.save_as(tmp_path / name / f"{9 - place}.dcm", enforce_file_format=True)
    scans = find_scans(tmp_path)
    assert [scan.id for scan in scans] == ["plain", "turned"]
    for scan in scans:
        np.testing.assert_array_equal(scan.pixels(32)[:, 0, 6:26], volume)


def test_submission_ids_are_those_of_the_real_sample(samples, tmp_path):
    formats = samples / "formats" / "rsna_pe"
    shutil.copy(formats / "sample_submission_3_studies.csv", tmp_path / "sample_submission.csv")
    rows = layout._slice_rows(tmp_path, read_table(formats / "test_3_studies.csv"))
    predictions = rows.assign(**{f"p_{name}": 0.25 for name in (*EXAM_LABELS, layout.SLICE_LABEL)})
    expected = pd.read_csv(tmp_path / "sample_submission.csv", dtype=str)["id"].tolist()
    ids = layout.submission_ids(tmp_path, rows, EXAM_LABELS)
    assert layout.submission_table(predictions, EXAM_LABELS, ids)["id"].tolist() == expected
    assert sorted(layout.submission_table(predictions, EXAM_LABELS)["id"]) == sorted(expected)
    assert layout.is_competition(read_table(formats / "train_one_row_per_study.csv"))


def test_an_own_table_is_understood_without_parameters(own, read):
    data = read(own)
    assert (list(data.cases["id"]), data.slice_label, data.competition) == (["007", "12e3", "7"], "bleed", False)
    assert data.slices["label"].tolist() == [0, 1, 0] * 3
    assert np.diff(data.scan(0).pixels(32)[:, 0, 16, 16]).min() > 0


def test_a_table_as_a_spreadsheet_saves_it_is_the_same_data(own, read):
    clean, table = read(own).key, pd.read_csv(own / "slices.csv", dtype=str)
    table = table.assign(bleed=table["bleed"].map({"0": "No", "1": "YES"}), order=table["order"] + ",0")[::-1]
    text = table.rename(columns={"exam": " Exam ", "file": "FILE"}).to_csv(sep=";", index=False)
    (own / "slices.csv").write_text("Head scans\n\n" + text + ";;;\n", encoding="utf-8-sig")
    assert read(own).key == clean


def test_an_exam_table_brings_labels_and_patients(own, read):
    (own / "exams.csv").write_text("exam,patient,age,died\n7,Ann,50,1\n12e3,Bob,61,\n007,ann,50,0\n")
    data = read(own)
    np.testing.assert_array_equal(data.labels, [[0], [np.nan], [1]])
    assert data.cases["group"].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("change", "parameters", "message"),
    [
        (lambda table: table.assign(oedema=table["bleed"]), {}, "Set label_column to one of: bleed, oedema"),
        (lambda table: table.assign(order="1"), {}, "have the same order"),
        (lambda table: table.assign(file="7/s1.png"), {}, "listed more than once"),
        (lambda table: table.assign(bleed="0"), {"label_column": "bleed"}, "same on every slice"),
        (lambda table: table.rename(columns={"exam": "visit"}), {}, "id_column"),
        (lambda table: table, {"group_column": "person"}, "group_column"),
    ],
)
def test_what_is_not_plain_is_named(own, read, change, parameters, message):
    change(pd.read_csv(own / "slices.csv", dtype=str)).to_csv(own / "slices.csv", index=False)
    with pytest.raises(DataError, match=message):
        read(own, **parameters)


def test_kept_pixels_stay_within_their_room(tmp_path):
    for name in "abc":
        save_image(tmp_path / name / "0.png", np.full((8, 8), ord(name), np.uint8))
    first, second, third = find_scans(tmp_path)
    pixels = KeptPixels(room=2 * 8 * 8)  # one exam of one int16 slice
    expected = [pixels(scan, 8) for scan in (first, second, third)]
    for file in tmp_path.rglob("*.png"):
        file.unlink()
    np.testing.assert_array_equal([pixels(first, 8), pixels(third, 8)], expected[::2])
    with pytest.raises(DataError):
        pixels(second, 8)
