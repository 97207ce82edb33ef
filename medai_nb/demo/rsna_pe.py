"""The phantoms written as the PE competition's files, with the mess of real ones."""

import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from medai_nb.csv_files import write_csv
from medai_nb.data.layouts.rsna_pe import SLICE_LABEL, UIDS
from medai_nb.demo.chest_ct import invent_patient, paint
from medai_nb.progress import progress

NOT_SUBMITTED = ("qa_motion", "qa_contrast", "flow_artifact", "true_filling_defect_not_pe")
SLICE_MM = 2.5


def write_demo(folder: Path, n_train: int = 100, n_test: int = 8, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    lengths = [140, *rng.integers(14, 30, n_train + n_test - 1)]
    exams = [
        _write_exam(folder / ("train" if number < n_train else "test"), number, int(length), rng)
        for number, length in enumerate(progress(lengths, "generating exams"))
    ]
    train, test = pd.concat(exams[:n_train]), pd.concat(exams[n_train:])
    write_csv(folder / "train.csv", train)
    write_csv(folder / "test.csv", test[list(UIDS)])
    labels = [name for name in train.columns[4:] if name not in NOT_SUBMITTED]
    ids = [f"{study}_{name}" for name in labels for study in test[UIDS[0]].unique()] + list(test[UIDS[2]])
    write_csv(folder / "sample_submission.csv", pd.DataFrame({"id": ids, "label": 0.5}))


def _write_exam(folder: Path, number: int, n_slices: int, rng: np.random.Generator) -> pd.DataFrame:
    """Every third exam is compressed and every fifth is stored upside down. Names and rows are in no order."""
    patient = invent_patient(rng, n_slices)
    study, series, *names = (rng.bytes(6).hex() for _ in range(n_slices + 2))
    (folder / study / series).mkdir(parents=True)
    for place, (name, hu) in enumerate(zip(names, paint(patient, rng), strict=True)):
        dataset = ct_dataset(hu, place * SLICE_MM, compressed=number % 3 == 0, upside_down=number % 5 == 4)
        dataset.InstanceNumber = n_slices - place
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Invalid value for VR UI")  # the competition's ids are not valid UIDs
            dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID = study, series, name
            dataset.save_as(folder / study / series / f"{name}.dcm", enforce_file_format=True)
    columns = dict(zip(UIDS, (study, series, names), strict=True)) | {SLICE_LABEL: patient.positive_slices()}
    return pd.DataFrame(columns | patient.labels()).iloc[rng.permutation(n_slices)]


def ct_dataset(hu: np.ndarray, height_mm: float, *, compressed: bool = False, upside_down: bool = False) -> Dataset:
    """One axial slice as a DICOM data set, without its UIDs."""
    stored = np.ascontiguousarray((hu[::-1, ::-1] if upside_down else hu) + 1024, dtype="<u2")
    direction, pixel_mm = -1 if upside_down else 1, 3.5
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID, dataset.Modality = uid.CTImageStorage, "CT"
    dataset.ImageOrientationPatient = [direction, 0, 0, 0, direction, 0]
    dataset.ImagePositionPatient = [*(-direction * pixel_mm * (n - 1) / 2 for n in stored.shape[::-1]), height_mm]
    dataset.PixelSpacing, dataset.SliceThickness = [pixel_mm, pixel_mm], SLICE_MM
    dataset.RescaleSlope, dataset.RescaleIntercept, dataset.WindowCenter, dataset.WindowWidth = 1, -1024, 100, 700
    dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
    if compressed:
        dataset.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
        dataset.PixelData = encapsulate(
            [bytes(imagecodecs.jpeg8_encode(stored, lossless=True, predictor=1, bitspersample=16))]
        )
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    return dataset
