"""Writing boxes as each format's own documentation says, without any of the package's code.

A set maps each image's path to its boxes: a class, then left, top, right and bottom in pixels.
"""

import json
from pathlib import Path

import pandas as pd


def _write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")


def _classes(boxes):
    return sorted({box[0] for own in boxes.values() for box in own}, reverse=True)


def coco(folder, boxes, size, name="annotations/instances.json"):
    ids = {label: 7 * number for number, label in enumerate(_classes(boxes), 1)}
    images, annotations = [], []
    for number, (file, own) in enumerate(boxes.items(), 100):
        images.append({"id": number, "file_name": Path(file).name, "width": size[0], "height": size[1]})
        for label, left, top, right, bottom in own:
            bbox = [left, top, right - left, bottom - top]
            entry = {"id": len(annotations) + 1, "image_id": number, "category_id": ids[label], "iscrowd": 0}
            annotations.append(entry | {"bbox": bbox, "area": bbox[2] * bbox[3]})
    categories = [{"id": number, "name": label} for label, number in ids.items()]
    _write(
        folder / name, json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories})
    )


def yolo(folder, boxes, size):
    (w, h), classes = size, _classes(boxes)
    _write(folder / "data.yaml", "names:\n" + "".join(f"  {n}: {label}\n" for n, label in enumerate(classes)))
    for file, own in boxes.items():
        lines = [
            f"{classes.index(label)} {(a + c) / 2 / w} {(b + d) / 2 / h} {(c - a) / w} {(d - b) / h}\n"
            for label, a, b, c, d in own
        ]
        if lines:
            _write((folder / file.replace("images/", "labels/")).with_suffix(".txt"), "".join(lines))


def voc(folder, boxes, size):
    """Its pixels are numbered from 1, and both ends are inside the box."""
    for file, own in boxes.items():
        things = [
            f"<object><name>{label}</name><bndbox><xmin>{a + 1}</xmin><ymin>{b + 1}</ymin><xmax>{c}</xmax>"
            f"<ymax>{d}</ymax></bndbox></object>"
            for label, a, b, c, d in own
        ]
        text = (
            f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{''.join(things)}</annotation>"
        )
        _write(folder / "Annotations" / f"{Path(file).stem}.xml", text)


def table(folder, boxes, size):
    rows = [[file, *box] for file, own in boxes.items() for box in own or [[""] * 5]]
    _write(
        folder / "boxes.csv",
        pd.DataFrame(rows, columns=["file", "class", "xmin", "ymin", "xmax", "ymax"]).to_csv(index=False),
    )


WRITERS = coco, yolo, voc, table


def bleeds(samples):
    """The boxes of the head CT sample."""
    slices = pd.read_csv(samples / "ct_labelled" / "slices.csv").set_index("file")[["xmin", "ymin", "xmax", "ymax"]]
    return {file: [] if row.isna().any() else [("bleed", *row)] for file, row in slices.iterrows()}
