"""Which columns join to which: as declared, or where the names suggest it and the values agree."""

import functools
from collections import defaultdict

from rft.core.meanings import stem
from rft.tasks.sql.catalog import Catalog, Place
from rft.tasks.sql.database import QueryError
from rft.tasks.sql.luck.wording import parts_of

_KEY_WORDS = frozenset(map(stem, ("id", "key", "code", "no", "number", "name", "uuid")))
_SCANNED_ROWS, _SAMPLED_VALUES, _MOST_CANDIDATES = 10_000, 200, 6
# Exports have orphans.
_LEAST_SHARE = 0.9


def joins_of(catalog: Catalog) -> dict[Place, Place]:
    """Each column that refers to another, with that one."""
    places = [place for table in catalog.database.tables for place in catalog.places(table)]
    joins = {place: parent for place in places if (parent := catalog.parent(place))}
    keys, is_unique = _keys_by_name(catalog), functools.cache(functools.partial(_is_unique, catalog))
    for place in (one for one in places if one not in joins):
        words = stems_of(place.column)
        # `billing_customer_id` is a `customer_id`.
        named = next(filter(None, (keys.get(words[start:]) for start in range(len(words)))), [])
        nearest = sorted(named, key=functools.partial(_distance, place))[:_MOST_CANDIDATES]
        # A table's own key may have a namesake elsewhere.
        if place in nearest[:1] or (place in named and is_unique(place) and _is_only_key(catalog, place)):
            continue
        fitting = (
            key
            for key in nearest
            if key != place and joins.get(key) != place and is_unique(key) and _is_within(catalog, place, key)
        )
        if parent := next(fitting, None):
            joins[place] = parent
    return joins


@functools.lru_cache(maxsize=100_000)
def stems_of(name: str) -> tuple[str, ...]:
    return tuple(map(stem, parts_of(name)))


def _keys_by_name(catalog: Catalog) -> dict[tuple[str, ...], list[Place]]:
    """Columns that may identify a row, by what another table would call them."""
    keys = defaultdict(list)
    for name, table in catalog.database.tables.items():
        nouns = [stems_of(name)[start:] for start in range(len(stems_of(name)))]
        for place in catalog.places(name) if table.view is None else ():
            words = stems_of(place.column)
            is_key = bool(words) and words[-1] in _KEY_WORDS
            if is_key and (len(words) == 1 or words[:-1] in nouns):
                for noun in nouns:
                    keys[*noun, words[-1]].append(place)
                    keys["".join((*noun, words[-1])),].append(place)
                keys[stems_of(name)].append(place)
            elif _is_only_key(catalog, place):
                keys[words].append(place)
    return keys


def _is_only_key(catalog: Catalog, place: Place) -> bool:
    columns = catalog.database.tables[place.table].columns
    return [one.name for one in columns if one.is_primary] == [place.column]


def _distance(place: Place, key: Place) -> int:
    """Of `hr_teams` and `crm_teams`, `crm_leads.team_id` means the second."""
    known = {*stems_of(place.table), *stems_of(place.column)} if key != place else {*stems_of(place.column)}
    return len(set(stems_of(key.table)) - known)


def _is_unique(catalog: Catalog, key: Place) -> bool:
    if _is_only_key(catalog, key):
        return True
    return _holds(catalog, f"SELECT COUNT(DISTINCT v) = COUNT(*) FROM ({_column(catalog, key)}) AS t")


def _is_within(catalog: Catalog, place: Place, key: Place) -> bool:
    some = f"SELECT DISTINCT v FROM ({_column(catalog, place)}) AS t ORDER BY v LIMIT {_SAMPLED_VALUES}"
    every = f"SELECT {catalog.database.spelled(key.column)} FROM {catalog.database.tables[key.table].spelled}"
    found = f"COUNT(CASE WHEN v IN ({every}) THEN 1 END)"
    return _holds(catalog, f"SELECT COUNT(v) > 0 AND {found} >= {_LEAST_SHARE} * COUNT(v) FROM ({some}) AS u")


def _column(catalog: Catalog, place: Place) -> str:
    column, table = catalog.database.spelled(place.column), catalog.database.tables[place.table].spelled
    return f"SELECT {column} AS v FROM {table} LIMIT {_SCANNED_ROWS}"


def _holds(catalog: Catalog, test: str) -> bool:
    try:
        return catalog.database.run(test).rows == [("1",)]
    except QueryError:  # types that do not compare, or a view that is slow
        return False
