import random
import re
import sqlite3

import pytest
from sqlglot import exp, parse_one

from rft.tasks.sql.parts import QueryParts
from rft.tasks.sql.parts.drills.subjects import plural, spoken
from tests.method.practice.library import sql_task

SCHEMA = """
CREATE TABLE tbl_owners (id INTEGER PRIMARY KEY, name TEXT, city TEXT, age INT, joined_on TEXT);
CREATE TABLE PetVisits (VisitID INTEGER PRIMARY KEY, owner_id INT REFERENCES tbl_owners, "group" TEXT,
    "Fee {net} (€)" REAL, days_to_heal INT, ward INT, year INT);
CREATE TABLE "order" (code TEXT, sender INT REFERENCES tbl_owners(id), payer INT REFERENCES tbl_owners(id),
    weight REAL, scan BLOB);
CREATE TABLE nothing_yet (id INT);
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("clinic") / "clinic.sqlite", random.Random(0)
    pick, between = rng.choice, rng.randint
    towns, groups = ["Oslo", "King's Lynn", "São {Paulo}"], ["cat", "dog", "hare"]
    owners = [(i, f"Owner {i}", pick(towns), between(18, 90), f"202{i % 4}-01-1{i % 7}") for i in range(40)]
    visits = [
        (
            i,
            between(0, 30),
            pick(groups),
            between(-900, 9000) / 100,
            pick([None, *range(30)]),
            i % 3,
            2000 + i % 20,
        )
        for i in range(200)
    ]
    orders = [(f"{i:03}", between(0, 9), between(0, 9), rng.random(), b"\xff") for i in range(50)]
    connection = sqlite3.connect(path)
    connection.executescript(SCHEMA)
    for table, rows in {"tbl_owners": owners, "PetVisits": visits, "order": orders}.items():
        connection.executemany(f'INSERT INTO "{table}" VALUES ({", ".join("?" * len(rows[0]))})', rows)
    connection.commit()
    connection.close()
    return path


@pytest.fixture(scope="module")
def parts(path):
    task = sql_task(path)
    yield QueryParts(task.worker, task.describe)
    task.close()


@pytest.fixture(scope="module")
def drills(parts):
    return parts.drills(600, seed=0)


def test_every_query_returns_something_and_its_question_gives_its_constants(path, drills):
    connection = sqlite3.connect(path)
    assert len(dict(drills)) == 600
    for question, query in drills:
        assert connection.execute(query).fetchall()
        plain = re.sub(r" LIMIT 1$", "", query.replace("STRFTIME('%Y', ", "("))
        for literal in parse_one(plain, "sqlite").find_all(exp.Literal):
            assert literal.name.strip("%") in question
        assert not re.search(r"[<>|\[\]_]|  ", question)
    connection.close()


def test_keys_years_and_codes_are_not_added_up_and_unique_columns_form_no_groups(drills):
    senseless = r"(SUM|AVG)\((\S+\.)?(\w*id|year|ward|code|sender)\)|SUM\(age|GROUP BY (VisitID|code|name)"
    assert not [query for _, query in drills if re.search(senseless, query, re.I)]


def test_no_tie_decides_which_row_is_top(path, drills):
    connection = sqlite3.connect(path)
    found = (re.search(r" (FROM .* ORDER BY (.*) \w+) LIMIT 1$", query) for _, query in drills)
    tops = [connection.execute(f"SELECT {one[2]} {one[1]} LIMIT 2").fetchall() for one in found if one]
    connection.close()
    assert tops and all(first != second and first != (None,) for first, second in tops)


def test_a_seed_gives_the_same_drills_whatever_the_count(parts, drills):
    assert parts.drills(50, seed=0) == drills[:50] != parts.drills(50, seed=1)


def test_a_few_drills_reach_every_table_and_join(parts):
    queries = " ".join(query for _, query in parts.drills(6, seed=3))
    assert all(one in queries for one in ("FROM tbl_owners", "FROM PetVisits", "owner_id", "sender", "payer"))


def test_about_half_have_no_filter(drills):
    assert 0.4 < sum("WHERE" not in query for _, query in drills) / len(drills) < 0.65


def test_held_back_wordings_are_not_among_the_others(parts, drills):
    def wordings(some):
        return {question.lower().strip("?.") for question, _ in some}

    assert len(held := parts.drills(200, seed=0, held_back=True)) == 200
    assert not wordings(held) & wordings(drills)


def test_most_drills_take_after_the_users_queries(parts):
    like = ["```sql\nSELECT city, MAX(age) FROM tbl_owners GROUP BY 1\n```", "no query"]
    alike = r"SELECT city, \w+\(age\) FROM tbl_owners .*GROUP BY city$"
    assert 0.45 < sum(bool(re.match(alike, query)) for _, query in parts.drills(100, 0, like)) / 100 < 0.75


@pytest.mark.parametrize(
    ("name", "words"),
    [("HeadOfState", "heads of state"), ("days_to_ship", "days to ship"), ("GNPRate", "gnp rates")],
)
def test_names_become_words(name, words):
    assert plural(spoken(name)) == words
