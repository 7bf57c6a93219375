import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.diagnosis.reading import as_shown, read_error_type, read_step, read_verdict, split_steps


@pytest.mark.parametrize(
    ("expected", "replies"),
    {
        "passed": [
            "Yes",
            "**yes**, it is",
            "Correct.",
            "My answer is correct.",
            "No mistakes.",
            "Answer: Yes",
        ],
        "flagged": [
            "No",
            "No, it is not correct.",
            "Incorrect",
            "That isn't right.",
            "<think>Yes</think>No.",
        ],
        "unreadable": [
            *("", "Yes or No", "Yes/No", "No idea", "Nothing", "Let me check if it is correct", "<think>No"),
            *("Yes, it is wrong.", "Step 1: 2 + 2 = 4", "The correct answer is 5", "Right angles are 90"),
        ],
    }.items(),
)
def test_verdicts(expected, replies):
    assert [read_verdict(reply) for reply in replies] == [expected] * len(replies)


@pytest.mark.parametrize(
    ("expected", "replies"),
    {
        "2": [
            *("2", "Step 2.", "The first mistake is in step 2, where 3 + 4 = 8", "It is in the second step."),
            *(
                "The first mistake is Step 2: Let's add 1, 2",
                "The first mistake is in step 2, 16 - 3 is not 12",
            ),
        ],
        "1": ["Step 1", "The first mistake is in step 1: it adds"],
        "none": ["None.", "There is no mistake in step 2.", "All steps are correct."],
        "unreadable": [
            "",
            "Step 5",
            "Step 0",
            "Step 2 or 3",
            "Step 1: Janet eats",
            "Step 1 is correct.",
            "3 eggs",
        ],
    }.items(),
)
def test_blamed_steps(expected, replies):
    assert [read_step(reply, "abcd") for reply in replies] == [expected] * len(replies)


def test_error_types():
    replies = [
        "The type of the error is set-up.",
        "A logical error. Not calculation",
        "calculation or logic",
        "",
    ]
    assert list(map(read_error_type, replies)) == ["setup", "logic", "unreadable", "unreadable"]


@pytest.mark.parametrize(
    ("response", "steps"),
    [
        ("Just this.", ()),
        ("<think>a\nb</think>One.\n\nTwo.", ("One.", "Two.")),
        ("We add:\n\\[\n1 + 1\n\\]\nSo 2.", ("We add:\n\\[\n1 + 1\n\\]", "So 2.")),
        ("TokenLimits.\n**Step 1:** Add.\nMore.\n**Step 2:** Stop.", ("TokenLimits.\nAdd.\nMore.", "Stop.")),
        ("1. Add 1.5\n2. Stop", ("Add 1.5", "Stop")),
    ],
)
def test_steps(response, steps):
    assert split_steps(response) == steps
    assert split_steps(as_shown(response, steps)) == steps


@given(st.lists(st.sampled_from(["Step", "1", "2", ":", " ", "\n", "no", "is", "right", ".", "$$", "\\["])))
def test_any_reply_is_read(pieces):
    reply = "".join(pieces)
    assert read_verdict(reply) in ("passed", "flagged", "unreadable")
    assert read_step(reply, split_steps(reply)) in ("none", "unreadable", *map(str, range(1, len(pieces))))
