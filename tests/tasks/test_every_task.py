"""What holds for all tasks: settings, gold responses, and that no text makes one raise or hang."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rft.core.errors import InputError
from rft.core.types import Example
from rft.runs.config.compose import load_config
from rft.tasks.kinds import TASKS

ANSWERS = {
    "labels": ["card_arrival", "not spam", "no", "1", "-1", "A/B", "other (misc)", "的", "N/A", "?"],
    "math": [
        "18",
        "51.0",
        "-\\frac{1}{2}",
        "1,000",
        "\\text{no solution}",
        "3:45 pm",
        "x \\in [-2,7]",
        "2 or 3",
    ],
    "choice": [
        {"answer": "2", "options": ("1", "2")},
        {"answer": "aa", "options": ("Aa", "aa")},
        "(B)",
        "yes",
    ],
    "exact": ["Paris", "007", "not known", "this or that", "The", "...", "a\nb", "Dr. No is a film"],
    "json": ['{"a": [1, {"b": null}]}', "[]", '"text"', "1.50", '{"answer": "no: or not"}'],
    "transform": ["change_color(obj1, red); change_position(obj2, left)", "reset()"],
}
PIECES = [
    *(
        "<think>",
        "</think>",
        "<answer>",
        "</answer>",
        "\\boxed{",
        "####",
        "The answer is ",
        "answer:",
        "\\text{",
    ),
    *(
        "{",
        "}",
        "[",
        "]",
        "(",
        ")",
        '"',
        "\\",
        "$",
        "\\(",
        "**",
        "_",
        ",",
        ". ",
        ":",
        "=",
        "-",
        "/",
        "^",
        "%",
    ),
    *(
        " ",
        "\n",
        " or ",
        "not ",
        "1",
        "0",
        ",000",
        "1 ",
        "e999",
        "a",
        "A. ",
        "B\n",
        "no ",
        "f(x) ",
        "<<",
        "²",
        "\ud800",
    ),
    *("\\boxed{1}", "<answer>1</answer>", '{"a":', "{}", "it is ", "1 as "),
    *("\nQ: ", ". Sorry, ", ". Wait ", ". If ", "Label: ", "答案是", "one ", "1:10 ", "Mt. "),
]
TEXTS = st.text() | st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
CASES = [
    json.loads(line)
    for name in ("grading_cases.jsonl", "hard_cases.jsonl")
    for line in Path(__file__).with_name(name).read_text().splitlines()
]


def is_accepted(make_task, math_task, case):
    row = {
        "answer": case["answer"],
        "question": case.get("question", "?"),
        "options": tuple(case.get("options", ())),
    }
    task, [example, *_] = make_task(case["task"], row, *case.get("labels", ()))
    return (math_task if case["task"] == "math" else task).grade(example, case["response"]).correct


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=[pytest.mark.slow] * ("9^{9" in c["response"])) for c in CASES]
)
def test_model_labelled_cases(make_task, math_task, case):
    assert is_accepted(make_task, math_task, case) == (case["expected"] == "correct")


def test_cases_that_the_graders_were_not_built_on(make_task, math_task):
    """Never tune on these: a case that is wanted for that moves to hard_cases.jsonl."""
    cases = list(map(json.loads, Path(__file__).with_name("held_out_cases.jsonl").read_text().splitlines()))
    right = [is_accepted(make_task, math_task, one) for one in cases if one["expected"] == "correct"]
    wrong = [is_accepted(make_task, math_task, one) for one in cases if one["expected"] != "correct"]
    assert sum(wrong) <= 0.03 * len(wrong) and sum(right) >= 0.9 * len(right)


@pytest.mark.parametrize("reasoning", [False, True])
@pytest.mark.parametrize("name", ANSWERS)
def test_gold_is_correct(make_task, name, reasoning):
    solution = {"solution": "<think>The answer is not 9, I think.</think>"}
    rows = [(row if isinstance(row, dict) else {"answer": row}) | solution for row in ANSWERS[name]]
    task, examples = make_task(name, *rows, reasoning=reasoning)
    assert [gold for e in examples if not task.grade(e, gold := task.gold(e)).correct] == []
    assert ("I think" in task.gold(examples[0])) == ("step by step" in task.instruction) == reasoning


@pytest.mark.parametrize("name", ANSWERS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(text=TEXTS)
def test_no_text_raises_and_thinking_is_never_an_answer(make_task, math_task, name, text):
    task, examples = make_task(name, *ANSWERS[name])
    task = math_task if name == "math" else task
    for example in (examples[0], examples[-1]):
        grade = task.grade(example, text)
        assert 0 <= grade.score <= 1 and grade.feedback
        thought = f"<think>{text.replace('</think>', '')} {task.gold(example)}</think>"
        assert task.grade(example, thought).verdict == "unreadable"


def repetitions(gold, length):
    return [
        opening + piece * (length // len(piece)) + closing
        for piece in PIECES
        for opening, closing in (("", "1"), ("The answer is 1", "x"), (gold, "x"))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_long_repetitions_get_a_verdict(make_task, name):
    task, examples = make_task(name, *ANSWERS[name])
    for text in repetitions(task.gold(examples[0]), 5_000):
        grade = task.grade(examples[0], text)
        assert grade.verdict in ("correct", "wrong", "unreadable") and grade.feedback, text[-30:]


def test_the_instruction_can_be_replaced(make_task, tmp_path):
    (tmp_path / "ask.txt").write_text("Say {{ it }}.\n")
    assert make_task("exact", "a", instruction="")[0].instruction == ""
    assert (
        make_task("exact", "a", instruction_file=str(tmp_path / "ask.txt"))[0].instruction == "Say {{ it }}."
    )


@pytest.mark.parametrize("key", ["instruction", "instruction_file"])
@pytest.mark.parametrize(
    ("name", "answers", "needed"),
    [
        ("sql", ["[[1]]"], ["CREATE TABLE staff (name TEXT, pay REAL);", "SQLite"]),
        ("labels", ["pay", "euro"], ["Labels: euro, pay."]),
        ("labels", ['["fee", "card"]'], ["card, fee", "semicolons"]),
        ("json", ['{"city": "Oslo"}'], ["Keys: city.", '"maxLength"']),
        ("transform", ["paint(obj1, red)"], ["paint: red", "call(object, value)"]),
    ],
)
def test_what_answers_need_follows_the_users_words(make_task, tmp_path, key, name, answers, needed):
    words = "Pay is in euros."
    (tmp_path / "ask.txt").write_text(words)
    (tmp_path / "schema.json").write_text('{"properties": {"city": {"maxLength": 9}}}')
    with closing(sqlite3.connect(tmp_path / "pay.sqlite")) as database:
        database.execute("CREATE TABLE staff (name TEXT, pay REAL)")
    files = {"sql": {"database": "pay.sqlite"}, "json": {"schema": "schema.json"}}.get(name, {})
    files = {setting: str(tmp_path / file) for setting, file in files.items()}

    def instruction(**given):
        return make_task(name, *answers, **files, **given)[0].instruction

    whole = instruction(**{key: words if key == "instruction" else str(tmp_path / "ask.txt")})
    assert whole.startswith(f"{words}\n\n") and all(part in whole for part in needed)
    assert "Reply" not in whole
    # Nothing is said twice, so an instruction that a run has stored can be given again.
    for complete in (whole, instruction(), ""):
        assert instruction(instruction=complete) == complete


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("lables", {}, "Did you mean labels"),
        ("json", {}, "train.csv:2.*not JSON"),
        ("transform", {}, "train.csv:2.*no call"),
        ("exact", {"instruction": "a", "instruction_file": "b"}, "both set"),
        ("exact", {"function": "grader.py:grade"}, "task=custom"),
    ],
)
def test_bad_input_is_explained(make_task, name, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        make_task(name, "Paris", **changes)


def test_each_task_is_a_config_option():
    for name in TASKS:
        assert load_config([f"task={name}", "data.train=rows.csv"]).task.name == name


@pytest.mark.slow
def test_gold_is_correct_on_public_mathematics(shared_data, math_task):
    for row in map(json.loads, (shared_data / "math500/test.jsonl").read_text().splitlines()):
        example = Example(id="1", question=row["problem"], answer=row["answer"], solution=row["solution"])
        assert math_task.grade(example, math_task.gold(example)).correct, row["answer"]
