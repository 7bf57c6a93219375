import pytest

from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.tasks.build import build_task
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
