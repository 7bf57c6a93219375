"""Only a query that the rows, the question and the model single out is taught."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.types import Attempt, Example, user_turn
from rft.method.luck import with_doubts
from rft.tasks.build import build_task
from rft.tasks.sql.catalog import Catalog, Place
from rft.tasks.sql.sqlite import SqliteFile

# Ids, pay and bonus rise together; every shop is in Texas; no fax is missing.
TABLES = """
CREATE TABLE staff (id INTEGER PRIMARY KEY, name TEXT, team TEXT, pay INT, bonus INT, days INT);
INSERT INTO staff VALUES (1, 'Ada', 'red', 300, 11, 2), (2, 'Bo', 'blue', 400, 22, 9),
    (3, 'Cy', 'red', 500, 33, 14), (4, 'Di', 'blue', 600, 44, 1), (5, 'Ed', 'green', 700, 55, 12),
    (6, 'Flo', 'red', 800, 66, 3);
CREATE TABLE shop (name TEXT, Address TEXT, opening_date TEXT, state TEXT, Fax TEXT);
INSERT INTO shop VALUES ('north', '1 Elm St', '2024-03-01', 'texas', '555'),
    ('south', '9 Oak St', '2025-06-01', 'texas', '556');
CREATE TABLE sale (id INTEGER PRIMARY KEY, staff_id INT REFERENCES staff, amount INT);
INSERT INTO sale VALUES (1, 1, 50), (2, 1, 20), (3, 4, 70), (4, 6, 10), (5, 4, 90), (6, 2, 35);
CREATE TABLE song (title TEXT, seconds INT);
INSERT INTO song VALUES ('Money', 380), ('Last Year', 200), ('Work', 310);
CREATE VIEW large_sale AS SELECT * FROM sale WHERE amount > 40;
"""


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("luck") / "firm.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(TABLES)
        yield path, connection


@pytest.fixture(scope="module")
def task(database):
    task = build_task(TaskSettings("sql", database=str(database[0])), [], Prompts())
    yield task
    task.close()


@pytest.fixture
def ask(database):
    """A problem whose answer is the rows of the query that is meant."""
    return lambda question, meant: Example(
        id=question + meant, question=question, answer=json.dumps(database[1].execute(meant).fetchall())
    )


@pytest.fixture
def taught(task):
    def taught(example, *responses, policy=None, trusted=(), problems=(), passed=frozenset()):
        """Of these responses and, if none is, of what mending makes of them."""
        tried, left = set(), list(responses)
        while left:
            tried.update(left)
            fresh = [
                (example, Attempt(example_id=example.id, response=one, grade=task.grade(example, one)))
                for one in left
            ]
            grades = with_doubts(
                task,
                fresh,
                problems=problems,
                earlier={},
                passed=passed,
                trusted=trusted,
                counted=(),
                policy=lambda: policy,
                bare=lambda one: [user_turn(one.question)],
            )
            if found := [
                one for one, grade in zip(left, grades, strict=True) if grade.correct and not grade.doubt
            ]:
                return found
            left = list(
                dict.fromkeys(mend for one in left for mend in task.mends(example, one) if mend not in tried)
            )
        return []

    return taught


def liking(word):
    return SimpleNamespace(log_likelihood=lambda _, response: 5.0 * response.count(word))


BEST_PAID = "SELECT name FROM staff WHERE pay = (SELECT MAX(pay) FROM staff)"
TOP = "SELECT name FROM staff ORDER BY {} DESC LIMIT 1".format


@pytest.mark.parametrize(
    ("question", "response", "meant"),
    [
        ("Who has the highest pay?", BEST_PAID.replace("pay", "wage"), BEST_PAID),
        ("Who has the highest bonus?", TOP("pay"), TOP("bonus")),
        ("Who has the highest bonus?", TOP("id"), TOP("bonus")),
        (
            "Which shops opened since 2025?",
            "SELECT name FROM shop WHERE opened >= '2025-01-01'",
            "SELECT name FROM shop WHERE opening_date >= '2025-01-01'",
        ),
        ("How many shops are there?", "SELECT COUNT(id) FROM shop", "SELECT COUNT(*) FROM shop"),
        ("How many shops are there?", "SELECT COUNT(Fax) FROM shop", "SELECT COUNT(*) FROM shop"),
        (
            "Which shops are in Texas?",
            'SELECT name FROM shop WHERE state = "Texas"',
            "SELECT name FROM shop WHERE state = 'texas'",
        ),
        (
            "What is the highest pay of those in the red team or with over 2 days?",
            "SELECT MAX(pay) FROM staff WHERE team = 'red' AND days > 2",
            "SELECT MAX(pay) FROM staff WHERE team = 'red' OR days > 2",
        ),
        (
            "What is the highest pay?",
            "SELECT MAX(s.pay) FROM staff AS s JOIN sale AS t ON t.staff_id = s.id",
            "SELECT MAX(s.pay) FROM staff AS s",
        ),
        ("Name the shops.", "SELECT name FROM shop WHERE state = 'texas'", "SELECT name FROM shop"),
        (
            "Who has the highest pay in the red team?",
            TOP("pay"),
            TOP("pay").replace("ORDER", "WHERE team = 'red' ORDER"),
        ),
        ("Names, best pay first", "SELECT name FROM staff", "SELECT name FROM staff ORDER BY pay DESC"),
        ("List the different teams.", "SELECT team FROM staff", "SELECT DISTINCT team FROM staff"),
        (
            "Whose pay is at least 650?",
            "SELECT name FROM staff WHERE pay > 650",
            "SELECT name FROM staff WHERE pay >= 650",
        ),
        (
            "Who is in the green team?",
            "SELECT name FROM staff WHERE team = 'green' ORDER BY pay DESC LIMIT 1",
            "SELECT name FROM staff WHERE team = 'green'",
        ),
        (
            "Who is in the red team?",
            "SELECT name FROM staff WHERE team LIKE '%Red%'",
            "SELECT name FROM staff WHERE team = 'red'",
        ),
    ],
)
def test_the_query_that_is_meant_is_taught_and_not_the_lucky_one(ask, taught, question, response, meant):
    example = ask(question, meant)
    assert taught(example, response) == taught(example, meant) == [meant]


@pytest.mark.parametrize(
    ("question", "query"),
    [
        ("How much money did the red team get last year?", "SELECT SUM(pay) FROM staff WHERE team = 'red'"),
        ("Which songs run over 5 minutes?", "SELECT title FROM song WHERE seconds > 300"),
    ],
)
def test_a_right_query_is_not_doubted_for_the_questions_ordinary_words(ask, taught, question, query):
    assert taught(ask(question, query), query) == [query]


def test_the_likelihood_decides_only_what_the_question_leaves_open(ask, taught):
    open_, clear = ask("Who has the highest salary?", BEST_PAID), ask("Who has the highest pay?", BEST_PAID)
    wrong = BEST_PAID.replace("pay", "salary")
    assert (
        taught(open_, wrong, policy=liking("pay"))
        == taught(clear, wrong, policy=liking("bonus"))
        == [BEST_PAID]
    )
    assert (
        taught(open_, wrong)
        == taught(open_, wrong, policy=liking("nothing"))
        == taught(open_, wrong, policy=liking("id"))
        == []
    )


@pytest.mark.parametrize(
    ("question", "response"),
    [
        ("Which amounts did she sell?", "SELECT amount FROM sale WHERE staff_id = 4"),
        ("Which amounts were sold?", "SELECT b.amount FROM sale AS a JOIN sale AS b ON a.id = b.staff_id"),
        ("What is the total pay?", "SELECT SUM(CASE WHEN days < 20 THEN pay END) FROM staff"),
        ("Who is not in the pink team?", "SELECT name FROM staff WHERE team <> 'pink'"),
        ("Who has the lowest pay?", "SELECT name FROM staff LIMIT 1"),
        ("Who has the highest pay?", "SELECT name FROM staff WHERE pay > 750"),
        ("Which shops are in a state?", "SELECT name FROM shop WHERE state = state"),
        ("Who has the highest pay?", TOP("name")),
        ("How many sales has the red team?", "SELECT COUNT(*) FROM staff WHERE bonus > 33"),
        ("Who is in the red team first?", "SELECT name FROM staff WHERE team = 'red' ORDER BY team LIMIT 1"),
    ],
)
def test_a_lucky_query_is_not_taught(ask, taught, task, question, response):
    example = ask(question, response)
    assert task.grade(example, response).correct and response not in taught(example, response)


def test_of_two_successes_the_one_with_the_expected_order_or_repeats_is_taught(ask, taught):
    for plain, meant in [
        ("SELECT name FROM staff", "SELECT name FROM staff ORDER BY days DESC"),
        ("SELECT team FROM staff", "SELECT DISTINCT team FROM staff"),
    ]:
        assert taught(ask("Zeig sie mir", meant), plain, meant) == [meant]


def test_a_bound_that_the_rows_leave_open_needs_a_trusted_query(ask, taught):
    late = "SELECT name FROM staff WHERE days > 5"
    example = ask("Who is late?", late)
    assert taught(example, late) == []
    assert taught(example, late, trusted=["SELECT COUNT(*) FROM staff AS s WHERE s.days > 5"]) == [late]


def test_what_comes_before_the_question_vouches_and_asks_for_nothing(ask, taught):
    late = "SELECT name FROM staff WHERE days > 5"
    notes = "Late means over 5 days. A top sale has an amount over 80, the highest in the red team."
    assert taught(ask(f"{notes}\nWho is late?\nSQL:", late), late) == [late]


def test_a_query_may_not_ignore_a_word_whose_questions_are_seldom_solved(ask, taught):
    lucky = "SELECT name FROM staff WHERE team = 'green'"
    example = ask("Who in the green team is senior?", lucky)
    hard, easy = (
        [Example(id=f"{word}{n}", question=f"{word} {n}", answer="1") for n in range(12)]
        for word in ("senior", "easy")
    )
    problems = [example, *hard, *easy]
    assert taught(example, lucky, problems=problems, passed={one.id for one in easy}) == []
    assert taught(example, lucky, problems=problems, passed={one.id for one in easy + hard[:6]}) == [lucky]


def test_a_query_must_also_answer_the_questions_that_differ_only_in_their_values(ask, taught):
    meant = "SELECT name FROM staff WHERE team = '{}' AND days > 5".format
    green, *others = (
        ask(f"Who in the {team} team is late?", meant(team)) for team in ("green", "red", "blue")
    )
    lucky = "SELECT name FROM staff WHERE team = 'green'"
    assert taught(green, lucky) == [lucky] and taught(green, lucky, problems=[green, *others]) == []


@pytest.mark.parametrize(
    ("query", "reference", "differs"),
    [
        (TOP("id"), TOP("pay"), True),
        (TOP("bonus"), BEST_PAID, True),
        ("SELECT name FROM staff WHERE pay > 650", "SELECT name FROM staff WHERE pay > 600", True),
        ("SELECT name FROM staff WHERE pay > 650", "SELECT name FROM staff WHERE pay >= 650", True),
        ("SELECT name FROM shop", "SELECT name FROM shop WHERE state = 'texas'", True),
        ("SELECT name FROM staff LIMIT 1", "SELECT name FROM staff ORDER BY pay LIMIT 1", True),
        ("SELECT team FROM staff", "SELECT DISTINCT team FROM staff", True),
        (TOP("pay"), BEST_PAID, False),
        ("SELECT name FROM staff WHERE pay >= 601", "SELECT name FROM staff WHERE pay > 600", False),
        ("SELECT COUNT(name) FROM staff", "SELECT COUNT(*) FROM staff", False),
        (
            "SELECT SUM(amount) FROM sale",
            "SELECT SUM(amount) FROM sale JOIN staff ON staff.id = staff_id",
            False,
        ),
        ("SELECT id FROM large_sale", "SELECT id FROM sale WHERE amount > 40", False),
        ("SELECT name FROM staff ORDER BY team, id DESC", "SELECT name FROM staff ORDER BY team", False),
    ],
)
def test_a_query_is_compared_with_the_reference_on_changed_copies(task, query, reference, differs):
    grade = task.grade(Example(id="1", question="Which?", answer=reference), query)
    assert grade.correct and bool(grade.doubt) == differs


def test_a_wide_table_is_read_once(tmp_path):
    with closing(sqlite3.connect(tmp_path / "wide.sqlite")) as connection:
        connection.execute(f"CREATE TABLE t ({', '.join(f'c{n}' for n in range(400))})")
    with closing(SqliteFile(str(tmp_path / "wide.sqlite"), 5, None)) as opened:
        catalog = Catalog(opened)
        first = [catalog.values(Place("t", f"c{n}")) for n in range(400)]
        assert all(catalog.values(Place("t", f"c{n}")) is first[n] for n in range(400))
