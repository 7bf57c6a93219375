import json

import pytest

from rft.core.errors import InputError

ANSWER = '{"n": 1, "tags": ["a", "b"]}'


@pytest.mark.parametrize(
    ("response", "verdict"),
    [
        ('Here it is [1]: {"tags": ["a", "b"], "n": 1.0}. Done.', "correct"),
        (f'<think>{{"n": 2}}</think><answer>{ANSWER}</answer>', "correct"),
        (f'First {{"n": 2}}. The answer is {ANSWER}', "correct"),
        (f"Answer:\n```json\n{ANSWER}\n```", "correct"),
        ('{"n": 1, "tags": ["b", "a"]}', "wrong"),
        ('{"n": "1", "tags": ["a", "b"]}', "wrong"),
        ('{"n": true, "tags": ["a", "b"]}', "wrong"),
        ('{"n": 1.00000000000000000001, "tags": ["a", "b"]}', "wrong"),
        ('{"n": 1, "tags": ["a", "b"], "more": null}', "wrong"),
        (f"[{ANSWER}]", "wrong"),
        ('{"n": 2, "n": 1, "tags": ["a", "b"]}', "unreadable"),
        (f'{{"n": 2}} or {ANSWER}', "unreadable"),
        (f"It is not {ANSWER}", "unreadable"),
        (f'{{"result": {ANSWER}', "unreadable"),
        (ANSWER.replace('"', "'"), "unreadable"),
        ('{"n": NaN}', "unreadable"),
        pytest.param("[" * 5000 + "]" * 5000, "unreadable", id="deep"),
    ],
)
def test_verdicts(make_task, response, verdict):
    task, [example] = make_task("json", ANSWER)
    assert task.grade(example, response).verdict == verdict


def test_marks_inside_strings_are_data(make_task):
    answer = '{"note": "the answer is <think> }"}'
    task, [example] = make_task("json", answer)
    assert task.grade(example, f"```json\n{answer}\n```").correct


def test_fields_are_named_explained_and_measured(make_task):
    task, examples = make_task("json", '{"time": "8", "people": 2}', '{"time": "9"}')
    grades = [task.grade(example, '{"time": "8", "people": 3}') for example in examples]
    assert "Keys: people, time. Leave out" in task.instruction
    assert (grades[0].score, grades[0].feedback) == (0.5, "people should be 2, not 3; time is right.")
    assert task.metrics(examples, grades) == {"field/people": 0, "field/time": 0.5}


@pytest.fixture
def schema_file(tmp_path):
    def write(schema):
        (tmp_path / "schema.json").write_text(json.dumps(schema))
        return str(tmp_path / "schema.json")

    return write


def test_a_schema_checks_the_data_and_explains_responses(make_task, schema_file):
    schema = schema_file({"properties": {"n": {"type": "integer"}}})
    task, [example] = make_task("json", ANSWER, schema=schema)
    assert "breaks the schema at $.n" in task.grade(example, '{"n": "one"}').feedback
    with pytest.raises(InputError, match=r"train.csv:3.*at \$.n"):
        make_task("json", ANSWER, '{"n": "one"}', schema=schema)


@pytest.mark.parametrize("schema", [{"type": "thing"}, [], {"$ref": "other.json"}])
def test_an_unusable_schema_is_refused(make_task, schema_file, schema):
    with pytest.raises(InputError, match=r"task\.schema="):
        make_task("json", ANSWER, schema=schema_file(schema))
