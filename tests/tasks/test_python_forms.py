"""The forms that tests, questions and responses take, each with right code and with wrong code."""

# ruff: noqa: E501
import json

import pytest

from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.tasks.build import build_task
from rft.tasks.python.gaps import HONOURED_METHODS

TESTS = "assert f(2) == 4\nassert f(5) == 10"
CHECK = "def check(candidate):\n    assert candidate(2) == 4\n    assert candidate(5) == 10"
CODE = "def f(n):\n    return n * 2\n"
BEGUN = 'def f(n):\n    """Twice n.\n\nAlways."""'
METHOD = "class Solution:\n    def f(self, n):\n        return n * 2\n"
CASE = "import unittest\nclass T(unittest.TestCase):\n    def setUp(self):\n        self.n = 5\n    def test_it(self):\n"


@pytest.fixture(scope="module")
def task():
    task = build_task(TaskSettings("python", timeout=0.4, memory_mb=64), [], Prompts())
    yield task
    task.close()


def row(tests=TESTS, question="Double a number.", **columns):
    return Example(id="1", question=question, answer=tests, columns=columns)


def verdicts(task, example, response):
    """Of the response, and of the same with a mistake."""
    assert "* 2" in response
    grades = [task.grade(example, one) for one in (response, response.replace("* 2", "+ 2"))]
    return [grade.verdict for grade in grades]


@pytest.mark.parametrize(
    "tests",
    [
        f"from solution import f\n{TESTS}",
        f"from solution import *\n{TESTS}",
        "from src.doubling import f as g\ndef test_it():\n    assert g(5) == 10",
        "import sys\nsys.path.insert(0, '..')\nfrom app import solution\nassert solution.f(5) == 10",
        f"{CASE}        self.assertEqual(first=f(5), second=10)\nunittest.TextTestRunner().run(None)",
        "import solution\nassert solution.f(5) == 10",
        "import doubling as d, math\nassert d.f(5) == math.floor(10.5)",
        "def test_it():\n    from main import f\n    assert f(5) == 10",
        f"import numpy as np\nimport absent\nfrom heapq import heappush\n{TESTS}",
        "def same(a, b):\n    assert a == b\ndef test_it():\n    same(f(5), 10)",
        f"{CASE}        self.assertEqual(f(self.n), 10, 'no')\nif __name__ == '__main__':\n    unittest.main()",
        f"{CASE}        self.assertTrue(f(5) == 10)\n        self.assertIsInstance(f(5), int)",
        f"{CASE}        self.assertAlmostEqual(f(0.3), 0.601, places=2)",
        f"{CASE}        self.assertAlmostEqual(f(0.3), 0.7, delta=0.2)",
        f"{CASE}        self.assertCountEqual([f(5), 1], [1, 10])",
        f"{CASE}        for n in (2, 5):\n            with self.subTest(n=n):\n                self.assertIn(f(n), [n + n])",
        f"{CASE}        with self.assertRaises(ZeroDivisionError):\n            1 / f(0)",
        f"{CASE}        self.assertRaises(IndexError, lambda n: [1, 2, 3, 4, 5, 6, 7, 8][f(n)], 5)",
        f"{CASE}        pass\nclass U(T):\n    def test_more(self):\n        self.assertGreater(f(self.n), 9)",
        "from unittest import TestCase\nclass T(TestCase):\n    def test_it(self):\n        self.assertEqual(10, f(5))",
        "class TestIt:\n    def test_it(self):\n        assert f(5) == 10",
        "import pytest\ndef test_it():\n    assert f(0.15) + 0.3 == pytest.approx(0.6)",
        "import pytest\ndef test_it():\n    with pytest.raises(ZeroDivisionError, match='zero'):\n        1 / f(0)",
        "import pytest\n@pytest.mark.parametrize('n, m', [(2, 4), (5, 10)])\ndef test_it(n, m):\n    assert f(n) == m",
        json.dumps({"fn_name": "f", "inputs": [[2], [5]], "outputs": [4, 10]}),
        json.dumps({"fn_name": "f", "inputs": [[2], [5]], "outputs": [[4], [10]]}),
    ],
)
def test_forms_of_tests(task, tests):
    assert verdicts(task, row(tests), CODE) == ["correct", "wrong"]


@pytest.mark.parametrize(
    "tests",
    [
        "import numpy as np\nassert np.allclose(f(5), 10)",
        "import numpy as np\nnp.testing.assert_equal(f(5), 10)",
        "from absent import same\nassert same(f(5), 10)",
        f"{CASE}        self.addCleanup(print)\n        self.assertEqual(f(5), 10)",
        f"{CASE}        self.assertNotAlmostEqual(f(5), 7)",
        "import pytest\n@pytest.fixture\ndef n():\n    return 5\ndef test_it(n):\n    assert f(n) == 10",
        "import pytest\ndef test_it(capsys):\n    assert f(5) == pytest.approx(10)",
    ],
)
def test_tests_that_the_sandbox_cannot_run_decide_nothing(task, tests):
    assert verdicts(task, row(tests), CODE) == ["unknown", "unknown"]


@pytest.mark.parametrize(
    ("question", "response"),
    [
        (BEGUN, "    return n * 2\n"),
        (BEGUN, "m = n\n    for _ in [1]:\n        m = m * 2\n    return m"),
        (BEGUN, "if n:\n        return n * 2\n    return 0\n\n\nprint(f(1))"),
        (BEGUN, "    return twice(n)\n\ndef twice(n):\n    return n * 2"),
        (BEGUN, "```python\n    if n:\n        return n * 2\n    return 0\n```"),
        (BEGUN, "\treturn n * 2\nThat doubles it."),
        (BEGUN, "Here is the body:\n\n    m = n * 2\n    return m\n\nIt's done."),
        ("def f(n):", "return n * 2"),
        (
            "Complete this:\n```python\ndef f(n):\n    raise NotImplementedError\n```\nBe brief.",
            "return n * 2",
        ),
        (f"from math import floor\nimport heapq\nONE = 1\n\n{BEGUN}", "def f(n): return floor(n * 2 * ONE)"),
        ("Use this:\n\ndef same(n):\n    return n\n\nNow write f.", "def f(n): return same(n) * 2"),
        ("Fix it:\n```python\ndef f(n):\n    return n\nprint(f(1) / 0)\n```", CODE),
        ("Double.", f"{CODE}This doubles it."),
        ("Double.", f"{CODE}for example, f(2) is 4."),
        ("Double.", f"{CODE}O(1) time."),
        ("ONE = 1\n\nUse it.", "def f(n): return n * 2 * ONE"),
        ("Double.", f"{CODE}It's simple: n * 2.\nDone"),
        ("Double.", f"{CODE}**Note:** that is all\n- one\n1. two"),
        ("Double.", f"def f(n): return 0\nNo, rather:\n{CODE}`f` doubles"),
        ("Double.", 'def f(n):\n    """Twice.\nThis is text.\n"""\n    return n * 2\nThis is prose.'),
        ("Double.", "```python\ndef f(n):\n    n = n + 0  # no ``` here\n    return n * 2\n```\nOr ```x```."),
        ("Double.", '```python\ndef f(n):\n    """As in\n```python\nf(1)\n```\n"""\n    return n * 2\n```'),
        ("Double.", "So:\ndef f(n):\n    return n * 2 + len('```') - 3\nDone."),
        ("Double.", f"````python\n{CODE}````"),
    ],
)
def test_forms_of_questions_and_responses(task, question, response):
    assert verdicts(task, row(CHECK, question, entry_point="f"), response) == ["correct", "wrong"]


@pytest.mark.parametrize(
    "response", ["x = 1", "```python\npass\n```", "I cannot.", "def g(): pass", "return 0"]
)
def test_the_questions_code_does_not_answer_for_the_response(task, response):
    assert not task.grade(row(question=f"Make this quicker:\n```python\n{CODE}```"), response).correct
    assert not task.grade(row("assert f(1) is None", BEGUN), "Sorry").correct


@pytest.mark.parametrize(
    "example",
    [
        row(CHECK, entry_point="Solution().f"),
        row(
            CHECK, entry_point="f", starter_code="class Solution:\n    def f(self, n: int) -> int:\n        "
        ),
        row("assert Solution().f(5) == 10"),
        row(json.dumps({"fn_name": "f", "inputs": [[5]], "outputs": [10]})),
    ],
)
def test_a_method_is_tested_and_named(task, example):
    assert verdicts(task, example, METHOD) == ["correct", "wrong"]
    assert "f(" in task.ask(example) and "10" not in task.ask(example)
    if "starter_code" in example.columns:
        assert verdicts(task, example, "m = n * 2\n        return m") == ["correct", "wrong"]


EXCHANGES = [
    {"inputs": ["2\n2 5\n", "1\n7"], "outputs": ["4\n10\n", "14"]},
    {"inputs": [["2", "2 5"]], "outputs": [["4", "10 "]]},
    [{"input": "2\r\n2 5\r\n", "output": "4\r\n10\r\n"}],
]


@pytest.mark.parametrize("tests", [*map(json.dumps, EXCHANGES)])
@pytest.mark.parametrize(
    "program",
    [
        "input()\nfor n in input().split():\n    print(int(n) * 2)\nThat is all.",
        "import sys\n_, *ns = map(int, sys.stdin.read().split())\nsys.stdout.write(''.join(f'{n * 2}\\n' for n in ns))",
        "from sys import stdin, exit\ninput = stdin.readline\ninput()\n[print(int(n) * 2) for n in input().split()]\nexit(0)\nprint(1)",
        "import sys\ndef main():\n    for line in list(sys.stdin)[1:]:\n        print(*(int(n) * 2 for n in line.split()), sep='\\n')\n"
        "    print('done', file=sys.stderr)\nif __name__ == '__main__':\n    sys.setrecursionlimit(10**6)\n    main()",
        "import sys\nfor n in sys.stdin.buffer.read().split()[1:]:\n    print(int(n) * 2, flush=True)",
        "from sys import *\nfor n in stdin.read().split()[1:]: print(int(n) * 2)",
        "for n in open(0).read().split()[1:]:\n    print(int(n) * 2)",
        "a = []\ntry:\n    while True:\n        a += input().split()\nexcept EOFError:\n    pass\nfor n in a[1:]: print(int(n) * 2)",
        "```python\ninput()\nfor n in input().split(): print(int(n) * 2)\n```\nOutput:\n```\n4\n```",
    ],
)
def test_a_program_is_tested_by_what_it_prints(task, tests, program):
    assert verdicts(task, row(tests), program) == ["correct", "wrong"]


@pytest.mark.parametrize(
    ("program", "output", "verdict"),
    [
        ("print(1 / 3)", "0.333333333", "correct"),
        ("print(0.33)", "0.333333333", "wrong"),
        ("print(2.0)", "2", "wrong"),
        ("print(2, 3)", "2\n3", "wrong"),
        ("print(2)\nprint(2)", "2", "wrong"),
        ("print(2)\nexit(1)", "2", "wrong"),
        ("print(2)\n1 / 0", "2", "wrong"),
        ("print(input('Number: '))", "2", "wrong"),
        ("input()\nprint(input())", "2", "wrong"),
        ("import sys\nprint(sys.stdin.fileno())", "0", "unknown"),
    ],
)
def test_what_counts_as_the_same_output(task, program, output, verdict):
    assert task.grade(row(json.dumps({"inputs": ["2\n"], "outputs": [output]})), program).verdict == verdict


@pytest.mark.parametrize(
    "lines",
    [
        "assert any(1 // i for i in [1, 0])",
        "import itertools\nassert next(i for i in itertools.count(8) if i % 7 == 0) == 14",
        "import itertools\nassert next((a, b) for a in itertools.count(1) for b in range(a) if b > 1) == (3, 2)",
        "import itertools\nfor i, j in enumerate(itertools.count()):\n    if i > 3: break",
        "g = (a + b for a, b in zip([1, 2], [3, 4]))\nassert list(g) == [4, 6] and list(g) == []",
        "assert next(reversed([1, 2])) == 2",
        "def deep(n): return n == 0 or all(deep(m) for m in [n - 1])\nassert deep(100)",
    ],
)
def test_iterators_are_as_lazy_as_pythons(task, lines):
    assert task.grade(row(), f"{lines}\n{CODE}".join(["```\n", "```"])).verdict == "correct"


@pytest.mark.parametrize(
    "made", ["(n for n in items)", "reversed(items)", "zip(*[items])", "enumerate(items)"]
)
def test_an_iterator_is_not_a_list(task, made):
    assert task.grade(row("assert f([]) == []"), f"def f(items): return {made}").verdict == "wrong"


@pytest.mark.parametrize(
    "lines",
    [
        "class A:\n    def __len__(self): return 1\nassert len(A()) == 1",
        "class A:\n    def __bool__(self): return False\nassert not A()",
        "class A:\n    def __getattr__(self, name): return 1\nassert A().b",
        "class A:\n    def __gt__(self, other): return other\nassert A() > 1",
        "assert hasattr([], 'append')",
        "def g(): pass\ng.calls = g.__name__",
        "import re\nre.sub('a', lambda found: 'b', 'a')",
        "import sys\nsys.stdout.write('a')",
        "import numpy",
        "import re\nassert re.search('a$', 'a\\n')",
        "import re\nassert re.sub('x*', '-', 'axb') == '-a--b-'",
        "try: {}[1]\nexcept KeyError as error: assert error.args[0] == 1",
        "def f(n): return {3, 1, 2}.pop() * 2 * n",
        "class A: pass\nA().__dict__",
        "pow(3, -1, 7)",
        "set().union([2], [3])",
        "import typing\nT = typing.TypeVar('T')",
        "import re\nassert re.sub('(a)', r'\\1_', 'a') == 'a_'",
        "def deep(n): return n and sum(map(deep, [n - 1]))\ndeep(100)",
        "import functools\n@functools.cache\ndef deep(n): return n and deep(n - 1)\ndeep(200)",
        "assert any((last := 1 // i) for i in [1, 0])",
        "try:\n    str.lower('A')\nexcept Exception:\n    def f(n): return 0",
    ],
)
def test_code_that_is_right_in_python_is_never_wrong(task, lines):
    exec(f"{CODE}{lines}\n{TESTS}", {})
    assert task.grade(row(), f"```\n{CODE}{lines}\n```").verdict in ("correct", "unknown")


@pytest.mark.parametrize(
    "body",
    [
        "return sum(i for i in range(n))",
        "return any(1 // i for i in [0, 1])",
        "return n + 'a'",
        "return len(n)",
        "return f(n, n)",
        "return max([])",
        "return [1, 2].pop()",
        "return n < 'a'",
        "raise ValueError('not supported')",
        "return len(set([n]))",
        "try: return int('a')\n    except ValueError: return 0",
        "for i, _ in enumerate([1]):\n        while True: pass",
    ],
)
def test_code_that_is_wrong_in_python_stays_wrong(task, body):
    assert task.grade(row(), f"def f(n):\n    {body}").verdict == "wrong"


def test_the_sandbox_calls_the_special_methods_that_it_is_trusted_with(task):
    results = {"str": "''", "repr": "''", "iter": "iter([])", "init": "None", "post_init": "None"}
    methods = "".join(
        f"    def {name}(self, other=0, *more):\n        seen.append('{name}')\n"
        f"        return {results.get(name.strip('_'), 'other and 0')}\n"
        for name in sorted(HONOURED_METHODS)
    )
    code = f"""from dataclasses import dataclass
seen = []
class A:
{methods}
@dataclass
class B:
    def __post_init__(self): seen.append('__post_init__')
def f():
    a = A()
    with a: a[0] = B(), a(), str(a), repr(a), a == 1, hash(a), iter(a), next(a), 1 in a, a[0]
    a + 1, a - 1, a * 1, -a, int(a), [1][a]
    return sorted(set(seen))"""
    assert task.grade(row(f"assert f() == {sorted(HONOURED_METHODS)}"), code).correct


def test_the_order_of_a_set_decides_nothing(task):
    code = "def f(items): return list(set(items))"
    assert task.grade(row("assert f([3, 1, 2]) == [1, 2, 3]"), code).verdict == "unknown"
    assert "order of a set" in task.grade(row("assert f([3, 1, 3]) == [3, 1]"), code).doubt
    assert task.grade(row("assert f([3, 1]) == [1]"), code).verdict == "wrong"
    grade = task.grade(row("assert f([3, 1, 3]) == [1, 3]"), code.replace("list", "sorted"))
    assert (grade.verdict, grade.doubt) == ("correct", "")


def test_a_limit_that_the_reference_passes_too_is_not_held_against_a_response(task):
    endless = "def f(n):\n    while True: pass"
    assert task.grade(row(code=CODE), endless).verdict == "wrong"
    assert task.grade(row(code=endless), f"{endless}  # too").verdict == "unknown"
    large = "def f(n):\n    text = 'a' * 80_000_000\n    return n * 2"
    assert verdicts(task, row(solutions=json.dumps([large])), large) == ["correct", "wrong"]
    assert task.grade(row(code=CODE), large).verdict == "wrong"


def test_a_reference_body_is_audited_and_taught_whole(make_task):
    bodies = ["\n    return n * 2\n", "    m = n * 2\n    return m"]
    columns = [{"entry_point": "f", "canonical_solution": body} for body in bodies]
    rows = [{"question": BEGUN, "answer": CHECK, "columns": one} for one in columns]
    task, examples = make_task("python", *rows, rows[1] | {"solution": bodies[1].strip()})
    assert [finding for finding, _ in task.audit(examples)] == [
        "Sandbox: 3 of the 3 reference solutions pass."
    ]
    assert task.gold(examples[2]) == "```python\ndef f(n):\n    m = n * 2\n    return m\n```"


def test_a_correction_is_checked_without_tests(task):
    faults = [
        task.inspect(row(CODE, BEGUN), one).feedback for one in (CODE, "return n", "def f(:", "No idea.")
    ]
    assert all("no examples" in one for one in faults[:2])
    assert "not valid" in faults[2] and "no Python" in faults[3]
