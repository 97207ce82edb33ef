"""Medical imaging competition solutions as notebooks that run, from raw files to submission

Modules:

- `medai_nb.data.fusion`: Weighted boxes fusion, compiled by Numba. The X-ray notebook has the short version, and a test holds them equal.
- `medai_nb.evaluation.calibration`: Turning scores into probabilities, and probabilities into decisions.
- `medai_nb.explain.heat_map`: A heat map from four passes of the backbone: integrated gradients, from its feature maps to the answer.
- `medai_nb.models.detection.views`: Other views of an image, with the boxes moved to match.
- `medai_nb.models.photo_quality`: Telling a blurred, hazy, too bright or too dark photo from a usable one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from medai_nb.api import load, train
    from medai_nb.io.images import read_image
    from medai_nb.io.series import read_series

__version__ = "0.3.0"
__all__ = ["load", "read_image", "read_series", "train"]

_HOMES = {"load": "api", "train": "api", "read_image": "io.images", "read_series": "io.series"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
