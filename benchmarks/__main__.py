"""Time each path beside its peer, on the same threads and device, and check that the results agree."""

import argparse
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.common import Bench
from benchmarks.results import record_speed
from medai_nb.machine import read_machine
from medai_nb.threads import thread_count
from medai_nb.training.devices import choose_device

NAMES = (
    "defaults",
    "read_series",
    "box_fusion",
    "prediction",
    "explanations",
    "cascade",
    "large_photos",
    "training",
    "detection",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)} (all)")
    parser.add_argument("--samples", type=Path, default=Path("../shared/data"), help="see docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    print(f"{choose_device(read_machine())}, {thread_count()} threads")
    rows = []
    for name in options.names or NAMES:
        with tempfile.TemporaryDirectory(prefix="medai-bench-") as scratch:
            for row in import_module(f"benchmarks.{name}").compare(Bench(options.samples, Path(scratch))):
                print(row, file=sys.stderr, flush=True)
                record_speed(row)
                rows.append(row)
    print("\n| Work | Peer | Peer's time | Ours | Ratio | Agreement |", "|---" * 6 + "|", *rows, sep="\n")


main()
