import json
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from rft.core.config.data import DataSettings
from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.types import database_of
from rft.data.sources import read_source
from rft.runs.planning.problems import row_needs
from rft.tasks.sql.saved.comments import questions_of
from rft.tasks.sql.saved.statements import statements_of
from rft.tasks.sql.saved.trial import Trial

ALL, COUNT = "SELECT name FROM customers", "SELECT COUNT(*) FROM orders"
WHO, MANY = "Who are our customers?", "How many orders are there?"
BOTH = [(WHO, ALL), (MANY, COUNT)]
SCRIPTS = {
    f"-- {WHO}\n{ALL};\n-- {MANY}\n{COUNT};": BOTH,
    f"-- {WHO}\n{ALL}\n\n-- {MANY}\n{COUNT}": BOTH,
    f"USE shop\nGO\n/* {WHO} */\n{ALL}\nGO\n/**\n * How many orders\n * are there?\n */\n{COUNT}\ngo": BOTH,
    f"{ALL}; -- {WHO}\n{COUNT} -- {MANY}": BOTH,
    f"{ALL};\n-- {WHO}\n\n{COUNT};\n-- {MANY}": BOTH,
    f"-- Shop figures\n\n-- ===\n-- 1. {WHO}\n-- ===\n\n{ALL};\n\n--- Q2: {MANY} ---\n{COUNT}": BOTH,
    f"-- ====\n-- THE SALES TEAM\n-- ====\n# {WHO}\n{ALL};\n/* {MANY} */ {COUNT};": BOTH,
    f"-- Author: ops\n-- Description: Who are our\n--   customers?\n-- Date: 2024-01-02\n{ALL}": BOTH[:1],
    f"-- name: GetAll :many\n-- {WHO}\n-- TODO: sort them\n{ALL}": BOTH[:1],
    f"-- {WHO}\n-- SELECT *\n-- FROM people;\n{ALL}": BOTH[:1],
    f"-- Which are late?\n-- SELECT * FROM late;\n\n{ALL};\n{COUNT}": [("", ALL), ("", COUNT)],
    f"-- Figures for the board\n\n{ALL};\n-- 42 rows in all\n\n{COUNT}": [("", ALL), ("", COUNT)],
    f"-- name: list_all_customers\n{ALL};\n-- Query 2\n{COUNT}": [("List all customers", ALL), ("", COUNT)],
    f"-- Select all customers from the shop\n{ALL}": [("Select all customers from the shop", ALL)],
    f"-- {WHO}\nSET @x = 1;\n{ALL};\n.mode csv\n\\timing\n-- {MANY}\n{COUNT}": BOTH,
    f"-- Make a view\nCREATE VIEW v AS\n{COUNT}\nINSERT INTO t\n{COUNT}\n-- {WHO}\n{ALL}\nDROP VIEW v": BOTH[
        :1
    ],
    f"CREATE TRIGGER t AFTER INSERT ON a BEGIN\n{COUNT};\nSELECT CASE 1 WHEN 1 THEN 2 END;\nEND;\n{ALL}": [
        ("", ALL)
    ],
    f"WITH a AS ({ALL})\nDELETE FROM customers;\nEXPLAIN\n{COUNT};": [],
    f"WITH a AS (\n{ALL}\n)\n\n-- both\nSELECT 1 -- one\nUNION ALL\nSELECT ';--'\n{COUNT}": [
        ("", f"WITH a AS (\n{ALL}\n)\nSELECT 1\nUNION ALL\nSELECT ';--'"),
        ("", COUNT),
    ],
    f"SELECT 'open FROM (a;\n-- Who's there?\n{ALL}": [("", "SELECT 'open FROM (a"), ("Who's there?", ALL)],
    f"-- Sales in 2023\n-- updated 2024-05-01: a filter\n-- by ops\n{COUNT}": [("Sales in 2023", COUNT)],
    f"-- Orders\n{COUNT};\n-- == Sales ==\n{ALL}": [("Orders", COUNT), ("", ALL)],
    f"-- Select count(*) of orders\n{COUNT}": [("Select count(*) of orders", COUNT)],
    f"-- 有多少订单\n{COUNT}": [("有多少订单", COUNT)],
}


def asked(script, name="queries.sql"):
    statements = statements_of(script)
    pairs = zip(questions_of(statements, name), statements, strict=True)
    return [(question.text, one.text) for question, one in pairs if one.is_query]


@pytest.fixture
def shop(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "shop.sqlite")) as database:
        database.executescript(
            "CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, country TEXT);"
            "CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, total REAL, day TEXT);"
            "INSERT INTO customers VALUES (1, 'O''Hare Ltd', 'Peru'), (2, 'Acme', 'Peru'),"
            "(3, 'Zenit', 'Chile');"
            "INSERT INTO orders VALUES (1, 1, 10, '2022-01-05'), (2, 1, 20, '2023-02-05'),"
            "(3, 3, 30, '2023-03-05');"
        )
    return str(path)


def read(source, database, split="train"):
    return read_source(
        str(source), split, DataSettings(), row_needs(TaskSettings(name="sql", database=database))
    )


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_query_gets_its_own_question(script):
    assert asked(script) == SCRIPTS[script]


@pytest.mark.parametrize(
    ("name", "question"),
    [
        ("a/03_top-customers_v2.sql", "Top customers"),
        ("ordersIn2023.sql", "Orders in 2023"),
        ("Who lives in Peru.sql", "Who lives in Peru"),
        *((name, "") for name in ("query7.sql", "Untitled 2.sql", "sales_queries.sql", "2024-01-05.sql")),
    ],
)
def test_a_lone_query_may_be_asked_by_its_files_name(name, question):
    assert asked(ALL, name) == [(question, ALL)]


def test_no_mix_of_styles_moves_a_question_to_another_query():
    comments = ["-- {}\n", "/* {} */\n", "-- ====\n-- {}\n-- ====\n", "-- Owner: ops\n-- Question: {}\n\n"]
    others = [
        "",
        "",
        "USE shop",
        "CREATE VIEW v AS\nSELECT 0",
        "UPDATE t\nSET a = ';'",
        "-- Tidy up now\nDROP TABLE t",
    ]
    for seed in range(200):
        draw, script, wanted = random.Random(seed), "", []
        end = draw.choice([";\n", "\n", "\nGO\n", "\n;\n\n", "\n\n"])
        for number in range(5):
            question = draw.choice([f"What is in box {number}?", ""])
            wanted.append((question, f"SELECT a\nFROM t{number}"))
            script += (other := draw.choice(others)) + end * bool(other)
            script += draw.choice(comments).format(question) * bool(question) + wanted[-1][1] + end
        assert asked(script) == wanted, script


@pytest.mark.parametrize(
    ("condition", "question", "given", "filled", "named"),
    [
        ("country = :country", "Who is in :country?", "", "country = 'Peru'", "Who is in Peru?"),
        ("country = ?", "Who is in Chile?", "", "country = 'Chile'", "Who is in Chile?"),
        ("country = $1", "Who is there?", "-- $1 = 'Cuba'", "country = 'Cuba'", "Who is there? (Cuba)"),
        ("country = @c", "Who?", "DECLARE @c VARCHAR(9) = N'Chile'", "country = 'Chile'", "Who? (Chile)"),
        ("country = '{{ land }}'", "Who?", "-- land: Chile", "country = 'Chile'", "Who? (land: Chile)"),
        ("id = 1 AND name = %s", "Who?", "", "id = 1 AND name = 'O''Hare Ltd'", "Who? (name: O'Hare Ltd)"),
        ("(:n IS NULL OR id = :n)", "Who is {n}?", "", "(1 IS NULL OR id = 1)", "Who is 1?"),
        ("id > ? LIMIT ?", "Who?", "", "id > 2 LIMIT 5", "Who? (id from: 2, how many: 5)"),
        ("id > :least", "Whose id is over 1?", "", "id > 1", "Whose id is over 1?"),
        ("name != ':x ? @y'", "Who?", "", "name != ':x ? @y'", "Who?"),
    ],
)
def test_parameters_get_values_that_the_question_names(shop, condition, question, given, filled, named):
    found = Trial(shop, 5, 0)(f"{ALL} WHERE {condition}", question, given)
    assert found == {"query": f"{ALL} WHERE {filled}", "question": named}


@pytest.mark.parametrize(
    ("clause", "filled"),
    [
        ("WHERE strftime('%Y', day) = :y", "WHERE strftime('%Y', day) = '2023'"),
        ("WHERE day BETWEEN :a AND :b", "WHERE day BETWEEN '2023-02-05' AND '2023-03-05'"),
        ("GROUP BY customer_id HAVING COUNT(*) >= :n", "GROUP BY customer_id HAVING COUNT(*) >= 1"),
        ("WHERE day > date('now', '-' || :days || ' days')", None),
    ],
)
def test_a_value_fits_what_it_is_compared_with(shop, clause, filled):
    assert Trial(shop, 5, 0)(f"{COUNT} {clause}", "", "").get("query") == (filled and f"{COUNT} {filled}")


def test_a_folder_is_read_whole_and_changes_nothing(tmp_path, shop):
    (folder := tmp_path / "queries" / "sales").mkdir(parents=True)
    script = (
        f"DELETE FROM orders;\n-- Café orders?\n{COUNT};\n-- And in 2023?\n{COUNT} WHERE day > '2023';\n"
        f"-- Which are gone?\nSELECT * FROM gone;\n-- And in 2022?\n{COUNT};\nSELECT day FROM orders"
    )
    (folder / "a.SQL").write_bytes(script.replace("\n", "\r\n").encode("utf-16"))
    (folder.parent / "all_customers.sql").write_text(ALL, encoding="utf-8-sig")
    (folder / "._a.sql").write_bytes(b"\0\5")
    source = read(folder.parent, shop)
    assert [(one.origin, one.question, len(one.context)) for one in source.examples] == [
        ("all_customers.sql:1", "All customers", 0),
        ("sales/a.SQL:3", "Café orders?", 0),
        ("sales/a.SQL:5", "And in 2023?", 2),
    ]
    assert [one.origin for one in source.unasked] == ["sales/a.SQL:10"]
    assert source.problems == [
        "sales/a.SQL:7 is left out: it does not run: no such table: gone.",
        "sales/a.SQL:9 is left out: it is a follow-up, and no usable question stands before it.",
    ]
    with closing(sqlite3.connect(shop)) as database:
        assert database.execute(COUNT).fetchone() == (3,)


def test_a_folder_or_use_chooses_among_databases(tmp_path, shop):
    shutil.copy(shop, tmp_path / "other.sqlite")
    (folder := tmp_path / "queries" / "shop").mkdir(parents=True)
    (folder / "a.sql").write_text(f"-- {WHO}\n{ALL};\nUSE other;\n-- {WHO}\n{ALL};")
    (folder.parent / "b.sql").write_text(COUNT)
    source = read(folder.parent, str(tmp_path))
    assert [database_of(one.context) for one in source.examples] == ["shop", "other"]
    assert len({one.id for one in source.examples}) == 2
    assert source.problems[0].startswith("b.sql:1 is left out: it names none of the databases")


def test_a_query_on_a_csv_file_may_begin_with_from(tmp_path):
    (table := tmp_path / "sales.csv").write_text("land,total\nPeru,3\nChile,4\nPeru,5\n")
    found = Trial(str(table), 5, 512)("FROM sales WHERE land = $land", "What was sold?", "")
    assert found == {
        "query": "SELECT * FROM sales WHERE land = 'Peru'",
        "question": "What was sold? (land: Peru)",
    }


def test_held_out_queries_need_their_own_questions(tmp_path, shop):
    (file := tmp_path / "q.sql").write_text(ALL)
    with pytest.raises(InputError, match="has a question"):
        read(file, shop, "eval")
    with pytest.raises(InputError, match="need task=sql"):
        read_source(str(file), "train", DataSettings())


def test_rows_of_one_conversation_are_joined_and_kept_together(tmp_path, shop):
    rows = [
        (MANY, COUNT),
        ("And in 2023?", f"{COUNT} WHERE day > '2023'"),
        *((f"Who is {n}?", ALL) for n in "abc"),
    ]
    (file := tmp_path / "rows.jsonl").write_text(
        "\n".join(json.dumps({"question": q, "sql": a}) for q, a in rows)
    )
    first, second, third, *_ = read(file, shop).examples
    assert [turn["content"] for turn in second.context] == [MANY, COUNT]
    assert first.group == second.group is not None
    assert (third.context, third.group) == ((), None)

    file.write_text(
        json.dumps([{"question": q, "sql": a, "dialogue_id": at % 2} for at, (q, a) in enumerate(rows)])
    )
    assert [len(one.context) for one in read(file, shop).examples] == [0, 0, 2, 2, 4]


@pytest.mark.parametrize(
    ("row", "evidence"),
    [
        ({"query": ALL, "query_toks": ["SELECT"], "question_toks": ["Who"], "sql": {"select": [False]}}, ""),
        (
            {"question_id": 0, "evidence": "who refers to name", "SQL": ALL, "difficulty": "simple"},
            "who refers to name",
        ),
        ({"question_id": 0, "evidence": "", "SQL": ALL, "difficulty": "simple"}, ""),
    ],
    ids=["spider", "bird", "bird without evidence"],
)
def test_spiders_and_birds_files_are_read_as_they_are(tmp_path, shop, row, evidence):
    (file := tmp_path / "dev.json").write_text(
        json.dumps([{"db_id": "shop", "question": WHO, **row}], indent=4)
    )
    (one,) = read(file, shop).examples
    assert (one.question, one.answer, one.evidence) == (f"{evidence}\n{WHO}".strip(), ALL, evidence)
