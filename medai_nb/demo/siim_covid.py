"""The cartoons written as the COVID competition's files, with the traps of the real ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pydicom import Dataset, FileMetaDataset, config, uid
from pydicom.dataelem import DataElement

from medai_nb.csv_files import write_csv
from medai_nb.data.layouts.siim_covid import CLASS_COLUMNS
from medai_nb.demo.chest_xray import Film, expose
from medai_nb.io.box_files import label_table
from medai_nb.io.boxes import NONE, STUDY_CLASSES, format_classes

WHITE = 4095
CLASS_SHARES = (0.3, 0.4, 0.18, 0.12)


def write_demo(folder: Path, n_train: int = 200, n_test: int = 20, n_external: int = 60, seed: int = 0) -> None:
    """train/ and test/, and in external/ an unlabelled set with lateral views and copies of training images."""
    rng = np.random.default_rng(seed)

    def new_id() -> str:
        return rng.bytes(6).hex()

    def write(part: str, film: Film, study: str, patient: str, view: str = "PA") -> str:
        name = new_id()
        write_radiograph(folder / part / study / new_id() / f"{name}.dcm", film, patient, view, rng.random() < 0.3)
        return name

    def any_film(lateral: bool = False) -> Film:
        return expose(rng, rng.choice(STUDY_CLASSES, p=CLASS_SHARES), lateral)

    patients = [new_id() for _ in range(n_train)]
    classes = {new_id(): label for label in rng.choice(4, n_train, p=CLASS_SHARES)}
    films, study_of = {}, {}
    for number, (study, label) in enumerate(classes.items()):
        film, patient = expose(rng, STUDY_CLASSES[label]), rng.choice(patients)
        unread = [replace(expose(rng, STUDY_CLASSES[label]), boxes=np.empty((0, 4)))] * (number % 25 == 1)
        for one in (film, *unread):
            name = write("train", one, study, patient)
            films[name], study_of[name] = one, study
    images = label_table({name: film.boxes for name, film in films.items()})
    write_csv(folder / "train_image_level.csv", images.assign(StudyInstanceUID=list(study_of.values())))
    studies = pd.DataFrame(
        np.eye(4, dtype=int)[list(classes.values())], [f"{name}_study" for name in classes], CLASS_COLUMNS
    )
    write_csv(folder / "train_study_level.csv", studies.reset_index(names="id"))

    tests = [new_id() for _ in range(n_test)]
    sample = {f"{study}_study": format_classes(["negative"], [1]) for study in tests}
    sample |= {
        f"{write('test', any_film(), study, new_id())}_image": format_classes([NONE], [1])
        for study in tests + tests[:1]
    }
    write_csv(folder / "sample_submission.csv", pd.DataFrame(sample.items(), columns=["id", "PredictionString"]))

    for number, original in zip(range(n_external), films.values(), strict=False):
        study, patient = new_id(), new_id()
        write("external", any_film(), study, patient)
        if number % 20 == 0:  # anonymised anew and darker, so only its pixels give it away
            write("external", replace(original, pixels=0.9 * original.pixels), new_id(), patient)
        if number % 15 == 1:
            write("external", any_film(lateral=True), study, patient, view="LL")


def write_radiograph(path: Path, film: Film, patient: str, view: str = "PA", inverted: bool = False) -> None:
    """The last three parts of `path` are the study, the series and the image."""
    stored = np.round(WHITE * (1 - film.pixels if inverted else film.pixels)).astype("<u2")
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = (
        uid.DigitalXRayImageStorageForPresentation,
        uid.generate_uid(entropy_srcs=[path.stem]),
    )
    # The competition's ids are not valid UIDs.
    dataset.add(DataElement("StudyInstanceUID", "UI", path.parts[-3], validation_mode=config.IGNORE))
    dataset.Modality, dataset.PatientID, dataset.ViewPosition = "DX", str(patient), view
    dataset.WindowCenter, dataset.WindowWidth = 2048, 4096
    dataset.set_pixel_data(stored, "MONOCHROME1" if inverted else "MONOCHROME2", 12, generate_instance_uid=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
