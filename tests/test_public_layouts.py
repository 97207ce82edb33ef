"""Miniatures of public data sets, with their own folders and headings. What each must give is planted."""

from itertools import product

import pytest

from medai_nb.data.layouts.skin import read_lesions
from medai_nb.data.resize import squash
from medai_nb.presets.melanoma import MelanomaSettings

LAYOUTS = []


def layout(answer=None, **expected):
    """With an `answer`, the reader must stop first, and offer that line."""
    return lambda make: LAYOUTS.append(pytest.param(make, answer, expected, id=make.__name__))


@layout(images=40, groups=20, task="multilabel", classes=["No Finding", "Edema", "Cardiomegaly"], validation=10)
def chexpert(folder):
    header = "Path,Sex,Age,Frontal/Lateral,AP/PA,No Finding,Edema,Cardiomegaly"
    for split, numbers in {"train": range(30), "valid": range(30, 40)}.items():
        rows = []
        for n in numbers:
            folder.image(path := f"{split}/patient{n // 2:05}/study{n % 2 + 1}/view1_frontal.jpg")
            findings = ["1.0", "", ""] if n % 7 == 0 else ["", *folder.rng.choice(["", "0.0", "1.0", "-1.0"], 2)]
            rows.append(
                [f"CheXpert-v1.0-small/{path}", "Female", 30 + n // 2, "Frontal", ("AP", "PA")[n % 2], *findings]
            )
        folder.table(f"{split}.csv", header, rows)


@layout(images=60, groups=30, task="multilabel", classes=["effusion", "mass", "nodule", "normal"])
def padchest(folder):
    found = [[name for name in ("mass", "effusion", "nodule") if folder.rng.random() < 0.4] for _ in range(60)]
    rows = [[f"x{n}.png", n // 2, str(names or ["normal"])] for n, names in enumerate(found)]
    folder.table("labels.csv", "ImageID,PatientID,Labels", rows, "images/{0}")


@layout(images=30, groups=30, classes=["Fracture", "Normal"], positive="Fracture")
def label_studio(folder):
    names = [f"{folder.code()[:8]}-xray{n}.png" for n in range(30)]
    folder.images(name[9:] for name in names)  # the user's own files lack the prefix that the upload gave them
    rows = [
        [n + 100, 1, ("Normal", "Fracture")[n % 2], n + 1, f"/data/upload/3/{name}", n + 0.5]
        for n, name in enumerate(names)
    ]
    folder.table("project-3.csv", "annotation_id,annotator,choice,id,image,lead_time", rows)


@layout(images=30, groups=30, positive="malignant")
def busi(folder):
    for label, n in product(("benign", "malignant"), range(15)):
        folder.image(f"{label}/{label} ({n}).png")
        folder.mask(f"{label}/{label} ({n})_mask.png")
    folder.mask("benign/benign (4)_mask_1.png")


@layout(images=30, groups=30, positive="COVID")
def covid_radiography(folder):
    for label, n in product(("COVID", "Normal"), range(15)):
        folder.image(f"{label}/images/{label}-{n}.png")
        folder.mask(f"{label}/masks/{label}-{n}.png")


@layout(images=72, groups=12, classes=["0", "1"])
def idc_tiles(folder):
    for patient, label, n in product(range(9000, 9012), (0, 1), range(3)):
        name = f"{patient}/{label}/{patient}_idx5_x{n}_y1_class{label}.png"
        folder.image(name, f"IDC_regular_ps50_idx5/{name}")


@layout(images=64, groups=16, positive="malignant")
def breakhis(folder):
    kinds = {"adenosis": "benign", "fibroadenoma": "benign", "ductal": "malignant", "lobular": "malignant"}
    for (kind, label), n, zoom, shot in product(kinds.items(), range(4), (40, 100), (1, 2)):
        slide = f"SOB_{label[0].upper()}_{kind[0].upper()}_14-{1000 + n}"
        folder.image(f"{label}/SOB/{kind}/{slide}/{zoom}X/{slide}-{zoom}-00{shot}.png")


@layout(images=60, groups=30, task="ordinal")
def eyepacs(folder):
    rows = [[f"{n}_{eye}", n % 5] for n in range(10, 40) for eye in ("left", "right")]
    folder.table("trainLabels.csv", "image,level", rows, "train/{0}.jpeg")


@layout(images=30, groups=30, classes=["0", "1"])
def rsna_pneumonia(folder):
    rows, details = [], []
    for n in range(30):
        name = folder.code()
        rows += [[name, x, 20, 30, 40, 1] for x in (5, 50)] if n % 3 == 0 else [[name, "", "", "", "", 0]]
        details.append([name, ("Lung Opacity", "Normal", "No Lung Opacity / Not Normal")[n % 3]])
    folder.table("stage_2_train_labels.csv", "patientId,x,y,width,height,Target", rows, "stage_2_train_images/{0}.png")
    folder.table("stage_2_detailed_class_info.csv", "patientId,class", details)


@layout(images=40, groups=20, task="multilabel", classes=["Effusion", "Mass"], test_images=20)
def nih_chest(folder):
    findings = ["No Finding", "Mass", "Effusion|Mass", "Effusion", "No Finding"]
    names = [f"{n // 2:08}_{n % 2:03}.png" for n in range(60)]
    folder.images(f"images_00{n // 30 + 1}/images/{name}" for n, name in enumerate(names))
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position,"
    header += "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y]"
    rows = [
        [name, findings[n % 5], n % 2, n // 2, f"0{20 + n}Y", "M", "PA", 2500 + n, 2048, 0.143, 0.143]
        for n, name in enumerate(names)
    ]
    folder.table("Data_Entry_2017.csv", header, rows)
    folder.table(
        "BBox_List_2017.csv",
        "Image Index,Finding Label,Bbox [x,y,w,h]",
        [[name, ("Mass", "Effusion")[n % 2], 5.5, 6, 7, 8] for n, name in enumerate(names[2::5])],
    )
    (folder.path / "train_val_list.txt").write_text("\n".join(names[:40]))
    (folder.path / "test_list.txt").write_text("\n".join(names[40:]))


@layout({"label_column": "column 2"}, images=60, groups=30, classes=["0", "1"], validation=12)
def mura(folder):
    for split, patients in {"train": range(24), "valid": range(24, 30)}.items():
        parts, verdicts = ("XR_HAND", "XR_WRIST"), ("negative", "positive")
        studies = [f"{split}/{parts[n // 2 % 2]}/patient{n:05}/study{n % 3 + 1}_{verdicts[n % 2]}/" for n in patients]
        files = [f"{study}image{n}.png" for study in studies for n in (1, 2)]
        folder.images(files)
        folder.table(f"{split}_image_paths.csv", "", ([f"MURA-v1.1/{file}"] for file in files))
        folder.table(
            f"{split}_labeled_studies.csv", "", ([f"MURA-v1.1/{one}", int("positive" in one)] for one in studies)
        )


@layout({"label_column": "cancer"}, images=40, groups=20, classes=["0", "1"], metadata={"age": "number"})
def rsna_mammography(folder):
    header = "site_id,patient_id,image_id,laterality,view,age,cancer,biopsy,invasive,BIRADS,implant,density,machine_id"
    rows = [
        [
            n // 20,
            10_000 + n // 2,
            462_822_612 + n,
            "LR"[n % 2],
            "CC",
            50.0 + n // 2,
            int(n % 8 == 0),
            int(n % 4 == 0),
            int(n % 16 == 0),
            ("", 0, 1, 2)[n % 4],
            int(n > 37),
            "ABCD"[n // 2 % 4],
            29,
        ]
        for n in range(40)
    ]
    folder.table("train.csv", header, rows, "train_images/{1}/{2}.png")


@layout({"task": "multilabel"}, images=30, classes=["Cardiomegaly", "Nodule/Mass"])
def vindr(folder):
    rows = []
    for n, name in enumerate(folder.code() for _ in range(30)):
        found = [["No finding", 14]] * 3 if n % 3 else [["Cardiomegaly", 3], ["Nodule/Mass", 8]][: 1 + n % 2]
        rows += [
            [name, *one, f"R{reader + n % 4}", *([n + 0.5] * 4 if one[1] < 14 else [""] * 4)]
            for reader, one in enumerate(found)
        ]
    folder.table("train.csv", "image_id,class_name,class_id,rad_id,x_min,y_min,x_max,y_max", rows, "train/{0}.png")


@layout({"label_column": "isup_grade"}, images=30, task="ordinal")
def panda(folder):
    scores = ["0+0", "3+3", "3+4", "4+3", "4+4", "4+5", "negative", "3+3", "3+4", "4+3", "3+5", "5+5"]
    rows = [[folder.code(), ("karolinska", "radboud")[n % 12 > 5], n % 6, scores[n % 12]] for n in range(30)]
    folder.table("train.csv", "image_id,data_provider,isup_grade,gleason_score", rows, "train_images/{0}.tiff")
    for name, *_ in rows:
        folder.mask(f"train_label_masks/{name}_mask.tiff")


@layout(images=30, classes=["HP", "SSA"], positive=None, test_images=10)
def mhist(folder):
    rows = [
        [
            f"MHIST_a{chr(97 + n // 26)}{chr(97 + n % 26)}.png",
            ("HP", "SSA")[n % 8 > 3],
            n % 8,
            ("train", "test")[n >= 30],
        ]
        for n in range(40)
    ]
    folder.table(
        "annotations.csv",
        "Image Name,Majority Vote Label,Number of Annotators who Selected SSA (Out of 7),Partition",
        rows,
        "images/{0}",
    )


@layout(images=48, groups=24, classes=["CNV", "DME", "DRUSEN", "NORMAL"], test_images=16)
def kermany_oct(folder):
    for number, (label, patient) in enumerate(product(("CNV", "DME", "DRUSEN", "NORMAL"), range(8))):
        split = "test" if patient > 5 else "train"
        folder.images(f"OCT2017/{split}/{label}/{label}-{1_016_042 + 7919 * number}-{n}.jpeg" for n in (1, 2))


@layout(images=48, groups=24, positive="PNEUMONIA", test_images=12, validation=8)
def kermany_chest(folder):
    for patient, shot in product(range(15), (1, 2)):
        split = "train" if patient < 10 else "val" if patient < 12 else "test"
        for name in (
            f"PNEUMONIA/person{patient}_bacteria_{2 * patient + shot}",
            f"NORMAL/IM-{patient + 115:04}-{shot:04}",
        ):
            folder.image(f"{split}/{name}.jpeg", f"chest_xray/{split}/{name}.jpeg")


@layout(
    images=36,
    groups=12,
    task="ordinal",
    classes=["Non Demented", "Very mild Dementia", "Mild Dementia", "Moderate Dementia"],
)
def oasis_slices(folder):
    labels = ("Non Demented", "Very mild Dementia", "Mild Dementia", "Moderate Dementia")
    folder.images(f"Data/{labels[n % 4]}/OAS1_{n:04}_MR1_mpr-1_{z}.jpg" for n in range(12) for z in (100, 101, 102))


@layout(images=48, groups=12, classes=["all", "hem"], positive=None)
def leukaemia_cells(folder):
    for n, cell in product(range(12), range(4)):
        label = ("all", "hem")[n % 2]
        folder.image(f"training_data/fold_{n % 3}/{label}/UID_{'H' * (n % 2)}{n // 2 + 1}_{cell + 1}_1_{label}.bmp")


@layout(
    {"label_column": "ETT - Normal,CVC - Abnormal,CVC - Normal"},
    images=40,
    groups=20,
    task="multilabel",
    classes=["ETT - Normal", "CVC - Abnormal", "CVC - Normal"],
)
def ranzcr(folder):
    rows = [
        [f"1.2.826.0.1.3680043.8.498.{9345 + 17 * n}", int(n % 3 == 0), int(n % 4 == 0), n % 2, f"{n // 2}8689f05"]
        for n in range(40)
    ]
    folder.table(
        "train.csv", "StudyInstanceUID,ETT - Normal,CVC - Abnormal,CVC - Normal,PatientID", rows, "train/{0}.jpg"
    )
    folder.table(
        "train_annotations.csv",
        "StudyInstanceUID,label,data",
        [
            [row[0], ("CVC - Normal", "ETT - Normal")[row[1]], f"[[{n}, 1279]]"]
            for n, row in enumerate(rows)
            if row[3] and n < 24
        ],
    )


@layout(images=40, task="multilabel", classes=["complex", "healthy", "rust", "scab"])
def plant_pathology(folder):
    labels = ["healthy", "scab", "rust complex", "complex", "rust", "scab complex"]
    folder.table(
        "train.csv", "image,labels", ([f"{folder.code()}.jpg", labels[n % 6]] for n in range(40)), "train_images/{0}"
    )


@layout(images=30, classes=["blast", "brown_spot", "normal"], groups=30)
def paddy(folder):
    rows = [
        [f"{110_054 + n}.jpg", ("blast", "brown_spot", "normal")[n % 3], ("Ponni", "ADT45")[n % 2], 45 + n % 7]
        for n in range(30)
    ]
    folder.table("train.csv", "image_id,label,variety,age", rows, "train_images/{1}/{0}")
    folder.table(
        "sample_submission.csv", "image_id,label", ([f"{200_001 + n}.jpg", ""] for n in range(9)), "test_images/{0}"
    )


@layout(images=30, groups=15, task="multilabel", classes=["Edema", "Pneumonia"], test_images=10, validation=10)
def mimic_jpg(folder):
    rows = [
        [f"{folder.code()}-{n}", 50_000_000 + n, 10_000_032 + n // 2, ("train", "train", "validate", "test")[n // 10]]
        for n in range(40)
    ]
    folder.table("mimic-cxr-2.0.0-split.csv", "dicom_id,study_id,subject_id,split", rows, "files/p10/p{2}/s{1}/{0}.jpg")
    findings = [[subject, study, *folder.rng.choice(["", "0.0", "1.0", "-1.0"], 2)] for _, study, subject, _ in rows]
    folder.table("mimic-cxr-2.0.0-chexpert.csv", "subject_id,study_id,Edema,Pneumonia", findings)


@layout(images=36, groups=12, classes=["0", "1"])
def brats_slices(folder):
    folder.table("train_labels.csv", "BraTS21ID,MGMT_value", ([f"{n:05}", n % 2] for n in range(12)))
    folder.images(f"train/{n:05}/{kind}/Image-{n + 1}.png" for n in range(12) for kind in ("FLAIR", "T1w", "T2w"))


@layout(images=60, classes=["acne", "melanoma", "psoriasis", "wart"])
def fitzpatrick(folder):
    labels = [("acne", "benign"), ("melanoma", "malignant"), ("psoriasis", "benign"), ("wart", "benign")]
    rows = [[folder.code(), n % 6 + 1, *labels[n % 4], f"https://example.org/{n}"] for n in range(60)]
    folder.table(
        "fitzpatrick17k.csv", "md5hash,fitzpatrick_scale,label,three_partition_label,url", rows, "finalfitz17k/{0}.jpg"
    )


@pytest.mark.parametrize(("make", "answer", "expected"), LAYOUTS)
def test_a_public_layout_is_read_rightly_and_its_saved_parameters_say_the_same(folder, make, answer, expected):
    make(folder)
    if answer:
        assert answer in folder.choices()
    data = folder.read(**answer or {})
    found = data.decided() | {"validation": list(data.cases.get("split", ())).count("val")}
    assert {name: found[name] for name in expected} == expected
    assert folder.read(**found["parameters"]).key == data.key


def lesions(folder):
    return read_lesions(folder.path, MelanomaSettings.of(), squash)


def test_kaggle_s_ham10000_has_twin_folders_and_pixel_tables(folder):
    rows = [
        [f"HAM_{n // 2:07}", f"ISIC_{n:07}", ("nv", "mel", "bkl")[n // 2 % 3], "histo", 30.0 + n, "male", "back"]
        for n in range(30)
    ]
    for n, (_, name, *_) in enumerate(rows):
        folder.image(*(f"{start}_images_part_{1 + n % 2}/{name}.jpg" for start in ("HAM10000", "ham10000")))
    folder.table("HAM10000_metadata.csv", "lesion_id,image_id,dx,dx_type,age,sex,localization", rows)
    header = ",".join([*(f"pixel{n:04}" for n in range(64)), "label"])
    folder.table("hmnist_8_8_L.csv", header, ([*folder.rng.integers(0, 255, 64), n % 3] for n in range(30)))
    for data in (lesions(folder), folder.read()):
        assert (len(data), data.cases["group"].nunique(), len(set(data.names))) == (30, 15, 3)


def test_isic_2024_s_target_is_any_cancer(folder):
    kinds = [{0: "Melanoma in situ", 3: "Basal cell carcinoma"}.get(n % 6, "") for n in range(30)]
    rows = [[f"ISIC_{n:07}", int(bool(kind)), f"IP_{n}", 55.0, "posterior torso", kind] for n, kind in enumerate(kinds)]
    header = "isic_id,target,patient_id,age_approx,anatom_site_general,iddx_3"
    folder.table("train-metadata.csv", header, rows, "train-image/image/{0}.jpg")
    counts = lesions(folder).counts().loc["scored"]
    assert counts[counts > 0].to_dict() == {"melanoma": 5, "basal_cell_carcinoma": 5, "unknown": 20}
