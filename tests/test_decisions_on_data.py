"""The reader decides from evidence, or stops with lines to paste: labels, the positive class, groups and splits."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from commands import medai
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medai_nb import aptos
from medai_nb.data.class_names import positive_of
from medai_nb.data.layouts.pooled import read_photos
from medai_nb.data.metadata import as_table, read_field
from medai_nb.errors import DataError
from medai_nb.presets.aptos import AptosSettings


def labelled(folder, header, cells, count=24):
    """labels.csv, whose rows take the `cells` in turn."""
    rows = [[f"x{n}.png", *np.atleast_1d(cells[n % len(cells)])] for n in range(count)]
    folder.table("labels.csv", f"file,{header}", rows, "images/{0}")


@pytest.mark.parametrize(
    ("ill", "well"),
    [
        *[("Parasitized", "Uninfected"), ("tumor", "notumor"), ("CT_COVID", "CT_NonCOVID"), ("glioma", "no_tumor")],
        *[("nodule", "non-nodule"), ("DR", "No_DR"), ("abnormal", "normal"), ("not normal", "normal"), ("+", "-")],
        *[("with_cataract", "without_cataract"), ("1_cataract", "0_normal"), ("cancer", "cancer-free"), ("yes", "no")],
        *[("fractured", "not fractured"), ("colon_aca", "colon_benign"), ("Monkeypox", "Non Monkeypox")],
    ],
)
def test_the_ill_class_is_positive_in_either_order(ill, well):
    assert positive_of([ill, well]) == positive_of([well, ill]) == ill


@pytest.mark.parametrize(
    "classes", ["cat dog", "1 2", "CNV DME", "nodule mass", "nose ear", "normalised raw", "benign normal", "note other"]
)
def test_no_class_is_positive_where_the_names_do_not_say(classes):
    assert positive_of(classes.split()) == ""


def test_a_column_that_asks_for_health_has_its_no_as_positive():
    assert positive_of(["0", "1"], "is_healthy") == "0"


@pytest.mark.parametrize("both", ["a|b", "a; b", "a, b", "a b", "a+b", "a and b", "['a', 'b']", '["a","b"]', "{a, b}"])
def test_a_list_of_findings_in_any_spelling(folder, both):
    labelled(folder, "findings", ["a", "b", both, "none"])
    data = folder.read()
    assert (data.task, data.classes, data.counts().to_numpy().tolist()) == ("multilabel", ["a", "b"], [[12, 12]])


@pytest.mark.parametrize(
    ("heading", "cells", "choices"),
    [
        ("label", ["0", "1", ""], [{"label_map": "blank=unknown"}, {"label_map": "blank=0"}]),
        ("label", ["0", "1", "-1"], [{"label_map": "-1=unknown"}, {"label_map": "-1=-1"}]),
        ("label", ["ill", "well", "Unsure"], [{"label_map": "Unsure=unknown"}, {"label_map": "Unsure=Unsure"}]),
        ("grade", ["0", "1", "2", "99"], [{"label_map": "99=unknown"}, {"label_map": "99=99"}]),
        ("label", ["0", "1", "2"], [{"task": "classes"}, {"task": "ordinal"}]),
        ("grade", ["B", "A", "C"], [{"task": "classes"}, {"grades": "A,B,C"}]),
        ("label", ["a,b", "b,c", "a,c"], [{"task": "classes"}, {"task": "multilabel"}]),
        ("label", ["a", "b"] * 11 + ["a", "a; ask again"], [{"task": "classes"}, {"task": "multilabel"}]),
    ],
)
def test_a_cell_with_two_readings_stops_the_run_and_the_first_line_goes_on(folder, heading, cells, choices):
    labelled(folder, heading, cells)
    assert folder.choices() == choices
    left_out = 24 // len(cells) if "label_map" in choices[0] else 0
    assert len(folder.read(**choices[0])) == 24 - left_out


def test_a_measurement_is_no_class(folder):
    labelled(folder, "label", [f"{n / 7:.2f}" for n in range(24)])
    with pytest.raises(DataError, match="That is a measurement"):
        folder.read()


def test_label_map_joins_classes(folder):
    labelled(folder, "label", ["bcc", "MEL", "nevus"])
    data = folder.read(label_map="bcc=malignant,mel=malignant")
    assert (data.counts().loc["scored"].to_dict(), data.positive) == ({"malignant": 16, "nevus": 8}, "malignant")


def test_beside_a_code_for_uncertain_a_blank_means_not_found(folder):
    labelled(folder, "edema,mass", [("1.0", ""), ("-1.0", "0.0"), ("0.0", "1.0"), ("-1.0", "-1.0")], 4)
    np.testing.assert_array_equal(folder.read().truth, [[1, 0], [np.nan, 0], [0, 1], [np.nan, np.nan]])
    np.testing.assert_array_equal(folder.read(label_map="-1=1").truth, [[1, 0], [1, 0], [0, 1], [1, 1]])
    assert np.isnan(folder.read(label_map="blank=unknown").truth[0, 1])


def test_a_side_column_does_not_beat_class_folders(folder):
    rows = [[f"{name}{n}.png", name, n % 2] for name in ("cyst", "stone") for n in range(10)]
    folder.images(f"{name}/{file}" for file, name, _ in rows)
    folder.table("patients.csv", "file,smoker", ([file, smoker] for file, _, smoker in rows))
    assert folder.choices() == [{"label_column": "folder 1"}, {"label_column": "smoker"}]
    assert folder.read(label_column="folder 1").classes == ["cyst", "stone"]


@pytest.mark.parametrize("name", ["patient_{:02}", "{:07}", "CT2019{:04}", "1.2.840.{}"])
def test_folders_of_patients_are_no_classes(folder, name):
    folder.images(f"{name.format(n)}/{shot}.png" for n in range(6) for shot in range(5))
    assert folder.choices() == [{"label_column": "folder 1"}]


def test_two_readers_are_not_two_findings(folder):
    labelled(folder, "reader1,reader2", [(0, 0), (0, 1), (1, 1)])
    assert folder.choices() == [{"label_column": "reader1"}, {"label_column": "reader2"}]


def test_folders_of_classes_within_classes_are_a_question(folder):
    kinds = ["colon/aca", "colon/clear", "lung/adeno", "lung/squamous", "lung/plain"]
    folder.images(f"{kind}/{n}.png" for kind in kinds for n in range(6))
    assert folder.choices() == [{"label_column": "folder 1"}, {"label_column": "folder 2"}]


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("{n}_{view}", 12),
        ("{view}_{n}", 12),
        ("IM-{n:04}-{shot:04}", 12),
        ("{view}-TCGA-AA-{n}-01Z", 12),
        ("{label}_{shot}{n}", 24),
    ],
)
def test_a_patient_is_found_in_the_file_s_name(folder, name, groups):
    for n, shot in product(range(300, 312), (1, 2)):
        label = ("ill", "well")[n % 2]
        folder.image(f"{label}/{name.format(n=n, shot=shot, view=('', 'front', 'back')[shot], label=label)}.png")
    assert folder.read().cases["group"].nunique() == groups


def test_a_table_without_rows_is_named(folder):
    folder.table("labels.csv", "file,patient_id,label", [])
    folder.image("a.png")
    with pytest.raises(DataError, match="lists no labelled images"):
        folder.read()


def test_a_table_that_was_not_used_is_named(folder):
    folder.images(f"{name}/{name}{n}.png" for name in "ab" for n in range(3))
    folder.table("readings.csv", "accession,verdict", [["A17", "ill"], ["A18", "well"]])
    assert "readings.csv" in " ".join(folder.read().warnings)


@pytest.mark.parametrize("heading", ["MRN", "Patient ID", "subject", "case_id", "NHS number", "Fallnummer"])
def test_a_column_of_patients_groups_under_any_heading(folder, heading):
    labelled(folder, f"label,{heading}", [("xz"[n % 2], f"K{7001 + n // 3}") for n in range(24)])
    cases = folder.read().cases
    assert (
        cases.groupby("group")["id"].agg(lambda ids: {int(name[1:]) // 3 for name in ids}).map(len).tolist() == [1] * 8
    )


def test_check_and_training_make_the_same_groups(folder):
    rows = [[f"e{n}", n % 5, f"P{n // 4}", n // 2] for n in range(40)]
    folder.table("train.csv", "id_code,diagnosis,patient_id,study_id", rows, "train_images/{0}.png")
    trained = read_photos(folder.path, AptosSettings.of(preset="demo"), aptos.crop_and_pad)
    assert trained.cases["group"].nunique() == json.loads(medai("check", folder.path, "--json"))["groups"] == 10


def test_studies_alone_do_not_quiet_the_warning_about_patients(folder):
    labelled(folder, "label,study_id", [("xz"[n % 2], f"S{n // 2}") for n in range(24)])
    found = json.loads(medai("check", folder.path, "--json"))
    assert found["groups"] == 12
    assert "No patient ids" in " ".join(found["warnings"])


def test_near_copies_are_grouped_and_only_identical_ones_dropped(folder):
    folder.images(f"{name}/{name}{n}.png" for name in ("ill", "well") for n in range(3))
    with_lesion = np.array(folder.image("well/before.png", "well/again.bmp"))
    with_lesion[30:33, 30:33] = 255
    Image.fromarray(with_lesion).save(folder.path / "ill" / "after.png")
    groups = folder.read().cases.set_index("id")["group"]
    assert (len(groups), groups.nunique()) == (8, 7)
    assert groups["ill/after"] == groups["well/again"]


def split_as(folder, how):
    """Twelve training images, six for validation and six for the test."""
    rows = [[f"x{n}.png", "ab"[n % 2], ("train", "train", "valid", "test")[n // 6]] for n in range(24)]
    if how == "column":
        folder.table("labels.csv", "file,label,subset", rows, "{0}")
    elif how == "class folders":
        folder.images(f"{split.title()}/{label}/{file}" for file, label, split in rows)
    for split in ("train", "valid", "test") if how.startswith("tables") else ():
        own = [
            [f"{n}.png" if "folders" in how else row[0], row[1]]
            for n, row in enumerate(one for one in rows if one[2] == split)
        ]
        name, images = (f"{split}/_classes.csv", f"{split}/{{0}}") if "folders" in how else (f"{split}.csv", "all/{0}")
        folder.table(name, "filename,label", own, images)


@pytest.mark.parametrize("how", ["column", "class folders", "tables", "tables in folders"])
def test_the_user_s_split_is_honoured_unless_it_is_turned_off(folder, how):
    split_as(folder, how)
    data = folder.read()
    assert (data.cases["split"].value_counts().to_dict(), len(data.test)) == ({"train": 12, "val": 6}, 6)
    assert set(data.paths).isdisjoint(data.test.paths)
    assert data.cases["id"].is_unique
    pooled = folder.read(fold_column="none")
    assert (len(pooled), pooled.test, "split" in pooled.cases) == (24, None, False)


def test_a_patient_on_both_sides_of_the_split_stops_the_run(folder):
    cells = [("ab"[n % 2], f"P{n % 22}", "test" if n >= 18 else "train") for n in range(24)]
    labelled(folder, "label,patient,split", cells)
    assert folder.choices() == [{"overlap": "leave_out"}, {"fold_column": "none"}]
    data = folder.read(overlap="leave_out")
    assert (len(data), len(data.test), {"x0", "x1"} & set(data.cases["id"])) == (16, 6, set())


def test_a_copy_of_a_test_image_never_trains(folder):
    split_as(folder, "class folders")
    folder.image("Test/a/held.png").resize((90, 90)).save(folder.path / "Train" / "a" / "copy.png")
    data = folder.read()
    assert (len(data), len(data.test)) == (18, 7)
    assert "a/copy" in " ".join(data.warnings)


@pytest.mark.parametrize(
    ("cell", "years"),
    [
        ("058Y", 58),
        ("018M", 1.5),
        ("90+", 90),
        (">89", 89),
        ("40-49", 44.5),
        ("61,5", 61.5),
        ("7 years", 7),
        ("?", np.nan),
    ],
)
def test_ages_are_read_as_their_sources_write_them(cell, years):
    np.testing.assert_equal(read_field(as_table(pd.DataFrame({"Age": ["30", "31", cell]})), "Age")[2], years)


@given(st.lists(st.floats(0, 120).map(lambda age: round(age, 1)), min_size=1, max_size=8))
def test_any_plain_age_is_itself(ages):
    np.testing.assert_allclose(read_field(as_table(pd.DataFrame({"age": ages})), "age"), ages)


def test_check_prints_json_on_stdout_also_when_it_fails(folder, capsys):
    from medai_nb.cli.main import main

    labelled(folder, "label,age,sex", [("ill", 50, "F"), ("well", 60, "M"), ("well", 70, "F")])
    found = json.loads(medai("check", folder.path, "--json"))
    expected = {"images": 24, "groups": 24, "task": "classes", "classes": ["ill", "well"], "positive": "ill"}
    expected |= {"test_images": 0, "faults": [], "metadata": {"age": "number", "sex": "category"}}
    assert {name: found[name] for name in expected} == expected
    labelled(folder, "label", ["0", "1", "2"])
    assert main(["check", str(folder.path), "--json"]) == 1
    failed = json.loads(capsys.readouterr().out)
    assert failed.keys() == found.keys()
    assert "-p task ordinal" in failed["faults"][0]
