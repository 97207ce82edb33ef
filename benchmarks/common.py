"""What the benchmarks share: their inputs, the clock, and a row of the table."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")
GENERATORS = {"retina": "fundus", "skin": "lesions", "food": "dishes", "cxr": "siim_covid"}


def as_time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


class Row(NamedTuple):
    work: str
    peer: str
    theirs: float  # seconds
    ours: float
    agreement: str
    agrees: bool = True

    def __str__(self) -> str:
        times = f"{as_time(self.theirs)} | {as_time(self.ours)}"
        verdict = self.agreement if self.agrees else f"**Missed:** {self.agreement}"
        return f"| {self.work} | {self.peer} | {times} | {self.theirs / self.ours:.1f}x | {verdict} |"


@dataclass(frozen=True)
class Bench:
    samples: Path
    scratch: Path

    def data(self, name: str) -> Path:
        """A real sample or, without one, the demo set in the same layout."""
        if (self.samples / name).is_dir():
            return self.samples / name
        if not (folder := self.scratch / name).is_dir():
            print(f"There is no {self.samples / name}, so generated data stand in: their scores say nothing.")
            import_module(f"medai_nb.demo.{GENERATORS[name]}").write_demo(folder)
        return folder


def timed(work: Callable[..., Result], *arguments: Any) -> tuple[float, Result]:
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def in_turns(*works: Callable[[], Any], rounds: int) -> list[float]:
    """Each one's median time. They take turns, so that a slow spell of the machine hits them all."""
    times = [[timed(work)[0] for work in works] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]
