"""A figure that shows itself in a notebook and in the report, without pyplot's global state."""

import io
from pathlib import Path
from typing import Any

from cycler import cycler
from matplotlib.figure import Figure

from medai_nb.files import SIGNATURE, atomic

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")


class Picture:
    """A grid of axes. Photos are encoded as JPEG and charts as PNG, to keep notebooks small."""

    def __init__(self, rows: int = 1, columns: int = 1, size: tuple[float, float] = (5, 3.2), photo: bool = False):
        self.figure = Figure((size[0] * columns, size[1] * rows), dpi=90, layout="constrained")
        self.axes: list[Any] = list(self.figure.subplots(rows, columns, squeeze=False).flat)
        self.format = "jpeg" if photo else "png"
        for axis in self.axes:
            axis.set_prop_cycle(cycler(color=COLOURS))
            axis.spines[["top", "right"]].set_visible(False)
            if photo:
                axis.set_axis_off()

    def encode(self) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=self.format)
        return buffer.getvalue()

    def save(self, path: str | Path) -> None:
        """In the format that the name asks for."""
        is_jpeg = Path(path).suffix.lower() in (".jpg", ".jpeg")
        signed: Any = {"pil_kwargs": {"comment": SIGNATURE}} if is_jpeg else {"metadata": {"Creator": SIGNATURE}}
        with atomic(Path(path)) as temporary:
            self.figure.savefig(temporary, dpi=130, **signed)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, bytes]:
        return {f"image/{self.format}": self.encode()}

    def __repr__(self) -> str:
        return "<Picture>"
