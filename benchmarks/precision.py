"""Does this machine's fast precision change a run's answers? python -m benchmarks.precision RUN INPUT..."""

import sys

import medai_nb
from benchmarks.common import timed

if __name__ == "__main__":
    run, *inputs = sys.argv[1:]
    (slow, exact), (quick, fast) = (
        timed(medai_nb.load(run, precision=precision).predict, inputs) for precision in ("float32", "auto")
    )
    same, gap = (
        (exact["prediction"] == fast["prediction"]),
        (exact.filter(regex="^p_") - fast.filter(regex="^p_")).abs(),
    )
    print(
        f"{same.sum()} of {len(same)} predictions agree, and probabilities differ by at most {gap.max(axis=None):.3f}."
    )
    print(f"float32 took {slow:.1f} s, and auto {quick:.1f} s.")
