"""No command replaces a file, unless that is plainly an earlier output of the same kind.

A run does not record where its data lie, so a list of protected files would always have gaps.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from medai_nb.errors import SettingsError
from medai_nb.files import SIGNATURE, read_json
from medai_nb.runs.folder import belongs_to_a_run

TABLES = (".csv", ".tsv", ".xlsx")
PICTURES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
_OTHER_FILES = (".json", ".ipynb", ".html", ".txt", ".zip", ".tar", ".gz", ".pt", ".pth", ".pkl", ".safetensors")
_ANSWER_COLUMN = re.compile(
    "p_.*|flag|note|expected_grade|referable|refer|malignant|suspect_.*|photo|risk|exam|exam_prediction|opacities|study|"
    "confidence|[xy](min|max)"
)


def protect(
    output: Path, suffixes: Sequence[str], is_earlier: Callable[[Path], bool], inputs: Iterable[Path | None] = ()
) -> None:
    """Stop if `output` is named for another kind of content, or if writing it would destroy something."""
    if output.is_dir():
        raise SettingsError(f"{output} is a folder. Give the name of a file.")
    if output.exists():
        if any(path and path.exists() and output.samefile(path) for path in inputs):
            raise SettingsError(f"{output} is also an input. Choose another output name.")
        if belongs_to_a_run(output):
            raise SettingsError(f"{output} is part of the run. Choose another output.")
    if output.suffix.lower() not in suffixes:
        raise SettingsError(f"The name of this output must end in {' or '.join(suffixes)}, which {output} does not.")
    if output.exists() and output.stat().st_size and not _passes(is_earlier, output):
        raise SettingsError(
            f"{output} exists, and is not plainly an earlier output of this command. Choose another name, or delete "
            "it first."
        )


def require_new(output: Path, suffix: str = "") -> None:
    """For a folder, or else a file with this `suffix`."""
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise SettingsError(f"{output} already exists. Choose another name, or delete it first.")
    if output.suffix.lower() in {*TABLES, *PICTURES, *_OTHER_FILES, ".onnx"} - {suffix}:
        raise SettingsError(f"This output is a folder, so its name cannot end in {output.suffix}.")


def _passes(is_earlier: Callable[[Path], bool], file: Path) -> bool:
    try:
        return is_earlier(file)
    except Exception:  # whatever cannot be parsed as ours is someone else's
        return False


def _cells(file: Path, rows: int | None = 0) -> pd.DataFrame:
    if file.suffix.lower() == ".xlsx":
        return pd.read_excel(file, dtype=str, nrows=rows, keep_default_na=False)
    separator = "\t" if file.suffix.lower() == ".tsv" else ","
    return pd.read_csv(file, sep=separator, dtype=str, nrows=rows, keep_default_na=False)


def is_answers(file: Path) -> bool:
    """With a column added, such as a doctor's own label, it is someone's work."""
    first, second, *rest = _cells(file).columns
    return (first, second) == ("id", "prediction") and bool(rest) and all(map(_ANSWER_COLUMN.fullmatch, rest))


def is_submission(file: Path, new: pd.DataFrame, inputs: Sequence[Path]) -> bool:
    """A label table can have a submission's very columns, so the name must tell, or the ids and the place."""
    old, name = _cells(file, None), file.stem.lower()
    if list(old) != list(new) or "sample" in name:
        return False
    given = [path.resolve() for path in inputs]
    data = given + [folder.parent for path in given for folder in (path, path.parent) if "test" in folder.name.lower()]
    is_with_the_data = any(map(file.resolve().is_relative_to, data)) or bool(re.search("label|truth|solution", name))
    return "submission" in name or (list(old.iloc[:, 0]) == list(new.iloc[:, 0]) and not is_with_the_data)


def is_fused(file: Path) -> bool:
    if file.suffix.lower() == ".json":
        return all(entry.keys() == {"image_id", "category_id", "bbox", "score"} for entry in read_json(file))
    return list(_cells(file)) == ["id", "PredictionString"] and "sample" not in file.stem.lower()


def is_pseudo_labels(file: Path) -> bool:
    return list(_cells(file)) == ["id", "boxes", "label"] and "image_level" not in file.stem.lower()


def is_scores(file: Path) -> bool:
    return all(score.keys() == {"value", "low", "high"} for score in read_json(file).values())


def is_executed_notebook(file: Path) -> bool:
    return "start_time" in read_json(file)["metadata"]["papermill"]


def is_our_picture(file: Path) -> bool:
    return SIGNATURE.encode() in file.read_bytes()
