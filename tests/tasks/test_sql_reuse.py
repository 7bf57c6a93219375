import random

import pytest

from rft.core.types import Case
from rft.tasks.sql.reuse import adapted, reuses


def case(question, response):
    return Case(lesson_id="a", question=question, answer="", response=response, lesson="")


@pytest.mark.parametrize(
    ("known", "response", "asked", "expected"),
    [
        ("capital of ohio", "name = 'ohio'", "capital of new york", "name = 'new york'"),
        ("capital of ohio", "LIKE '%Ohio%' OR 'OHIO'", "capital of utah?", "LIKE '%Utah%' OR 'UTAH'"),
        ("Orders of McKay", "= 'McKay'", "orders of DeWitt", "= 'DeWitt'"),
        ("people in st. louis", "= 'st. louis'", "people in st. paul", "= 'st. paul'"),
        ("price over 5", "price > 5 LIMIT 15", "price over 7.25", "price > 7.25 LIMIT 15"),
        ("top state by area", "state_name FROM state", "top lake by area", "state_name FROM lake"),
        ("from a on to b", "x = 'a' AND y = 'b'", "from c on to a", "x = 'c' AND y = 'a'"),
        ("path of ab", "= 'ab'", r"path of c\1d", r"= 'c\1d'"),
        ("the biggest state", "ORDER BY area", "name the largest state", "ORDER BY area"),
        ("?", "SELECT 1", "anything", "SELECT 1"),
    ],
)
def test_the_words_that_differ_are_swapped(known, response, asked, expected):
    assert adapted(case(known, response), asked) == expected


def test_a_form_with_other_names_gets_its_own_query():
    rng = random.Random(0)
    for _ in range(200):
        names = [" ".join(f"n{place}x{word}" for word in range(rng.randint(1, 3))) for place in range(4)]
        question, query = "orders by {} that went to {}", "SELECT id WHERE town = '{1}' AND buyer = '{0}'"
        known = case(question.format(*names[:2]), query.format(*names[:2]))
        assert adapted(known, question.format(*names[2:])) == query.format(*names[2:])


def test_a_query_that_still_names_the_cases_town_is_not_tried():
    def tried(question):
        return reuses(question, case("count shops in york", "town = 'York'"))

    assert tried("count shops in leeds") == ["town = 'Leeds'"]
    assert tried("york has how many") == ["town = 'York'"]
    assert tried("count shops") == []
