"""A scored set, pooled with outside ones that only train: graded fundus photos, and skin lesions."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from medai_nb.data.assembly import Listed, assemble, for_training
from medai_nb.data.dataset import Images
from medai_nb.data.groups import KEY
from medai_nb.data.joining import list_folder
from medai_nb.data.layouts import RETINA, Layout
from medai_nb.data.layouts.images import list_labelled
from medai_nb.data.listing import Listing
from medai_nb.data.resize import Resize
from medai_nb.io.paths import is_folder, list_entries
from medai_nb.presets.aptos import AptosSettings
from medai_nb.presets.melanoma import MelanomaSettings

Choose = Callable[[str, pd.DataFrame, pd.DataFrame], pd.DataFrame]  # a set's name, its rows and those so far


def read_photos(folder: Path, settings: AptosSettings, resize: Resize) -> Images:
    """APTOS, EyePACS, IDRiD or Messidor-2, with the diseased eyes of the outside sets."""

    def choose(source: str, rows: pd.DataFrame, _: pd.DataFrame) -> pd.DataFrame:
        rows = rows.assign(id=f"{source}/" + rows["file"])
        return rows if settings.keep_outside_healthy else rows[rows["label"] > 0]

    return read_pooled(list_folder(folder, settings.id_column, settings.table), settings, resize, RETINA, choose)


def read_pooled(
    listing: Listing, settings: AptosSettings | MelanomaSettings, resize: Resize, layout: Layout, choose: Choose
) -> Images:
    """The outside sets are the subfolders of `outside`, then those of outside_dirs. Their names give nothing away."""
    listed: Listed = list_labelled(listing, settings, layout)
    below = list_entries(listing.folder / "outside") if (listing.folder / "outside").is_dir() else []
    places = [Path(entry.path) for entry in below if is_folder(entry)]
    places += [Path(name).expanduser() for name in settings.outside_dirs]
    plain = type(settings).of(fold_column="none", skip_missing=settings.skip_missing)
    for number, place in enumerate(places, start=1):
        source, theirs = f"outside{number}", list_folder(place)
        rows = list_labelled(theirs, plain, layout, scored=False).rows
        kept = choose(source, rows.join(theirs.images["file"]), listed.rows).drop(columns="file")
        note = f"{source}: {len(kept):,} of its {len(rows):,} images are added."
        listed = replace(listed, rows=pd.concat([listed.rows, kept], ignore_index=True), notes=[*listed.notes, note])
    if places:  # each set has its own heading for the patient, and one patient may be in several
        listed.rows[f"{KEY}inferred:an id with another set"] = listed.rows["person"].str.split().str[0]
    return for_training(assemble(listed, resize, settings.cache_size, settings), settings)
