"""The processes that `torchrun` starts. Each runs every cell; they share the work, and only the first writes the run.

Alone, every function here does the plain thing, and Accelerate is never imported.
"""

import atexit
import gc
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from medai_nb import files
from medai_nb.errors import MedaiError

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE = timedelta(days=7)  # the first process may wait for another job's lock; torchrun ends us if one of us dies

_state: Any = None


def initialise(device: str) -> None:
    """Meet the other processes, if torchrun started this one."""
    global _state
    if _state is None and "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        import torch.distributed.nn  # before the group exists, or its default arguments keep that alive for ever
        from accelerate import PartialState

        _state = PartialState(cpu=device in ("cpu", "mps") or not torch.cuda.is_available(), timeout=PATIENCE)
        if _state.device.type == "cpu":
            atexit.register(_leave, _state)


def _leave(state: Any) -> None:
    """Join Gloo's threads. One that frees a tensor while Python shuts down aborts the process."""
    gc.collect()  # a finished learner still holds the process group
    state.destroy_process_group()


def world_size() -> int:
    return _state.num_processes if _state else 1


def rank() -> int:
    return _state.process_index if _state else 0


def device() -> Any:
    """The device that is this process's own, or None if it is alone."""
    return _state and _state.device


def shard(items: Sequence[Item]) -> Sequence[Item]:
    return items[rank() :: world_size()]


def all_gather(items: list[Item]) -> list[Item]:
    """Every process's list, joined in order of rank. It also waits for all of them."""
    if world_size() == 1:
        return items
    from accelerate.utils import gather_object

    return gather_object(items)


def merge_shards(results: Iterable[Result], total: int) -> Iterator[Result]:
    """From lazy results for the `shard` of `total` items to the results for all, in order."""
    results = iter(results)
    if world_size() == 1:
        yield from results
        return
    for _ in range(math.ceil(total / world_size())):
        with _alone():
            mine = list(islice(results, 1))
        yield from all_gather(mine)


def map_shared(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, with each item done by one process."""
    return merge_shards(map(function, shard(items)), len(items))


def on_main_process(function: Callable[[], Result]) -> Result:
    """Call `function` in the first process only, and give its result, or its refusal, to all."""
    if world_size() == 1:
        return function()
    outcome: list[Any] = []
    if rank() == 0:
        try:
            with _alone():
                outcome.append(function())
        except MedaiError as error:
            outcome.append(error)
    (result,) = all_gather(outcome)
    if isinstance(result, MedaiError):
        raise result
    return result


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold `path` against other jobs, for all the processes of this one."""
    with files.locked(path) if rank() == 0 else nullcontext():
        all_gather([])
        yield
        all_gather([])


def data_parallel(model: Any) -> Any:
    """The model, with its gradients averaged over the processes."""
    if world_size() == 1:
        return model
    from accelerate import Accelerator, DistributedDataParallelKwargs

    held_still = DistributedDataParallelKwargs(find_unused_parameters=True)  # the backbone, in the first epochs
    accelerator = Accelerator(cpu=device().type == "cpu", mixed_precision="no", kwargs_handlers=[held_still])
    return accelerator.prepare_model(model, device_placement=False)


def broadcast_buffers(model: Any) -> None:
    """Each process's batch norms saw other rows. All take the first one's statistics, which are the ones saved."""
    if world_size() > 1:
        from accelerate.utils import broadcast

        broadcast(list(model.buffers()))


@contextmanager
def _alone() -> Iterator[None]:
    """Work that only this process does must not wait for the others."""
    global _state
    state, _state = _state, None
    try:
        yield
    finally:
        _state = state
