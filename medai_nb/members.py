"""One network of an ensemble: its settings, and the name that says what it is."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict

from medai_nb.errors import SettingsError


class Member(BaseModel):
    """One model of an ensemble. A parameter with the name of a field replaces that field in every member."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    arch: str
    image_size: int
    epochs: int
    lr: float
    batch_size: int
    accumulate: int = 1
    pretrained: bool = True

    fixed: ClassVar[set[str]] = {"name"}  # the fields that no parameter sets

    def changed(self, parameters: Mapping[str, Any]) -> Self:
        return self.model_validate({**self.model_dump(), **parameters})


AnyMember = TypeVar("AnyMember", bound=Member)


def replacements(members: Sequence[Member], field: str, values: Sequence[Any]) -> list[Any]:
    """Each member's new value. Several values replace the different ones that the members have, in order."""
    old = [getattr(member, field) for member in members]
    different = list(dict.fromkeys(old))
    if len(values) not in (1, len(different)):
        listed = ", ".join(str(value or "the detector's own") for value in different)
        raise SettingsError(f"Give {field} one value, or one for each of the preset's {len(different)}: {listed}.")
    return [values[different.index(value) % len(values)] for value in old]


def names_mislead(before: Sequence[Member], after: Sequence[Member]) -> bool:
    """Whether a change has given a member another network, touched what its name says, or made two the same."""
    for old, new in zip(before, after, strict=True):
        lost = [str(value) for field, value in old if value != getattr(new, field)]
        if old.arch != new.arch or any(f"_{value}_" in f"_{old.name}_" for value in lost):
            return True
    return len({_unnamed(member) for member in after}) < len({_unnamed(member) for member in before})


def described(members: Sequence[AnyMember]) -> list[AnyMember]:
    """Each named after its network and, as far as it takes, after what sets it apart from the first such member."""
    names: dict[Member, str] = {}
    for member in dict.fromkeys(map(_unnamed, members)):
        name, first = re.split(r"[^\w-]", member.arch)[0], next(one for one in members if one.arch == member.arch)
        for field, value in member:
            if name in names.values() and field != "name" and value != getattr(first, field):
                name += f"_{_in_a_name(field, value)}"
        names[member] = name
    return [member.model_copy(update={"name": names[_unnamed(member)]}) for member in members]


def _unnamed(member: Member) -> Member:
    return member.model_copy(update={"name": ""})


def _in_a_name(field: str, value: Any) -> str:
    if isinstance(value, bool):
        return field if value else f"no_{field}"
    return str(value) if isinstance(value, str) or field == "image_size" else f"{field}{value}"
