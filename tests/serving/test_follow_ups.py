import pytest

import rft
from rft.core.prompts.follow_ups import earlier_questions
from rft.core.types import Example, Message, user_turn

pytestmark = pytest.mark.filterwarnings("ignore:The memory has changed")

FIRST, NEXT = "What was the revenue in 2024?", "And for last year?"
LEANING = [
    NEXT,
    "what about Peru",
    "How many of those were late?",
    "Break it down by month.",
    "For Peru?",
    "Use gross instead",
    "Only paid orders, please",
    "What is their average?",
    "2022?",
]
WHOLE = [
    "List customers and their orders.",
    "Show all customers",
    "For each country, how many orders were late?",
    "Android orders by month",
    "My card never came",
    "Which products sold more than those in Peru?",
]


def after(*questions):
    *earlier, last = questions
    turns = (turn for one in earlier for turn in (user_turn(one), Message(role="assistant", content="x")))
    return Example(id="", question=last, answer="", context=tuple(turns))


@pytest.mark.parametrize("question", [*LEANING, *WHOLE])
def test_only_a_follow_up_leans_on_the_question_before(question):
    assert earlier_questions(after("Who are our customers?", FIRST, question)) == [FIRST] * (
        question in LEANING
    )


def test_a_long_chain_keeps_its_subject():
    chain = [f"And in {year}?" for year in range(2010, 2020)]
    assert earlier_questions(after(FIRST, *chain)) == [FIRST, *chain[-3:-1]]


def test_a_follow_up_is_retrieved_for_and_corrected_within_its_conversation(finished, policy, chat):
    run = finished(method="memory_only")
    cases = {one.answer: one.question for one in run.split("train")}
    (label, one), (other_label, other), *_ = cases.items()
    with rft.load(run.path, arm="memory") as model:
        for question, topic in ((one, label), (other, other_label)):
            answer = model.answer(NEXT, history=model.answer(question).history)
            assert answer.lessons[0].answer == topic
            assert [turn["content"] for turn in policy.requests[-1].messages[-3::2]] == [question, NEXT]

    assert chat(run, f"{one}\n{NEXT}\n/fix {other_label}\n", "--history", "--arm", "memory")[0] == 0
    with rft.load(run.path, arm="memory") as model:
        history = model.answer(one).history
        policy.requests.clear()
        corrected = model.answer(NEXT, history=history)
        assert (corrected.final, corrected.lessons[0].question) == (other_label, f"{one}\n{NEXT}")
        assert not policy.requests
        model.answer(NEXT)
        assert policy.requests
