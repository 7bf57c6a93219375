# ruff: noqa: E501
from concurrent.futures import ThreadPoolExecutor

import pytest

from rft.core.errors import InputError
from rft.core.types import Example
from rft.tasks.maths.task import vet

NUMBERS_ACCEPTED = [
    ("1250", ["\\boxed{\\$1{,}250}", "1,250.00", "A: 1250", "The answer is $\\$1,250$.", "€1250", "1.25e3"]),
    (
        "18",
        ["**Final Answer:** 18", "Answer:\n\n18", "### Final Answer\n\\[\n18\n\\]", "The answer is: **18**!"],
    ),
    (
        "18",
        ["The answer is 18 eggs per day.", "So she makes $18 in 2 days.", "After 3 days, she has 18 eggs."],
    ),
    (
        "18",
        ["9 * 2 = 18", "The sum of 9 and 9 is 18.", "The answer is 9 + 9 = 18.", "The answer is eighteen."],
    ),
    ("18", ["The answer is 18 (9 eggs at $2).", "The answer is 18. She sells 9 eggs.", "#### 18\nThanks!"]),
    (
        "18",
        ["\\boxed{18}. The answer is correct.", "\\boxed{10} Wait, I missed one. \\boxed{18}", "<answer>18"],
    ),
    (
        "18",
        ["<answer>\\boxed{18}</answer>", "<answer>The answer is 18.</answer>", "\\boxed{18 \\text{ cm}^2}"],
    ),
    ("18", ["It is 5.</think>18", "<THINK>5</THINK>18", "<answer>18</answer><reflection>or 5</reflection>"]),
    ("18", ["#### Step 1\nShe has 9.\n#### Step 2\nShe earns 18.", "\\boxed{18}\nSo \\boxed{18}", "１８"]),
    ("18", ["The answer is 18, not 20.", "The answer is 18 because 9 * 2 = 18.", "I hope it is 18. Bye."]),
    ("0.5", ["1/2", "\\boxed{\\dfrac12}", "50%", "½", ".5", "The answer is 1/2 or 0.5.", "\\boxed{50\\%}"]),
    ("-2.5", ["-2 1/2", "\\boxed{-\\frac{5}{2}}", "The answer is -$2.50.", "The answer is $-2.5$", "–2½"]),
    ("18", ["The answer is 18 and she keeps 3.", "The number of students who did not go is 18."]),
    ("25\\%", ["25", "0.25", "The answer is 25 percent."]),
    ("\\frac{1}{3}", ["0.333333", "2/6"]),
    ("0.30000000000000004", ["0.3"]),
    ("1500000", ["The answer is 1.5 million.", "\\boxed{1.5 \\times 10^{6}}", "1 500 000"]),
    ("x=5", ["5", "\\boxed{x = 5}"]),
    ("52_8", ["\\boxed{52_{8}}", "\\boxed{52}"]),
    ("\\text{east}", ["\\boxed{East}", "The answer is east."]),
]
NUMBERS_REFUSED = [
    (
        "5",
        ["3, 4, 5", "3\n4\n5", "5\n4\n3", "It is 5 or 6.", "The answer is 5 or 6.", "The answer is 5, 6, 7."],
    ),
    (
        "5",
        ["The answer is 5 and 6.", "The answer is between 5 and 6.", "The answer is 5 to 6.", "4-5", "1 2 5"],
    ),
    ("5", ["\\boxed{4} or \\boxed{5}", "\\boxed{5} or 6", "<answer>4</answer><answer>5</answer>"]),
    (
        "5",
        ["The answer is 5. Or maybe 6.", "The answer is 4 or the answer is 5.", "\\boxed{5 \\text{ or } 6}"],
    ),
    ("5", ["The answer is not 5.", "It isn't 5.", "I don't think the answer is 5.", "It is not \\boxed{5}."]),
    (
        "5",
        ["The answer is more than 5.", "The answer is at least 5.", "The answer is 5 or more.", "Is it 5?"],
    ),
    (
        "5",
        ["The answer is 5. No, that is wrong.", "\\boxed{5}. Wait, the answer is 6.", "\\boxed{5} \\boxed{6"],
    ),
    (
        "5",
        ["The answer is 5 million.", "The answer is 5 squared.", "The answer is 5.5", "The answer is 1/5."],
    ),
    ("5", ["<think>\\boxed{5}</think>", "<reflection>#### 5</reflection>", "<thinking><answer>5</answer>"]),
    ("5", ["The answer is 5 (or 6).", "The answer is the square root of 5.", "She has 5x apples.", "2 + 3"]),
    ("5", ["The answer is 5, or maybe 6.", "The answer is 5 but it could be 6.", "The answer is 5:30."]),
    ("5", ["The answer is twenty, after 5 days.", "\\boxed{5 (3\\sqrt{2})}"]),
    ("5 cm", ["5 km"]),
    ("0.25\\%", ["25%"]),
    ("\\frac{1}{3}", ["0.333", "1/0"]),
    ("1e-20", ["2e-20", "0"]),
    ("123456789012345678901", ["123456789012345678902"]),
    ("52_8", ["\\boxed{52_9}"]),
    ("x=5", ["y=5"]),
]
EXPRESSIONS_ACCEPTED = [
    (
        "2\\sqrt{2}",
        ["The answer is $\\sqrt{8}$.", "The answer is 2√2", "2*sqrt(2)", "\\boxed{\\sqrt8 \\text{ cm}}"],
    ),
    ("x^2+2x+1", ["\\boxed{(x+1)^2}", "So the polynomial is $1 + 2x + x^2$."]),
    ("1,-2", ["\\boxed{-2} and \\boxed{1}", "\\boxed{-2, 1}", "\\boxed{x = 1 \\text{ or } x = -2}"]),
    ("\\left( 3, \\frac{\\pi}{2} \\right)", ["\\boxed{(3, \\pi/2)}", "\\boxed{(3.0, 0.5\\pi)}"]),
    ("1024", ["\\boxed{2^{10}}", "The answer is 2^10."]),
    ("y = 2x + 3", ["\\boxed{y = 3 + 2x}"]),
    ("(2,\\infty)", ["\\boxed{x > 2}"]),
    ("6+9i", ["\\boxed{9i + 6}"]),
    ("\\begin{pmatrix} 1/5 \\\\ -2 \\end{pmatrix}", ["\\boxed{\\begin{pmatrix}0.2\\\\-2\\end{pmatrix}}"]),
]
EXPRESSIONS_REFUSED = [
    ("5", ["\\boxed{5\\pi}", "The answer is 5\\sqrt{2}.", "\\boxed{5x}", "\\boxed{5m}", "\\boxed{\\pm 5}"]),
    ("5", ["\\boxed{x > 5}", "\\boxed{x \\neq 5}", "\\boxed{x=4, x=5}", "\\boxed{5!}", "The answer is 5^2."]),
    ("2k", ["\\boxed{2}", "\\boxed{2n}"]),
    ("2^{-100}", ["\\boxed{2^{-101}}", "\\boxed{0}"]),
    ("(0.00000003, 1)", ["\\boxed{(0.00000005, 1)}"]),
    ("\\pi", ["3.14", "\\boxed{\\pi} or \\boxed{2\\pi}", "The answer is not $\\pi$.", "\\pi} + {1"]),
    ("(3,4]", ["\\boxed{(3,4)}", "\\boxed{[3,4]}"]),
    ("1,-2", ["\\boxed{1}", "\\boxed{1, -2, 3}"]),
    ("5x - 7y + 4 = 0", ["\\boxed{0}"]),
]


def problem(answer, **fields):
    return Example(id="1", question="How many?", answer=answer, **fields)


def each(table):
    return [(answer, response) for answer, responses in table for response in responses]


@pytest.mark.parametrize(("answer", "response"), each(NUMBERS_ACCEPTED))
def test_accepts_plain_answers_without_a_worker(make_task, monkeypatch, answer, response):
    monkeypatch.delattr("subprocess.Popen")
    task, [example] = make_task("math", answer)
    assert task.grade(example, response).verdict == "correct"


@pytest.mark.parametrize(("answer", "response"), each(EXPRESSIONS_ACCEPTED))
def test_accepts_equivalent_expressions(math_task, answer, response):
    assert math_task.grade(problem(answer), response).verdict == "correct"


@pytest.mark.parametrize(("answer", "response"), each(NUMBERS_REFUSED + EXPRESSIONS_REFUSED))
def test_refuses(math_task, answer, response):
    assert math_task.grade(problem(answer), response).verdict in ("wrong", "unreadable")


def test_equal_wrong_answers_are_extracted_alike(math_task):
    grades = [math_task.grade(problem("3"), text) for text in ("1/2", "\\boxed{0.50}", "The answer is $.5")]
    assert {(grade.verdict, grade.extracted) for grade in grades} == {("wrong", "0.5")}


def test_gold_keeps_the_steps_and_drops_the_data_sets_markup(math_task):
    example = problem("72", solution="48 + 24 = <<48+24=72>>72.\n#### 72")
    assert math_task.gold(example) == "48 + 24 = 72.\nThe answer is \\boxed{72}."


def test_works_off_the_main_thread(math_task):
    with ThreadPoolExecutor(2) as pool:
        grades = pool.map(lambda n: math_task.grade(problem("2"), f"\\boxed{{\\sqrt{{{n}}}}}"), (4, 9))
    assert [grade.verdict for grade in grades] == ["correct", "wrong"]


@pytest.mark.slow
def test_a_tower_of_powers_is_unknown_and_costs_only_that_answer(make_task):
    task, [example] = make_task("math", "1", timeout=2)
    assert task.grade(example, "\\boxed{9^{9^{9^9}}}").verdict == "unknown"
    assert task.grade(example, "\\boxed{\\sqrt{1}}").verdict == "correct"


@pytest.mark.parametrize(("answer", "verdict"), [("(0.25, 1)", "correct"), ("(25, 1)", "wrong")])
def test_a_percentage_inside_an_expression(math_task, answer, verdict):
    assert math_task.grade(problem(answer), "\\boxed{(25\\%, 1)}").verdict == verdict


@pytest.mark.parametrize(
    ("question", "answer", "right", "unfinished"),
    [
        ("Factor $x^2 - 5x + 6$.", "(x-2)(x-3)", ["(3-x)(2-x)", "x^2-5x+6 = (x-3)(x-2)"], ["x^2-5x+6", "x(x-5)+6"]),
        ("Factor x^2 + 2x + 1", "(x+1)^2", ["(x+1)(x+1)", "(1+x)²"], ["1 + 2x + x^2", "1(x^2+2x+1)"]),
        ("Factorise $2x^4-2$ fully.", "2(x-1)(x+1)(x^2+1)", ["2(x^2+1)(x+1)(x-1)"], ["2(x^2-1)(x^2+1)", "(2x-2)(x+1)(x^2+1)"]),
        ("Factor: 6x + 12", "6(x+2)", ["(2+x) \\cdot 6"], ["12 + 6x", "3(2x+4)"]),
        ("Factor $-x^2+x$.", "x(1-x)", ["-x(x-1)"], ["x - x^2"]),
        ("Give the prime factorization of 12.", "2^2 \\cdot 3", ["2 \\times 2 \\times 3"], ["12", "4 \\cdot 3"]),
        ("Expand $(x+1)(x-2)$.", "x^2-x-2", ["-2 - x + x^2"], ["(x-2)(x+1)", "x(x-1)-2", "x^2-2x+x-2"]),
        ("Expand (a+b)^2.", "a^2+2ab+b^2", ["b^2+a^2+2ba"], ["(a+b)^2", "(a+b)(a+b)"]),
        ("Simplify $(-k + 4) + (-2 + 3k)$.", "2k+2", ["2(k+1)", "2+2k"], ["(-k+4)+(-2+3k)", "2k+4-2", "3k-k+2"]),
        ("Simplify $\\frac{x^2-1}{x-1}$.", "x+1", ["1+x"], ["\\frac{x^2-1}{x-1}", "\\frac{(x-1)(x+1)}{x-1}"]),
        ("Simplify $\\sqrt{72}$.", "6\\sqrt2", ["6 sqrt(2)"], ["\\sqrt{72}", "√72", "2\\sqrt{18}"]),
        ("Simplify $x^2 \\cdot x^{-4}$.", "\\frac{1}{x^2}", ["x^{-2}"], ["x^2 x^{-4}"]),
        ("Reduce 12/16 to lowest terms.", "\\frac{3}{4}", ["3/4"], ["\\frac{12}{16}", "6/8"]),
        ("Rationalize the denominator of $\\frac{2}{\\sqrt{8}}$.", "\\frac{\\sqrt2}{2}", ["\\frac12\\sqrt{2}"], ["\\frac{2}{\\sqrt8}", "\\frac{1}{\\sqrt2}"]),
        ("Write $\\frac{3}{20}$ as a decimal.", "0.15", [".150"], ["3/20"]),
        ("Convert 0.75 to a fraction.", "\\frac{3}{4}", ["3/4"], ["0.75"]),
        ("Complete the square: $y = x^2+2x+3$.", "y=(x+1)^2+2", ["y = 2+(1+x)^2"], ["y = x^2+2x+3"]),
        ("Evaluate $(1+2i)6-3i$.", "6+9i", ["9i+6"], ["(1+2i)6-3i"]),
        ("Compute \\[\\binom{5}{2}\\]", "10", ["10.0"], ["\\binom{5}{2}"]),
        ("Which is larger, $2^{10}$ or $10^3$?", "1024", ["2^{10}"], []),
        ("If $\\sin x = \\frac{1}{\\sqrt2}$, find $\\cos x$.", "\\frac{\\sqrt2}{2}", ["\\frac{1}{\\sqrt2}"], []),
        ("What is the common factor of $x^2-1$ and $x^3-x$?", "(x-1)(x+1)", ["(1+x)(x-1)"], []),
        ("Find the area of a square with side $x+1$.", "(x+1)^2", ["x^2+2x+1"], []),
    ],
)  # fmt: skip
def test_the_form_that_a_problem_asks_for_counts(math_task, question, answer, right, unfinished):
    example = Example(id="1", question=question, answer=answer)
    accepted = [
        one for one in (answer, *right, *unfinished) if math_task.grade(example, f"\\boxed{{{one}}}").correct
    ]
    assert accepted == [answer, *right]


def test_a_spreadsheets_spaces_and_empty_cells_are_not_taught():
    answers = ["1\u00a0234,5", "7", "8", "9", "n/a", "NaN", "#DIV/0!"]
    examples = [Example(id=one, question="?", answer=one) for one in answers]
    with pytest.raises(InputError, match="decimal comma"):
        vet(examples, None)
    kept = [one.answer for one in vet(examples, "decimal_comma").rows if isinstance(one, Example)]
    assert kept == ["1234.5", "7", "8", "9"]
    assert vet(examples[4:5], None).rows == examples[4:5]
