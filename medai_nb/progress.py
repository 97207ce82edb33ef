"""Progress bars that show in notebooks and terminals, and only for work that takes a while."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, label: str, total: int | None = None) -> tqdm:
    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    hidden = not watched or bool(os.environ.get("TQDM_DISABLE"))
    return tqdm(items, desc=label, total=total, delay=1, mininterval=1, leave=False, disable=hidden)
