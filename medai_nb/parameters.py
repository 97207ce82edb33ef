"""The parameters that every notebook shares, checked and joined with a preset."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
)

from medai_nb import distributed
from medai_nb.errors import SettingsError, suggest
from medai_nb.files import atomic, locked, require_writable
from medai_nb.fingerprints import fingerprint
from medai_nb.machine import LowerCase, Machine, describe_faults, read_machine
from medai_nb.members import AnyMember, described, names_mislead, replacements

DEMO_MARK = "GENERATED"
LISTED_FIELDS = {"arch", "image_size"}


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


def _parse_map(value: Any) -> Any:
    """`a=b,c=d`. A label on the left may hold a comma itself."""
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"([^=]+=[^,=]+(,|$))+", value):
        raise ValueError("give pairs such as uncertain=unknown,blank=0")
    return {theirs.strip(): ours.strip() for theirs, ours in re.findall(r"([^=]+)=([^,=]+),?", value)}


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
    preset: Annotated[Literal["demo", "fast", "best", "writeup"], LowerCase]
    fold: Annotated[tuple[int, ...] | None, BeforeValidator(_parse_folds)] = (0,)
    members: Names = ("all",)
    id_column: str = ""
    label_column: str = ""
    group_column: str = ""
    fold_column: str = ""
    overlap: Annotated[Literal["stop", "leave_out"], LowerCase] = "stop"  # for a patient on both sides of the split
    table: Names = ()
    label_map: Annotated[dict[str, str], BeforeValidator(_parse_map)] = {}
    skip_missing: bool = False
    init_from: Text = ""
    same_patients: bool | None = None  # whether ids such as 1, 2 and 3 mean the same patients as in the earlier run
    n_folds: int = Field(5, ge=2)
    seed: NonNegativeInt = 0

    # One value for every member, or one for each of those that the preset has.
    arch: Names | None = None
    image_size: Annotated[tuple[Annotated[int, Field(ge=32, le=4096)], ...], CommaList] | None = None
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

    member_settings: dict[str, Any] = {}  # the parameters that name any other field of the members
    _given: dict[str, Any] = PrivateAttr(default_factory=dict)

    @classmethod
    def member_fields(cls) -> set[str]:
        member = type(cls.presets["demo"][0])
        return set(member.model_fields) - member.fixed

    @classmethod
    def of(cls, **parameters: Any) -> Self:
        """Check the parameters. None and "" mean that the preset or settings.ini decides."""
        known = sorted({*cls.model_fields, *cls.member_fields()} - {"member_settings"})
        for name in parameters:
            if name not in known:
                raise SettingsError(f"There is no parameter {name!r}. {suggest(name, known)}")
        given = {name: value for name, value in parameters.items() if value is not None and value != ""}
        preset = str(given.setdefault("preset", "fast" if "data_dir" in given else "demo")).strip().lower()
        if preset not in cls.presets:
            raise SettingsError(f"There is no preset {preset!r}. {suggest(preset, cls.presets)}")
        given["member_settings"] = {name: given.pop(name) for name in list(given) if name not in cls.model_fields}
        try:
            settings = cls.model_validate({**cls.preset_defaults.get(preset, {}), **given})
            _ = settings.ensemble
        except ValidationError as error:
            raise SettingsError(describe_faults(error)) from None
        settings._given = parameters
        settings.check()
        return settings

    def again(self, **changes: Any) -> Self:
        """What the user's parameters would have given together with these."""
        return self.of(**self._given | changes)

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any]) -> Self:
        """The parameters among a notebook's globals, with every name that its latest parameters cell assigned."""
        cells = [_assigned(cell) for cell in namespace.get("In", []) if cell.startswith("# Parameters")]
        names = [name for name in cls.model_fields if name in namespace] + (cells[-1] if cells else [])
        # A notebook may have a `labels` or a `preprocess` of its own, so those count only in a parameters cell.
        names += [name for cell in cells for name in cell if name in cls.member_fields()]
        return cls.of(**{name: namespace.get(name) for name in names if not callable(namespace.get(name))}).started()

    def started(self) -> Self:
        """Make ready to train: the folders must be writable, and the processes of torchrun meet."""
        self.require_writable_folders()
        distributed.initialise(self.machine.device)
        return self

    def check(self) -> None:
        """Stop on whatever can be seen to be wrong before any data are read."""
        if not self.fold_column:
            self.requested_folds(self.n_folds)
        known = [member.name for member in self.ensemble]
        for name in set(self.members) - {"all", *known, *self.by_preset_name}:
            raise SettingsError(f"The {self.preset} preset has no member {name!r}. {suggest(name, known)}")
        if self.data_dir and not self.data_path.is_dir():
            raise SettingsError(f"data_dir = {self.data_dir!r} is not a folder.")
        if self.init_from and not self.init_path.exists():
            raise SettingsError(f"init_from = {self.init_from!r} is neither a run folder nor a weights file.")
        _ = self.machine

    def require_writable_folders(self) -> None:
        require_writable(self.machine.cache, "cache_dir")
        require_writable(
            Path(self.out_dir).expanduser().absolute() if self.out_dir else self.machine.outputs, "out_dir"
        )

    def with_decided(self, decided: Mapping[str, str]) -> dict[str, str]:
        """Those of a reader's choices that this notebook has parameters for, and the user's other words on the data."""
        given = {
            "table": ",".join(self.table),
            "overlap": "leave_out" if self.overlap == "leave_out" else "",
            "skip_missing": "true" if self.skip_missing else "",
        }
        return {name: value for name, value in {**decided, **given}.items() if name in type(self).model_fields}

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

    @property
    def preset_members(self) -> tuple[AnyMember, ...]:
        return self.presets[self.preset]

    @cached_property
    def by_preset_name(self) -> dict[str, AnyMember]:
        """What the parameters have made of each of the preset's members."""
        before = self.preset_members
        given = self.model_dump(include=self.member_fields(), exclude_none=True) | self.member_settings
        listed = {field: replacements(before, field, given[field]) for field in LISTED_FIELDS & given.keys()}
        own = [{field: values[place] for field, values in listed.items()} for place in range(len(before))]
        after = self.named(before, [member.changed(given | values) for member, values in zip(before, own, strict=True)])
        return {old.name: new for old, new in zip(before, after, strict=True)}

    def named(self, before: Sequence[AnyMember], after: list[AnyMember]) -> list[AnyMember]:
        """Where the parameters have made the preset's names untrue, each member is named after what it now is."""
        return described(after) if names_mislead(before, after) else after

    @cached_property
    def ensemble(self) -> tuple[AnyMember, ...]:
        """Every member of the preset, with the parameters applied. Those that they have made the same count once."""
        return tuple({member.name: member for member in self.by_preset_name.values()}.values())

    @property
    def submission_options(self) -> dict[str, Any]:
        """What the task's `submit` takes from the parameters."""
        return {}

    @property
    def cache_size(self) -> int:
        """The side at which images are cached: one decode serves every member."""
        return max(member.image_size for member in self.ensemble)

    @property
    def chosen(self) -> tuple[AnyMember, ...]:
        """The members that this call trains."""
        names = {self.by_preset_name[name].name if name in self.by_preset_name else name for name in self.members}
        return tuple(member for member in self.ensemble if {"all", member.name} & names)

    @property
    def identity(self) -> dict[str, Any]:
        own = self.model_dump(mode="json", include=set(self.identity_fields))
        return own | {"members": {member.name: member.model_dump(mode="json") for member in self.ensemble}}

    @property
    def key(self) -> str:
        return fingerprint(self.identity)


def _assigned(cell: str) -> list[str]:
    """papermill only warns of a misspelt name, so the names are taken from the cell itself."""
    nodes = ast.walk(ast.parse(cell))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
