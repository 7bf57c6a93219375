"""labels, choice, exact and transform."""

import pytest

from rft.core.errors import InputError

LABELS = ("card_arrival", "card", "change_pin", "spam", "not spam", "C", "C++", "refund?")
COLOURS = {"options": ("red", "dark red", "green", "blue"), "answer": "green"}
CALLS = "change_color(obj1, red); change_position(obj2, left)"


def each(table):
    return [(key, response) for key, responses in table for response in responses]


@pytest.mark.parametrize(
    ("label", "response"),
    each(
        [
            (
                "card_arrival",
                ["Card Arrival.", "**card-arrival**", "Label: card_arrival", '"card\\_arrival"'],
            ),
            ("card_arrival", ["The intent is card_arrival.", "card_arrival, because it has not come yet"]),
            (
                "card_arrival",
                ["They are still waiting. This is about card arrival.", "spam</think>card_arrival"],
            ),
            ("card_arrival", ["The answer is card_arrival. It is not about change_pin."]),
            ("not spam", ["not_spam", "The answer is not spam."]),
            ("C++", ["c++"]),
            ("refund?", ["refund", "refund?"]),
            (
                None,
                ["", "no idea", "card_arrival_delay", "card_arrival, change_pin", "card_arrival\nchange_pin"],
            ),
            (None, ["card_arrival or lost_card", "card_arrival, lost_card", "lost_card\ncard_arrival"]),
            (None, ["not card_arrival", "It isn't card_arrival.", "card_arrival is wrong", "non-spam"]),
            (None, ["I don't think it is card_arrival", "I want to change pin", "<think>card_arrival"]),
            (None, ["Answer: card_arrival\nchange_pin", "<answer>spam</answer><answer>card</answer>"]),
            (None, ["The answer is spam. Or maybe it is card.", "anything but spam"]),
        ]
    ),
)
def test_a_label_is_read_only_when_it_is_the_one_answer(make_task, label, response):
    task, examples = make_task("labels", *LABELS)
    verdicts = {example.answer: task.grade(example, response).verdict for example in examples}
    other = "wrong" if label else "unreadable"
    assert verdicts == {answer: "correct" if answer == label else other for answer in LABELS}


def test_labels_are_listed_once_in_their_commonest_spelling(make_task):
    task, examples = make_task("labels", "Top Up", "top_up", "top_up", "fee")
    assert "fee, top_up." in task.instruction
    assert task.gold(examples[0]) == "top_up"


def test_macro_f1(make_task):
    task, examples = make_task("labels", "cat", "cat", "cat", "dog")
    grades = [task.grade(*pair) for pair in zip(examples, ["cat", "dog", "?", "dog"], strict=True)]
    assert task.metrics(examples, grades) == {"macro_f1": pytest.approx((1 / 2 + 2 / 3) / 2)}


@pytest.mark.parametrize(
    ("letter", "response"),
    each(
        [
            (
                "C",
                ["C", "c", "(C)", "C. green", "C) Green", "green", "**C**", "Option C", "\\boxed{\\text{C}}"],
            ),
            (
                "C",
                [
                    "The answer is green.",
                    "The correct option is C.",
                    "C is correct.",
                    "Answer: C\nA is wrong.",
                ],
            ),
            (
                "C",
                ["The answer is C because A is red.", "The answer is **C**. It is a leaf.", "I choose (C)."],
            ),
            ("B", ["dark red", "The answer is (B) dark red."]),
            ("A", ["red", "The answer is A."]),
            (
                None,
                ["A leaf has a colour.", "C or D", "C, D", "C and D", "(C) blue", "C. blue", "not C", "E"],
            ),
            (
                None,
                ["A. red\nB. dark red\nC. green", "green or blue", "The answer is not green.", "C\nD", "C/D"],
            ),
            (None, ["C is wrong.", "The answer is a colour.", "\\boxed{C} or \\boxed{D}", "(C) (D)", "ABCD"]),
        ]
    ),
)
def test_a_choice_is_read_by_letter_or_text(make_task, letter, response):
    task, [example] = make_task("choice", COLOURS)
    grade = task.grade(example, response)
    assert (grade.extracted, grade.correct) == (letter, letter == "C")


def test_options_are_shown_once(make_task):
    inline = {"question": "Who?\nOptions:\n(A) Ann.\n(B) Bob.", "answer": "(B)"}
    task, [listed, asked] = make_task("choice", COLOURS, inline)
    assert task.ask(listed) == "Which?\nA. red\nB. dark red\nC. green\nD. blue"
    assert task.ask(asked) == inline["question"]
    assert task.grade(asked, "Bob").correct
    assert [task.gold(listed), task.gold(asked)] == ["C", "B"]


@pytest.mark.parametrize(("answers", "letters"), [("02", "AC"), ("13", "AC"), ("27", "BC")])
def test_numbers_are_positions_or_texts_for_the_whole_data(make_task, answers, letters):
    task, examples = make_task("choice", *({"options": ("5", "2", "7"), "answer": a} for a in answers))
    assert "".join(map(task.gold, examples)) == letters


@pytest.mark.parametrize(
    ("answer", "complaint"), [("pink", "neither the letter"), ("1", "from 0 or positions that count from 1")]
)
def test_an_answer_that_names_no_one_option_is_refused(make_task, answer, complaint):
    with pytest.raises(InputError, match=f"train.csv:2.*{complaint}"):
        make_task("choice", COLOURS | {"answer": answer})


@pytest.mark.parametrize(
    ("answer", "response", "correct"),
    [
        ("Zürich", "ZU\u0308RICH", True),
        ("The Beatles", '**"beatles"**.', True),
        ("St. Louis", "The answer is St. Louis.", True),
        ("Paris", "The answer is Paris, because it is the capital.", True),
        ("Paris", "Lutetia", True),
        ("Answer: yes", "Answer: yes", True),
        ("Paris", "Paris or London", False),
        ("Paris", "Paris\nLondon\nRome", False),
        ("Paris", "The answer is Paris, Texas.", False),
        ("Paris", "Paris. Or it could be London.", False),
        ("1.10", "1.1", False),
        ("5", "-5", False),
        ("5", "5!", False),
        ("NET", ".NET", False),
    ],
)
def test_exact(make_task, answer, response, correct):
    task, [example] = make_task("exact", {"answer": answer, "aliases": ("Lutetia",)})
    assert task.grade(example, response).correct == correct


@pytest.mark.parametrize(
    ("response", "verdict", "score"),
    [
        ("1. change_position(obj2, LEFT)\n2. `change_color (obj1,'red')`", "correct", 1),
        ("change_color(obj1, red)", "wrong", 0.5),
        ("change_color(obj1, blue); change_position(obj3, left)", "wrong", 0.5),
        ("change_color(obj2, blue)", "wrong", 0.125),
        (f"change_color(obj1, blue); {CALLS}", "wrong", 2 / 3),
        (f"{CALLS}; {CALLS}", "wrong", 0.5),
        (f"{CALLS}; change_size(obj", "unreadable", 0),
        (CALLS.replace(";", " or"), "unreadable", 0),
        (f"It is not {CALLS}", "unreadable", 0),
        ("the cube (obj1) turned red", "unreadable", 0),
    ],
)
def test_transform_gives_partial_credit_only_as_a_score(make_task, response, verdict, score):
    task, [example] = make_task("transform", CALLS)
    grade = task.grade(example, response)
    assert (grade.verdict, grade.score) == (verdict, pytest.approx(score))


def test_transform_feedback_names_each_call(make_task):
    task, [example] = make_task("transform", CALLS)
    feedback = task.grade(example, "change_color(obj1, red)").feedback
    assert feedback == "change_color(obj1, red) is right; change_position(obj2, left) is missing."
