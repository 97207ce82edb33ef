"""Does bfloat16 change a run's answers? python -m benchmarks.precision RUN INPUT..."""

import sys

import medai_nb
from benchmarks.common import timed

if __name__ == "__main__":
    run, *inputs = sys.argv[1:]
    (slow, exact), (quick, fast) = (
        timed(medai_nb.load(run, precision=precision).predict, inputs) for precision in ("float32", "bfloat16")
    )
    same = exact["prediction"] == fast["prediction"]
    gap = (exact.filter(regex="^p_") - fast.filter(regex="^p_")).abs().max(axis=None)
    print(f"{same.sum()} of {len(same)} predictions agree, and probabilities differ by at most {gap:.3f}.")
    print(f"float32 took {slow:.1f} s, and bfloat16 {quick:.1f} s.")
