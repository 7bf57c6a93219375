"""The data that rft generates itself."""

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.core.types import Example
from rft.data.generated import office, requests, scenes, shop
from rft.data.generated.house_rules import HOUSES, problems

BUILTINS = frozenset({"builtin:requests", "builtin:scenes", "builtin:shop", "builtin:office", *HOUSES})
DATABASES = {"builtin:shop": shop.database} | {name: house.database for name, house in HOUSES.items()}
_GENERATED_COUNTS = {"train": 160, "validation": 32, "eval": 96}
_MAX_GENERATED = 10_000


def generate(source: str, split: str, settings: DataSettings) -> list[Example]:
    if source not in BUILTINS:
        known = ", ".join(sorted(BUILTINS))
        raise InputError(f"data.{split} is {source}, but the only built-in data are {known}.")
    house = HOUSES.get(source)
    count = getattr(settings, f"{split}_limit") or (house.counts if house else _GENERATED_COUNTS)[split]
    if count > _MAX_GENERATED:
        raise InputError(f"{source} makes at most {_MAX_GENERATED:,} rows. Lower data.{split}_limit.")
    if house:
        return problems.generate(house, split, count, settings.seed)
    if source == "builtin:scenes":
        return scenes.generate(split, count, settings.seed, settings.difficulty)
    return {"builtin:shop": shop, "builtin:office": office}.get(source, requests).generate(
        split, count, settings.seed
    )
