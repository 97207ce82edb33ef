"""From a folder's name to an ordered array of Hounsfield units, with the files in the system's cache."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import dicomsdl
import numpy as np
import pydicom
import SimpleITK
from pydicom.pixels import apply_modality_lut

from benchmarks.common import Bench, Row, in_turns
from medai_nb.demo.rsna_pe import write_demo
from medai_nb.io.series import read_series
from medai_nb.threads import thread_count


def read_with_medai(folder: Path) -> np.ndarray:
    return read_series(folder).hu


def read_with_simpleitk(folder: Path) -> np.ndarray:
    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return SimpleITK.GetArrayFromImage(reader.Execute())


def read_with_dicomsdl(folder: Path) -> np.ndarray:
    slices = sorted((dicomsdl.open(str(path)) for path in folder.glob("*.dcm")), key=height)
    return np.stack([dataset.pixelData(storedvalue=False) for dataset in slices])


def read_with_pydicom(folder: Path) -> np.ndarray:
    slices = sorted(map(pydicom.dcmread, folder.glob("*.dcm")), key=height)
    return np.stack([apply_modality_lut(dataset.pixel_array, dataset) for dataset in slices], dtype=np.float32)


def height(dataset: Any) -> float:
    """The position along the slice normal. Plain floats, since NumPy's overhead would count against the peers."""
    a, b, c, d, e, f = map(float, dataset.ImageOrientationPatient)
    x, y, z = map(float, dataset.ImagePositionPatient)
    return x * (b * f - c * e) + y * (c * d - a * f) + z * (a * e - b * d)


PEERS = {"SimpleITK": read_with_simpleitk, "dicomsdl": read_with_dicomsdl, "pydicom": read_with_pydicom}


def compare(bench: Bench) -> Iterator[Row]:
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(thread_count())
    if not (root := bench.samples / "ct_series").is_dir():
        write_demo(root := bench.scratch, n_train=2, n_test=1)
    for folder in sorted({file.parent for file in root.rglob("*.dcm")}):
        volume, syntax = (
            read_with_medai(folder),
            pydicom.dcmread(next(folder.glob("*.dcm"))).file_meta.TransferSyntaxUID,
        )
        work = f"Read {len(volume)} DICOM slices, {'compressed' if syntax.is_compressed else 'plain'}"
        for name, read in PEERS.items():
            with suppress(RuntimeError):  # pydicom has no codec for JPEG lossless
                error = np.abs(read(folder) - volume).max()
                times = in_turns(partial(read, folder), partial(read_with_medai, folder), rounds=15)
                yield Row(work, name, *times, f"within {error:g} HU", error < 0.01)
