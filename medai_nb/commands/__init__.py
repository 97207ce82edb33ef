"""The work behind each `medai` command. Each function returns what the command prints."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from medai_nb.errors import SettingsError, suggest
from medai_nb.presets import NOTEBOOKS


def settings_of(name: str, /, **parameters: Any) -> Any:
    """A notebook's checked settings."""
    if name not in NOTEBOOKS:
        raise SettingsError(f"There is no notebook {name!r}. {suggest(name, NOTEBOOKS)}")
    defined = vars(import_module(f"medai_nb.presets.{name}")).values()
    return next(one for one in defined if getattr(one, "notebook", None) == name).of(**parameters)


@contextmanager
def scratch_settings(name: str, /, **parameters: Any) -> Iterator[Any]:
    """For reading data once: nothing of them is left in a cache."""
    with TemporaryDirectory(prefix="medai-") as cache:
        yield settings_of(name, **{"cache_dir": cache} | parameters)


def protect(output: Path, inputs: Iterable[Path | None] = (), run: Path | None = None) -> None:
    """Stop before any work if writing `output` would destroy something."""
    if output.is_dir():
        raise SettingsError(f"{output} is a folder. Give the name of a file.")
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise SettingsError(f"{output} is also an input. Choose another output name.")
    if run and output.exists() and output.resolve().is_relative_to(run.resolve()):
        own = {"config.json", "ensemble.json", "metrics.json", "model.json", "folds.csv", "oof.csv", "history.csv"}
        if output.name in own:
            raise SettingsError(f"{output} is part of the run. Choose another output.")
