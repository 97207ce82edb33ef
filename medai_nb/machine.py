"""This machine's defaults, from settings.ini. None of them is part of a run's identity."""

import configparser
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, ValidationError

from medai_nb.errors import SettingsError, suggest

LowerCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Machine(BaseModel):
    model_config = ConfigDict(frozen=True)

    root: Path
    output_dir: Path = Path("outputs")
    cache_dir: Path = Path(".cache")
    cache_gb: NonNegativeFloat = 50
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$"), LowerCase] = "auto"
    precision: Annotated[Literal["auto", "float32", "bfloat16", "float16"], LowerCase] = "auto"
    threads: NonNegativeInt = 0

    @property
    def outputs(self) -> Path:
        return self.root / self.output_dir.expanduser()

    @property
    def cache(self) -> Path:
        return self.root / self.cache_dir.expanduser()


def describe_faults(error: ValidationError) -> str:
    """Pydantic's findings as plain sentences that name the setting and its value."""
    return " ".join(
        f"{fault['loc'][0]} = {fault['input']!r}: {fault['msg'].removeprefix('Value error, ').rstrip('.')}."
        for fault in error.errors()
    )


def read_machine(**overrides: Any) -> Machine:
    """The nearest settings.ini upward from the working directory, beaten by the overrides that are not None."""
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / "settings.ini").is_file()), here)
    given = {name: value for name, value in overrides.items() if value is not None}
    try:
        return Machine.model_validate(_read_ini(root / "settings.ini") | given | {"root": root})
    except ValidationError as error:
        raise SettingsError(f"In settings.ini or the parameters, {describe_faults(error)}") from None


def _read_ini(path: Path) -> dict[str, str]:
    # Another tool's [DEFAULT] section, such as nbdev 2's, is none of our business.
    parser = configparser.ConfigParser(inline_comment_prefixes=("#", ";"), interpolation=None, default_section="")
    try:
        parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise SettingsError(f"settings.ini cannot be read: {error}") from None
    lines = {name: value for section in parser if section.lower() == "medai" for name, value in parser[section].items()}
    known = [name for name in Machine.model_fields if name != "root"]
    for name in lines.keys() - known:
        raise SettingsError(f"settings.ini has no setting {name!r}. {suggest(name, known)}")
    return {name: value.strip("\"'") for name, value in lines.items() if value}
