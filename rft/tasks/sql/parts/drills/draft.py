"""One drill in the making: a shape's slots are filled with columns and values, then said and written."""

import random
import re
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from sqlglot import exp

from rft.tasks.sql.catalog import Catalog, Place
from rft.tasks.sql.parts.drills.subjects import Field, Subject, plural
from rft.tasks.sql.parts.drills.wordings import (
    DIRECTIONS,
    FILTERS,
    IDIOMS,
    RULES,
    SLOTS,
    VERBS,
    Shape,
    expanded,
)

Item = TypeVar("Item")

_HELD_BACK_ONE_IN, _WORDING_TRIES, _FAVOUR = 8, 80, 8
_ASKS = re.compile(r"(^|[,.?] )(what|which|how|can|could)\b[^.?]*$")
# In "cities of countries in Asia with the largest area", the area could be the country's.
_GOES_ON = re.compile(r"{rows?} (with|having|that|which|by|ranked|in terms)\b")
_ADJECTIVES = re.compile(r"(\w+ )?(status|type|category|colou?r|genre|priority|tier)")


class UnfitError(Exception):
    """The table has nothing for a slot."""


class Link(NamedTuple):
    child: Place
    key: Place
    parent: Subject


class Test(NamedTuple):
    sql: str
    after_noun: str
    as_verb: str = ""
    before_noun: str = ""
    is_of_parent: bool = False


class Draft:
    def __init__(
        self,
        catalog: Catalog,
        subject: Subject,
        link: Link | None,
        shape: Shape,
        favoured: Collection[tuple[Place, str]],
        rng: random.Random,
    ) -> None:
        self._catalog, self._subject, self._link, self._shape = catalog, subject, link, shape
        self._favoured, self._rng = favoured, rng
        self._is_joined = bool(link) and "{up}" not in shape.query
        self._table = self._source(subject.fields[0].place)
        self._row = rng.randrange(len(subject.fields[0].values))
        self._used: set[Place] = set()
        self._fields: dict[str, Field] = {}
        for slot in sorted(SLOTS.keys() & set(re.findall(r"{(\w)}", shape.query)), key=list(SLOTS).index):
            self._fields[slot] = self._slot(slot)
        self._rules, self._constants = self._operations()
        self._tests = [self._lookup()] if "{it}" in shape.query else self._filters()

    def query(self) -> str:
        source, slots = self._table, {slot: self._column(one.place) for slot, one in self._fields.items()}
        if link := self._link:
            slots.update(up=self._source(link.key), key=self._column(link.key), link=self._column(link.child))
            source += " JOIN {up} ON {link} = {key}".format(**slots) * self._is_joined
        source += " WHERE " * bool(self._tests) + " AND ".join(one.sql for one in self._tests)
        template = self._shape.query.replace(" {it}", "").replace("@", "FROM {source}")
        return template.format(source=source, **slots, **self._constants)

    def question(self, held_back: bool) -> str:
        rng, tests, noun = self._rng, list(self._tests), self._subject.noun
        frame = self._frame(held_back)
        slots = {**self._constants, **self._fields, "it": tests[0].after_noun if tests else ""}
        if self._link:
            slots.update(parent=self._link.parent.noun, parents=plural(self._link.parent.noun))
        if "{are}" in frame:
            slots["are"] = tests.pop().as_verb
        before = tests.pop(0).before_noun if tests and tests[0].before_noun else ""
        after = " and ".join(one.after_noun for one in tests)
        slots["only"], after = after, "" if "{only}" in frame else after
        for slot, word in (("row", noun), ("rows", plural(noun))):
            slots[slot] = " ".join(filter(None, (before, word, after)))
        frame = re.sub(r"(^|[.?] )[a-z]|\bi\b", lambda one: one[0].upper(), frame)
        if rng.random() < 0.1:  # as typed in a hurry
            frame = frame[0].lower() + frame[1:-1]
        return frame.format(**slots)

    def _frame(self, held_back: bool) -> str:
        """Held back by its own words, whatever fills its slots."""
        tests, lines = self._tests, self._shape.wordings.splitlines()
        for _ in range(_WORDING_TRIES):
            frame = expanded(self._rng.choice(lines), self._rules, self._rng)
            if "{are}" in frame and not (tests and tests[-1].as_verb):
                continue
            if tests and tests[-1].is_of_parent and _GOES_ON.search(frame):
                continue
            frame += "?" if _ASKS.search(frame) else "."
            can_trail = tests and not tests[0].before_noun and not re.search("{(are|it|parents)}", frame)
            if can_trail and self._rng.random() < 0.06:
                frame += " " + expanded("<only> {only}.", RULES, self._rng)
            words = " ".join(re.findall(r"\w+", re.sub(r"{.*?}", "_", frame)))
            if (zlib.crc32(words.encode()) % _HELD_BACK_ONE_IN == 0) == held_back:
                return frame
        raise UnfitError

    def _slot(self, slot: str) -> Field:
        role, link = SLOTS[slot], self._link
        if link and slot in "pq":
            return self._pick(link.parent.fields, role, "shown")
        if link and self._is_joined and slot == "g" and self._rng.random() < 0.8:
            # Two parents of one name would fall into one group.
            named = [one for one in link.parent.fields if {"name", "handle"} <= one.roles]
            options = [*named, *(one for one in link.parent.fields if {"group", "plain"} <= one.roles)]
            return self._of_parent(self._pick(options, "any", role))
        return self._pick(self._subject.fields, role, {"group": role, "any": "shown"}.get(role, "measured"))

    def _pick(self, fields: Sequence[Field], role: str, use: str) -> Field:
        taken = self._used | set(self._link[:2] if self._link and role != "name" else ())
        options = [one for one in fields if role in one.roles and one.place not in taken]
        weights = [
            (1 + 2 * ("plain" in one.roles) + 6 * ("name" in one.roles))
            * (_FAVOUR if (one.place, use) in self._favoured else 1)
            for one in options
        ]
        field = self._choice(options, weights)
        self._used.add(field.place)
        return field

    def _of_parent(self, field: Field) -> Field:
        noun = self._link.parent.noun if self._link else ""
        is_bare = "name" in field.roles and self._rng.random() < 0.5
        return replace(field, words=noun if is_bare else f"{noun} {field.words.removeprefix(noun + ' ')}")

    def _operations(self) -> tuple[dict[str, str], dict[str, str]]:
        rng, measure, group = self._rng, self._fields.get("m"), self._fields.get("g")
        adds = all("amount" in one.roles for slot, one in self._fields.items() if slot in "mw")
        whole = ["AVG", "SUM"] if adds else ["AVG"]
        first = rng.choice([*whole, *whole, "MAX", "MIN"])
        second = rng.choice([one for one in (*whole, "MAX", "MIN") if one != first])
        extreme, direction = rng.choice([("MAX", "DESC"), ("MAX", "DESC"), ("MIN", "ASC")])
        time = " time" * ("o" in self._fields and "time" in self._fields["o"].roles)
        chosen = {"F": first, "E": second, "S": rng.choice(whole), "X": extreme, "D": direction}
        rules = {**RULES, **DIRECTIONS[direction], "verb": VERBS[first]}
        rules |= {slot: RULES[one + time * (slot in "XD")] for slot, one in chosen.items()}
        rules |= {"S": "total|combined"} if chosen["S"] == "SUM" else {}
        rules |= {"top": rules["X"]} if time else {}
        op = rng.choice([">", ">", ">", ">=", ">=", "<", "<="])
        rules |= {"op": RULES[op], "op count": RULES[f"{op} count"]}
        chosen |= {"op": op, "k": str(rng.choice([2, 3, 3, 3, 4, 5, 5, 5, 10]))}
        chosen["bound"] = _rounded(self._value(measure)) if measure else ""
        sizes = list(Counter(group.values).values()) if group else [2]
        chosen["size"] = _rounded(str(max(2, rng.choice(sizes))))
        return rules, chosen

    def _lookup(self) -> Test:
        field = self._pick(self._subject.fields, "handle", "tested")
        value = self._value(field)
        grammar = "the {noun} (with [the] {f}|whose {f} is) {v}|{noun} {v}"
        grammar += "|{v}|{v}|{v}|the {noun} (named|called|) {v}" * ("name" in field.roles)
        said = expanded(grammar, RULES, self._rng).format(noun=self._subject.noun, f=field, v=value)
        return Test(f"{self._column(field.place)} = {self._literal(field, value)}", said)

    def _filters(self) -> list[Test]:
        count = self._rng.choices([0, 1, 2], [55, 35, 10])[0]
        link = self._link if self._is_joined else None
        if link and all(one.place.table == link.child.table for one in self._fields.values()):
            own = [self._filter(self._subject, is_alone=False) for _ in range(count - 1)]
            return [*own, self._filter(link.parent, is_alone=False)]
        tests = [self._filter(self._subject, count == 1 and not self._link) for _ in range(count)]
        return [*tests[:1], *(one._replace(before_noun="") for one in tests[1:])]

    def _filter(self, subject: Subject, is_alone: bool) -> Test:
        rng, is_own = self._rng, subject is self._subject
        roles = {role for one in subject.fields if one.place not in self._used for role in one.roles}
        roles -= {"name"} if "g" in self._fields else set()
        # Beside another filter, "the average" could be that of either set of rows.
        is_alone = is_alone and not {"g", "m"} & self._fields.keys()
        kinds = [one for one in FILTERS if one.role in roles and (is_alone or "SELECT" not in one.test)]
        weights = [one.weight * (0.3 if is_own else 8) if one.role == "name" else one.weight for one in kinds]
        kind = self._choice(kinds, weights)
        field = self._pick(subject.fields, kind.role, "tested")
        values = [self._value(field, is_own), self._value(field, False)]
        values = list(map(_rounded, values)) if "measure" in field.roles else values
        if kind.role == "date":
            values[0] = values[0][:4]
        if kind.role == "text":
            values[0] = self._choice(re.findall(r"[^\W_]{3,}", values[0]) if " " in values[0] else [])
        if "{u}" in kind.test and values[0] == values[1]:
            raise UnfitError
        if "BETWEEN" in kind.test:
            values.sort(key=str if field.is_quoted else float)
        op = rng.choice([">", ">", ">", "<", "<", ">=", "<="])
        words = RULES[op + " time" * ("time" in field.roles)]
        rules = {**RULES, "op": words, "is op": re.sub(r"\bof |\|exceeding", "", words)}
        v, u = (self._literal(field, one) for one in values)
        column, is_sqlite = self._column(field.place), self._catalog.database.grammar == "sqlite"
        year = f"STRFTIME('%Y', {column})" if is_sqlite else f"SUBSTR(CAST({column} AS TEXT), 1, 4)"
        sql = kind.test.format(
            f=column, v=v, u=u, op=op, table=self._table, year=year, part=f"'%{values[0]}%'"
        )
        grammars = [kind.after_noun, kind.as_verb, ""]
        # Without the column's name, the value must tell which is meant.
        is_telling = not any(values[0] in one.values for one in subject.fields if one is not field)
        matches = ((re.fullmatch(name, field.words), said) for name, said in IDIOMS.items())
        idiom = next((match.expand(said) for match, said in matches if match), "")
        if kind.role == "group" and is_telling and rng.random() < 0.7:
            if idiom:
                idiom = idiom.replace("{v}", "{v} or {u}") if "{u}" in kind.test else idiom
                idiom = f"{'not ' * ('!=' in kind.test)}({idiom})"
                grammars = [idiom, f"are {idiom}", ""]
            elif " = " in kind.test and _ADJECTIVES.fullmatch(field.words) and len(values[0]) > 2:
                is_word = values[0].isalpha() and rng.random() < 0.5
                grammars[1:] = ["are {v}", "{v}" * is_own] if is_word else grammars[1:]
        if rng.random() < 0.1 and field.is_quoted and not grammars[2]:
            values = [one.join("''" if "'" not in one else '""') for one in values]
        said = [expanded(one, rules, rng).format(f=field, v=values[0], u=values[1]) for one in grammars]
        if is_own:
            return Test(sql, said[0], "" if said[2] else said[1], said[2])
        whose = f"{plural(subject.noun)} {said[0]}"
        if kind.role == "name":
            whose = rng.choice([f"the {subject.noun} {said[0]}", f"{subject.noun} {values[0]}"])
        linking = rng.choice(["of", "for", "from", "belonging to"])
        return Test(sql, f"{linking} {whose}", f"belong to {whose}", is_of_parent=True)

    def _value(self, field: Field, is_of_the_row: bool = False) -> str:
        """Two filters take theirs from one row, so that some row passes both."""
        own = field.values[self._row] if is_of_the_row else None
        return own or self._choice(list(filter(None, field.values)))

    def _choice(self, options: Sequence[Item], weights: Sequence[float] | None = None) -> Item:
        if not options:
            raise UnfitError
        return self._rng.choices(options, weights)[0]

    def _literal(self, field: Field, value: str) -> str:
        return self._catalog.write(exp.Literal.string(value)) if field.is_quoted else value

    def _source(self, place: Place) -> str:
        return self._catalog.database.tables[place.table].spelled

    def _column(self, place: Place) -> str:
        return f"{self._source(place)}." * self._is_joined + self._catalog.database.spelled(place.column)


def _rounded(number: str) -> str:
    """To two digits, as people choose a bound."""
    return f"{float(f'{float(number):.2g}'):f}".rstrip("0").rstrip(".")
