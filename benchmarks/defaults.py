"""What a user gets with no parameter but the folder, beside release 0.2.0: CPU time to train and predict, and score.

Each side runs on one thread, in a process of its own, so that its CPU time holds no waiting for other threads.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import Bench, Row
from benchmarks.results import ROOT
from medai_nb.machine import read_machine
from medai_nb.threads import thread_count
from medai_nb.training.devices import choose_device

RELEASE, PEER = "b94553c", "release 0.2.0"
SAMPLES = ("skin", "food", "retina", "knee_xray", "breast_us", "chest_multilabel")
FILES, LEAST_GAIN = 32, -0.01
PREDICT = """
import sys, time, medai_nb
run, precision, first, *files = sys.argv[1:]
model = medai_nb.load(run, precision=precision)
model.predict(first)
started = time.process_time()
model.predict(files)
print(time.process_time() - started)
"""


class Measured(NamedTuple):
    run: float
    predict: dict[str, float]  # by precision
    headline: str
    score: float


def measure(code: Path, data: Path, scratch: Path, precisions: list[str]) -> Measured:
    """With the package in the folder `code`, from an empty cache."""
    scratch.mkdir()
    environment = os.environ | {"PYTHONPATH": str(code), "OMP_NUM_THREADS": "1"}
    given = {"data_dir": data, "out_dir": scratch / "run", "cache_dir": scratch / "cache", "threads": 1}
    options = [str(part) for pair in given.items() for part in ("-p", *pair)]
    command = [sys.executable, "-m", "medai_nb.cli", "run", "your_data", *options]
    process = subprocess.Popen(command, cwd=scratch, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)  # which also counts the notebook's kernel
    if status:
        raise subprocess.CalledProcessError(status, command)
    files, predict = sorted(data.rglob("*.jpg"))[: 1 + FILES], {}
    for precision in precisions:
        script: list[str | Path] = [sys.executable, "-c", PREDICT, "run", precision, *files]
        predict[precision] = float(subprocess.check_output(script, cwd=scratch, env=environment))
    headline, score = next(iter(json.loads((scratch / "run" / "metrics.json").read_text()).items()))
    return Measured(usage.ru_utime + usage.ru_stime, predict, headline, score["value"])


def compare(bench: Bench) -> Iterator[Row]:
    names = [name for name in SAMPLES if (bench.samples / name).is_dir()]
    if not names:
        print(f"The default models are compared on real samples only, and {bench.samples} has none.")
        return
    subprocess.check_call(["git", "clone", "--quiet", "--no-checkout", ROOT, released := bench.scratch / "released"])
    subprocess.check_call(["git", "checkout", "--quiet", RELEASE], cwd=released)
    precisions = list(dict.fromkeys([str(choose_device(read_machine()).dtype).removeprefix("torch."), "float32"]))
    with ThreadPoolExecutor(thread_count()) as pool:
        jobs = {
            (name, side): pool.submit(
                measure, code, (bench.samples / name).resolve(), bench.scratch / f"{name}-{side}", precisions
            )
            for side, code in (("theirs", released), ("ours", ROOT))
            for name in names
        }
    for name in names:
        theirs, ours = jobs[name, "theirs"].result(), jobs[name, "ours"].result()
        scores = f"{ours.headline} {ours.score:.3f} against {theirs.score:.3f}"
        holds = ours.headline == theirs.headline and ours.score - theirs.score >= LEAST_GAIN
        yield Row(f"`your_data`, the whole run: {name}", PEER, theirs.run, ours.run, scores, holds)
        for precision in precisions:
            work = f"`your_data`, predict {FILES} files in {precision}: {name}"
            yield Row(work, PEER, theirs.predict[precision], ours.predict[precision], scores, holds)
