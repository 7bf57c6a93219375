"""Right queries are accepted, however the expected values were exported and however ties fall."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.tasks.build import build_task
from rft.tasks.sql.location import fingerprint
from rft.tasks.sql.rows import Comparison, cell, written_rows
from rft.tasks.sql.text import find_query

CASES = Path(__file__).parents[1] / "cases"
ROWS = [json.loads(line) for line in (CASES / "sql.jsonl").read_text().splitlines()]
EXPORTED = Comparison(ordered=False, duplicates=True, exported=True)


def make(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return str(path)


@pytest.fixture(scope="module")
def harbour(tmp_path_factory):
    more = "CREATE VIRTUAL TABLE old USING fts4(entry); INSERT INTO old VALUES ('fog');"
    return make(tmp_path_factory.mktemp("sql") / "harbour.sqlite", (CASES / "harbour.sql").read_text() + more)


@pytest.fixture(scope="module")
def task(harbour):
    task = build_task(TaskSettings("sql", database=harbour), [], Prompts())
    yield task
    task.close()


def problem(answer, question="Which?"):
    return Example(id="1", question=question, answer=answer)


@pytest.mark.parametrize("row", ROWS, ids=[row["kind"] for row in ROWS])
def test_cases(task, row):
    assert task.grade(problem(row["answer"], row["question"]), row["response"]).verdict == row["expected"]


def same(stored, answer):
    return any(EXPORTED.same([(cell(one),) for one in stored], rows) for rows in written_rows(answer))


@pytest.mark.parametrize(
    ("stored", "answers"),
    [
        (1234.5, ["1,234.50", "1234,5", '[["1234.50"]]', "1.234,50 €", "$1,234.50", "1 234,5", "1'234.50"]),
        (1234.5, ["[(Decimal('1234.50'),)]", "[(np.float64(1234.5),)]", "1.2345E+03", "EUR 1,234.50"]),
        (-1234.5, ["(1,234.50)", "-$1,234.50", "−1234.5"]),
        (1234567, ["1,234,567", "1.234.567", "12,34,567", "1234567.00"]),
        (176.357142857, ["176.36", "176,36", "176.4", "176.357143"]),
        (0.125, ["12.5%", "0.13", "0.12", ".125"]),
        (12.5, ["12.5%", "12,50 %"]),
        (1, ["t", "TRUE", "Yes", "true"]),
        (0, ["f", "False"]),
        ("true", ["t", "1"]),
        (None, ['[["NULL"]]', '[[""]]', "[(nan,)]", '[["\\\\N"]]']),
        ("2025-01-02 09:30:00", ["2025-01-02T09:30:00", "2025-01-02T09:30:00.000Z", "1/2/2025 9:30 AM"]),
        ("2025-01-02 09:30:00", ["[(datetime.datetime(2025, 1, 2, 9, 30),)]", "02.01.2025 09:30"]),
        ("2025-01-02 09:30:00+00:00", ["2025-01-02 10:30:00+01", "January 2, 2025, 9:30 AM"]),
        ("2025-01-02", ["2025-01-02 00:00:00", "2 Jan 2025", "[(datetime.date(2025, 1, 2),)]", "2025/01/02"]),
        ("09:30:00", ["9:30 AM"]),
    ],
)
def test_an_exported_value_is_read(stored, answers):
    assert [answer for answer in answers if not same([stored], answer)] == []


@pytest.mark.parametrize(
    ("stored", "answers"),
    [
        (1234.5, ["1234", "1235", "12345", "1,234.40", "123,45", "-1234.5", "1234.5 kg"]),
        (1234, ["1.234", "1,234.50"]),
        (176.357, ["176", "176.35", "176.3"]),
        (2.54, ["2.5"]),
        (7, ["007", "t", "July"]),
        (0.125, ["12.5"]),
        (0, ["t", '[["NULL"]]']),
        (None, ["0", "f", "None"]),
        ("2025-01-02 09:30:00", ["2025-01-02", "2025-01-02 09:31", "2025-02-01 09:30:00", "09:30"]),
        ("2025-01-01", ["2025", "January 2025", "2024-01-01"]),
        ("Ohio", ["ohio", "Ohio."]),
    ],
)
def test_another_value_is_not_taken_for_it(stored, answers):
    assert [answer for answer in answers if same([stored], answer)] == []


def test_a_column_is_read_in_one_way_throughout():
    assert same(["2025-01-02", "2025-03-04"], '["02/01/2025", "04/03/2025"]')
    assert not same(["2025-01-02", "2025-03-04"], '["02/01/2025", "03/04/2025"]')


def test_nothing_in_an_answer_is_run():
    with pytest.raises(ValueError, match="not valid JSON"):
        written_rows("[(print('x'),)]")


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=6), st.booleans())
def test_amounts_are_read_back_from_their_export(cents, is_german):
    written = [f"{one / 100:,.2f}" for one in cents]
    answer = json.dumps([[one.translate(str.maketrans(",.", ".,")) if is_german else one] for one in written])
    assert same([one / 100 for one in cents], answer)
    assert not same([(cents[0] + 1) / 100, *(one / 100 for one in cents[1:])], answer)


@given(st.lists(st.lists(st.booleans(), min_size=12, max_size=12), min_size=1, max_size=8), st.randoms())
def test_many_alike_columns_may_come_in_any_order(table, random):
    order = random.sample(range(12), 12)
    rows = [tuple(map(cell, row)) for row in table]
    assert Comparison(False, True).same([tuple(row[index] for index in order) for row in rows], rows)


@pytest.mark.parametrize(
    ("query", "reference", "verdict"),
    [
        (
            "SELECT name FROM boat ORDER BY crew DESC, id DESC",
            "SELECT name FROM boat ORDER BY crew DESC",
            "correct",
        ),
        ("SELECT name FROM boat ORDER BY name", "SELECT name FROM boat ORDER BY crew DESC", "wrong"),
        ("SELECT name FROM boat WHERE id = 3", "SELECT name FROM boat ORDER BY crew DESC LIMIT 1", "correct"),
        ("SELECT name FROM boat WHERE id = 1", "SELECT name FROM boat ORDER BY crew DESC LIMIT 1", "wrong"),
        (
            "SELECT crew, name FROM boat ORDER BY 1 DESC, 2 DESC",
            "SELECT name, crew FROM boat ORDER BY 2 DESC",
            "correct",
        ),
        ("SELECT entry FROM old WHERE old MATCH 'fog'", '["fog"]', "correct"),
    ],
)
def test_ties_and_full_text(task, query, reference, verdict):
    assert task.grade(problem(reference), query).verdict == verdict


def test_ties_are_free_in_expected_rows_whose_order_counts(make_task, harbour):
    task, [example] = make_task(
        "sql", '["Tern", "Auk", "Wren", "Skua", "Gull"]', database=harbour, ordered=True
    )
    verdicts = [
        task.grade(example, f"SELECT name FROM boat ORDER BY {key}").verdict
        for key in ("crew DESC, id", "crew DESC", "crew", "id > 0")
    ]
    assert verdicts == ["wrong", "correct", "wrong", "wrong"]


def test_further_columns_are_allowed_by_a_setting(make_task, harbour):
    for allowed in (False, True):
        task, [example] = make_task("sql", '["Auk", "Tern"]', database=harbour, extra_columns=allowed)
        assert task.grade(example, "SELECT crew, name FROM boat WHERE crew = 6").correct == allowed
        assert not task.grade(example, "SELECT crew, name FROM boat").correct


@pytest.mark.parametrize(
    "form",
    [
        "'{}'",
        '"{};"',
        "[SQL]{}[/SQL]",
        "<query>\n{}\n</query>",
        '{{"sql": "{}"}}',
        '```json\n{{"query": "{}"}}\n```',
        'SQLQuery: "{}"',
        "{}\nSQL Result: 3\nAnswer: 3",
    ],
)
def test_a_wrapper_is_not_run(form):
    assert find_query(form.format("SELECT a FROM b")) == "SELECT a FROM b"


def test_the_tables_behind_a_full_text_table_are_not_shown(task):
    assert "logbook (entry)" in task.instruction and "logbook_" not in task.instruction


def test_a_query_that_is_slow_only_on_many_rows_is_not_wrong(make_task, tmp_path):
    fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 300000) SELECT i FROM n"
    database = make(tmp_path / "large.sqlite", f"CREATE TABLE t AS {fill}")
    task, [example] = make_task("sql", "[[1]]", database=database, timeout=1)
    slow = "SELECT i FROM t AS a WHERE (SELECT COUNT(*) FROM t AS b WHERE b.i < a.i) = 0"
    assert task.grade(example, slow).verdict == "unknown"


def test_an_answer_with_more_rows_than_a_query_may_return_is_refused(make_task, harbour):
    with pytest.raises(InputError, match=r"train.csv:2.*100,001 rows"):
        make_task("sql", json.dumps(list(range(100_001))), database=harbour)


def test_references_that_do_not_run_are_reported(make_task, harbour):
    rows = json.loads((CASES / "two_databases.json").read_text())
    task, examples = make_task("sql", *(row["SQL"] for row in rows), database=harbour)
    [(finding, lines)] = task.audit(examples)
    assert (
        finding.startswith("12 of 18 reference queries") and "no such table" in lines[0] and len(lines) == 12
    )


@pytest.mark.parametrize("has_database", [True, False])
def test_a_response_is_checked_without_a_reference(harbour, has_database):
    settings = TaskSettings("sql", database=harbour if has_database else None, instruction="Write SQL.")
    task = build_task(settings, [], Prompts(), grades=False)
    broken = ["DELETE FROM boat", "SELECT nope FROM", "no", "SELECT 1; SELECT 2"]
    broken.append("DELETE FROM boat;\n```sql\nSELECT name FROM boat\n```")
    assert {task.inspect(problem(""), one).verdict for one in broken} == {"failed"}
    verdicts = [task.inspect(problem(""), f"SELECT {one} FROM boat").verdict for one in ("name", "nope")]
    assert verdicts == (["passed", "failed"] if has_database else ["unchecked"] * 2)
    task.close()


def test_the_fingerprint_follows_the_rows_and_not_the_file(tmp_path):
    database = make(tmp_path / "wal.sqlite", "PRAGMA journal_mode = WAL; CREATE TABLE t (a)")
    before = fingerprint(database)
    with closing(sqlite3.connect(database, isolation_level=None)) as writer:
        writer.execute("INSERT INTO t VALUES (1)")
        changed = fingerprint(database)
    assert before != changed == fingerprint(database)
