"""Working through any number of image files, with memory flat."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from operator import call
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from medai_nb import distributed
from medai_nb.data.decoding import read_resized, readable
from medai_nb.data.resize import squash
from medai_nb.io.uploads import find_images
from medai_nb.progress import progress
from medai_nb.threads import thread_map

IMAGES_AT_ONCE = 32

Result = TypeVar("Result")


def in_parts(work: Callable[[list[Any], slice], Result], readers: Sequence[Callable[[], Any]]) -> Iterator[Result]:
    """`work(images, rows)` for a few images at a time, in order. Threads read ahead, and processes share the parts."""
    parts = [slice(start, start + IMAGES_AT_ONCE) for start in range(0, len(readers), IMAGES_AT_ONCE)]
    own = distributed.shard(parts)
    images = thread_map(call, (read for rows in own for read in readers[rows]))
    results = (work(list(islice(images, len(readers[rows]))), rows) for rows in own)
    yield from progress(distributed.merge_shards(results, len(parts)), "predicting", len(parts))


def infer_the_rest(
    infer: Callable[[pd.DataFrame], Iterator[pd.DataFrame]], cases: pd.DataFrame, known: pd.DataFrame
) -> pd.DataFrame:
    """The outputs for all the cases, in order. Those for the files that `known` has are not computed again."""
    parts = []
    if len(known):
        parts.append(cases[["id", "path"]].join(known.drop(columns="id").set_index("path"), on="path", how="inner"))
        cases = cases.drop(parts[0].index)
    return pd.concat([*filter(len, parts), *infer(cases)]).sort_index()


def readable_images(inputs: Sequence[Path]) -> dict[str, Path]:
    """By id. The others are rejected by name."""
    ids, files = find_images(inputs)
    sound = readable(files, partial(read_resized, resize=squash, size=64))
    return {name: file for name, file, kept in zip(ids, files, sound, strict=True) if kept}
