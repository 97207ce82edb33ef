"""Anyone's labelled images: which columns are chosen, what kind of task they are, and the decisions for each."""

import numpy as np
import pandas as pd
import pytest
import torch
from dicom_files import write_dicom
from networks import take_step
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, roc_auc_score

from medai_nb import your_data
from medai_nb.data.layouts.images import read_images
from medai_nb.data.metadata import as_table, learnt_metadata
from medai_nb.demo import save_image
from medai_nb.errors import DataError, DataWarning
from medai_nb.evaluation.out_of_fold import OutOfFold
from medai_nb.presets.your_data import PRESETS, OwnSettings


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads a folder with these tables, and by default the images a.png to f.png."""
    monkeypatch.chdir(tmp_path)
    rng, folder = np.random.default_rng(0), tmp_path / "data"

    def make(labels=None, images=tuple(f"pictures/{name}.png" for name in "abcdef"), tables=(), **parameters):
        for image in images:
            save_image(folder / image, rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
        for name, text in {"labels.csv": labels, **dict(tables)}.items():
            if text:
                (folder / name).write_text(text)
        return read_images(folder, OwnSettings.of(**parameters), your_data.fit_into_square)

    return make


def column(heading, cells):
    return f"file,{heading}\n" + "".join(f"{name},{cell}\n" for name, cell in zip("abcdef", cells.split(), strict=True))


@pytest.mark.parametrize(
    ("heading", "cells", "parameters", "task", "classes", "truth"),
    [
        ("label", "Ill ill well well WELL ill", {}, "classes", "Ill WELL", [0, 0, 1, 1, 1, 0]),
        ("class", "1 2 10 1 2 10", {"task": "classes"}, "classes", "1 2 10", [0, 1, 2, 0, 1, 2]),
        ("Grade", "0 2.0 3 0 2 3", {}, "ordinal", "0 1 2 3", [0, 2, 3, 0, 2, 3]),
        ("label", "severe Mild none none mild severe", {}, "ordinal", "none Mild severe", [2, 1, 0, 0, 1, 2]),
        ("x", "hi lo mid lo lo hi", {"grades": "lo,mid,hi"}, "ordinal", "lo mid hi", [2, 0, 1, 0, 0, 2]),
        ("grade", "0 1 2 0 1 2", {"task": "classes"}, "classes", "0 1 2", [0, 1, 2, 0, 1, 2]),
        ("cat,dog", "1,0 0,1 0,1 1,0 1,0 0,1", {}, "classes", "cat dog", [0, 1, 1, 0, 0, 1]),
        ("cat,dog", "1,1 0,0 0, 1,0 1,0 0,1", {}, "multilabel", "cat dog", [1, 1, 0, 0, 0, np.nan, 1, 0, 1, 0, 0, 1]),
        ("findings", "b|a none A b No_Finding b", {}, "multilabel", "A b", [1, 1, 0, 0, 1, 0, 0, 1, 0, 0, 0, 1]),
    ],
)
def test_the_task_follows_from_the_labels(read, heading, cells, parameters, task, classes, truth):
    data = read(column(heading, cells), **parameters)
    assert (data.task, data.classes) == (task, classes.split())
    np.testing.assert_array_equal(data.truth.ravel(), truth)


@pytest.mark.parametrize(
    ("cells", "positive"),
    [
        ("0 1 1 1 1 0", "1"),
        ("normal cyst cyst cyst cyst normal", "cyst"),
        ("cat dog cat cat cat dog", ""),
        ("nevus melanoma melanoma melanoma melanoma nevus", "melanoma"),
    ],
)
def test_the_positive_class_is_the_one_that_is_not_normal(read, cells, positive):
    assert read(column("label", cells)).positive == positive


@pytest.mark.parametrize(
    ("labels", "parameters", "message"),
    [
        (column("a,b", "p,q p,r s,q s,r p,q s,q"), {}, "not plain which of these is the label"),
        (column("label", "x y x y x y"), {"label_column": "lable"}, "Did you mean 'label'"),
        (column("label", "x y x y x y"), {"task": "ordinal"}, "List them from the lowest up"),
        (column("label", "x y x y x z"), {"grades": "x,y"}, r"row 7 \(f\) has 'z'"),
        (column("label,age", "x,1 y,2 x,3 y,45kg x,5 y,6"), {}, r"labels.csv, column 'age', row 5.*'45kg'"),
        (column("label,age", "x,1 ,2 x,3 y,4 x,5 y,6"), {}, r"no label for row 3 \(b\)"),
        (column("label,Name", "x,A y,B " * 3), {"metadata_columns": "name"}, "identifies a patient"),
        (column("label", "x y x y x y"), {"metadata_columns": "label"}, "is the label"),
        (column("label", "x y x y x y") + "../secret,x\n", {}, "stay inside"),
    ],
)
def test_what_is_not_plain_is_named(read, labels, parameters, message):
    with pytest.raises(DataError, match=message):
        read(labels, **parameters)


def test_ids_that_look_like_one_number_stay_apart(read):
    data = read("id,label\n0001,x\n1,y\n12e3,x\n", images=["0001.png", "1.png", "12e3.png"])
    assert dict(zip(data.cases["id"], data.names, strict=True)) == {"0001": "x", "1": "y", "12e3": "x"}


def test_the_image_column_is_found_by_its_content(read):
    rows = "".join(
        f"{number},{name}.PNG,{label}\n" for number, (name, label) in enumerate(zip("abcdef", "xyxyxy", strict=True))
    )
    assert read("id,Aufnahme,class\n" + rows).parameters["id_column"] == "Aufnahme"


def test_tables_of_studies_and_patients_are_joined(read):
    images = "id,study_id\n" + "".join(f"{name}_image,s{number // 2}\n" for number, name in enumerate("abcdef"))
    studies = "id,clear,cloudy,patient_id\ns2_study,0,1,P\ns1_study,1,0,Q\ns0_study,0,1,P\n"
    data = read(images, tables={"studies.csv": studies})
    assert list(data.names) == ["cloudy", "cloudy", "clear", "clear", "cloudy", "cloudy"]
    assert list(data.cases["group"]) == [0, 0, 1, 1, 0, 0]


def test_only_harmless_metadata_are_used_unasked(read):
    labels = column("label,Age,Gender,biopsy", "x,50,F,no y,?,male,yes x,61.5,female,no y,70,M,yes x,3,,no y,9,f,yes")
    data = read(labels)
    assert data.metadata == ["meta:Age", "meta:Gender"]
    np.testing.assert_array_equal(data.cases["meta:Age"], [50, np.nan, 61.5, 70, 3, 9])
    assert list(data.cases["meta:Gender"]) == ["female", "male", "female", "male", "", "female"]


def test_metadata_that_give_the_label_away_are_pointed_out(read):
    labels = "file,label,biopsy\n" + "".join(f"{n},{'xy'[n % 2]},{['no', 'yes'][n % 2]}\n" for n in range(10))
    data = read(labels, images=[f"{n}.png" for n in range(10)], metadata_columns="biopsy")
    assert any("biopsy alone gives the label away" in note for note in data.warnings)


@pytest.mark.parametrize(("patients", "groups"), [("AABBCC", [0, 0, 1, 1, 2, 2]), ("XXXXXX", list(range(6)))])
def test_dicom_files_in_class_folders_are_grouped_by_their_patient(read, tmp_path, patients, groups):
    for number, patient in enumerate(patients):
        (folder := tmp_path / "data" / ("ill" if number < 3 else "well")).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(1000, size=(30, 40), dtype=np.int16)
        write_dicom(folder / f"{number}.dcm", pixels, PatientID=patient)
    assert list(read(images=()).cases["group"]) == groups


def test_a_folder_per_patient_inside_the_class_folders_stays_whole(read):
    images = [f"{'ab'[patient % 2]}/{patient:02}/{number}.png" for patient in range(10) for number in range(2)]
    assert read(images=images).cases.groupby("group").size().tolist() == [2] * 10


def test_facts_are_learnt_from_training_rows_and_rare_values_are_forgotten():
    table = pd.DataFrame({"meta:age": [10.0, 20, 30, np.nan, 20, 20], "meta:ward": ["a"] * 5 + ["Dr Who's"]})
    facts = your_data.describe_fields(table)
    assert facts == [{"name": "age", "mean": 20, "spread": pytest.approx(50**0.5)}, {"name": "ward", "values": ["a"]}]
    with pytest.warns(DataWarning, match="has not learnt ward = b"):
        new = learnt_metadata(as_table(pd.DataFrame({"Age_approx": [20 + 50**0.5, None], "WARD": ["b", "A "]})), facts)
    np.testing.assert_allclose(your_data.encode_fields(new, facts, training=False), [[1, 1, 0], [0, 0, 1]], atol=1e-6)


def decide(truth, chances, **given):
    oof = OutOfFold(np.arange(len(truth)), truth, np.arange(len(truth)), {"only": chances})
    table, fitted = your_data.YourData().cross_fit(oof, **{"positive": "", "sensitivity": 0.9} | given)
    return table, {
        name: metric(np.ones(len(truth))) for name, metric in your_data.measure(truth, table, fitted).items()
    }


def test_a_rare_class_gets_true_probabilities_and_a_separate_flag():
    rng = np.random.default_rng(0)
    risk = rng.beta(0.5, 8, 4000)
    truth, inflated = (rng.random(4000) < risk).astype(int), 10 * risk / (10 * risk + 1 - risk)
    table, scores = decide(truth, np.c_[1 - inflated, inflated], task="classes", classes=["no", "yes"], positive="yes")
    assert np.abs(table["p_yes"] - risk).mean() < 0.01
    assert scores["sensitivity"] == pytest.approx(0.9, abs=0.02)
    assert scores["auc"] == pytest.approx(roc_auc_score(truth, table["p_yes"]))
    assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, table["prediction"] == "yes"))


def test_named_grades_are_scored_by_kappa():
    rng, names = np.random.default_rng(0), ["low", "mid", "high"]
    truth = rng.integers(3, size=300)
    table, scores = decide(
        truth, 0.4 * np.eye(3)[truth] + 0.6 * rng.dirichlet([1] * 3, 300), task="ordinal", classes=names
    )
    assert scores["qwk"] == pytest.approx(
        cohen_kappa_score(truth, table["prediction"].map(names.index), weights="quadratic")
    )


def test_unknown_findings_count_neither_way():
    rng = np.random.default_rng(0)
    chances = rng.random((2000, 2))
    truth = (rng.random((2000, 2)) < chances).astype(float)
    truth[:1000, 1] = np.nan
    table, scores = decide(truth, chances, task="multilabel", classes=["a", "b"])
    assert np.abs(table["p_b"] - chances[:, 1]).mean() < 0.03
    assert scores["auc_b"] == pytest.approx(roc_auc_score(truth[1000:, 1], table["p_b"][1000:]))
    assert set(table["prediction"]) == {"none", "a", "b", "a|b"}


@pytest.mark.parametrize("member", PRESETS["writeup"], ids=lambda member: member.name)
def test_the_fine_tuned_networks_take_a_step(member):
    spec = member.model_dump(exclude={"pretrained"}) | {
        "image_size": 64,
        "n_outputs": 2,
        "facts": [{"name": "age", "mean": 0, "spread": 1}],
    }
    take_step(your_data.YourData().build(spec), lambda model: model(255 * torch.rand(2, 3, 64, 64), torch.rand(2, 2)))


def test_the_real_x_rays_need_no_parameters(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = read_images(samples / "cxr", OwnSettings.of(), your_data.fit_into_square)
    patients = pd.read_csv(samples / "cxr" / "meta.csv", dtype=str).set_index("image_id")["PatientID"]
    assert (data.task, len(data.classes)) == ("classes", 4)
    assert data.cases.groupby(patients[data.cases["id"]].to_numpy())["group"].nunique().max() == 1


def test_a_likely_positive_is_always_flagged():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=200)
    risk = np.abs(truth - rng.uniform(0, 0.2, 200))  # any threshold near a half separates them
    table, _ = decide(truth, np.c_[1 - risk, risk], task="classes", classes=["no", "yes"], positive="yes")
    assert list(table["flag"]) == list(truth == 1)


def test_patient_folders_stay_whole_and_their_names_stay_out_of_the_ids(read):
    data = read(images=[f"{'ab'[n % 2]}/SECRET{n}/{view}.png" for n in range(6) for view in ("front", "side")])
    assert list(data.cases.groupby("group").size()) == [2] * 6
    assert data.cases["id"].is_unique
    assert "SECRET" not in " ".join([*data.cases["id"], repr(data)])


def test_one_folder_inside_each_class_is_not_a_patient(read):
    data = read(images=[f"{name}/{name}_photos/{n}.png" for name in "abcdef" for n in range(3)])
    assert data.cases["group"].nunique() == 18
