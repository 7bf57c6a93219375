"""The data that rft generates itself."""

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.core.types import Example
from rft.data import requests, scenes, shop

BUILTINS = frozenset({"builtin:requests", "builtin:scenes", "builtin:shop"})
DATABASES = {"builtin:shop": shop.database}
_GENERATED_COUNTS = {"train": 160, "validation": 32, "eval": 96}
_MAX_GENERATED = 10_000


def generate(source: str, split: str, settings: DataSettings) -> list[Example]:
    if source not in BUILTINS:
        known = ", ".join(sorted(BUILTINS))
        raise InputError(f"data.{split} is {source}, but the only built-in data are {known}.")
    count = getattr(settings, f"{split}_limit") or _GENERATED_COUNTS[split]
    if count > _MAX_GENERATED:
        raise InputError(f"{source} makes at most {_MAX_GENERATED:,} rows. Lower data.{split}_limit.")
    if source == "builtin:scenes":
        return scenes.generate(split, count, settings.seed, settings.difficulty)
    return (shop if source == "builtin:shop" else requests).generate(split, count, settings.seed)
