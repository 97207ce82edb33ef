"""Anyone's boxes: each format gives the planted ones, and a convention is stated, evident or asked for."""

import json
import shutil

import box_formats
import numpy as np
import pytest
from box_formats import WRITERS
from commands import medai

from medai_nb.data.layouts.boxes import with_task_decided
from medai_nb.errors import DataError, SettingsError
from medai_nb.presets.your_data import OwnSettings

SIZE = 64, 64


def planted(folder, count=12, place="images"):
    boxes = {}
    for n in range(count):
        folder.image(file := f"{place}/{folder.code()}.png")
        boxes[file] = [("mass", 2 + n, 10, 30 + n, 60), ("no", 40, 3 + n, 63, 20 + n)][: n % 3]
    return boxes


def in_pixels(data, side=64):
    return {
        path.name: sorted((data.classes[int(label)], *np.round(np.array(corners) * side, 3)) for *corners, label in own)
        for path, own in zip(data.paths, data.boxes, strict=True)
    }


def by_name(boxes):
    return {file.rpartition("/")[2]: sorted(own) for file, own in boxes.items()}


def as_table(folder, boxes, header, cells):
    blank = [""] * header.count(",")
    rows = [[file, *row] for file, own in boxes.items() for row in [cells(*box) for box in own] or [blank]]
    folder.table("boxes.csv", header, rows)


@pytest.mark.parametrize("write", WRITERS)
def test_each_format_gives_the_planted_boxes(folder, write):
    write(folder.path, boxes := planted(folder), SIZE)
    data = folder.read_boxes()
    assert in_pixels(data) == by_name(boxes)
    assert data.classes == ["mass", "no"]
    assert not data.warnings
    assert in_pixels(folder.read_boxes(**{name: value for name, value in data.parameters.items() if value})) == by_name(
        boxes
    )


def test_the_real_bleeds_are_one_data_set_in_every_format(samples, folder):
    boxes, found = dict(list(box_formats.bleeds(samples).items())[:400]), []
    for write in WRITERS:
        shutil.rmtree(folder.path, ignore_errors=True)
        for file in boxes:
            (folder.path / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(samples / "ct_labelled" / file, folder.path / file)
        write(folder.path, boxes, (256, 256))
        data = folder.read_boxes()
        assert in_pixels(data, 256).items() <= by_name(boxes).items()
        assert data.cases["group"].nunique() == len({file.split("/")[1] for file in boxes})
        found.append(data.cases[["id", "group"]].to_numpy().tolist())
    assert all(one == found[0] for one in found)


def test_two_formats_count_once_if_they_agree_and_else_the_run_asks(folder):
    boxes = planted(folder)
    for write in WRITERS:
        write(folder.path, boxes, SIZE)
    assert in_pixels(folder.read_boxes()) == by_name(boxes)
    box_formats.table(folder.path, {file: own[:1] for file, own in boxes.items()}, SIZE)
    assert {"box_format": "table"} in folder.choices(folder.read_boxes)
    assert sum(map(len, folder.read_boxes(box_format="table").boxes)) == 8


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Image,Label,X1,Y1,X2,Y2", lambda *box: box),
        ("file,class,left,top,width,height", lambda k, a, b, c, d: (k, a, b, c - a, d - b)),
        ("file,class,x_center,y_center,w,h", lambda k, a, b, c, d: (k, (a + c) / 2, (b + d) / 2, c - a, d - b)),
        ("file,class,xmin,ymin,xmax,ymax", lambda k, *corners: (k, *np.array(corners) / 64)),
        (
            "file,width,height,class,xmin,ymin,xmax,ymax",
            lambda k, a, b, c, d: (128, 256, k, 2 * a, 4 * b, 2 * c, 4 * d),
        ),
        # Here only the numbers tell: read in any other way, some boxes would leave the image.
        ("file,class,x,y,w,h", lambda k, a, b, c, d: (k, a, b, c - a, d - b)),
        ("file,class,x,y,w,h", lambda k, a, b, c, d: (k, (a + c) / 2, (b + d) / 2, c - a, d - b)),
        ("file,class,bbox", lambda k, *corners: (k, str(list(corners)))),
    ],
)
def test_a_table_s_convention_is_stated_or_evident(folder, header, cells):
    as_table(folder, boxes := planted(folder), header, cells)
    assert in_pixels(folder.read_boxes()) == by_name(boxes)


def test_a_convention_is_never_guessed(folder):
    boxes = {file: [("mass", 20, 20, 30, 36)] for file in planted(folder)}
    as_table(folder, boxes, "file,class,x,y,w,h", lambda k, a, b, c, d: (k, a, b, c - a, d - b))
    assert folder.choices(folder.read_boxes) == [{"box_format": "xywh"}, {"box_format": "cxcywh"}]
    assert in_pixels(folder.read_boxes(box_format="xywh")) == by_name(boxes)


def test_rsna_pneumonia_has_boxes_and_says_that_it_has_a_label_too(folder):
    rows = []
    for n, name in enumerate(folder.code() for _ in range(30)):
        rows += [[name, x, 20, 10, 20, 1] for x in (10, 40)] if n % 3 == 0 else [[name, "", "", "", "", 0]]
    folder.table("stage_2_train_labels.csv", "patientId,x,y,width,height,Target", rows, "stage_2_train_images/{0}.png")
    folder.images(f"stage_2_test_images/{folder.code()}.png" for _ in range(3))
    data = folder.read_boxes()
    assert in_pixels(data)[f"{rows[0][0]}.png"] == [("object", 10, 20, 20, 40), ("object", 40, 20, 50, 40)]
    assert (len(data), len(data.to_submit.images)) == (30, 3)
    assert "Target (0 20, 1 10)" in medai("check", folder.path)
    assert json.loads(medai("check", folder.path, "--json", "-p", "task", "classes"))["classes"] == ["0", "1"]


def test_vindr_s_readers_are_fused_class_by_class(folder):
    rows = []
    for n, name in enumerate(folder.code() for _ in range(12)):
        seen = [["Mass", 8, "R1", 10, 10, 30, 30], ["Mass", 8, "R2", 12, 14, 32, 34], ["ILD", 5, "R2", 12, 14, 32, 34]]
        clear = [["No finding", 14, reader, "", "", "", ""] for reader in ("R1", "R2")]
        rows += [[name, *row] for row in (seen if n % 2 == 0 else clear)]
    folder.table("train.csv", "image_id,class_name,class_id,rad_id,x_min,y_min,x_max,y_max", rows, "train/{0}.png")
    data = folder.read_boxes()
    assert in_pixels(data)[f"{rows[0][0]}.png"] == [("ILD", 12, 14, 32, 34), ("Mass", 11, 12, 31, 32)]
    assert data.summary == "12 boxes; 6 images without a box"
    assert folder.read_boxes(label_map="ILD=none").classes == ["Mass"]


@pytest.mark.parametrize("write", [box_formats.coco, box_formats.voc, box_formats.table])
def test_an_image_that_nothing_mentions_is_not_taken_for_empty_unasked(folder, write):
    boxes = planted(folder)
    write(folder.path, {file: own for file, own in boxes.items() if own}, SIZE)
    assert folder.choices(folder.read_boxes) == [{"unlisted": "empty"}, {"unlisted": "leave_out"}]
    assert (len(folder.read_boxes(unlisted="empty")), len(folder.read_boxes(unlisted="leave_out"))) == (12, 8)
    write(folder.path, dict(list(boxes.items())[1:]), SIZE)  # these files do list empty images
    assert len(folder.read_boxes()) == 11


@pytest.mark.parametrize("write", [box_formats.yolo, box_formats.coco])
def test_the_user_s_split_holds_even_with_the_same_names_in_each_part(folder, write):
    for number, part in enumerate(("train", "valid", "test")):
        boxes = {f"{part}/images/{n}.png": [("mass", 5 * number, n, 40, 50)] for n in range(6)}
        folder.images(boxes)
        write(folder.path, boxes, SIZE, *[f"{part}/_annotations.coco.json"] * (write is box_formats.coco))
    data = folder.read_boxes()
    assert [round(64 * own[0, 0]) for own in data.boxes] == [5 * (split == "val") for split in data.cases["split"]]
    assert [round(64 * own[0, 0]) for own in data.test.boxes] == [10] * 6


def test_a_test_folder_without_yolo_files_is_unlabelled_and_not_empty(folder):
    box_formats.yolo(folder.path, planted(folder, place="images/train"), SIZE)
    planted(folder, 3, "images/test")
    data = folder.read_boxes()
    assert (len(data), data.test, len(data.to_submit.images)) == (12, None, 3)


def test_a_table_of_patients_groups_coco_s_images(folder):
    box_formats.coco(folder.path, boxes := planted(folder), SIZE)
    folder.table("people.csv", "file,patient_id", [[file, f"P{n // 2}"] for n, file in enumerate(boxes)])
    assert folder.read_boxes().cases["group"].nunique() == 6


def test_a_stray_click_is_left_out_with_a_warning(folder):
    boxes = planted(folder)
    box_formats.coco(folder.path, {file: [*own, ("mass", 9, 9, 9, 9)] for file, own in boxes.items()}, SIZE)
    data = folder.read_boxes()
    assert in_pixels(data) == by_name(boxes)
    assert "without any area" in data.warnings[0]


def test_a_file_named_for_training_may_leave_its_empty_images_out(folder):
    boxes = planted(folder)
    box_formats.coco(folder.path, {file: own for file, own in boxes.items() if own}, SIZE, "train.json")
    assert in_pixels(folder.read_boxes(unlisted="empty")) == by_name(boxes)


def test_voc_s_lists_give_the_split(folder):
    box_formats.voc(folder.path, boxes := planted(folder, place="JPEGImages"), SIZE)
    names = [file[11:-4] for file in boxes]
    for part, own in {"train": names[:6], "val": names[6:9], "trainval": names[:9], "test": names[9:]}.items():
        folder.table(f"ImageSets/Main/{part}.txt", "", ([name] for name in own))
    data = folder.read_boxes()
    assert (sorted(data.cases["split"]), len(data.test)) == (["train"] * 6 + ["val"] * 3, 3)


def test_many_boxes_on_few_images(folder):
    boxes = {file: [("cell", n, n, n + 9, n + 9) for n in range(50)] for file in planted(folder, 6)}
    box_formats.table(folder.path, boxes, SIZE)
    assert in_pixels(folder.read_boxes()) == by_name(boxes)


def test_boxes_beside_another_label_are_not_chosen_blindly(folder):
    boxes = planted(folder, 6, "images/cat") | planted(folder, 6, "images/dog")
    box_formats.voc(folder.path, boxes, SIZE)
    assert folder.choices(folder.read_boxes) == [{"task": "boxes"}, {"task": "classes"}]

    shutil.rmtree(folder.path)
    boxes = planted(folder)
    folder.table("labels.csv", "file,diagnosis", [[file, "ab"[n % 2]] for n, file in enumerate(boxes)])
    box_formats.table(folder.path, dict(list(boxes.items())[1:3]), SIZE)
    assert with_task_decided(OwnSettings.of(data_dir=folder.path)).task == "auto"


@pytest.mark.parametrize(
    ("write", "pattern", "old", "new", "cause"),
    [
        (box_formats.yolo, "labels/*", "\n", " 0.9\n", r"\.txt, line 1: expected a class number"),
        (box_formats.yolo, "data.yaml", "  1: mass\n", "", "no class 1 among"),
        (box_formats.voc, "Annotations/*", "<ymax>60", "<ymax>six", "needs a bndbox with numbers"),
        (box_formats.voc, "Annotations/*", "</annotation>", "", "not sound XML"),
        (box_formats.coco, "annotations/*", '"category_id": 7', '"category_id": 8', "category 8, but does not list"),
        (box_formats.coco, "annotations/*", '"bbox": [', '"bbox": [1, ', "annotations 0 bbox"),
        (box_formats.table, "boxes.csv", ",60\n", ",600\n", "lie outside their images"),
        (box_formats.table, "boxes.csv", ",60\n", ",\n", r"row 3, .*: a box needs four numbers"),
        (box_formats.table, "boxes.csv", ",mass,", ",,", "have no class"),
    ],
)
def test_a_faulty_file_is_named_with_its_cause(folder, write, pattern, old, new, cause):
    write(folder.path, planted(folder), SIZE)
    for file in folder.path.glob(pattern):
        file.write_text(file.read_text().replace(old, new))
    with pytest.raises(DataError, match=cause):
        folder.read_boxes()


@pytest.mark.parametrize("write", WRITERS)
def test_boxes_without_their_image_stop_the_run(folder, write):
    write(folder.path, boxes := planted(folder), SIZE)
    (folder.path / list(boxes)[1]).unlink()
    assert folder.choices(folder.read_boxes) == [{"skip_missing": "true"}]
    assert len(folder.read_boxes(skip_missing=True)) == 11


def test_a_detector_can_be_named_before_the_task_is_known():
    assert [member.design for member in OwnSettings.of(preset="fast", members="yolo").chosen] == ["yolo_small"]


def test_a_classifier_s_parameter_is_refused_for_boxes():
    for parameters in ({"views": 2}, {"positive": "mass"}, {"task": "classes", "box_format": "coco"}):
        with pytest.raises(SettingsError):
            OwnSettings.of(**{"task": "boxes"} | parameters)
