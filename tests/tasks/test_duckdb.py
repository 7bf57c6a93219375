import random
from contextlib import closing

import duckdb
import pytest

from rft.core.errors import InputError
from rft.core.types import Example
from rft.tasks.sql.database import QueryError, TooSlowError
from rft.tasks.sql.location import fingerprint, open_database
from rft.tasks.sql.parts import QueryParts
from tests.tasks.test_sql_schema import asked, sql_task

SHOP = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE orders (id INTEGER, customer_id INTEGER REFERENCES customers(id), total DECIMAL(8, 2),
    placed DATE);
COMMENT ON COLUMN orders.total IS 'in euros';
INSERT INTO customers VALUES (1, 'Ana', 'São Paulo'), (2, 'Bo', 'Oslo'), (3, 'Cy', 'Oslo');
INSERT INTO orders SELECT i, 1 + i % 3, 10.5 * i, DATE '2022-06-01' + 100 * i::INT FROM range(1, 13) AS t(i);
CREATE SCHEMA hr; CREATE TABLE hr.staff AS SELECT 'Di' AS "group";
CREATE VIEW big AS FROM orders WHERE total > 100;
CREATE SEQUENCE numbers;
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("duck")
    (files := folder / "files [1]").mkdir()
    with closing(duckdb.connect(folder / "shop.db")) as connection:
        connection.execute(SHOP)
        connection.table("orders").to_parquet(str(files / "orders.parquet"))
    (files / "customers.csv").write_bytes(
        "id;name;city\r\n1;Ana;São Paulo\r\n2;Bo;Oslo\r\n3;Cy;Oslo\r\n".encode("cp1252")
    )
    (folder / "secret.csv").write_text("word\nswordfish\n")
    return folder


@pytest.fixture(scope="module", params=["shop.db", "files [1]"])
def database(request, folder):
    with closing(open_database(str(folder / request.param), 0.3, 64)) as opened:
        yield opened


@pytest.fixture(scope="module")
def task(folder):
    with closing(sql_task(str(folder / "files [1]"))) as built:
        yield built


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM orders",
        "SELECT 1; DROP TABLE orders",
        "WITH gone AS (DELETE FROM customers RETURNING *) SELECT * FROM gone",
        "CREATE TEMP TABLE t AS SELECT 1",
        "COPY orders TO '{folder}/out.csv'",
        "EXPORT DATABASE '{folder}/out'",
        "ATTACH '{folder}/new.db'",
        "PRAGMA version",
        "SET threads = 4",
        "LOAD json",
        "CALL enable_logging()",
        "SELECT * FROM enable_logging()",
        "SELECT * FROM '{folder}/secret.csv'",
        'WITH "{folder}/secret.csv" AS (FROM \'{folder}/secret.csv\') FROM "{folder}/secret.csv"',
        "SELECT (SELECT word FROM read_csv('{folder}/secret.csv')) FROM orders",
        "SELECT * FROM read_blob('{folder}/shop.db')",
        "SELECT * FROM glob('{folder}/*')",
        "SELECT * FROM query('SELECT 1')",
        "SELECT * FROM duckdb_databases",
        "SELECT nextval('numbers')",
        "SELECT pg_sleep(1)",
        "SELECT (0.5).setseed()",
        "SELECT 1\0; DROP TABLE orders",
        "SELECT '\ud800'",
        "",
    ],
)
def test_a_query_can_only_read_the_tables(database, folder, query):
    before = sorted(folder.rglob("*"))
    with pytest.raises(QueryError) as refusal:
        database.run(query.format(folder=folder))
    assert "swordfish" not in str(refusal.value) and sorted(folder.rglob("*")) == before
    assert database.run("SELECT COUNT(*) FROM customers, orders").rows == [("36",)]


def test_duckdb_itself_is_locked(database, folder):
    for statement in (f"FROM '{folder}/secret.csv'", "SET enable_external_access = true"):
        with pytest.raises(duckdb.Error, match=r"disabled|locked"):
            database._connection.execute(statement)


def test_time_memory_and_rows_are_limited(database):
    with pytest.raises(TooSlowError):
        database.run("SELECT SUM(hash(range)) FROM range(1000000000000)")
    with pytest.raises(QueryError, match="memory"):
        database.run("SELECT len(list(repeat('x', 2000) || range)) FROM range(100000)")
    database._seconds, seconds = 30, database._seconds
    with pytest.raises(QueryError, match="more than 100,000 rows"):
        database.run("FROM range(1000000000000)")
    database._seconds = seconds


def test_rows_are_read_as_from_any_database(database):
    result = database.run("SELECT total, placed, total > 5 AS big FROM orders WHERE id = 2; -- two")
    assert (result.rows, result.columns[2], result.reads_table) == ([("21", "2022-12-18", "1")], "big", True)
    assert not database.run("WITH t AS (SELECT now()) FROM t").reads_table


def test_the_schema_has_comments_keys_views_and_schemas(folder, task):
    told = sql_task(str(folder / "shop.db")).instruction
    assert "customer_id INTEGER REFERENCES customers(id), total DECIMAL(8,2) /* in euros */" in told
    assert 'hr.staff ("group" VARCHAR)' in told and "TABLE big" in told and "one DuckDB query" in told
    assert "customer_id INTEGER REFERENCES customers(id)" in task.instruction
    assert task.preface(asked("Who lives in Sao Paulo?"), ()) == "Values: customers.city = 'São Paulo'"


def test_queries_are_mended_and_luck_is_doubted(task):
    who = Example(id="1", question="Who lives in oslo?", answer='["Bo", "Cy"]')
    mends = task.mends(who, "SELECT name FROM customers WHERE name = 'oslo'")
    assert mends == ["SELECT name FROM customers WHERE city = 'Oslo'"] and task.grade(who, mends[0]).correct
    count = "SELECT COUNT(*) FROM orders WHERE "
    example = Example(id="2", question="How many orders in 2023?", answer=count + "year(placed) = 2023")
    right, lucky = (
        task.grade(example, count + test)
        for test in ("EXTRACT(year FROM placed) = 2023", "total BETWEEN 30 AND 55")
    )
    assert right.correct and lucky.correct and not right.doubt and "changed copy" in lucky.doubt


def test_practice_is_made_in_its_dialect(task):
    parts = QueryParts(task.worker, task.describe)
    query = "SELECT name FROM customers WHERE city ILIKE 'Oslo' AND id::TEXT <> '9'"
    assert parts.flaw(query) == "" and parts.pieces("Who lives in Oslo?", query)
    query = "SELECT name FROM customers WHERE city = 'Oslo'"
    (old,) = (one for one in parts.pieces("Who lives in Oslo?", query) if "Oslo" in one.text)
    assert parts.swapped(query, old, parts.alike(old, random.Random(0))).endswith("city = 'São Paulo'")
    drills = parts.drills(10, 0)
    assert len(drills) == 10 and not any(parts.flaw(query) for _, query in drills)


def test_one_csv_file_is_a_table_and_its_edits_are_noticed(tmp_path):
    file = tmp_path / "Sales 2024.csv"
    file.write_text("sep=;\nzip; amount;\n01234 ; 5,5;\n;;\n \n", encoding="utf-16")
    with closing(open_database(str(file), 5)) as database:
        assert database.run("SELECT zip, amount + 1 FROM Sales_2024").rows == [("01234", "6.5")]
    before = fingerprint(str(tmp_path))
    file.write_text("zip,amount\n01234,6\n")
    assert fingerprint(str(tmp_path)) != before


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({}, "no tables"),
        ({"a.parquet": "text"}, "DuckDB cannot read"),
        ({"a b.csv": "x\n1", "A_b.tsv": "x\n1"}, "both be the table"),
        ({"a.csv": "x,y\n1,2\n3,4,5\n6,7\n"}, "a.csv:3 has a cell under no"),
        ({"a.csv": "Report,\nx,y\n1,2\n"}, "no title above"),
        ({"a.csv": ""}, "a.csv is empty"),
    ],
)
def test_bad_files_are_explained(tmp_path, files, complaint):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"task.database cannot be used: .*{complaint}"):
        sql_task(str(tmp_path))
