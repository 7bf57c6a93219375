import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rft.core.errors import InputError

GRADERS = """
import os, sys, time
from rft.core.types import Grade

def by_position(text, truth):
    print("noise")
    return text == truth

def by_name(example, extracted, topic):
    return Grade("correct" if extracted == example.answer else "wrong", 0.5, topic)

async def scored(response, answer):
    return 0.9 if response == answer else 0.2

def trl_strings(completions, topic, **kwargs):
    return [float("Paris" in text and each == "cities") for text, each in zip(completions, topic)]

def trl_messages(prompts, completions, answer, **kwargs):
    return [float(turns[0]["content"] == gold) for turns, gold in zip(completions, answer)]

def faulty(response):
    faults = {"raise": lambda: 1 / 0, "hang": lambda: time.sleep(60), "crash": lambda: os._exit(3),
              "exit": sys.exit, "none": lambda: None, "nan": lambda: float("nan"), "text": lambda: "wrong"}
    return faults.get(response, lambda: "torch" not in sys.modules)()

held = []

def hungry(response):
    held.append(b"x" * (int(response.split()[0]) << 20))
    time.sleep(0.15)
    return {"correct": True, "feedback": str(sum(map(len, held)) >> 20)}

def with_hungry_child(response):
    return os.system(sys.executable + " -c 'import time; x = b\\"x\\" * (200 << 20); time.sleep(30)'") == 0

def meeting(response):
    with open("calls", "a") as calls:
        print(response, file=calls)
    while len(set(open("calls"))) < 2:
        time.sleep(0.01)
    return {"correct": response == "a", "doubt": "luck" * (response == "a")}

def flaky(response):
    held.append(response)
    return 1 / (len(held) - 1) > 0

def greedy(response, answer, mystery): ...

def busy(response):
    print(os.getpid(), file=sys.stderr)
    return 9 ** 9 ** 9 ** 9
"""
ROW = {"answer": "Paris", "columns": {"topic": "cities"}}


@pytest.fixture(autouse=True)
def graders(tmp_path, monkeypatch):
    (tmp_path / "graders.py").write_text(GRADERS)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "function",
    [
        "graders.py:by_position",
        "graders:by_name",
        "graders.scored",
        "graders:trl_strings",
        "graders:trl_messages",
    ],
)
def test_each_kind_of_function(make_task, function):
    task, [example] = make_task("custom", ROW, function=function, threshold=0.8)
    assert [task.grade(example, text).verdict for text in ("Paris", "Rome")] == ["correct", "wrong"]


def test_a_failure_is_unknown_and_costs_only_that_answer(make_task):
    task, [example] = make_task("custom", ROW, function="graders.py:faulty", timeout=1)
    reasons = {"raise": "ZeroDivisionError: division by zero (graders.py:", "hang": "task.timeout"}
    reasons |= {"crash": "ended", "exit": "SystemExit", "none": "None", "nan": "nan", "text": "'wrong'"}
    for response, reason in reasons.items():
        grade = task.grade(example, response)
        assert grade.verdict == "unknown" and reason in grade.feedback
    assert task.grade(example, "fine").correct


def test_a_grader_that_leaks_is_started_afresh_and_loses_no_answer(make_task):
    task, [example] = make_task("custom", ROW, function="graders.py:hungry", memory_mb=50)
    grades = [task.grade(example, f"20 {number}") for number in range(5)]
    assert all(grade.correct for grade in grades) and max(int(grade.feedback) for grade in grades) <= 60
    grade = task.grade(example, "80")
    assert grade.verdict == "unknown" and "task.memory_mb" in grade.feedback


def test_the_memory_of_a_graders_children_counts(make_task):
    task, [example] = make_task(
        "custom", ROW, function="graders.py:with_hungry_child", memory_mb=50, timeout=20
    )
    assert "task.memory_mb" in task.grade(example, "a").feedback


def test_responses_are_graded_side_by_side_and_each_once(make_task):
    """Neither call can end until the other has begun."""
    task, [example] = make_task("custom", ROW, function="graders.py:meeting", workers=3, timeout=30)
    grades = [*task.grade_all((example, text) for text in "aabab"), task.grade(example, "b")]
    assert [grade.doubt for grade in grades] == ["luck", "luck", "", "luck", "", ""]
    assert sorted(Path("calls").read_text().split()) == ["a", "b"]


def test_a_failure_is_not_remembered(make_task):
    task, [example] = make_task("custom", ROW, function="graders.py:flaky")
    assert [task.grade(example, "a").verdict for _ in range(2)] == ["unknown", "correct"]


def test_the_worker_outlives_the_thread_that_started_it(make_task):
    task, [example] = make_task("custom", ROW, function="graders.py:by_position")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(task.grade, example, "Paris").result().correct
    assert task.grade(example, "Paris").correct


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (None, "needs a grader"),
        ("graders.py", "must name a function"),
        ("missing.py:grade", "no file"),
        ("graders.py:scoerd", "nearest is scored"),
        ("graders.py:greedy", "'mystery'"),
    ],
)
def test_an_unusable_function_is_refused_at_once(make_task, function, complaint):
    with pytest.raises(InputError, match=complaint):
        make_task("custom", ROW, function=function)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_busy_worker_dies_with_a_killed_script_that_has_no_main_guard():
    Path("script.py").write_text(
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
        "from rft.tasks.build import Example, Prompts, TaskSettings, build_task\n"
        "task = build_task(TaskSettings('custom', function='graders.py:busy', timeout=60), [], Prompts())\n"
        "task.grade(Example(id='1', question='q', answer='a'), 'a')\n"
    )
    with subprocess.Popen([sys.executable, "script.py"], stderr=subprocess.PIPE) as script:
        worker = int(script.stderr.readline())
        assert is_running(worker)
        script.kill()
    deadline = time.monotonic() + 10
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_running(worker)
