"""Settings for commands that only read data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from tempfile import TemporaryDirectory
from typing import Any


def settings_class(notebook: str) -> Any:
    """Without importing the notebook's module, which may load torch."""
    defined = vars(import_module(f"medai_nb.presets.{notebook}")).values()
    return next(one for one in defined if getattr(one, "notebook", None) == notebook)


@contextmanager
def scratch_settings(make: Callable[..., Any], /, **parameters: Any) -> Iterator[Any]:
    """For reading data once: nothing of them is left in a cache."""
    with TemporaryDirectory(prefix="medai-") as cache:
        yield make(**{"cache_dir": cache} | parameters)
