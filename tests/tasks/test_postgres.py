"""Against a real server, which these tests start on a socket of their own."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.folder import RunFolder
from rft.runs.store.trust import named_code
from rft.tasks.build import build_task
from rft.tasks.sql.database import QueryError
from rft.tasks.sql.postgres import PostgresServer
from tests.scripted import ScriptedPolicy

TABLES = """
CREATE TABLE state (name text PRIMARY KEY, area numeric(4, 1), joined date, coastal boolean);
CREATE TABLE city (id serial, name text, state text REFERENCES state, "Size" int, "order" int, random int);
COMMENT ON TABLE state IS 'as of 2020'; COMMENT ON COLUMN state.area IS 'in km²';
CREATE TABLE secret (word text);
INSERT INTO state VALUES ('ohio', 0.1, '1803-03-01', false), ('utah', 3, '1896-01-04', false);
INSERT INTO city (name, state, "Size") VALUES ('akron', 'ohio', 190), ('provo', 'utah', 115);
CREATE ROLE writer LOGIN; GRANT ALL ON state, city, city_id_seq TO writer;
GRANT ALL ON SCHEMA public TO writer;
CREATE SCHEMA archive; CREATE TABLE archive.city AS SELECT name AS town, "Size" FROM city;
GRANT USAGE ON SCHEMA archive TO writer; GRANT SELECT ON archive.city TO writer;
CREATE ROLE files LOGIN IN ROLE pg_read_server_files;
CREATE ROLE heir LOGIN NOINHERIT IN ROLE owner;
"""


@pytest.fixture(scope="module")
def url():
    """A user's URL, by the user's name."""
    if not (initdb := shutil.which("initdb")):
        pytest.skip("needs PostgreSQL's initdb on the PATH")
    # Short, for the socket's sake. PostgreSQL does not run as root.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        where = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.getuid() == 0:
            shutil.chown(folder, "nobody")
            where["user"] = "nobody"
        try:
            subprocess.run(
                [initdb, "data", "-N", "-Atrust", "-Uowner", "--locale=C", "-EUTF8"], check=True, **where
            )
        except PermissionError:
            pytest.skip(f"only root may run {initdb}")
        server = subprocess.Popen(
            [Path(initdb).with_name("postgres"), "-Ddata", "-k", folder, "-h", ""], **where
        )
        try:
            address = f"postgresql://{{}}@/postgres?host={folder}".format
            for _ in range(600):
                with (
                    contextlib.suppress(psycopg.OperationalError),
                    psycopg.connect(address("owner")) as owner,
                ):
                    owner.execute(TABLES)
                    break
                time.sleep(0.1)
            yield address
        finally:
            server.send_signal(2)
            server.wait()


@pytest.fixture(scope="module")
def task(url):
    task = build_task(TaskSettings("sql", database=url("writer"), timeout=2), [], Prompts())
    yield task
    task.close()


@pytest.fixture
def server(url):
    with contextlib.closing(PostgresServer(url("writer"), 5)) as server:
        yield server


@pytest.fixture
def owner(url):
    with psycopg.connect(url("owner")) as connection:
        yield connection


def problem(answer):
    return Example(id="1", question="Which?", answer=answer)


def test_the_instruction_has_the_dialect_and_what_the_user_may_read(task):
    for part in ("PostgreSQL", "state text REFERENCES state(name)", '"Size" integer', '"order" integer'):
        assert part in task.instruction
    assert "secret" not in task.instruction and "pg_" not in task.instruction


@pytest.mark.parametrize(
    ("query", "answer", "verdict"),
    [
        ("SELECT name FROM city WHERE name ILIKE 'A%' OR name = '%s'", '["akron"]', "correct"),
        ("SELECT joined, area, coastal FROM state WHERE area > 1", '[["1896-01-04", 3, false]]', "correct"),
        ("SELECT sum(area)::float FROM state; -- all", "3.1", "correct"),
        ("SELECT name FROM city WHERE random IS NULL AND name <> 'nextval'", '["akron", "provo"]', "correct"),
        ("SELECT name FROM city ORDER BY 1", "SELECT name FROM city ORDER BY 1 DESC", "wrong"),
        ("SELECT 'akron'", '["akron"]', "wrong"),
        ("WITH city(name) AS (VALUES ('akron')) SELECT name FROM city", '["akron"]', "wrong"),
        ("SELECT nothing FROM city", '["akron"]', "wrong"),
        ("SELECT 1 / (id - 2) FROM city", "1", "wrong"),
        ("SELECT 'infinity'::date FROM city", "1", "wrong"),
        ("SELECT 'open FROM city", "1", "wrong"),
        ("SELECT word FROM secret", "[]", "wrong"),
        ("SELECT count(*) FROM city", "SELECT nothing FROM city", "unknown"),
    ],
)
def test_verdicts(task, query, answer, verdict):
    grade = task.grade(problem(answer), query)
    assert (grade.verdict, grade.doubt) == (verdict, "")


def test_a_table_outside_the_search_path_is_shown_and_counts(task):
    assert 'archive.city (town text, "Size" integer)' in task.instruction
    assert task.grade(problem('["akron", "provo"]'), "SELECT town FROM archive.city").correct


def test_queries_are_compared_on_changed_copies(task):
    largest = problem('SELECT town FROM archive.city ORDER BY "Size" DESC LIMIT 1')
    same = 'SELECT town FROM archive.city WHERE "Size" = (SELECT max("Size") FROM archive.city)'
    lucky = task.grade(largest, "SELECT town FROM archive.city WHERE town ILIKE '%k%'")
    assert lucky.correct and "changed copy" in lucky.doubt and not task.grade(largest, same).doubt


def test_the_fingerprint_follows_the_data(server, owner):
    before = server.fingerprint()
    for change in ("+ 1", "- 1"):
        owner.execute(f'UPDATE city SET "Size" = "Size" {change}')
        owner.commit()
        assert (server.fingerprint() == before) == (change == "- 1")


def test_mends_and_doubts_read_the_servers_values(task):
    mends = task.mends(problem("[[190]]"), """SELECT "Size" FROM city WHERE name = 'Ohio'""")
    assert mends == ["""SELECT "Size" FROM city WHERE state = 'ohio'"""]
    about_ohio = Example(id="1", question="How many in Ohio?", answer="1")
    assert "names 'ohio'" in task.grade(about_ohio, "SELECT count(*) FROM city WHERE state = 'utah'").doubt


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM city",
        "SELECT 1; COMMIT; DELETE FROM city",
        "WITH gone AS (DELETE FROM city RETURNING *) SELECT * FROM gone",
        "SELECT * INTO copied FROM city",
        "SELECT * FROM city FOR UPDATE",
        "COPY city TO STDOUT",
        "SELECT nextval('city_id_seq')",
        "SELECT set_config('statement_timeout', '0', false)",
        "SELECT query_to_xml('SELECT 1', true, true, '')",
        "SELECT pg_advisory_lock(1)",
        'SELECT pg_catalog."pg_advisory_lock" /* a */ (1)',
        "SELECT (1::bigint).PG_ADVISORY_LOCK",
        r'SELECT U&"pg_advisory_\006cock"(1)',
        r"SELECT E'\'', pg_advisory_lock(1) --'",
        r"SELECT '\', pg_advisory_lock(1) --'",
        "SELECT $a$'$a$, pg_advisory_lock(1) --'",
        "SELECT /* /* */ ' */ pg_advisory_lock(1) --'",
        "SELECT 1 --\r, pg_advisory_lock(1)",
        "SELECT random() FROM city",
        "SELECT * FROM pg_file_settings",
        "SELECT 1\0; DELETE FROM city",
    ],
)
def test_a_query_changes_nothing_even_where_its_user_may(server, owner, query):
    with pytest.raises(QueryError):
        server.run(query)
    assert server.run("SELECT count(*) FROM city").rows == [("2",)]
    left = "SELECT last_value, to_regclass('copied'), (SELECT count(*) FROM pg_locks WHERE objid = 1)"
    assert owner.execute(f"{left} FROM city_id_seq").fetchall() == [(2, None, 0)]


@pytest.mark.parametrize("user", ["owner", "files", "heir"])
def test_a_user_who_could_reach_files_is_refused(url, user):
    with pytest.raises(InputError, match="CREATE ROLE"):
        build_task(TaskSettings("sql", database=url(user)), [], Prompts())


def test_a_login_that_fails_says_why(url):
    with pytest.raises(InputError, match=r'task.database cannot be used: .*"nobody" does not exist'):
        build_task(TaskSettings("sql", database=url("nobody")), [], Prompts())


def test_a_query_is_stopped_at_the_limits(task, server):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT {} FROM n"
    assert "task.timeout" in task.grade(problem("1"), endless.format("count(*)")).feedback
    with pytest.raises(QueryError, match="returns more than"):
        server.run(endless.format("repeat('x', 100000)"))
    assert server.run("SELECT count(*) FROM city").rows == [("2",)]


def test_the_servers_trouble_is_no_wrong_answer_and_passes(task, owner):
    def verdict(column):
        return task.grade(problem("2"), f"SELECT count({column}) FROM city").verdict

    owner.execute("LOCK TABLE city")
    assert verdict("id") == "unknown"
    owner.rollback()
    assert verdict("id") == "correct"
    owner.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'writer'")
    assert [verdict("name"), verdict("name")] == ["unknown", "correct"]


def test_a_run_learns_from_the_server_and_stores_no_password(url, scripted_run, tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "abcdefgh12345678")
    rows = {"train": {"akron": 190, "provo": 115}, "validation": {"ogden": 87}, "eval": {"dayton": 140}}
    settings = {"task": "sql", "task__database": url("writer"), "rounds": 1}
    for split, sizes in rows.items():
        settings[f"data__{split}"] = path = tmp_path / f"{split}.json"
        path.write_text(
            json.dumps([{"question": f"size of {name}", "answer": [[n]]} for name, n in sizes.items()])
        )
    policy = ScriptedPolicy(lambda request, rng: """SELECT "Size" FROM city WHERE name = 'Akron'""")
    assert scripted_run(policy, None, **settings).rounds[0].exploration.solved == 2
    stored = [file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert not any(b"abcdefgh" in content for content in stored)
    # So that a stranger's folder cannot send the password to a server of its own.
    assert [code.key for code in named_code(stored_config(RunFolder(tmp_path / "run")))] == ["task.database"]


def test_a_run_does_not_go_on_over_changed_rows(url, owner, scripted_run):
    rows = [(f"how big is city {number}", f"[[{number}]]") for number in range(12)]
    settings = {"task": "sql", "task.database": url("writer"), "method": "cases_only", "rounds": 1}
    policy, change = ScriptedPolicy(lambda *_: "SELECT name FROM city"), 'UPDATE city SET "Size" = -"Size"'
    scripted_run(policy, rows=rows, **settings)
    owner.execute(change).connection.commit()
    try:
        with pytest.raises(InputError, match=r"The grader has changed .* postgresql://writer"):
            scripted_run(policy, rows=rows, **settings)
    finally:
        owner.execute(change).connection.commit()
    assert scripted_run(policy, rows=rows, **settings).eval


def test_comments_and_stored_values_reach_the_prompt(task):
    assert "state /* as of 2020 */ (name text, area numeric(4,1) /* in km² */," in task.instruction
    question = Example(id="1", question="How big is Provo?", answer="")
    assert task.preface(question, ()) == "Values: archive.city.town = 'provo' or city.name = 'provo'"
    assert "'1803-03-01', '1896-01-04'" in task.describe("state").text
