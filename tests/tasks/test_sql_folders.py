import json

import pytest

from rft.core.config.data import DataSettings
from rft.core.config.schema import Config
from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.types import database_of, database_turn
from rft.runs.planning.problems import Problems
from rft.tasks.sql.location import fingerprint
from tests.tasks.test_sql_schema import asked, made, sql_task

QUESTION, QUERY = "How many pets are called REX?", "SELECT COUNT(*) FROM pets WHERE name = 'Rex'"


@pytest.fixture
def folder(tmp_path):
    for name, more, rows in (("vet", "age", "('Rex', 1)"), ("zoo", "cage", "('Rex', 1), ('Rex', 2)")):
        (own := tmp_path / "databases" / name).mkdir(parents=True)
        made(
            own / f"{name}.sqlite",
            f"CREATE TABLE pets (name TEXT, {more} INT); INSERT INTO pets VALUES {rows}",
        )
    (own / "database_description").mkdir()
    (own / "database_description" / "pets.csv").write_text(
        "original_column_name,column_name,column_description,data_format,value_description\n"
        "name,,Name,text,\ncage ,cage number,where it sleeps,integer\n",
        encoding="utf-8-sig",
    )
    return tmp_path / "databases"


def problems_of(database, names):
    rows = [{"db_id": name, "question": QUESTION, "query": QUERY} for name in names]
    rows += [rows[0] | {"question": f"Is there a pet {number}?"} for number in range(10)]
    (file := database.parent / "train.json").write_text(json.dumps(rows))
    data = DataSettings(train=str(file))
    return Problems.of(Config(task=TaskSettings("sql", database=str(database)), data=data))


def test_each_row_is_asked_and_graded_by_its_own_database(folder):
    with problems_of(folder, ["vet", "zoo"]) as problems:
        rows = sorted(
            (one for one in problems.everything if one.question == QUESTION),
            key=lambda one: database_of(one.context),
        )
        assert [problems.task.grade(one, QUERY).extracted for one in rows] == ['[["1"]]', '[["2"]]']
        assert [problems.task.inspect(one, "SELECT cage FROM pets").passed for one in rows] == [False, True]
        system, user = problems.prompt_builder.bare(rows[1])
    assert system["content"].endswith("query only.\n\nDatabase: zoo") and "pets" not in system["content"]
    assert user["content"] == (
        "CREATE TABLE pets (name TEXT, cage INT /* cage number; where it sleeps */);\n\n"
        f"Values: pets.name = 'Rex'\n\n{QUESTION}"
    )


def test_a_served_question_may_name_any_database_and_an_export_those_of_the_data(folder):
    task, question = problems_of(folder, ["vet"]).task, asked("Pets?", context=(database_turn("zoo"),))
    run, export = (sql_task(one, grades=False, instruction=task.instruction) for one in (str(folder), None))
    for one in (run, export):
        one.restore(task.sources())
        assert "age INT" in one.preface(asked("Pets?", context=(database_turn("vet"),)), ())
        with pytest.raises(InputError, match="'Database: vet'"):
            one.preface(asked("Pets?"), ())
    assert "cage INT" in run.preface(question, ())
    with pytest.raises(InputError, match="no database 'zoo'"):
        export.preface(question, ())


def test_a_name_that_is_not_in_the_folder_is_refused_with_its_row(folder):
    with pytest.raises(InputError, match=r"train.json.*no database '../zoo'. Did you mean 'zoo'"):
        problems_of(folder, ["vet", "../zoo"])


def test_a_folder_with_one_database_is_that_database(folder):
    problems = problems_of(folder / "vet", ["vet"])
    assert "TABLE pets" in problems.task.instruction and not problems.everything[0].context


def test_a_change_to_any_database_is_noticed(folder):
    before = fingerprint(str(folder))
    made(folder / "zoo" / "zoo.sqlite", "UPDATE pets SET cage = 3")
    assert fingerprint(str(folder)) != before
