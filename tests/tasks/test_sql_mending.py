import sqlite3
from contextlib import closing

import pytest

from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.tasks.build import build_task
from rft.tasks.inspection import inspect_response
from rft.tasks.sql.faults.mending import MOST_MENDS
from tests.tasks.test_sql import make_database


@pytest.fixture(scope="module")
def mends(tmp_path_factory):
    database = make_database(tmp_path_factory.mktemp("mending") / "towns.sqlite")
    task = build_task(TaskSettings("sql", database=database), [], Prompts())
    yield lambda response, answer='[["x"]]': task.mends(
        Example(id="1", question="?", answer=answer), response
    )
    task.close()


@pytest.mark.parametrize(
    ("query", "mended"),
    [
        ("SELECT name FROM city WHERE state = 'Ohio'", ["SELECT name FROM city WHERE state = 'ohio'"]),
        ("SELECT name FROM city WHERE state <> 'OHIO'", ["SELECT name FROM city WHERE state <> 'ohio'"]),
        ("SELECT people FROM city WHERE name = 'utah'", ["SELECT people FROM city WHERE state = 'utah'"]),
        (
            "SELECT name FROM city WHERE land LIKE '%Utah%'",
            ["SELECT name FROM city WHERE state LIKE '%Utah%'"],
        ),
        ("SELECT name, people FROM city", ["SELECT name FROM city", "SELECT people FROM city"]),
        (
            "SELECT s.area FROM state AS s JOIN city AS c ON c.state = s.name WHERE s.name = 'Provo'",
            ["SELECT s.area FROM state AS s JOIN city AS c ON c.state = s.name WHERE s.capital = 'provo'"],
        ),
        (
            "SELECT size FROM city WHERE size > 1",
            [f"SELECT {name} FROM city WHERE {name} > 1" for name in ("people", '"order"')],
        ),
    ],
)
def test_a_query_is_mended_at_its_faults(mends, query, mended):
    assert mends(query) == mended


@pytest.mark.parametrize(
    "response",
    [
        "SELECT name FROM city WHERE state = 'ohio'",
        "SELECT name FROM city WHERE state LIKE 'OHIO'",
        "SELECT name FROM city WHERE state = 'narnia'",
        "SELECT COUNT(*) AS n FROM city GROUP BY state HAVING n > 1",
        "SELECT v FROM (SELECT name AS v FROM city)",
        "SELECT name FROM state WHERE EXISTS (SELECT 1 FROM city WHERE people > area)",
        "SELECT name FROM city ORDER BY size LIMIT 1",
        "SELECT a + b + c + d FROM city",
        "SELECT name FROM nowhere",
        "SELECT FROM WHERE (",
        "DROP TABLE city",
        "I do not know.",
    ],
)
def test_what_is_sound_or_would_take_luck_is_left(mends, response):
    assert mends(response) == []


def test_the_rest_of_the_response_stays(mends):
    form = "Here:\n```sql\nSELECT name FROM city WHERE state = '{}';\n```"
    assert mends(form.format("Utah")) == [form.format("utah")]


def test_mends_are_few_and_do_not_depend_on_the_expected_values(mends):
    query = "SELECT a, b FROM city WHERE c = 5"
    assert len(mends(query)) == MOST_MENDS
    assert mends(query, '[["akron"]]') == mends(query, "[[5], [6]]") == mends(query, "SELECT area FROM state")


SHOP = """CREATE TABLE client (id INT PRIMARY KEY, name TEXT, town TEXT);
CREATE TABLE "order" (id INT PRIMARY KEY, client_id INT REFERENCES client, total INT);
CREATE TABLE visit (client_id INT REFERENCES client, guest_id INT REFERENCES client, day TEXT);
INSERT INTO client VALUES (1, 'Ada', 'Oslo'), (2, 'Bo', 'Rome');
INSERT INTO "order" VALUES (7, 1, 30), (8, 2, 50);
INSERT INTO visit VALUES (1, 2, 'Monday');"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    path = tmp_path_factory.mktemp("joining") / "shop.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(SHOP)
    task = build_task(TaskSettings("sql", database=str(path)), [], Prompts())
    yield task
    task.close()


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("SELECT id FROM \"order\" WHERE town = 'oslo'", ((7,),)),
        ("SELECT * FROM \"order\" AS o WHERE client.town = 'Rome'", ((8, 2, 50),)),
        ("SELECT id, name FROM client WHERE total > 40", ((2, "Bo"),)),
        ('SELECT o.name FROM "order" o JOIN client c ON c.id = o.client_id WHERE o.total < 40', (("Ada",),)),
        ("SELECT name FROM client WHERE id IN (SELECT client_id FROM \"order\" WHERE town = 'Rome')", None),
        ("SELECT day FROM visit WHERE town = 'Oslo'", None),
    ],
)
def test_a_column_is_fetched_from_the_one_table_that_can_be_meant(shop, query, rows):
    example = Example(id="1", question="?", answer="")
    mends = inspect_response(shop, example, query).mends
    assert [inspect_response(shop, example, one).rows for one in mends] == [rows] * bool(rows)
