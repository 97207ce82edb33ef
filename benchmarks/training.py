"""Stock fastai's fine_tune(4) of ResNet-18, beside the same training and beside a head on frozen features."""

from collections.abc import Iterator

from benchmarks.classifiers import Outcome, ours, stock_fastai
from benchmarks.common import Bench, Row, timed

PEER = "fastai, `fine_tune(4)`"


def row(work: str, metric: str, peer: tuple, mine: tuple[float, Outcome]) -> Row:
    theirs, own = mine[1].score(metric, peer[1]), mine[1].score(metric)
    scores = f"{metric} {own.value:.3f} against {theirs}"
    return Row(work, PEER, peer[0], mine[0], scores, own.value >= theirs.value or own.value >= theirs.low > 0)


def compare(bench: Bench) -> Iterator[Row]:
    import fastai.vision.all  # noqa: F401 (neither side pays for imports)

    for name, metric in (("retina", "kappa"), ("skin", "AUC"), ("food", "accuracy")):
        frozen = timed(ours, bench.data(name), bench.scratch, "frozen")
        peer = timed(stock_fastai, frozen[1], 4)
        yield row(f"Reach that score from frozen features: {name}", metric, peer, frozen)
    yield row(
        "The same training, small JPEGs: food", metric, peer, timed(ours, bench.data(name), bench.scratch, "tuned")
    )
