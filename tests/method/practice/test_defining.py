import re

import pytest

from rft.core.generation import Completion
from rft.core.types import Definition
from rft.method.practice.defining import Definer
from rft.method.practice.evidence import Evidence


def read(queries, term, text, *pieces, others=()):
    definition = Definition(term, text, 1)
    definer = Definer(Evidence([], queries), [definition, *others])
    replies = [Completion(text=f'Lesson: "{term}" means {one}', finish="stop") for one in pieces]
    return str(definer.as_given(definition) or definer.as_replied(definition, replies) or "")


@pytest.mark.parametrize(
    ("text", "reply", "piece"),
    [
        ("out for 21 days or more", "days > 21", "days >= 21"),
        ("out for at least 21 days", "days > 21", "days >= 21"),
        ("out for no more than 21 days", "days > 21", "days <= 21"),
        ("out for over 21 days", "loans.days >= 21", "days > 21"),
        ("not out for over 21 days", "days <= 21", "days <= 21"),
        ("taken at the castle branch", "branch = 'castle'", "branch = 'Castle'"),
        ("`days > 21`", "fee > 3", "days > 21"),
        ("`days > 21` (since 2023). Ask room 4.", "fee > 3", "days > 21"),
        ("days > 21.", "fee > 3", "days > 21"),
        ("```sql\nSELECT * FROM loans l WHERE l.days > 21\n```", "fee > 3", "days > 21"),
        ("`state = 3`, with a fee above 10", "state = 3 AND fee > 10", "state = 3 AND fee > 10"),
        ("the fee for each of the days", "fee / days", "fee / days"),
    ],
)
def test_a_definition_becomes_the_piece_that_it_says(queries, text, reply, piece):
    assert read(queries, "odd", text, reply) == f'"odd" means {piece}'


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("out for over 21 days", "days > 14"),
        ("out for over 21 days", "weeks > 21"),
        ("out for over 21 days", "days > 21 AND state = 3"),
        ("out for over 21 days, with a fee above 10", "days > 21"),
        ("at the branch Castle for over 21 days", "days > 21"),
        ("a Castle one, out for over 21 days", "days > 21"),
        ("a member of over 21 years", "days > 21"),
        ("out for over 9000 days", "days > 9000"),
        ("out for over 21 days", "DELETE FROM loans WHERE days > 21"),
        ("out for over 21 days", "more than 21 days"),
    ],
)
def test_a_reading_that_says_something_else_is_refused(queries, text, reply):
    assert not read(queries, "odd", text, reply)


def test_the_reading_with_the_named_column_beats_a_commoner_one(queries):
    assert read(queries, "odd", "over 21 days", "fee > 21", "fee > 21", "days > 21").endswith("days > 21")


def test_a_small_model_is_held_to_real_columns_and_the_definitions_constants(queries):
    form = queries.form("odd loan", "at the branch Castle for over 21 days")
    assert re.fullmatch(form, "branch = 'Castle' AND days > 21") and re.fullmatch(form, "fee / days")
    assert not any(re.fullmatch(form, one) for one in ("weeks > 21", "days > 14", "branch = 'Market'"))


def test_a_term_loses_its_noun_unless_another_has_the_same_adjective(queries):
    assert read(queries, "old loans", "`days > 21`") == '"old" means days > 21'
    others = [Definition("old member", "over 60", 2)]
    assert read(queries, "old loans", "`days > 21`", others=others) == '"old loans" means days > 21'
