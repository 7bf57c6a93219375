import functools
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
import sqlglot
from sqlglot import exp

from rft.core.config.data import DataSettings
from rft.data.generated.house_rules import HOUSES, LARGE, SMALL
from rft.data.generated.house_rules.problems import problems
from rft.data.splits import SPLITS, load_splits

each_house = pytest.mark.parametrize("house", HOUSES.values(), ids=list(HOUSES))
each_seed = pytest.mark.parametrize("seed", range(3))


@functools.cache
def drawn(house, seed):
    return [problems(house, split, house.counts[split], seed) for split in SPLITS]


def test_the_words():
    assert Counter(rule.guessable for rule in SMALL.rules) == {False: 8}
    assert Counter(rule.guessable for rule in LARGE.rules) == {True: 28, False: 12}
    assert len({rule.word for rule in LARGE.rules}) == 40


@each_house
@each_seed
def test_the_examples_show_every_word_shape_and_filter(house, seed):
    train = drawn(house, seed)[0]
    assert len(train) == {SMALL: 34, LARGE: 80}[house]
    assert max(len(one.rules) for one in train) == 1
    uses = Counter(rule for one in train for rule in one.rules)
    assert uses == {rule: 1 if rule.guessable else 2 for rule in house.rules}
    assert {one.shape for one in train} == set(house.shapes)
    assert {one.filtered for one in train} == {None, *(name for one in house.tables for name in one.filters)}


@each_house
@each_seed
def test_what_is_measured_is_new(house, seed):
    train, validation, held_out = drawn(house, seed)
    assert Counter(len(one.rules) for one in validation) == {1: 32, 2: 16}
    assert Counter(len(one.rules) for one in held_out) == {1: 100, 2: 50}
    assert {rule for one in held_out for rule in one.rules} == set(house.rules)
    measured, everything = validation + held_out, train + validation + held_out
    assert not {(one.rules, one.shape) for one in train} & {(one.rules, one.shape) for one in measured}
    assert not {one.wording for one in train} & {one.wording for one in measured}
    assert (
        len({one.query for one in everything}) == len({one.question for one in everything}) == len(everything)
    )
    for one in everything:
        assert {rule for rule in house.rules if re.search(rf"\b{rule.word}\b", one.question)} == set(
            one.rules
        )


@each_house
@each_seed
def test_every_reference_returns_rows_that_depend_on_each_condition(house, seed):
    with closing(sqlite3.connect(house.database())) as connection:
        for one in (one for split in drawn(house, seed) for one in split):
            rows = set(connection.execute(one.query))
            assert rows and rows.isdisjoint({(None,), (0,)}), one.query
            where = sqlglot.parse_one(one.query).find(exp.Where)
            conditions = [part.sql() for part in where.find_all(exp.Predicate)] if where else []
            assert len(conditions) == sum(len(rule.conditions) for rule in one.rules) + bool(one.filtered)
            for condition in conditions:
                assert set(connection.execute(one.query.replace(condition, "1"))) != rows, one.query


@each_house
def test_the_seed_decides_and_limits_only_add(house):
    def load(**keys):
        splits = load_splits(DataSettings(train=house.source, **keys))
        return [[(one.question, one.answer) for one in getattr(splits, split)] for split in SPLITS]

    train, validation, held_out = load()
    assert held_out == [(one.question, one.query) for one in drawn(house, 0)[2]]
    more, fewer, same = load(train_limit=120, validation_limit=6)
    assert (len(more), more[: len(train)], fewer, same) == (120, train, validation[:6], held_out)
    assert load(seed=1, validation_limit=1, eval_limit=1)[0] != train
