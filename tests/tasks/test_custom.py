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
