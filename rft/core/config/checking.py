"""Plain values to settings, with their types and bounds checked."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from rft.core.errors import InputError

Settings = TypeVar("Settings")


def checked(section: type[Settings], values: Mapping[str, Any], prefix: str = "") -> Settings:
    """`prefix` goes before a key's name in a message."""
    try:
        return TypeAdapter(section).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise InputError(f"{prefix}{key}={first['input']!r}: {first['msg']}.") from None
