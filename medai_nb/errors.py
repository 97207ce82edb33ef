"""Faults that a user can mend. Each message names the cause and, where there is one, the fix."""

import shlex
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches

ANSWER_INDENT = "    "

_collected: ContextVar[list[str] | None] = ContextVar("faults", default=None)


class MedaiError(ValueError):
    """Base of every fault that lies in the input rather than in this package."""


class DataError(MedaiError):
    """A file or table is unreadable, ambiguous or inconsistent."""


class SettingsError(MedaiError):
    """A parameter or a line of settings.ini is wrong."""


class RunError(MedaiError):
    """A run folder cannot be used or continued."""


class DataWarning(UserWarning):
    """The data can be used, but something about them deserves a look."""


def as_options(parameters: Mapping[str, object]) -> str:
    """Parameters as a shell takes them."""
    return " ".join(f"-p {name} {shlex.quote(str(value))}" for name, value in parameters.items())


def question(problem: str, answers: Iterable[Mapping[str, object]]) -> DataError:
    """For data that allow several readings: each answer becomes a line to paste."""
    return DataError("\n".join([problem, *(f"{ANSWER_INDENT}{as_options(answer)}" for answer in answers)]))


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=2)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all."""
    known = list(known)
    near = get_close_matches(name, known, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(known)}."


def raise_together(faults: Iterable[str]) -> None:
    """One error for many faulty files, so that they can be mended in one go."""
    faults = list(faults)
    if faults:
        count = f"{len(faults)} faults: " if len(faults) > 1 else ""
        raise DataError(count + first_few(faults, 20, " "))


def reject(faults: Iterable[str]) -> None:
    """`raise_together`, or within `collecting_faults` a record of them. The caller then goes on without those cases."""
    collected = _collected.get()
    raise_together(faults) if collected is None else collected.extend(faults)


@contextmanager
def collecting_faults() -> Iterator[list[str]]:
    """Let the readers go on past faulty cases, so that one pass finds every kind of fault."""
    faults: list[str] = []
    token = _collected.set(faults)
    try:
        yield faults
    finally:
        _collected.reset(token)


def first_few(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """A list short enough for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + rest
