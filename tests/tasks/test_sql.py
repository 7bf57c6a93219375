import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.tasks.build import build_task
from rft.tasks.sql.database import QueryError
from rft.tasks.sql.rows import Comparison, written_rows
from rft.tasks.sql.sqlite import SqliteFile
from rft.tasks.sql.text import find_query

TABLES = """
CREATE TABLE state (name TEXT PRIMARY KEY, capital TEXT, area REAL);
CREATE TABLE city (name TEXT, state TEXT REFERENCES state(name), people INT, "order" INT);
INSERT INTO state VALUES ('ohio', 'columbus', 0.1), ('utah', 'provo', 0.2), ('iowa', NULL, 3);
INSERT INTO city VALUES ('akron', 'ohio', 190, 1), ('dayton', 'ohio', 140, 2), ('provo', 'utah', 115, 3),
    ('ogden', 'utah', 87, 4);
"""
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


def make_database(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(TABLES)
    return str(path)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return make_database(tmp_path_factory.mktemp("sql") / "a ?#% b.sqlite")


@pytest.fixture(scope="module")
def grade(database):
    task = build_task(TaskSettings("sql", database=database, timeout=0.5, memory_mb=64), [], Prompts())
    yield lambda response, answer, question="Which?": task.grade(
        Example(id="1", question=question, answer=answer), response
    )
    task.close()


@pytest.mark.parametrize(
    ("query", "answer", "verdict"),
    [
        ("SELECT name FROM state ORDER BY 1", '[["utah"], ["ohio"], ["iowa"]]', "correct"),
        ("SELECT name FROM state", '["utah", "ohio", "iowa"]', "correct"),
        ("SELECT name, people FROM city WHERE people > 150", "[(190, 'akron')]", "correct"),
        ("SELECT sum(area) FROM state WHERE area < 1", "0.3", "correct"),
        ("SELECT area FROM state WHERE area > 1", "[[3]]", "correct"),
        ("SELECT state FROM city", '[["ohio"], ["utah"]]', "correct"),
        ("SELECT count(*) FROM city", "[[4]]", "correct"),
        ("SELECT name FROM city", "SELECT name FROM city ORDER BY people", "wrong"),
        ("SELECT name FROM city ORDER BY -people DESC", "SELECT name FROM city ORDER BY people", "correct"),
        ("SELECT name FROM city", "SELECT name FROM (SELECT * FROM city ORDER BY people)", "correct"),
        ("SELECT name, people FROM city WHERE people > 150", '[["akron"]]', "wrong"),
        ("SELECT name, people FROM city WHERE people > 120", '[["akron", 140], ["dayton", 190]]', "wrong"),
        ("SELECT name FROM city", '[["akron"]]', "wrong"),
        ("SELECT capital FROM state WHERE area > 1", '[["None"]]', "wrong"),
        ("SELECT nothing FROM city", '[["akron"]]', "wrong"),
        ("SELECT 'akron'", '[["akron"]]', "wrong"),
        ("WITH t(a) AS (VALUES ('akron')) SELECT a FROM t", '[["akron"]]', "wrong"),
        ("akron", '[["akron"]]', "unreadable"),
        ('[["akron"]]', '[["akron"]]', "unreadable"),
        ("<think>SELECT count(*) FROM city</think>", "[[4]]", "unreadable"),
        ("SELECT count(*) FROM city", "SELECT nothing FROM city", "unknown"),
    ],
)
def test_verdicts(grade, query, answer, verdict):
    graded = grade(query, answer)
    assert (graded.verdict, graded.doubt) == (verdict, "") and graded.feedback


def test_order_and_repeats_count_where_the_task_says_so(make_task, database):
    task, [example] = make_task(
        "sql", '["utah", "utah", "ohio", "ohio"]', database=database, ordered=True, duplicates=True
    )
    assert task.grade(example, "SELECT state FROM city ORDER BY 1 DESC").correct
    assert "wrong order" in task.grade(example, "SELECT state FROM city ORDER BY 1").feedback
    assert (
        "number of times" in task.grade(example, "SELECT DISTINCT state FROM city ORDER BY 1 DESC").feedback
    )


def test_the_score_ranks_wrong_queries_and_the_feedback_keeps_the_answer(grade):
    endings = ["WHERE", "WHERE 0", "WHERE people < 100", "", "WHERE people > 100", "WHERE people > 120"]
    grades = [grade(f"SELECT name FROM city {ending}", '[["akron"], ["dayton"]]') for ending in endings]
    scores = [one.score for one in grades]
    assert scores == sorted(set(scores)) and (scores[0], scores[-1]) == (0, 1)
    assert not any("akron" in one.feedback for one in grades[:3])


@pytest.mark.parametrize(
    ("query", "answer", "question", "doubt"),
    [
        ("SELECT 'akron' FROM city", '[["akron"]]', "Largest city?", "spells out 'akron'"),
        ("SELECT name FROM city WHERE name = 'akron'", '[["akron"]]', "Largest city?", "spells out 'akron'"),
        ('SELECT name FROM city WHERE name LIKE "akron%"', '[["akron"]]', "Largest city?", "spells out"),
        ("SELECT 2 + 2 FROM city", "[[4]]", "How many cities?", "selects constants"),
        ("SELECT name FROM city WHERE 0", "[]", "Cities of Iowa?", "empty"),
        ("SELECT count(*) FROM city WHERE people < 0", "[[0]]", "How many in Iowa?", "empty"),
        ("SELECT count(*) FROM city c WHERE c.state = 'utah'", "[[2]]", "How many in Ohio?", "names 'ohio'"),
        ("SELECT count(*) FROM city WHERE state = 'utah'", "[[2]]", "How many in the Beehive State?", ""),
        ("SELECT name FROM city WHERE name = 'akron'", '[["akron"]]', "Is Akron a city?", ""),
        ("SELECT name FROM city WHERE 0", "select name from city where 0;", "None?", ""),
    ],
)
def test_doubts(grade, query, answer, question, doubt):
    graded = grade(query, answer, question)
    assert graded.correct and doubt in graded.doubt and bool(doubt) == bool(graded.doubt)


WRITES = [
    "DELETE FROM city",
    "UPDATE city SET people = 0",
    "INSERT INTO city DEFAULT VALUES RETURNING name",
    "WITH t AS (SELECT 1) DELETE FROM city",
    "DROP TABLE city",
    "CREATE TABLE more (a)",
    "CREATE TEMP TABLE city AS SELECT 1",
    "SELECT count(*) FROM city; DROP TABLE city",
    "ATTACH '{folder}/other.sqlite' AS other",
    "ATTACH '{folder}/new.sqlite' AS new",
    "VACUUM INTO '{folder}/copy.sqlite'",
    "VACUUM",
    "PRAGMA query_only = OFF",
    "PRAGMA journal_mode = WAL",
    "SELECT * FROM pragma_database_list",
    "SELECT load_extension('{folder}/extension') FROM city",
]


@pytest.mark.parametrize("query", WRITES)
def test_a_query_changes_nothing_and_reaches_no_other_file(grade, tmp_path, query):
    own, query = make_database(tmp_path / "own.sqlite"), query.format(folder=tmp_path)
    make_database(tmp_path / "other.sqlite")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with closing(SqliteFile(own, 1, None)) as opened, pytest.raises(QueryError, match="changes nothing"):
        opened.run(query)
    assert grade(query, "[[4]]").verdict == "wrong"
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert grade(f"SELECT count(*) FROM city LIMIT {len(query)}", "[[4]]").correct


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (f"{ENDLESS} SELECT count(*) FROM n", "task.timeout"),
        (f"{ENDLESS} SELECT zeroblob(1000000), i FROM n ORDER BY -i", "task.memory_mb"),
        (f"{ENDLESS} SELECT zeroblob(1000000) FROM n", "20,000,000 characters"),
        ("SELECT zeroblob(900000000) FROM city", "too big"),
        ("SELECT " + "1 + " * 30_000 + "1", "longer than"),
    ],
    ids=["time", "memory", "result", "value", "query"],
)
def test_a_query_past_a_limit_is_wrong_and_the_next_is_served(grade, query, reason):
    graded = grade(query, "[[4]]")
    assert graded.verdict == "wrong" and reason in graded.feedback
    assert grade(f"SELECT count(*) FROM city LIMIT {len(query)}", "[[4]]").correct


def test_too_many_rows_are_not_fetched(database):
    with closing(SqliteFile(database, 60, None)) as opened, pytest.raises(QueryError, match="100,000 rows"):
        opened.run(f"{ENDLESS} SELECT i FROM n")


def test_a_database_that_is_gone_is_no_wrong_answer(make_task, tmp_path):
    task, [example] = make_task("sql", "[[4]]", database=make_database(tmp_path / "gone.sqlite"))
    (tmp_path / "gone.sqlite").unlink()
    assert task.grade(example, "SELECT count(*) FROM city").verdict == "unknown"


def test_the_instruction_has_the_schema(make_task, database):
    told = make_task("sql", "[[4]]", database=database)[0].instruction
    assert 'city (name TEXT, state TEXT REFERENCES state(name), people INT, "order" INT)' in told
    assert "SQLite" in told


def test_bad_input_is_explained(make_task, database, tmp_path):
    (tmp_path / "text").write_text("not a database, " * 20)
    (tmp_path / "empty").touch()
    complaints = {"missing": "no file", "text": "SQLite cannot read", "empty": "no tables"}
    for name, complaint in complaints.items():
        with pytest.raises(InputError, match=f"task.database.*{complaint}"):
            make_task("sql", "[[4]]", database=str(tmp_path / name))
    assert not (tmp_path / "missing").exists()
    with pytest.raises(InputError, match="needs a database"):
        make_task("sql", "[[4]]")
    with pytest.raises(InputError, match=r"train.csv:2.*one length"):
        make_task("sql", "[[1], [2, 3]]", database=database)


@pytest.mark.parametrize(
    "response",
    [
        "SELECT a FROM b;",
        "```sql\nSELECT 1\n```\nOr rather:\n```sql\nSELECT a FROM b\n```\n```\n3 rows\n```",
        "Here is the query:\nSELECT a FROM b;\nIt selects a.",
        "Use `SELECT a FROM b` for that.",
        "SELECT a FROM b\nThis query lists them.",
        "<think>SELECT 1</think><answer>SELECT a FROM b</answer>",
    ],
)
def test_the_query_is_found(response):
    assert find_query(response) == "SELECT a FROM b"


@given(
    st.lists(
        st.sampled_from(
            ["SELECT ", "*", "FROM city ", "'", '"', ";", "\0", "\ud800", "--", "(", "1e999 ", "?"]
        )
    )
)
def test_no_text_breaks_the_checker(grade, pieces):
    assert grade("SELECT " + "".join(pieces), '[["x"]]').verdict in ("wrong", "unreadable")


@given(st.lists(st.lists(st.none() | st.integers(0, 3), min_size=3, max_size=3), min_size=1), st.randoms())
def test_the_order_of_rows_and_columns_is_free(table, random):
    order, comparison = random.sample(range(3), 3), Comparison(ordered=False, duplicates=True)
    shuffled = [[row[index] for index in order] for row in random.sample(table, len(table))]
    (one,), (other,) = written_rows(json.dumps(table)), written_rows(json.dumps(shuffled))
    assert comparison.same(one, other) and not comparison.same([*one, one[0]], other)


def test_each_reference_query_of_geoquery_returns_its_rows(make_task, shared_data):
    files = sorted((shared_data / "geoquery").glob("*.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    given = [{"question": row["question"], "answer": json.dumps(row["result"])} for row in rows]
    task, examples = make_task("sql", *given, database=str(shared_data / "geoquery/geography.sqlite"))
    grades = list(task.grade_all(zip(examples, (row["sql"] for row in rows), strict=True)))
    assert len(grades) == 843 and all(grade.correct for grade in grades)
    assert all(row["result"] == [[0]] for row, grade in zip(rows, grades, strict=True) if grade.doubt)
