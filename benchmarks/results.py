"""`make results`: train on the real samples, and write the scores to results/ and into the docs."""

import argparse
import json
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.common import Row, timed
from medai_nb.machine import read_machine
from medai_nb.training.devices import choose_device

ROOT = Path(__file__).parents[1]
TABLES = ROOT / "results"
PAGES = ROOT / "README.md", ROOT / "docs" / "results.md"
# A figure in a page is followed by its source, as in: 0.875 (0.848 to 0.899)<!-- retina_fast qwk -->
FIGURE = re.compile(r"-?[\d.]+( \(\S+ to \S+\))?(<!-- (\S+) (\S+) -->)")


def parameters(run: pd.Series) -> list[str]:
    return [part for pair in run["parameters"].split() for part in ("-p", *pair.split("="))]


def train(run: pd.Series, samples: Path, scratch: Path) -> None:
    """From an empty cache, so that the time is a new user's."""
    folders = {"data_dir": samples / run["sample"], "out_dir": scratch / "run", "cache_dir": scratch / "cache"}
    places = [str(part) for name, folder in folders.items() for part in ("-p", name, folder)]
    command = [sys.executable, "-m", "medai_nb.cli", "run", run["notebook"], *parameters(run), *places]
    seconds, _ = timed(subprocess.check_call, command)
    record(str(run.name), scratch / "run", seconds)


def record(name: str, folder: Path, seconds: float) -> None:
    """Replace this run's rows in the three tables."""
    runs = read_runs()
    runs.loc[name, ["minutes", "processor"]] = f"{seconds / 60:.1f}", _processor()
    runs.to_csv(TABLES / "runs.csv")
    scores = pd.DataFrame(json.loads((folder / "metrics.json").read_text())).T.astype(float)
    _replace_rows("scores", name, scores.rename_axis("score").reset_index())
    ensemble = json.loads((folder / "ensemble.json").read_text())
    first_fold = sorted(folder.glob(f"fold{ensemble['folds'][0]}/*/history.csv"))
    curves = [pd.read_csv(file).assign(member=file.parent.name.rpartition("-")[0]) for file in first_fold]
    _replace_rows("curves", name, pd.concat(curves)[["member", "epoch", "train_loss", "valid_loss"]])


def record_speed(row: Row) -> None:
    """Put a row of `make bench` into speed.csv, in place of the last for that work and peer on such a processor."""
    new = pd.DataFrame([row._asdict() | {"processor": _processor()}])
    both = pd.concat(filter(len, [pd.read_csv(TABLES / "speed.csv"), new]))
    both = both.drop_duplicates(["work", "peer", "processor"], keep="last")
    both.to_csv(TABLES / "speed.csv", index=False, float_format="%.4g")


def read_runs() -> pd.DataFrame:
    return pd.read_csv(TABLES / "runs.csv", index_col="run", dtype=str, keep_default_na=False)


def _replace_rows(table: str, name: str, rows: pd.DataFrame) -> None:
    old = pd.read_csv(TABLES / f"{table}.csv")
    rows = rows.assign(run=name)[old.columns]
    both = pd.concat(filter(len, [old[old["run"] != name], rows])).sort_values("run", kind="stable")
    both.to_csv(TABLES / f"{table}.csv", index=False, float_format="%.5f")


def _processor() -> str:
    details = Path("/proc/cpuinfo")  # on Linux, platform.processor() says only x86_64
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    return f"{named[1] if named else platform.processor()}: {choose_device(read_machine())}"


def with_figures(page: str) -> str:
    """The page with each marked figure as the tables have it, with its interval if it had one."""
    runs, scores = read_runs(), pd.read_csv(TABLES / "scores.csv", index_col=["run", "score"])

    def figure(found: re.Match[str]) -> str:
        interval, source, run, name = found.groups()
        if name == "minutes":
            return runs.loc[run, name] + source
        value, low, high = (f"{number:z.3f}" for number in scores.loc[(run, name)])
        return (f"{value} ({low} to {high})" if interval else value) + source

    return FIGURE.sub(figure, page)


def main() -> None:
    runs = read_runs()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="RUN", help="of results/runs.csv (all)")
    parser.add_argument("--samples", type=Path, default=Path("../shared/data"), help="see docs/results.md")
    options = parser.parse_args()
    if unknown := set(options.names) - set(runs.index):
        parser.error(f"results/runs.csv has no run {', '.join(unknown)}")
    for name in options.names or runs.index:
        with tempfile.TemporaryDirectory(prefix="medai-results-") as scratch:
            train(runs.loc[name], options.samples, Path(scratch))
        for page in PAGES:
            page.write_text(with_figures(page.read_text()))


if __name__ == "__main__":
    main()
