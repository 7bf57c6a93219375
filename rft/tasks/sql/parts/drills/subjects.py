"""A table as people speak of it: its noun, and the roles that each column can have in a question."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import inflection

from rft.tasks.sql.catalog import Catalog, Place, kind_of
from rft.tasks.sql.database import QueryError
from rft.tasks.sql.luck.wording import parts_of

_SAMPLED_ROWS, _LONGEST_VALUE, _FEW_VALUES = 5000, 60, 12
_PADDING = re.compile(r"^(tbl|tb|t|dim|fact|fct|stg|v|vw) | (tbl|table|data|list)$")
_CODE = re.compile(r"\b(u?u?id|code\d?|key|no|number|zip|postcode|phone|isbn|sku|month|latitude|longitude)$")
_NAMED = ("city", "state", "country", "region", "department", "category", "team", "brand", "company")
_AMOUNT = re.compile(r"\b(quantity|qty|count|num|amount|total|price|cost|fee|\w+[^su]s)\b")
_RATE = re.compile(
    r"\b(age|rat(e|io|ing)|score|percent\w*|pct|avg|average|per|density|expectancy|altitude|elevation|height)\b"
)


@dataclass(frozen=True)
class Field:
    place: Place
    words: str
    roles: frozenset[str]
    values: Sequence[str | None]
    """Of each sampled row. None for one that a question could not spell out."""
    is_quoted: bool

    def __format__(self, form: str) -> str:
        """`s` is the plural, and `a` has the article."""
        if form != "a" or plural(self.words) == self.words:
            return plural(self.words) if form == "s" else self.words
        return ("an " if re.match("[aeio]|u[^ns]", self.words) else "a ") + self.words


@dataclass(frozen=True)
class Subject:
    noun: str
    fields: list[Field]


def spoken(name: str) -> str:
    return " ".join(parts_of(inflection.underscore(name))) or name


def plural(words: str) -> str:
    """Of the head: "heads of state". A participle or an abbreviation has none."""
    head, *rest = re.split(r"(?= (?:of|to|in|on|at|by|per)\b)", words, maxsplit=1)
    is_fixed = re.search(r"(\w\w[^e]ed|\d|\b[^aeiouy ]+|staff|info)$", head)
    return words if is_fixed else inflection.pluralize(head) + "".join(rest)


def subject(catalog: Catalog, table: str) -> Subject:
    """Without fields where it is empty or cannot be read."""
    noun, database = _PADDING.sub("", spoken(table)), catalog.database
    if any(one != table and _PADDING.sub("", spoken(one)) == noun for one in database.tables):
        noun = spoken(table.replace(".", "_"))
    noun = noun if noun.endswith(("us", "ss", "is")) else inflection.singularize(noun)
    noun += " record" * (plural(noun) == noun)
    places = catalog.places(table)
    cut = (f"SUBSTR(CAST({database.spelled(one.column)} AS TEXT), 1, {_LONGEST_VALUE + 1})" for one in places)
    try:
        source = database.tables[table].spelled
        rows = database.run(f"SELECT {', '.join(cut)} FROM {source} LIMIT {_SAMPLED_ROWS}").rows
    except QueryError:
        rows = []
    columns = zip(places, zip(*rows, strict=True), strict=False)
    return Subject(noun, [one for place, cells in columns if (one := _field(catalog, place, noun, cells))])


def _field(catalog: Catalog, place: Place, noun: str, cells: Sequence[str | None]) -> Field | None:
    values = [one if one and _can_be_said(one) else None for one in cells]
    declared = next(one for one in catalog.database.tables[place.table].columns if one.name == place.column)
    if not (known := list(filter(None, values))) or re.search("BLOB|BYTEA", declared.type):
        return None
    if len(distinct := set(known)) == 1 and len(known) == len(cells) > 1:  # nobody asks about a constant
        return None
    kinds = set(map(kind_of, distinct))
    is_number = kinds == {"number"} and not re.search("CHAR|TEXT|CLOB", declared.type)
    words = re.sub(r"^(?:is|has) (.+)", r"\1 flag", spoken(place.column))
    is_key = place in catalog.keys or bool(_CODE.search(words))
    is_unique, repeats = len(distinct) == len(known), 1 < len(distinct) <= 0.6 * len(known)
    is_year, is_date = is_number and "year" in words.split(), kinds == {"date"}
    is_scale = len(distinct) > _FEW_VALUES or not repeats or any(not one.isdigit() for one in distinct)
    is_measure = is_number and not (is_key or is_year or words.endswith("flag"))
    is_measure = is_measure and bool(is_scale or _AMOUNT.search(words) or _RATE.search(words))
    own = words.removeprefix(noun).strip()
    is_name = own in ("name", "title", "full name", "") and "text" in kinds
    roles = {
        "any": True,
        "plain": not is_key,
        "date": is_date and all(re.match(r"\d{4}-\d\d-\d\d", one) for one in distinct),
        "name": is_name,
        "handle": is_unique and (is_name or declared.is_primary or own == "id"),
        "measure": is_measure,
        "amount": is_measure and not _RATE.search(words),
        "time": is_year or is_date,
        "ordered": is_measure or is_year or is_date,
        "group": repeats and not (is_measure or is_date or is_name),
        "text": "text" in kinds and not is_key,
        "gaps": None in cells and "" not in cells,
    }
    words = (own or "name") if is_name else re.sub(r" (at|on)$", " date", words) if is_date else words
    words = re.sub(r"^(\w+) (by|in|to|from|with)$", r"\1-\2 value", words)
    shorter = words.removesuffix(" name")
    if roles["group"] and shorter in _NAMED and not catalog.place_in(place.table, shorter):
        words = shorter
    if is_number:
        values = [one and one.removesuffix(".0") for one in values]
    return Field(place, words, frozenset(filter(roles.get, roles)), values, not is_number)


def _can_be_said(value: str) -> bool:
    return len(value) <= _LONGEST_VALUE and value.isprintable() and value == " ".join(value.split())
