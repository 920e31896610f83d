"""The base of every config section, and its validation. Each component owns its section."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from distgraph.errors import InputError, suggestion

Count = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Processes = Annotated[int, msgspec.Meta(ge=1, le=65_535)]
Seed = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Rate = Annotated[float, msgspec.Meta(ge=0, lt=1)]
Weight = Annotated[float, msgspec.Meta(ge=0)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Location = Annotated[str, msgspec.Meta(min_length=1)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One section of a config file."""


Section = TypeVar("Section", bound=Settings)


def parse_section(raw: object, kind: type[Section], name: str) -> Section:
    """Check the mapping `raw`, found under the key `name`, against `kind`."""
    if not isinstance(raw, Mapping):
        raise InputError(f"Config key {name} must hold keys and values, not {raw!r}.")
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    for key in raw:
        if key not in fields:
            known = (f"{name}.{field}" for field in fields)
            raise InputError(
                f"Unknown config key {name}.{key}. {suggestion(f'{name}.{key}', known)}"
            )
    for field in fields.values():
        if field.required and field.name not in raw:
            raise InputError(f"Config key {name}.{field.name} is missing. Add it.")
    return kind(**{key: parse_value(raw[key], fields[key].type, f"{name}.{key}") for key in raw})


def parse_value(raw: object, kind: Any, key: str) -> Any:
    try:
        # Not strict, because YAML reads 1e-3 as text.
        value = msgspec.convert(raw, kind, strict=False)
    except msgspec.ValidationError as error:
        cause = re.sub(r" - at `.*`$", "", str(error))
        if choices := _choices(msgspec.inspect.type_info(kind)):
            cause += f". Its named values are: {', '.join(choices)}"
        raise InputError(f"Config key {key} cannot be {raw!r}. {cause}.") from None
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"Config key {key} cannot be {raw!r}. Expected a finite number.")
    return value


def _choices(info: msgspec.inspect.Type) -> list[str]:
    match info:
        case msgspec.inspect.LiteralType(values=values):
            return [str(value) for value in values]
        case msgspec.inspect.UnionType(types=members):
            return [choice for member in members for choice in _choices(member)]
        case msgspec.inspect.DictType(value_type=inner):
            return _choices(inner)
    return []
