"""Faults that a user can mend. Each message names the cause and, where there is one, the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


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


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all."""
    known = list(known)
    near = get_close_matches(name, known, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(known)}."


def raise_together(faults: Iterable[str]) -> None:
    """One error for many faulty files, so that they can be mended in one go."""
    faults = list(faults)
    if faults:
        count = f"{len(faults)} files cannot be used: " * (len(faults) > 1)
        raise DataError(count + first_few(faults, 20, " "))


def first_few(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """A list short enough for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + rest
