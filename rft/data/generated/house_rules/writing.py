"""One question with its reference query, kept only if a slip in any condition would show in the result."""

import random
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

from rft.data.generated.house_rules.house import House, Rule, Table
from rft.data.generated.house_rules.shapes import Shape


@dataclass(frozen=True)
class Problem:
    question: str
    query: str
    shape: Shape
    wording: str
    table: str
    rules: tuple[Rule, ...]
    filtered: str | None
    """The column of which the question spells out a value."""


@dataclass
class Writer:
    house: House
    connection: sqlite3.Connection
    rng: random.Random

    def write(
        self, table: Table, shape: Shape, wording: str, rules: tuple[Rule, ...], filtered: str | None
    ) -> Problem | None:
        """None if this draw of columns and values makes a poor problem."""
        rules = tuple(sorted(rules, key=lambda rule: rule.use != "before"))
        rows, spelled = _noun_phrase(table, rules), []
        if filtered:
            (value,) = self.rng.choice(self._run(f"SELECT DISTINCT {filtered} FROM {table.name} ORDER BY 1"))
            rows += " " + table.filters[filtered].format(value)
            spelled = [f"{filtered} = {value!r}"]
        conditions = [*_conditions(rules), *spelled]
        columns = [condition.split()[0] for condition in conditions]
        measure, group = self.rng.choice(table.measures), self.rng.choice(table.groups)
        if len(set(columns)) < len(columns) or ("{group}" in shape.query and group == filtered):
            return None
        slots = {"table": table.name, "key": table.key, "measure": measure, "group": group}

        def query(conditions: Sequence[str], template: str = shape.query) -> str:
            where = " AND ".join(f"{table.name}.{one}" if shape.joined else one for one in conditions)
            return template.format(where=where and f" WHERE {where}", **slots)

        result = self._result(query(conditions))
        if not result or not all(map(all, result)):
            return None
        if "LIMIT" in shape.query:
            best = self._run(
                query(conditions, "SELECT {measure} FROM {table}{where} ORDER BY 1 DESC LIMIT 2")
            )
            if len(set(best)) < 2:
                return None
        dropped = [[one for one in conditions if one != gone] for gone in conditions]
        confused = [
            [*_conditions([other if one == rule else one for one in rules]), *spelled]
            for rule in rules
            for other in self.house.rules
            if other.table == table.name and other != rule
        ]
        if any(self._result(query(slip)) == result for slip in dropped + confused):
            return None
        question = wording.format(rows=rows, keys=_plural(table.key), groups=_plural(group), **slots)
        return Problem(question, query(conditions), shape, wording, table.name, rules, filtered)

    def _run(self, query: str) -> list[tuple]:
        return self.connection.execute(query).fetchall()

    def _result(self, query: str) -> set[tuple]:
        """Coarser than a grader's comparison, so that what differs here differs there."""
        return {
            tuple(round(cell, 1) if isinstance(cell, float) else cell for cell in row)
            for row in self._run(query)
        }


def _conditions(rules: Sequence[Rule]) -> list[str]:
    return [condition for rule in rules for condition in rule.conditions]


def _noun_phrase(table: Table, rules: Sequence[Rule]) -> str:
    def words(use: str) -> list[str]:
        return [f"{rule.link} {rule.word}".strip() for rule in rules if rule.use == use]

    return " ".join([*words("before"), *(words("instead") or [table.name]), *words("after")])


def _plural(noun: str) -> str:
    return noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
