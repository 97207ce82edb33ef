"""Parameters and presets of the pulmonary embolism notebook."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from medai_nb.errors import SettingsError
from medai_nb.machine import LowerCase
from medai_nb.members import Member
from medai_nb.parameters import CommaList, Names, Settings, Text


class PEMember(Member):
    """A slice model and its transformer. An `image_size` of 0 keeps the slices' own size, up to 512 pixels."""

    slice_share: PositiveFloat = 1.0  # of the training slices, drawn in each epoch
    slices_per_epoch: int | None = None  # and no more than this
    layers: PositiveInt
    heads: PositiveInt
    feedforward: PositiveInt
    series_epochs: int
    series_lr: float
    series_batch_size: Annotated[int, Field(ge=2)] = 8


def _demo(name: str, layers: int, heads: int) -> PEMember:
    slices: dict[str, Any] = {
        "arch": "test_resnet",
        "pretrained": False,
        "image_size": 0,
        "epochs": 5,
        "batch_size": 32,
    }
    return PEMember(
        name=name, **slices, lr=4e-3, layers=layers, heads=heads, feedforward=256, series_epochs=20, series_lr=1e-3
    )


def _published(name: str, size: str, layers: int, heads: int, feedforward: int) -> PEMember:
    # The write-up gives no rates, batch sizes or transformer epochs: those are our choice.
    return PEMember(
        name=name,
        arch=f"tf_efficientnet_{size}.ns_jft_in1k",
        image_size=512,
        epochs=6,
        slice_share=0.15,
        lr=3e-4,
        batch_size=16,
        accumulate=2,
        layers=layers,
        heads=heads,
        feedforward=feedforward,
        series_epochs=20,
        series_lr=1e-4,
        series_batch_size=32,
    )


PRESETS = {
    "demo": (_demo("first", 2, 2), _demo("second", 2, 4), _demo("third", 1, 2), _demo("fourth", 1, 4)),
    "fast": (
        PEMember(
            name="resnet",
            arch="resnet18.a1_in1k",
            image_size=0,
            epochs=5,
            slices_per_epoch=20_000,
            lr=2e-3,
            batch_size=16,
            layers=2,
            heads=4,
            feedforward=512,
            series_epochs=20,
            series_lr=3e-4,
        ),
    ),
    "writeup": (
        _published("b5_a", "b5", 4, 2, 2048),
        _published("b5_b", "b5", 4, 2, 3072),
        _published("b5_c", "b5", 4, 4, 3072),
        _published("b3", "b3", 6, 4, 2048),
    ),
}
PUBLISHED_FOLDS = {"b5_a": 0, "b5_b": 2, "b5_c": 1, "b3": 0}


class PESettings(Settings[PEMember]):
    notebook: ClassVar[str] = "rsna_pe"
    presets: ClassVar[Mapping[str, tuple[Any, ...]]] = PRESETS
    identity_fields: ClassVar[tuple[str, ...]] = (*Settings.identity_fields, "freeze_slice_model")

    freeze_slice_model: bool = False
    slices_per_epoch: int | None = Field(None, ge=2)
    series_epochs: PositiveInt | None = None
    series_lr: PositiveFloat | None = None
    fractions: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], CommaList] = (1, 0.5, 0.5, 0.25)
    budget_seconds: PositiveFloat | None = None
    pairing: Annotated[Literal["folds", "published"], LowerCase] = "folds"

    slice_table: Text = ""
    exam_table: Text = ""
    file_column: str = ""
    order_column: str = ""
    exam_label_columns: Names = ()

    @property
    def submission_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"fractions": self.fractions, "budget": self.budget_seconds}
        if self.pairing == "published":
            options["folds"] = {self.by_preset_name[name].name: fold for name, fold in PUBLISHED_FOLDS.items()}
        return options

    def check(self) -> None:
        super().check()
        if self.freeze_slice_model and not (self.init_from and self.init_path.is_dir()):
            raise SettingsError("freeze_slice_model needs init_from, the folder of an earlier run.")
        if any(256 % member.heads for member in self.ensemble):
            raise SettingsError("heads must divide the transformer's 256 features.")
        if self.pairing == "published" and self.preset != "writeup":
            raise SettingsError("pairing = 'published' belongs to the writeup preset.")
        if len(self.fractions) < len(self.ensemble) or self.fractions[0] != 1:
            raise SettingsError(f"fractions needs {len(self.ensemble)} numbers, one per member, and the first is 1.")
