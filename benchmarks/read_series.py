"""Time read_series against SimpleITK's series reader: python -m benchmarks.read_series FOLDER...

Both start from the folder's name, get the same number of threads and end with an ordered array of Hounsfield units.
They take turns, with the files in the operating system's cache, and the median round counts.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import SimpleITK

from medai_nb.data.series import read_series
from medai_nb.threads import limit_threads, thread_count


def read_with_medai(folder: Path) -> np.ndarray:
    return read_series(folder).hu


def read_with_simpleitk(folder: Path) -> np.ndarray:
    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return SimpleITK.GetArrayFromImage(reader.Execute())


def milliseconds(read: Callable[[Path], np.ndarray], folder: Path) -> float:
    start = time.perf_counter()
    read(folder)
    return 1000 * (time.perf_counter() - start)


def compare(folder: Path, rounds: int) -> str:
    volume, reference = read_with_medai(folder), read_with_simpleitk(folder)
    if volume.shape != reference.shape or not np.allclose(volume, reference, atol=0.01):
        raise SystemExit(f"{folder}: the two readers disagree.")
    times = [(milliseconds(read_with_medai, folder), milliseconds(read_with_simpleitk, folder)) for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    return (
        f"{folder.name}: {len(volume)} slices, medai_nb {ours:.1f} ms, SimpleITK {theirs:.1f} ms, {theirs / ours:.2f}x"
    )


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
