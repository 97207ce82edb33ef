"""Skin lesion sets, and photos with one class each."""

import numpy as np
import pytest

from medai_nb.data.layouts import food, skin, submission
from medai_nb.data.resize import squash
from medai_nb.demo import save_image
from medai_nb.errors import DataError
from medai_nb.presets.food import FoodSettings
from medai_nb.presets.melanoma import MelanomaSettings

SIIM = """image_name,patient_id,sex,age_approx,anatom_site_general_challenge,diagnosis,benign_malignant,target
a,IP_1,male,45.0,head/neck,melanoma,malignant,1
b,IP_1,male,45.0,,unknown,benign,0
c,IP_2,,,palms/soles,lentigo NOS,benign,0
d,IP_3,female,20.0,torso,cafe-au-lait macule,benign,0
"""
HAM = """lesion_id,image_id,dx,dx_type,age,sex,localization
H1,e,mel,histo,80.0,unknown,scalp
H1,f,akiec,histo,,male,back
"""
ISIC = "image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK\nf,0,0,0,1.0,0,0,0,0,0\ng,0,0,0,0,0,0,0,1.0,0\nh,1.0,0,0,0,0,0,0,0,0\n"
ISIC_FACTS = (
    "image,age_approx,anatom_site_general,lesion_id,sex\nh,5,,,\ng,60.0,anterior torso,H1,female\nf,,,H1,male\n"
)
PAD = """patient_id,lesion_id,age,gender,fitspatrick,region,diagnostic,img_id
P1,1,55,FEMALE,3.0,FOREARM,MEL,i.png
P2,2,8,,,NOSE,SEK,j.png
"""


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)

    def write(name, images, **tables):
        for image in images:
            save_image(tmp_path / name / image, rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
        for stem, text in tables.items():
            (tmp_path / name / f"{stem}.csv").write_text(text)
        return tmp_path / name

    return write


def lesions(folder, **parameters):
    data = skin.read_lesions(folder, MelanomaSettings.of(**parameters), squash)
    return data.cases.assign(label=np.array(data.classes)[data.labels]).set_index("id"), data.context["photo_kind"]


def test_the_isic_sets_pool_without_duplicates_or_split_lesions(make):
    siim = make("siim", [f"jpeg/train/{name}.jpg" for name in "abcd"] + ["train/a.png"], train=SIIM)
    ham = make("ham", ["part_1/e.jpg", "part_2/f.jpg"], HAM10000_metadata=HAM)
    photos = [f"ISIC_2019_Training_Input/{name}.jpg" for name in "fgh"]
    isic = make("isic", photos, ISIC_2019_Training_GroundTruth=ISIC, ISIC_2019_Training_Metadata=ISIC_FACTS)
    cases, kind = lesions(siim, outside_dirs=f"{ham},{isic}")
    expected = "melanoma unknown benign_keratosis unknown melanoma actinic_keratosis squamous_cell_carcinoma melanoma"
    assert (cases["label"].tolist(), kind) == (expected.split(), "dermoscopy")
    assert cases["group"].tolist() == [0, 0, 1, 2, 3, 3, 3, 4]
    assert cases["scored"].tolist() == [True] * 4 + [False] * 4
    assert cases.loc["g", ["age", "sex", "site"]].tolist() == [60, "female", "torso"]
    assert len(lesions(ham)[0]) == 2
    assert lesions(isic)[0]["age"].fillna(-1).tolist() == [-1, 60, 5]


def test_pad_ufes_has_phone_photos_and_skin_types(make):
    cases, kind = lesions(make("pad", ["imgs_part_1/i.png", "imgs_part_2/j.png"], metadata=PAD))
    assert kind == "phone"
    assert cases[["label", "site", "skin_type"]].to_numpy().tolist() == [
        ["melanoma", "upper extremity", "3"],
        ["benign_keratosis", "head/neck", ""],
    ]


def test_a_table_with_only_a_target(make):
    folder = make("own", ["a.jpg", "b.jpg"], labels="File;Target\na.jpg;yes\nb;no\n")
    assert lesions(folder)[0]["label"].tolist() == ["melanoma", "unknown"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lentigo NOS", "melanomma", "row 4 \\(c\\) has 'melanomma'.*'melanoma'"),
        ("malignant,1", "malignant,0", "row 2.*disagree"),
        ("20.0", "-3", "row 5"),
    ],
)
def test_a_wrong_cell_is_named(make, old, new, message):
    with pytest.raises(DataError, match=message):
        lesions(make("siim", [f"{name}.jpg" for name in "abcd"], train=SIIM.replace(old, new)))


def test_class_folders_keep_numeric_order_and_leave_the_test_folder_out(make):
    folder = make("food", ["10/a.jpg", "2/a.jpg", "2/a.png", "train_station/b.JPG", "test/x.jpg", "2/._a.jpg"])
    data = food.read_dishes(folder, FoodSettings.of(), squash)
    assert data.classes == ["2", "10", "train_station"]
    assert dict(zip(data.cases["id"], data.labels, strict=True)) == {
        "10/a": 1,
        "2/a.jpg": 0,
        "2/a.png": 0,
        "train_station/b": 2,
    }
    assert submission.read_test(folder, FoodSettings.of(), squash).images["id"].tolist() == ["x.jpg"]


def test_a_table_of_labels_in_several_spellings(make):
    images = [f"train_set/train_set/{number}.jpg" for number in range(4)] + ["test_set/0.jpg"]
    folder = make("food", images, train_labels="img_name;Dish\n0.jpg;Pizza\n1.jpg; pizza.\n2;7\n3.jpg;7,0\n")
    data = food.read_dishes(folder, FoodSettings.of(), squash)
    assert (data.classes, data.labels.tolist()) == (["7", "Pizza"], [1, 1, 0, 0])
    assert data.context["submission_columns"] == ["img_name", "Dish"]


def test_a_table_without_rows_is_named(make):
    with pytest.raises(DataError, match="lists no labelled images"):
        food.read_dishes(make("food", ["a.jpg"], train="file,label\n"), FoodSettings.of(), squash)


def test_a_folder_without_classes_says_what_it_needs(make):
    with pytest.raises(DataError, match="a folder of images for each class"):
        food.read_dishes(make("food", ["a.jpg"]), FoodSettings.of(), squash)
