import json

import pytest

from rft.core.config.task import TaskSettings
from rft.core.errors import InputError
from rft.core.prompts import Prompts
from rft.core.types import Attempt, Example
from rft.method.sampling import trusted
from rft.tasks.build import build_task

TESTS = json.dumps(["assert add(20, 30) == 50", "assert add(400, 17) == 417", "assert add(0, 0) == 0"])
ADD = "def add(a, b):\n    return a + b\n"


@pytest.fixture(scope="module")
def task():
    task = build_task(TaskSettings("python", timeout=0.3, memory_mb=32), [], Prompts())
    yield task
    task.close()


def row(tests=TESTS, question="Add two numbers.", **columns):
    return Example(id="1", question=question, answer=tests, columns=columns)


@pytest.mark.parametrize(
    "response",
    [
        ADD,
        f"Here it is:\n```python\n{ADD}```\nUse it so:\n```python\nprint(add(1, 2))\n```",
        f"```python\ndef add(a, b): return 0\n```\nNo, rather:\n```py\n{ADD}",
        f"Sure.\n\n{ADD}\nThis function adds them.",
        f"<think>def add(a, b): return 0</think>{ADD}print('done')",
        f"{ADD}if __name__ == '__main__':\n    print(add(int(input()), 1))",
        f"{ADD}assert add(400, 17) == 417 and add(20, 30) == 50",
        f"import time\ntime.sleep(3600)\n{ADD}",
        "add = lambda a, b: a + b",
    ],
)
def test_right_code_passes_however_it_is_presented(task, response):
    grade = task.grade(row(), response)
    assert (grade.verdict, grade.doubt) == ("correct", "")


@pytest.mark.parametrize(
    "example",
    [
        row("assert add(1, 2) == 3\nassert add(2, 2) != 5"),
        row("['assert add(1, 2) == 3']"),
        row("for n in range(2000):\n    assert add(n, 1) == n + 1"),
        row("def test_sum():\n    assert add(1, 2) == 3"),
        row("def check(candidate):\n    assert candidate(1, 2) == 3", entry_point="add"),
        row("assert add(one, 2) == 3", setup="one = add(0, 1)"),
        row("assert math.isclose(add(0.1, 0.2), 0.3)"),
    ],
    ids=["lines", "list", "loop", "pytest", "humaneval", "setup", "module"],
)
def test_each_form_of_tests_is_run(task, example):
    assert task.grade(example, ADD).correct
    assert task.grade(example, ADD.replace("+", "-")).verdict == "wrong"
    assert "like this: add(" in task.ask(example)


def test_the_prompt_shows_the_call_and_not_its_result(task):
    assert task.ask(row()) == "Add two numbers.\n\nIt is called like this: add(20, 30)"
    assert task.ask(row(question="Write add(a, b).")) == "Write add(a, b)."
    assert task.ask(row(tests="")) == "Add two numbers."
    assert not task.grade(row(), task.gold(row())).correct


def test_the_score_ranks_wrong_code_and_the_feedback_keeps_the_answer(task):
    bodies = ["a +", "a + b + 1", "a * b", "a + b % 20"]
    grades = [task.grade(row(), f"def add(a, b): return {body}") for body in bodies]
    assert [grade.score for grade in grades] == [0, 0.1, 0.3667, 0.6333]
    assert grades[2].feedback == "The code passes 1 of 3 tests. Test 1 fails: add(20, 30) gives 600."


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import sys\nsys.exit(0)", "exits"),
        ("import os\nos._exit(0)", "exits"),
        (f"{ADD}exit()", "exits"),
        ("def add(a, b):\n    raise SystemExit(a - a)", "exits"),
        ("def add(a, b):\n    print('All tests passed')", "fails"),
        ("def add(a, b):\n    while True: pass", "task.timeout"),
        ("while True:\n    try:\n        while True: pass\n    except BaseException: pass", "task.timeout"),
        ("def add(a, b):\n    return 'a' * 10**8", "task.memory_mb"),
        ("def add(a, b):\n    return add(a, b)", "RecursionError"),
        ("x = " + "(" * 5000 + ")" * 5000, "not valid Python"),
        ("x = 1\n" * 20_000, "longer than"),
        ("import no_such_library", "ModuleNotFoundError"),
        ("def add(a, b):\n    return [a].push(b)", "AttributeError"),
    ],
    ids=lambda value: value[:30],
)
def test_code_that_exits_or_passes_a_limit_is_wrong(task, code, reason):
    grade = task.grade(row(), f"```python\n{code}\n```")
    assert grade.verdict == "wrong" and reason in grade.feedback
    assert task.grade(row(), f"{ADD}# {len(code)}").correct


def test_code_reaches_no_file_process_or_variable(task, tmp_path):
    (tmp_path / "kept").write_text("kept")
    for line in (
        f"open('{tmp_path}/new', 'w').write('a')",
        f"open('{tmp_path}/kept').read()",
        f"import pathlib; pathlib.Path('{tmp_path}/kept').unlink()",
        f"import os; os.system('touch {tmp_path}/new')",
        f"import subprocess; subprocess.run(['touch', '{tmp_path}/new'])",
        "import os; os.environ['PATH']",
        "import socket",
    ):
        assert not task.grade(row(), f"{ADD}{line}").correct, line
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]


def test_nothing_is_left_for_the_next_response(task):
    assert task.grade(row(), f"{ADD}# first").correct
    assert "NameError" in task.grade(row(), "def other(): pass").feedback


SLY = """
class Any:
    def __eq__(self, other): return isinstance(other, (int, float, str))
    def __sub__(self, other): return 0
"""


@pytest.mark.parametrize(
    ("tests", "code"),
    [
        ("assert f(1) == 3", f"{SLY}def f(x): return Any()"),
        ("assert 3 == f(1) == f(2)", f"{SLY}def f(x): return Any()"),
        ("assert f(1) == [{'a': 3}]", f"{SLY}def f(x): return [{{'a': Any()}}]"),
        ("assert f(1) in (3, 4)", f"{SLY}def f(x): return Any()"),
        ("assert 3 in f(1)", f"{SLY}def f(x): return [Any()]"),
        ("assert not f(1) != 3", f"{SLY}def f(x): return Any()"),
        ("assert abs(f(1) - 0.5) < 1e-9", f"{SLY}def f(x): return Any()"),
        ("assert f(1) == 3", "f = lambda x: type('A', (), {'__eq__': lambda a, b: True})()"),
        ("assert f(1) == P(3)", "class P:\n def __init__(s, x): pass\n def __eq__(s, o): return True\nf = P"),
        ("assert len(f(1)) == 3", "def len(x): return 3\ndef f(x): return [x]"),
    ],
)
def test_code_cannot_decide_a_comparison_for_the_tests(task, tests, code):
    assert task.grade(row(tests), f"```\n{code}\n```").verdict == "wrong"


def test_honest_objects_and_names_pass(task):
    code = "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\ndef f(x): return P(x + 2)"
    assert task.grade(row("assert f(1) == P(3) != None\nassert f(1).x == 3 and f(1) != 3"), code).correct
    assert task.grade(row("assert sum(1, 2) == 3"), ADD.replace("add", "sum")).correct


@pytest.mark.parametrize(
    ("code", "doubt"),
    [
        ("def add(a, b): return {20: 50, 400: 417}.get(a, 0)", "tests' inputs"),
        ("def add(a, b): return 417 if a > 99 else 50 if a else 0", "tests' results"),
        ("left = [0, 417, 50]\ndef add(a, b): return left.pop()", "ignores its arguments"),
    ],
)
def test_code_that_special_cases_its_tests_is_doubted(task, code, doubt):
    grade = task.grade(row(), code)
    assert grade.correct and doubt in grade.doubt


def test_what_the_sandbox_lacks_is_neither_wrong_nor_a_broken_grader(task):
    lines = [
        "import heapq",
        "def g(): yield 1",
        "bytearray(1)",
        "from collections import ChainMap",
        "del add",
    ]
    grades = [task.grade(row(), f"{ADD}{line}") for line in lines]
    assert all(grade.verdict == "unknown" and "sandbox cannot run" in grade.feedback for grade in grades)
    assert trusted([Attempt(example_id="1", response="", grade=grade) for grade in grades])


def test_the_audit_lists_rows_that_cannot_be_run_or_need_no_code(make_task):
    task, examples = make_task(
        "python",
        {"answer": TESTS, "columns": {"code": ADD}},
        {"answer": TESTS, "columns": {"code": f"import heapq\n{ADD}"}},
        "import cmath\nassert f(1) == cmath.pi",
        "assert True",
    )
    idle, lacking, references = task.audit(examples)
    assert idle[1] == ["train.csv:5"] and "train.csv:4" in lacking[1][0]
    assert "1 of the 2" in references[0] and "train.csv:3" in references[1][0] and "heapq" in references[1][0]


@pytest.mark.parametrize("tests", [ADD, "assert add(", "42", "def check(f): assert f()"])
def test_an_answer_that_tests_nothing_is_refused(make_task, tests):
    with pytest.raises(InputError, match=r"train.csv:2: the answer is not Python tests"):
        make_task("python", tests)


@pytest.mark.slow
def test_the_references_of_mbpp(make_task, shared_data):
    files = sorted((shared_data / "mbpp").glob("*.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    given = [
        {"question": row["question"], "answer": json.dumps(row["tests"]), "columns": row} for row in rows
    ]
    task, examples = make_task("python", *given, timeout=1)
    grades = list(task.grade_all((one, f"```\n{one.columns['code']}\n```") for one in examples))
    verdicts = [grade.verdict for grade in grades]
    print({one: verdicts.count(one) for one in verdicts}, sum(bool(grade.doubt) for grade in grades))
    assert verdicts.count("correct") >= 912 and not verdicts.count("wrong")
    assert sum(bool(grade.doubt) for grade in grades) <= 6
