"""A question is asked in use as it was when the run measured it."""

import openai
import pytest

import rft
from rft.cli import main
from tests.diagnosis.known import write_jsonl
from tests.tasks.test_sql_schema import made

PETS = "CREATE TABLE pets (name TEXT, age INT); INSERT INTO pets VALUES ('Zoë', {});"
SPARE = "".join(f"CREATE TABLE shelf_{n} (width_in_metres REAL, height_in_metres REAL);" for n in range(99))
QUERY = "SELECT age FROM pets WHERE name = 'Zoë'"


def test_a_folder_with_a_large_database_is_trained_on_served_and_exported(finished, policy, serve, tmp_path):
    (folder := tmp_path / "databases").mkdir()
    made(folder / "vet.sqlite", PETS.format(3))
    made(folder / "zoo.sqlite", PETS.format(7) + SPARE)
    rows = [
        {"db_id": name, "question": f"Age of the pet zoe, on visit {number}?", "query": QUERY}
        for name in ("vet", "zoo")
        for number in range(6)
    ]
    trained = set()

    def script(request, rng):
        trained.add((request.messages[0]["content"], request.messages[-1]["content"]))
        return QUERY if rng.random() < 0.5 else "SELECT name FROM pets"

    policy.script = script
    data = {"data.train": write_jsonl(tmp_path / "rows.jsonl", rows), "task.database": folder}
    run = finished(task="sql", method="memory_only", **data)
    policy.script, question = lambda request, rng: QUERY, rows[0]["question"]

    with rft.load(run.path, arm="base") as model:
        assert [model.answer(question, db_id=name).rows for name in ("vet", "zoo")] == [((3,),), ((7,),)]
        system, user = messages = model.messages(question, db_id="zoo")
    assert (system["content"], user["content"]) in trained
    assert "TABLE pets" in user["content"] and user["content"].count("TABLE") < 13
    assert user["content"].endswith(f"Values: pets.name = 'Zoë'\n\n{question}")

    create = serve(run.path).openai.chat.completions.create
    asked = [{"role": "system", "content": "Database: zoo"}, {"role": "user", "content": question}]
    assert create(model="base", messages=asked).choices[0].message.content == QUERY
    assert policy.requests[-1].messages == messages
    with pytest.raises(openai.BadRequestError, match="several databases"):
        create(model="base", messages=asked[1:])

    export = tmp_path / "out"
    assert main(["export", str(run.path), "--as", "adapter", "--to", str(export), "--with-memory"]) == 0
    assert not any("Zo" in one.read_text() or str(folder) in one.read_text() for one in export.glob("*.json"))
    with rft.load(export, arm="base", database=folder) as model:
        assert model.messages(question, db_id="zoo") == messages
    with rft.load(export, arm="base") as model:
        assert "TABLE pets" in model.messages(question, db_id="zoo")[-1]["content"]
