import json
import re

import pytest

from rft.core.config.schema import Config
from rft.core.config.task import TaskSettings
from rft.core.types import Case, Definition, Example
from rft.data.splits import Splits
from rft.runs.planning.problems import Problems
from rft.tasks.protocol import setting_of
from scripts.benchmarks.warehouse import Warehouse
from tests.tasks.test_sql_schema import asked, made, sql_task


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """Its database, and some questions."""
    generator, path = Warehouse("trade", 5, legacy=False), tmp_path_factory.mktemp("large") / "trade.sqlite"
    generator.write(path)
    return str(path), [generator.question() for _ in range(40)]


@pytest.fixture(scope="module")
def problems(warehouse):
    query = "SELECT SUM(penalty) FROM contracts WHERE name = 'quux'"
    solved = Example(id="1", question="What is our exposure to quux?", answer=query)
    held_out = Example(id="2", question="What is our churn?", answer="SELECT COUNT(*) FROM repairs")
    definitions = [
        Definition("whale", "`credit_limit > 90`", 1),
        Definition("red flag", "a ticket that took long to resolve", 2),
    ]
    config = Config(task=TaskSettings("sql", database=warehouse[0]))
    with Problems.of(config, Splits(train=[solved], eval=[held_out], definitions=definitions)) as found:
        yield found


def shown(task, question, cases=(), **more):
    return set(re.findall(r"CREATE TABLE (\w+)", task.preface(asked(question, **more), cases)))


def test_questions_are_shown_the_tables_that_they_need_and_few_others(problems, warehouse):
    task, questions = problems.task, warehouse[1]
    assert len(task.guides[""].outline.tables) == 300 and "CREATE" not in task.instruction
    assert sum(one.tables <= shown(task, one.question) for one in questions) >= 37
    assert max(len(task.preface(asked(one.question), ())) for one in questions) < 5000


def test_the_tables_between_are_shown_and_other_words_are_understood(problems):
    assert shown(problems.task, "Payments by customer") >= {"payments", "invoices", "orders", "customers"}
    assert "suppliers" in shown(problems.task, "How many vendors are there?")
    assert "CREATE TABLE payments" in setting_of(problems.task, asked("How many payments?"))


@pytest.mark.parametrize(
    ("question", "table"),
    [("Count the whales", "customers"), ("Any red flags?", "tickets"), ("Total exposure?", "contracts")],
)
def test_the_users_words_bring_their_tables_also_in_an_export(problems, warehouse, question, table):
    kept = json.dumps(problems.task.sources())
    export = sql_task(None, grades=False, instruction=problems.task.instruction)
    export.restore(json.loads(kept))
    assert table in shown(problems.task, question) & shown(export, question)
    assert not re.search("whale|exposure|quux", kept)


def test_held_out_queries_teach_nothing(problems):
    usage = problems.task.guides[""].usage
    assert usage.shares("exposure") and not usage.shares("churn") and not usage.shares("quux")


def test_a_lesson_and_the_last_query_bring_their_tables(problems):
    question = "And the zorbs?"
    lesson = Case(
        lesson_id="1", question="", images=(), answer="", response="", lesson='"zorb" means stars = 5'
    )
    turns = ({"role": "user", "content": "Fees?"}, {"role": "assistant", "content": "SELECT 1 FROM plans"})
    assert not {"reviews", "plans"} & shown(problems.task, question)
    assert {"reviews", "plans"} <= shown(problems.task, question, [lesson], context=turns)


@pytest.mark.parametrize("question", ["", "?", "the", "顧客は何人", "orders " * 5000])
def test_any_text_gets_a_short_preface(problems, question):
    assert 0 < len(problems.task.preface(asked(question), ())) < 5000


def test_a_wide_table_keeps_its_key_and_the_columns_that_are_asked_for(tmp_path):
    columns = ", ".join(f"reading_{number} REAL" for number in range(900))
    script = f"CREATE TABLE sensors ({columns}, humidity REAL, id INTEGER PRIMARY KEY)"
    task = sql_task(made(tmp_path / "wide.sqlite", script), instruction="Be brief.")
    preface = task.preface(asked("Which sensor has the highest humidity?"), ())
    assert preface.endswith("humidity REAL, id INTEGER);") and len(preface) < 1000
    assert task.instruction == "Be brief.\n\nThe answer is one SQLite query."
