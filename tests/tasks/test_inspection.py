"""What each task can tell of a response without a reference."""

import sqlite3
from contextlib import closing

import pytest

from rft.core.config.task import TaskSettings
from rft.core.generation import Completion, Constraint, Request
from rft.core.prompts import Prompts
from rft.core.tools.call_logs import offering
from rft.core.tools.calls import Call, write_calls
from rft.core.types import Check, Example
from rft.method.answering.answerer import Answerer
from rft.tasks.build import build_task
from rft.tasks.inspection import inspect_response
from rft.tasks.workers.worker import WorkerError

RIVERS = """CREATE TABLE river (name TEXT, traverse TEXT, length INT, flow REAL);
INSERT INTO river VALUES ('red', 'texas', 1638, 1.5), ('green', 'utah', 1175, NULL);"""


@pytest.fixture(scope="module")
def sql(tmp_path_factory):
    path = tmp_path_factory.mktemp("sql") / "rivers.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(RIVERS)
    task = build_task(TaskSettings("sql", database=str(path), timeout=0.2), [], Prompts())
    yield task
    task.close()


def asked(question="Which rivers are in Texas?", **fields):
    return Example(id="1", question=question, answer="", **fields)


def test_rows_keep_their_types_and_their_columns(sql):
    check = inspect_response(sql, asked(), "SELECT name AS river, length, flow FROM river")
    assert check == Check(
        "passed", "", ("river", "length", "flow"), (("red", 1638, 1.5), ("green", 1175, None))
    )


def test_a_column_that_is_asked_for_and_not_there_is_not_swapped_for_another(sql):
    example, query = asked("What is the average depth of the rivers?"), "SELECT AVG(depth) FROM river"
    draft = Answerer(sql).draft(example, Request(messages=[], max_tokens=9), Completion(query))
    assert (draft.check.verdict, draft.check.mends, Answerer(sql).second_go(draft)) == ("failed", (), [])
    near = inspect_response(sql, asked("What are the river lengths?"), "SELECT lengths FROM river")
    assert "SELECT length FROM river" in near.mends


def test_no_column_is_guessed_where_no_rows_can_judge_it(sql):
    assert inspect_response(sql, asked("How big are they?"), "SELECT size FROM river").mends == ()
    check = inspect_response(sql, asked("How big are they?"), "SELECT total_length FROM river")
    assert check.mends == ("SELECT length FROM river",)


@pytest.mark.parametrize(
    ("query", "verdict", "words", "mend"),
    [
        ("SELECT name FROM river WHERE state = 'Texas'", "failed", "no such column", "traverse = 'texas'"),
        ("SELECT name FROM river WHERE name = 'Texas'", "empty", "river.name holds no", "traverse = 'texas'"),
        ("SELECT COUNT(*) FROM river WHERE traverse = 'Texas'", "empty", "misspells", "traverse = 'texas'"),
        ("SELECT name FROM river WHERE length > 9000", "empty", "finds nothing", None),
        ("SELECT COUNT(*) FROM river WHERE length > 9000", "passed", "", None),
        ("SELECT name FROM river WHERE traverse = 'utah'", "doubtful", "names 'texas'", None),
        ("SELECT 'sunny'", "doubtful", "nothing from a table", None),
        ('SELECT "depth" FROM river', "doubtful", "nothing from a table", None),
        ("WITH n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT COUNT(*) FROM n", "failed", "seconds", None),
    ],
)
def test_a_query_is_run_and_mended(sql, query, verdict, words, mend):
    check = inspect_response(sql, asked(), query)
    assert check.verdict == verdict and words in check.feedback
    assert [mend in one for one in check.mends] == [True] * bool(mend)


def test_a_query_still_fails_when_mending_it_takes_too_long(sql, monkeypatch):
    def call(real=sql.worker.call, **arguments):
        if arguments["mending"]:
            raise WorkerError("it took too long")
        return real(**arguments)

    monkeypatch.setattr(sql.worker, "call", call)
    check = inspect_response(sql, asked(), "SELECT name FROM river WHERE state = 'Texas'")
    assert (check.verdict, check.mends) == ("failed", ())


@pytest.mark.parametrize(
    "shown", ["assert double(2) == 4", 'def double(n):\n    """\n    >>> double(2)\n    4\n    """']
)
def test_code_is_tried_on_its_questions_examples_and_never_on_the_tests(make_task, shown):
    row = {"question": f"Double a number.\n{shown}", "answer": "assert double(3) == 6"}
    task, (example,) = make_task("python", row)
    checks = [inspect_response(task, example, f"def double(n):\n    return {one}") for one in ("n * n", "n")]
    assert [one.verdict for one in checks] == ["passed", "doubtful"] and "double(2)" in checks[1].feedback


def test_calls_keep_to_their_tools():
    task = build_task(TaskSettings("tools"), [], Prompts(), grades=False)
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    example = asked(
        context=tuple(offering([{"type": "function", "function": {"name": "f", "parameters": schema}}]))
    )
    calls = [Call("f", {"n": 1}), Call("f", {"n": "one"}), Call("g", {})]
    verdicts = [inspect_response(task, example, write_calls([one])).verdict for one in calls]
    assert verdicts == ["passed", "doubtful", "failed"]


def test_labels_and_json_keep_to_their_form(make_task):
    task, examples = make_task("labels", "card", "loan")
    texts, form = ("loan", "<answer>Card</answer>", "weather"), task.form(examples)
    assert [inspect_response(task, asked(), one, form).passed for one in texts] == [True, True, False]
    task, _ = make_task("json", '{"n": 1}')
    texts, form = ('{"n": 2}', "{}", "{"), Constraint("json", '{"required": ["n"]}')
    verdicts = [inspect_response(task, asked(), one, form).verdict for one in texts]
    assert verdicts == ["passed", "doubtful", "failed"]
