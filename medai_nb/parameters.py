"""The parameters that every notebook shares, checked and joined with a preset."""

import ast
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from medai_nb import team
from medai_nb.errors import SettingsError, suggest
from medai_nb.files import atomic, locked
from medai_nb.fingerprints import fingerprint
from medai_nb.machine import LowerCase, Machine, describe_faults, read_machine

DEMO_MARK = "GENERATED"


def _split(value: Any) -> Any:
    """`0`, `"0,1"`, `"[0, 1]"` and `[0, 1]` all become lists."""
    if isinstance(value, str | Path):
        return [part.strip(" '\"") for part in str(value).strip("[]() ").split(",") if part.strip()]
    return value if isinstance(value, list | tuple | range) else [value]


def _parse_folds(value: Any) -> Any:
    parts = [str(part).lower() for part in _split(value)]
    if parts == ["all"]:
        return None
    if not parts or not all(part.isdecimal() for part in parts):
        raise ValueError("give a fold number from 0, a list such as 0,1, or all")
    return sorted({int(part) for part in parts})


def _existing_folders(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not Path(name).expanduser().is_dir():
            raise ValueError(f"{name} is not a folder")
    return names


def _as_text(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("papermill has read this text as a number. Pass it with -r in place of -p")
    return str(value) if isinstance(value, Path) else value


CommaList = BeforeValidator(_split)
Names = Annotated[tuple[str, ...], CommaList]
Folders = Annotated[Names, AfterValidator(_existing_folders)]
Text = Annotated[str, BeforeValidator(_as_text)]


class Member(BaseModel):
    """One model of an ensemble. A parameter with the name of a field replaces that field in every member."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    arch: str
    image_size: int
    epochs: int
    lr: float
    batch_size: int
    accumulate: int = 1
    pretrained: bool = True


AnyMember = TypeVar("AnyMember", bound=Member)


class Settings(BaseModel, Generic[AnyMember]):
    """A notebook's parameters. Each notebook's subclass names its presets and adds its own fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    notebook: ClassVar[str]
    presets: ClassVar[Mapping[str, tuple[Any, ...]]]
    preset_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # for parameters that are not a member's
    # What changes the trained models without showing in the members or in the data's content.
    identity_fields: ClassVar[tuple[str, ...]] = ("preset", "n_folds", "seed")

    data_dir: Text = ""
    out_dir: Text = ""
    preset: Annotated[Literal["demo", "fast", "writeup"], LowerCase]
    fold: Annotated[tuple[int, ...] | None, BeforeValidator(_parse_folds)] = (0,)
    members: Names = ("all",)
    id_column: str = ""
    label_column: str = ""
    group_column: str = ""
    fold_column: str = ""
    init_from: Text = ""
    n_folds: int = Field(5, ge=2)
    seed: NonNegativeInt = 0

    arch: str | None = None
    image_size: int | None = Field(None, ge=32, le=4096)
    epochs: PositiveInt | None = None
    lr: PositiveFloat | None = None
    batch_size: int | None = Field(None, ge=2)
    accumulate: PositiveInt | None = None
    pretrained: bool | None = None

    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    cache_dir: Text | None = None
    cache_gb: float | None = None

    @classmethod
    def of(cls, **parameters: Any) -> Self:
        """Check the parameters. None and "" mean that the preset or settings.ini decides."""
        for name in parameters:
            if name not in cls.model_fields:
                raise SettingsError(f"There is no parameter {name!r}. {suggest(name, cls.model_fields)}")
        given = {name: value for name, value in parameters.items() if value is not None and value != ""}
        preset = str(given.setdefault("preset", "fast" if "data_dir" in given else "demo")).strip().lower()
        if preset not in cls.presets:
            raise SettingsError(f"There is no preset {preset!r}. {suggest(preset, cls.presets)}")
        try:
            settings = cls.model_validate({**cls.preset_defaults.get(preset, {}), **given})
        except ValidationError as error:
            raise SettingsError(describe_faults(error)) from None
        settings.check()
        return settings

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any]) -> Self:
        """The parameters among a notebook's globals, with every name that its latest parameters cell assigned."""
        names = [name for name in cls.model_fields if name in namespace] + _names_in_parameters_cell(namespace)
        settings = cls.of(**{name: namespace.get(name) for name in names})
        team.join(settings.machine.device)
        return settings

    def check(self) -> None:
        """Stop on whatever can be seen to be wrong before any data are read."""
        if not self.fold_column:
            self.requested_folds(self.n_folds)
        known = [member.name for member in self.ensemble]
        for name in set(self.members) - {"all", *known}:
            raise SettingsError(f"The {self.preset} preset has no member {name!r}. {suggest(name, known)}")
        if self.data_dir and not self.data_path.is_dir():
            raise SettingsError(f"data_dir = {self.data_dir!r} is not a folder.")
        if self.init_from and not self.init_path.exists():
            raise SettingsError(f"init_from = {self.init_from!r} is neither a run folder nor a weights file.")
        _ = self.machine

    def requested_folds(self, n_folds: int) -> tuple[int, ...]:
        if self.fold is None:
            return tuple(range(n_folds))
        if max(self.fold) >= n_folds:
            raise SettingsError(
                f"There is no fold {max(self.fold)}: the {n_folds} folds are numbered 0 to {n_folds - 1}. "
                f"Did you mean fold {n_folds - 1}, or all?"
            )
        return self.fold

    @property
    def data_path(self) -> Path:
        return Path(self.data_dir).expanduser()

    def data_folder(self, write_demo: Callable[[Path], None]) -> Path:
        """`data_dir`, or without one the demo set, which is generated once."""
        if self.data_dir:
            return self.data_path
        folder = self.machine.cache / "demo" / f"{self.notebook}-{fingerprint(write_demo)[:8]}"
        with locked(folder):
            if not folder.is_dir():
                with atomic(folder) as temporary:
                    write_demo(temporary)
                    (temporary / DEMO_MARK).write_text("Generated by medai_nb. No real patient is in these files.\n")
        return folder

    @property
    def demo(self) -> bool:
        """Whether the data are generated, also when a copy of the demo set is given as `data_dir`."""
        return not self.data_dir or (self.data_path / DEMO_MARK).exists()

    @property
    def init_path(self) -> Path:
        return Path(self.init_from).expanduser()

    @cached_property
    def machine(self) -> Machine:
        cache_dir = Path(self.cache_dir).expanduser().absolute() if self.cache_dir else None
        return read_machine(
            cache_dir=cache_dir, **self.model_dump(include={"device", "precision", "threads", "cache_gb"})
        )

    @cached_property
    def ensemble(self) -> tuple[AnyMember, ...]:
        """Every member of the preset, with the parameters applied."""
        members = self.presets[self.preset]
        overrides = self.model_dump(include=set(type(members[0]).model_fields), exclude_none=True)
        return tuple(member.model_copy(update=overrides) for member in members)

    @property
    def frame_size(self) -> int:
        """The side at which images are cached: one decode serves every member."""
        return max(member.image_size for member in self.ensemble)

    @property
    def chosen(self) -> tuple[AnyMember, ...]:
        """The members that this call trains."""
        return tuple(member for member in self.ensemble if {"all", member.name} & set(self.members))

    @property
    def identity(self) -> dict[str, Any]:
        own = self.model_dump(mode="json", include=set(self.identity_fields))
        return own | {"members": {member.name: member.model_dump(mode="json") for member in self.ensemble}}

    @property
    def key(self) -> str:
        return fingerprint(self.identity)


def _names_in_parameters_cell(namespace: Mapping[str, Any]) -> list[str]:
    """papermill only warns of a misspelt name, so find its injected cell in IPython's history."""
    cells = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters")]
    nodes = ast.walk(ast.parse(cells[-1] if cells else ""))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
