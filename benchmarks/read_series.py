"""Time read_series against other DICOM readers: python -m benchmarks.read_series FOLDER...

All start from the folder's name, may use the same number of threads and end with an ordered array of Hounsfield units.
They take turns, with the files in the operating system's cache, and the median round counts.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dicomsdl
import numpy as np
import pydicom
import SimpleITK
from pydicom.pixels import apply_modality_lut

from medai_nb.data.series import read_series
from medai_nb.threads import limit_threads, thread_count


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


def readers() -> dict[str, Callable[[Path], np.ndarray]]:
    """By library, from a folder of .dcm files to Hounsfield units. pydicom raises RuntimeError if it lacks a codec."""
    return {
        "medai_nb": read_with_medai,
        "SimpleITK": read_with_simpleitk,
        "dicomsdl": read_with_dicomsdl,
        "pydicom": read_with_pydicom,
    }


def milliseconds(read: Callable[[Path], np.ndarray], folder: Path) -> float:
    start = time.perf_counter()
    read(folder)
    return 1000 * (time.perf_counter() - start)


def compare(folder: Path, rounds: int) -> str:
    volume, able = read_with_medai(folder), {}
    for name, read in readers().items():
        try:
            theirs = read(folder)
        except RuntimeError:
            print(f"{folder.name}: {name} cannot decode it")
            continue
        if volume.shape != theirs.shape or not np.allclose(volume, theirs, atol=0.01):
            raise SystemExit(f"{folder}: medai_nb and {name} disagree.")
        able[name] = read
    times = [[milliseconds(read, folder) for read in able.values()] for _ in range(rounds)]
    medians = zip(able, map(statistics.median, zip(*times, strict=True)), strict=True)
    return f"{folder.name}: {len(volume)} slices, " + ", ".join(f"{name} {median:.1f} ms" for name, median in medians)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=thread_count())
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    limit_threads(arguments.threads)
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(arguments.threads)
    print(f"{arguments.threads} thread(s), SimpleITK {SimpleITK.Version.VersionString()}")
    for folder in arguments.folders:
        print(compare(folder, arguments.rounds))


if __name__ == "__main__":
    main()
