"""Reading a run folder: its settings, its current members, and what was fitted after them."""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medai_nb.errors import MedaiError, RunError
from medai_nb.files import is_run
from medai_nb.models.saved import GIVE_THE_TASK, PROBE_TOLERANCE, SavedMember, digests_inside, file_inside, json_inside

FORMAT_VERSION = 2
RUN_FILES = (
    *("config.json", "data.json", "folds.csv", "ensemble.json", "scored.txt"),
    *("oof.csv", "metrics.json", "submission.csv", "report.html", "model.onnx"),
)
RUN_FOLDERS = re.compile(r"fold\d+|shared|seen")
DEMO_NOTE = "demo model: trained on generated data, so it says nothing about real patients"


@contextmanager
def naming_damage(folder: Path) -> Iterator[None]:
    """A description that parses but lacks a field, or has the wrong type in one, fails wherever that is first used."""
    try:
        yield
    except MedaiError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise RunError(f"{folder} is damaged, or was not written by medai_nb ({error!r}).") from error


def belongs_to_a_run(file: Path) -> bool:
    """Of any run. A file that someone has put into a run's folder does not."""
    file = file.resolve()
    tops = (file.relative_to(folder).parts[0] for folder in file.parents if is_run(folder))
    return any(top.lower() in RUN_FILES or RUN_FOLDERS.fullmatch(top) for top in tops)


def read_config(folder: Path) -> dict[str, Any]:
    config = json_inside(folder, "config.json")
    if not isinstance(config, dict) or not isinstance(config.get("format_version"), int):
        raise RunError(f"{folder / 'config.json'} was not written by medai_nb.")
    if config["format_version"] > FORMAT_VERSION:
        raise RunError(
            f"{folder} has format version {config['format_version']}, and this medai_nb reads up to "
            f"{FORMAT_VERSION}. Upgrade medai_nb."
        )
    return config


def probe_decisions(decide: Callable[[Any], pd.DataFrame], fitted: Mapping[str, Any]) -> dict[str, Any]:
    """A number for each column that `decide(fitted)` gives for made-up cases. One changed row changes it."""
    answers = decide(fitted)
    shares = np.random.RandomState(0).uniform(1, 2, len(answers))
    for name in answers.select_dtypes(exclude=["number", "bool"]):
        answers[name] = [zlib.crc32(str(cell).encode()) % 997 for cell in answers[name]]
    return {"fitted": fitted, "sums": (shares @ answers.to_numpy(float)).tolist()}


class SavedRun:
    """A run folder's settings and current members. `ensemble` stands in for a file that is not written yet."""

    def __init__(self, folder: str | Path, ensemble: dict[str, Any] | None = None):
        self.folder = Path(folder).expanduser()
        self.config = read_config(self.folder)
        self.ensemble: dict[str, Any] = ensemble or json_inside(self.folder, "ensemble.json")
        with naming_damage(self.folder):
            for name in self.ensemble["members"]:
                if not re.fullmatch(r"fold\d+/\w[\w.-]*", name):
                    raise RunError(f"The member {name} points outside the folds of {self.folder}.")
            self.members = [SavedMember(file_inside(self.folder, name)) for name in self.ensemble["members"]]

    @property
    def kind(self) -> str:
        return self.config["kind"]

    @property
    def demo(self) -> bool:
        return self.config["demo"]

    @property
    def seen(self) -> set[str]:
        """Content digests of the cases that trained the models, or chose their calibration and thresholds."""
        return digests_inside(self.folder, "scored.txt").union(*(member.seen for member in self.members))

    def require_same_decisions(self, decide: Callable[[Any], pd.DataFrame]) -> None:
        if then := self.ensemble.get("probe"):
            now = probe_decisions(decide, then["fitted"])["sums"]
            if len(now) != len(then["sums"]) or not np.allclose(now, then["sums"], rtol=0, atol=PROBE_TOLERANCE):
                raise RunError(
                    f"{self.folder} does not reach the decisions that it reached when saved. It was made with other "
                    f"code. {GIVE_THE_TASK}"
                )

    def marked(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """The predictions, with a note on every row if the models learnt from generated data."""
        return predictions.assign(note=DEMO_NOTE) if self.demo else predictions
