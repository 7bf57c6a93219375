import json
import random

import pytest

from rft import InputError
from rft.cli import main
from rft.core.config.data import DataSettings
from rft.core.tools.call_logs import offering
from rft.core.tools.calls import Call, write_calls
from rft.core.tools.schemas import as_tools
from rft.data.splits import load_splits
from rft.tasks.kinds import needs_of
from tests.diagnosis.known import write_jsonl

FIELDS = {
    "city": {"type": "string"},
    "days": {"type": "integer", "default": 1},
    "metric": {"type": "boolean"},
    "hours": {"type": "array", "items": {"type": "number"}},
    "where": {"type": "object", "properties": {"lat": {"type": "number"}, "zoom": {"default": 3}}},
}
TOOLS = as_tools(
    [{"name": "weather", "parameters": {"properties": FIELDS, "required": ["city"]}}, {"name": "clock"}]
)


def weather(**arguments):
    return Call("weather", {"city": "Oslo"} | arguments)


@pytest.fixture
def grade(make_task):
    def graded(right, given, **settings):
        row = {"answer": write_calls(right) or "Hello.", "context": tuple(offering(TOOLS))}
        task, (example,) = make_task("tools", row, **settings)
        return task.grade(example, given if isinstance(given, str) else write_calls(given))

    return graded


@pytest.mark.parametrize(
    ("right", "given"),
    [
        (weather(days=1), weather()),
        (weather(), weather(days=1)),
        (weather(), weather(metric=None)),
        (weather(where={"lat": 1, "zoom": 3}), weather(where={"lat": 1.0})),
        (weather(city="Z\u00fcrich"), weather(city="Zu\u0308rich")),
    ],
)
def test_calls_that_do_the_same_are_right(grade, right, given):
    assert grade([right], [given]).correct


@pytest.mark.parametrize(
    ("right", "given", "feedback"),
    [
        ([weather(days=2)], [weather(days="2")], 'days is "2", and should be 2'),
        ([weather(days=2)], [weather(days=2.0)], "days is 2.0, and should be 2"),
        ([weather(days=2)], [weather()], "days is missing"),
        ([weather(metric=True)], [weather(metric=1)], "metric is 1"),
        ([weather()], [weather(city="oslo")], 'city is "oslo"'),
        ([weather()], [weather(city=None)], "city is null"),
        ([weather()], [weather(days=3)], "days is 3, and should be left out"),
        ([weather()], [weather(unit="C")], "no argument unit"),
        ([weather(hours=[1, 2])], [weather(hours=[2, 1])], "hours is [2, 1]"),
        ([weather()], [Call("clock", {})], "should call weather"),
        ([weather()], [Call("forecast", {})], "no tool forecast"),
        ([weather()], [weather(), weather()], "is not needed"),
        ([weather(), Call("clock", {})], [weather()], "clock is missing"),
        ([], [weather()], "no call is needed"),
        ([weather()], "It is sunny.", "should call weather"),
        ([weather()], f"<think>{write_calls([weather()])}</think>Sunny.", "should call weather"),
    ],
)
def test_the_feedback_names_what_is_wrong(grade, right, given, feedback):
    found = grade(right, given)
    assert found.verdict == "wrong" and feedback in found.feedback and 0 <= found.score < 1


def test_no_call_is_right_in_any_words_and_a_broken_call_is_unreadable(grade):
    assert grade([], "Good morning!").correct
    for response in ("", '<tool_call>\n{"name": "weather", "argum', "<tool_call>" + "[" * 5000):
        assert grade([], response).verdict == grade([weather()], response).verdict == "unreadable"


def test_parallel_calls_are_right_in_any_order(grade):
    rng = random.Random(0)
    for _ in range(20):
        calls = [weather(city=rng.choice("AB"), days=rng.randint(2, 3)) for _ in range(4)]
        assert grade(calls, rng.sample(calls, 4)).correct
        assert not grade(calls, [*calls[1:], weather(city="C")]).correct


def test_a_function_judges_calls_without_a_reference(make_task, tmp_path):
    (tmp_path / "run.py").write_text("def grade(calls):\n    return calls[0]['arguments']['days'] > 2\n")
    row = {"answer": "", "context": tuple(offering(TOOLS))}
    task, (example,) = make_task("tools", row, function=f"{tmp_path / 'run.py'}:grade")
    assert [task.grade(example, write_calls([weather(days=days)])).correct for days in (2, 3)] == [
        False,
        True,
    ]
    with pytest.raises(InputError, match=r"train.csv:2 has no answer"):
        make_task("tools", row)


def test_rft_grade_takes_calls_as_openai_and_bfcl_write_them(tmp_path, capsys):
    def openai(arguments):
        return [{"id": "1", "type": "function", "function": {"name": "weather", "arguments": arguments}}]

    right, listed = openai('{"city": "Oslo"}'), [{"weather": {"city": ["Oslo, NO"], "days": ["", 1]}}]
    pairs = [
        (right, right),
        (json.dumps(right), {"role": "assistant", "content": None, "tool_calls": right}),
        (right, write_calls([weather()])),
        (listed, openai('{"city": "oslo no", "days": 1}')),
        ([], "Hi"),
        (listed, right),
        (right, []),
        (right, openai('{"city": ')),
    ]
    rows = [{"answer": answer, "response": response, "tools": TOOLS} for answer, response in pairs]
    assert main(["grade", "--task", "tools", str(write_jsonl(tmp_path / "rows.jsonl", rows))]) == 0
    verdicts = [json.loads(line)["verdict"] for line in capsys.readouterr().out.splitlines()]
    assert verdicts == ["correct"] * 5 + ["wrong", "wrong", "unreadable"]


def test_bfcls_files_are_read_with_their_answers_and_split_by_function(shared_data, make_task):
    file = shared_data / "bfcl" / "BFCL_v4_multiple.json"
    splits = load_splits(DataSettings(train=str(file)), needs_of("tools"))
    sides = splits.train, splits.validation, splits.eval
    assert sum(map(len, sides)) > 190
    assert sum(len({one.group for one in side}) for side in sides) == len(
        {one.group for s in sides for one in s}
    )
    task, _ = make_task("tools")
    assert all(task.grade(one, task.gold(one)).correct for one in splits.train)


def test_a_call_in_another_form_is_not_right_where_none_is_needed(grade):
    for response in ('[weather(city="Oslo")]', '{"name": "clock", "arguments": {}}'):
        assert grade([], response).verdict == "unreadable"


def test_a_reference_that_cannot_be_read_accepts_nothing(make_task):
    task, (example,) = make_task("tools", {"answer": "[weather(Oslo)]", "context": tuple(offering(TOOLS))})
    assert task.grade(example, "Sunny.").verdict == "unknown"
