"""Work on many files at once. Threads only: functions defined in notebook cells cannot reach spawned processes."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_limit = 0


def limit_threads(count: int) -> None:
    """Cap the threads of `thread_map`; 0 means one per available core."""
    global _limit
    _limit = count


def thread_count() -> int:
    if _limit:
        return _limit
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))  # torchrun's processes share them


def thread_map(function: Callable[[Item], Result], items: Iterable[Item], threads: int = 0) -> Iterator[Result]:
    """`map` on threads, in order. It runs only a few items ahead of the reader, so memory stays flat."""
    threads = threads or thread_count()
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
