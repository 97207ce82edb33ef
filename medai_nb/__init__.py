"""Medical imaging competition solutions as notebooks that run, from raw files to submission

Modules:

- `medai_nb.detection.views`: Other views of an image, with the boxes moved to match: at random in training, and fixed at test time.
- `medai_nb.evaluation.calibration`: Turning scores into probabilities, and probabilities into decisions.
- `medai_nb.inference.photo_quality`: Telling a blurred, hazy, too bright or too dark photo from a usable one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from medai_nb.data.images import read_image
    from medai_nb.data.series import read_series
    from medai_nb.recipes import load

__version__ = "0.2.0"
__all__ = ["load", "read_image", "read_series"]

_HOMES = {"load": "recipes", "read_image": "data.images", "read_series": "data.series"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
