import random

import pytest

from rft.tasks.parts import Fields, Label, Piece, error_type
from rft.tasks.sql.parts import QueryParts
from tests.method.practice.library import sql_task, write_database

JOINED = "SELECT COUNT(*) FROM loans AS l JOIN members AS m ON l.member_id = m.id"
OVERDUE = Piece(text="days > 21", noun="condition", subject="loans")
LAPSED = "NOT id IN (SELECT member_id FROM loans WHERE year > 2023)"


@pytest.fixture(scope="module")
def queries(tmp_path_factory):
    task = sql_task(write_database(tmp_path_factory.mktemp("library") / "library.sqlite"))
    yield QueryParts(task.worker, task.describe)
    task.close()


@pytest.mark.parametrize(
    ("question", "query", "secrets"),
    [
        (
            "Overdue loans in King's Lynn?",
            f"{JOINED} WHERE l.days > 21 AND m.town = 'King''s Lynn'",
            ["days > 21"],
        ),
        ("The mean margin?", "SELECT AVG(price - cost) FROM t_ttl", ["price - cost"]),
        ("The mean of price less cost?", "SELECT AVG(price - cost) FROM t_ttl", []),
        ("Busy branches?", "SELECT branch FROM loans GROUP BY 1 HAVING COUNT(*) > 99", ["COUNT(*) > 99"]),
        ("Members without recent loans?", f"SELECT id FROM members WHERE {LAPSED}", ["year > 2023"]),
        ("Lapsed members?", f"SELECT id FROM members WHERE {LAPSED}", [LAPSED]),
        ("Anything?", "I cannot tell.", []),
    ],
)
def test_what_a_question_does_not_spell_out_is_secret(queries, question, query, secrets):
    assert [one.text for one in queries.pieces(question, query) if one.is_secret] == secrets


def test_a_piece_is_found_under_any_alias_and_in_any_order(queries):
    query = f"```sql\n{JOINED} WHERE m.age<25 AND l.days>21\n```"
    assert queries.has(query, "days > 21 and age < 25")
    assert not queries.has(query, "days > 2")


@pytest.mark.parametrize(
    ("query", "narrowed"),
    [
        (JOINED, f"{JOINED} WHERE l.days > 21"),
        (
            "SELECT id FROM loans WHERE fee = 1 OR fee = 2",
            "SELECT id FROM loans WHERE days > 21 AND (fee = 1 OR fee = 2)",
        ),
        ("SELECT id FROM loans WHERE days < 30", None),
        ("SELECT id FROM loans WHERE fee > (SELECT AVG(fee) FROM loans)", None),
        (JOINED.replace("JOIN", "LEFT JOIN"), None),
    ],
)
def test_a_condition_is_added_only_where_its_place_is_plain(queries, query, narrowed):
    assert queries.narrowed(query, OVERDUE, 0) == narrowed


@pytest.mark.parametrize(
    ("test", "old", "new", "result"),
    [
        (
            "l.days > 21 AND m.age > 9",
            "days > 21",
            "days > 30 OR fee > 9",
            "(l.days > 30 OR l.fee > 9) AND m.age > 9",
        ),
        ("NOT l.days > 21", "days > 21", "days > 9 AND fee > 9", "NOT (l.days > 9 AND l.fee > 9)"),
        (
            "l.fee > 9 AND l.year = 1 AND l.days > 21",
            "days > 21 AND fee > 9",
            "state = 1",
            "l.year = 1 AND l.state = 1",
        ),
        ("2 * (l.days - l.fee) > 3", "days - fee", "days + fee", "2 * (l.days + l.fee) > 3"),
        ("l.id > 5 AND m.id > 5", "id > 5", "id > 6", None),
        ("l.days > 22", "days > 21", "days > 30", None),
    ],
)
def test_a_piece_is_redefined_wherever_it_stands(queries, test, old, new, result):
    assert queries.redefined(f"{JOINED} WHERE {test}", old, new) == (result and f"{JOINED} WHERE {result}")


@pytest.mark.parametrize(
    ("question", "can_be_swapped"),
    [("What is the highest age of members?", True), ("What is the age of the oldest member?", False)],
)
def test_a_column_that_another_word_implies_stays(queries, question, can_be_swapped):
    (piece,) = queries.pieces(question, "SELECT MAX(age) FROM members")
    assert bool(piece.kind) == can_be_swapped


def test_only_things_of_one_kind_are_nested(queries):
    query, town = "SELECT id FROM members WHERE town = 'York'", "SELECT town FROM members WHERE id = 1"
    piece = queries.pieces("Who is in York?", query)[0]
    assert queries.nested(query, piece, town) == f"SELECT id FROM members WHERE town IN ({town})"
    assert queries.nested(query, piece, "SELECT branch FROM loans") is None


def test_a_query_must_run_and_return_something(queries):
    tried = [
        "SELECT id FROM loans",
        "SELECT nothing FROM loans",
        "SELECT COUNT(*) FROM loans WHERE days > 99",
    ]
    assert list(map(queries.flaw, tried)) == ["", "does_not_run", "returns_nothing"]


@pytest.mark.parametrize(
    ("question", "response", "free"),
    [
        (
            "2 seats to Porto",
            '{"city": "Porto", "seats": 2, "kind": "single"}',
            ['"city": "Porto"', '"seats": 2'],
        ),
        ("Porto", 'city: "Porto"', ['city: "Porto"']),
        ("Book 1 for Ann", 'book(rooms=1, guests=1, name="Ann", note="for Ann")', ['note="for Ann"']),
        ("Wake me at 7:30", "alarm(hour=7, minute=30)", []),
    ],
)
def test_only_a_value_that_nothing_else_shares_is_varied(question, response, free):
    assert [one.text for one in Fields().pieces(question, response) if one.kind] == free


def test_a_varied_time_is_still_a_time():
    (piece,) = Fields().pieces("Wake me at 23:59", 'alarm(time="23:59")')
    for other in filter(None, (Fields().alike(piece, random.Random(seed)) for seed in range(30))):
        hour, minute = map(int, other.said.split(":"))
        assert (hour < 24, minute < 60, other.text) == (True, True, f'time="{other.said}"')


def test_error_types(queries):
    def typed(parts, right, wrong):
        return error_type(parts.pieces("Overdue?", right), parts.pieces("Overdue?", wrong))

    right = "SELECT id FROM loans WHERE days > 21"
    assert typed(queries, right, "SELECT id FROM loans") == "dropped condition"
    assert typed(queries, right, "SELECT id FROM loans WHERE fee > 3") == "wrong condition"
    assert typed(queries, right, f"{right} AND fee > 3") == "extra condition"
    assert typed(Label(), "late", "lost") == "confused label"
