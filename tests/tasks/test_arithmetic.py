import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.tasks.maths.arithmetic import Slip, slips

# Each holds with the first value, and is a slip with the second.
EQUATIONS = [
    ("She has 16 - 3 = <<16-3={0}>>{0} eggs left", "13", "14"),
    ("3 apples + 4 green pears = {} fruits.", "7", "8"),
    ("It costs $1,200.50 + $300 = ${}.", "1,500.50", "1,400.50"),
    ("12 x 3 = {}", "36", "38"),
    ("12x3={}", "36", "38"),
    ("12 × 3 ÷ 4 = {}", "9", "8"),
    ("12 times 3 = {}", "36", "15"),
    ("$15/hour * 4 hours = ${}", "60", "45"),
    (r"\[ \frac{{3}}{{4}} \times 20 = \boxed{{{}}} \]", "15", "16"),
    (r"$2^{{5}} \cdot 3 \text{{ cm}} = {}$", "96", "30"),
    ("A = (7 - -7 * 4) = (7 + 28) = {}.", "35", "21"),
    ("2 + 3 = {} * 4", "5", "6"),
    ("20% * 50 = {}", "10", "12"),
    ("50 + 10% = {}", "55", "65"),
    ("15 / 60 = {}%", "25", "30"),
    ("10 / 3 = {}", "3.33", "3.35"),
    ("10 / 3 = {} buses", "4", "5"),
    ("10 / 1/2 = {}", "20", "30"),
    ("1 1/2 * 4 = {}", "6", "2"),
    ("2(3 + 4) = {}", "14", "10"),
    ("- **4 * 5 = {}**", "20", "25"),
    ("He has ten (4 + 6 = {}) now", "10", "11"),
]


@pytest.mark.parametrize(("text", "right", "wrong"), EQUATIONS)
def test_an_equation_is_recomputed(text, right, wrong):
    assert slips(text.format(right)) == []
    assert len(slips(text.format(wrong))) == 1


@pytest.mark.parametrize(
    "text",
    [
        "2x + 3 = 7",
        "3x-5=16",
        "x + 2 + 3 = 10",
        "3 + 4 = 7y - 2",
        "total - 2 + 3 = 10",
        "half of 10 + 2 = 7",
        "2 hours + 30 minutes = 150 minutes",
        "$2 + 50 cents = $2.50",
        "3 dozen * 2 = 72",
        "1/2 hour = 30",
        "Day 2 = 3 * 5 = 15",
        "5:30 - 3:00 = 2.5",
        "10 / 3 = 3 remainder 1",
        "2 + 2 != 5",
        "1/2 =",
        "<<0.1+0.2=0.30000000000000004>>",
        r"\sqrt{9} + 1 = 4",
    ],
)
def test_what_may_be_right_raises_no_alarm(text):
    assert slips(text) == []


def test_a_slip_says_where_it_is_and_what_is_true():
    (slip,) = slips("First 2 + 2 = 4.\nThen 6 * 7 = 48 in all.")
    assert slip == Slip("6 * 7", "48", "42", line=1)
    assert slip.description == "6 * 7 is 42, not 48."


@pytest.mark.parametrize(
    "text",
    [
        "9^9^9^9 = 1",
        "9**9**9**9 = 1",
        "1/0 = 5",
        "0^-1 = 5",
        "__import__('os').getpid() + 1 = 2",
        "9" * 50_000 + " + 1 = 2",
        "(" * 20_000 + "1 + 1" + ")" * 20_000 + " = 3",
        "1 + " * 10_000 + "1 = 3",
        "<<" * 20_000 + "=",
        "\\frac{" * 10_000 + "=",
        " " * 50_000 + "=",
    ],
    ids=lambda text: text[:12],
)
def test_hostile_text_is_passed_over(text):
    assert slips(text) == []


@given(st.text("0123456789 +-*/^()[]=.,%$x<>\\{}aof\n", max_size=40))
def test_any_text_is_read(text):
    assert all(slip.line <= text.count("\n") for slip in slips(text))


@given(st.integers(-999, 999), st.integers(-999, 999), st.integers(-999, 999), st.integers(-9, 9))
def test_exactly_the_wrong_sums_are_slips(a, b, c, error):
    found = slips(f"So {a} - {b} * {c} = {a - b * c + error}.")
    assert [slip.value for slip in found] == ([str(a - b * c)] if error else [])


def test_reference_solutions_raise_few_alarms(shared_data):
    lines = (shared_data / "gsm8k" / "test.jsonl").read_text().splitlines()
    assert sum(bool(slips(json.loads(line)["answer"])) for line in lines) <= 0.005 * len(lines)
