import json
import sqlite3
from contextlib import closing

import pytest

from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.tasks.build import build_task
from rft.tasks.presentation import PromptBuilder

WORLD = """
CREATE TABLE country ( -- as of 2020
    code TEXT PRIMARY KEY, -- ISO 3166
    name TEXT,
    -- where most of it lies
    continent TEXT,
    area DECIMAL(10, 2) /* in km² */,
    form TEXT
);
CREATE TABLE city (id INTEGER PRIMARY KEY, name TEXT, district TEXT, country_code TEXT);
CREATE TABLE visits (id INTEGER PRIMARY KEY, home_city_id INT, city_id INT, title TEXT);
INSERT INTO country VALUES ('BRA', 'Brazil', 'South America', 8515767, 'Federal Republic'),
    ('US', 'United States', 'North America', 9833520, 'Federal Republic'),
    ('AND', 'Andorra', 'Europe', NULL, 'Monarchy'), ('CIV', 'Côte d''Ivoire', 'Africa', 322463, 'Republic');
INSERT INTO city VALUES (1, 'São Paulo', 'Sudeste', 'BRA'), (2, 'New York', 'New York', 'US'),
    (3, 'St. Louis', 'Missouri', 'US');
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100)
INSERT INTO visits SELECT i, 1 + i % 3, i, CASE i WHEN 1 THEN 'Money' ELSE 'Trip ' || i END FROM n;
"""


def made(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return str(path)


def sql_task(database, examples=(), *, grades=True, **settings):
    return build_task(TaskSettings("sql", database=database, **settings), examples, Prompts(), grades=grades)


def asked(question, **more):
    return Example(id=question, question=question, answer="", **more)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return sql_task(made(tmp_path_factory.mktemp("world") / "world.sqlite", WORLD))


@pytest.mark.parametrize(
    ("question", "values"),
    [
        ("How many live in Sao Paulo?", "city.name = 'São Paulo'"),
        ("how many live in sao paulo or st louis", "city.name = 'São Paulo'; city.name = 'St. Louis'"),
        ("How many live in São Paulo, Brazil?", ""),
        ("Where is New York?", "city.name = 'New York' or city.district = 'New York'"),
        ("How big is cote d’ivoire?", "country.name = 'Côte d''Ivoire'"),
        ("List the European republics.", "country.continent = 'Europe'; country.form = 'Republic'"),
        ("Which federal republics are there?", "country.form = 'Federal Republic'"),
        ("Give us names and areas.", ""),
        ("Which cities are in bra?", "country.code = 'BRA'"),
        ("Who spent money in Brazil?", ""),
    ],
)
def test_a_question_is_told_the_values_that_it_names(world, question, values):
    shown = PromptBuilder(world, Prompts()).bare(asked(question))[-1]["content"]
    assert shown == (f"Values: {values}\n\n{question}" if values else question)
    assert world.ask(asked(question)) == question


def test_the_instruction_has_comments_and_the_joins_that_the_values_bear_out(world):
    assert world.instruction.splitlines()[:3] == [
        "CREATE TABLE country /* as of 2020 */ (code TEXT /* ISO 3166 */, name TEXT, "
        "continent TEXT /* where most of it lies */, area DECIMAL(10, 2) /* in km² */, form TEXT);",
        "CREATE TABLE city (id INTEGER, name TEXT, district TEXT, "
        "country_code TEXT REFERENCES country(code));",
        "CREATE TABLE visits (id INTEGER, home_city_id INT REFERENCES city(id), city_id INT, title TEXT);",
    ]


def test_the_users_instruction_is_added_to_the_schema(world):
    told = sql_task(world.guides[""].location, instruction="Areas are in km².").instruction
    assert told.startswith("Areas are in km².") and world.instruction.splitlines()[1] in told


def test_a_task_is_restored_from_what_a_run_keeps_which_holds_no_value(world):
    kept, question = json.dumps(world.sources(), ensure_ascii=False), asked("Where is Sao Paulo?")
    assert "Paulo" not in kept
    for database, preface in (
        (world.guides[""].location, world.preface(question, ())),
        (None, ""),
        ("gone.db", ""),
    ):
        again = sql_task(database, grades=False, instruction=world.instruction)
        again.restore(json.loads(kept))
        assert (again.instruction, again.preface(question, ())) == (world.instruction, preface)


def test_a_run_that_had_no_prefaces_is_asked_as_it_was(world):
    task = sql_task(world.guides[""].location)
    task.restore(None)
    assert not task.preface(asked("Where is Sao Paulo?"), ())
    assert "/*" not in task.instruction and "REFERENCES" not in task.instruction


def test_a_table_is_described_with_its_values_and_joins(world):
    assert world.describe("city").joins == {
        "country": ["city.country_code = country.code"],
        "visits": ["visits.home_city_id = city.id"],
    }
    assert "/* in km² */: 322463, 8515767, 9833520, or NULL" in world.describe("country").text
    visits = world.describe("visits").text
    assert "id INTEGER (primary key): from 1 through 51 to 100" in visits
    assert "title TEXT: 100 values, such as 'Money', " in visits
