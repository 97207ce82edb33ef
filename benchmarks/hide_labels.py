"""Copy a COVID data set with half of its patients unlabelled: python -m benchmarks.hide_labels DATA COPY

Their images go to COPY/test, where the notebook pseudo-labels them. So any labelled set can show what that adds.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np

from medai_nb.csv_files import write_csv
from medai_nb.data.layouts.siim_covid import read_train
from medai_nb.io.box_files import label_table
from medai_nb.io.boxes import rescale
from medai_nb.io.tables import find_table
from medai_nb.presets.siim_covid import CovidSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("copy", type=Path, help="a new folder")
    arguments = parser.parse_args()
    data = read_train(arguments.data, CovidSettings.of(data_dir=arguments.data))
    cases, copy = data.cases, arguments.copy
    hidden = (np.random.default_rng(0).permutation(cases["group"].max() + 1) % 2 == 1)[cases["group"]]
    for part, paths in (("train", cases["path"][~hidden]), ("test", cases["path"][hidden])):
        (copy / part).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, copy / part)
    for table in filter(None, (find_table(arguments.data, name) for name in ("train_study_level", "meta"))):
        shutil.copy(table, copy)
    kept = cases[~hidden]
    labels = label_table({case.id: rescale(data.boxes[case.Index], *case.size) for case in kept.itertuples()})
    write_csv(copy / "train_image_level.csv", labels.assign(StudyInstanceUID=kept["study"].to_numpy()))


if __name__ == "__main__":
    main()
