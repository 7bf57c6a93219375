import json

import pytest

from rft.cli import main


@pytest.fixture
def grade(tmp_path, capfd):
    """Runs `rft grade` on rows or on a file's text. Returns its status, rows and stderr."""

    def run(rows, *options, name="rows.jsonl"):
        path = tmp_path / name
        path.write_text(rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows))
        status = main(["grade", str(path), *options])
        out, err = capfd.readouterr()
        return status, [json.loads(line) for line in out.splitlines()], err

    return run


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_prints_every_row_in_order_with_its_verdict(grade):
    rows = [
        {"response": "#### 72", "answer": "48 + 24 = 72.\n#### 72", "expected": "correct"},
        {"response": "", "answer": "0", "expected": "not_correct"},
        {"response": "3", "answer": "", "expected": "not_correct"},
        {"response": "3", "answer": 4, "expected": "not_correct"},
    ]
    status, graded, err = grade(rows, "--task", "math")
    assert status == 0
    assert [row["verdict"] for row in graded] == ["correct", "unreadable", "unknown", "wrong"]
    assert [{key: row[key] for key in rows[0]} for row in graded] == rows
    assert "rows.jsonl:3" in err


def test_reads_a_csv_with_other_column_names(grade):
    options = ("--task", "labels", "--response-key", "said")
    _, graded, err = grade("label,said\ncat,Cat\ndog,cat\n", *options, name="rows.csv")
    assert [(row["verdict"], row["extracted"]) for row in graded] == [("correct", "cat"), ("wrong", "cat")]
    assert "macro_f1: 0.333" in err


def test_what_a_custom_grader_prints_stays_off_stdout(grade, tmp_path):
    (tmp_path / "g.py").write_text(
        "def grade(response, limit):\n print('noise')\n return len(response) < limit"
    )
    rows = [{"response": "ab", "limit": limit} for limit in (3, 1)]
    _, graded, err = grade(rows, "--task", "custom", "--function", f"{tmp_path}/g.py:grade")
    assert [row["verdict"] for row in graded] == ["correct", "wrong"]
    assert "noise" in err


@pytest.mark.parametrize(
    ("row", "cure"),
    [
        ({"said": "1", "answer": "1"}, "--response-key"),
        ({"response": "1", "truth": "1"}, "--answer-key"),
        ({"response": "1", "answer": "one"}, "not JSON"),
    ],
)
def test_a_file_that_cannot_be_graded_is_refused(grade, row, cure):
    status, graded, err = grade([row], "--task", "json")
    assert (status, graded) == (2, [])
    assert cure in err


@pytest.mark.slow
def test_agrees_with_the_authors_of_gsm8k(grade, shared_data):
    _, graded, _ = grade(read(shared_data / "gsm8k/graded_solutions.jsonl"), "--task", "math")
    assert sum((row["verdict"] == "correct") == row["is_correct"] for row in graded) >= 0.995 * 2000


@pytest.mark.slow
def test_accepts_math500_solutions_only_for_their_own_answers(grade, shared_data):
    problems = read(shared_data / "math500/test.jsonl")
    own = [problem["answer"] for problem in problems]
    others = [next(other for other in own[i:] + own if other != answer) for i, answer in enumerate(own)]

    def accepted(answers):
        rows = [{"response": p["solution"], "answer": a} for p, a in zip(problems, answers, strict=True)]
        return sum(row["verdict"] == "correct" for row in grade(rows, "--task", "math")[1])

    assert accepted(own) >= 495
    assert accepted(others) <= 5
