import pytest

import rft
from rft.memory.index import CALLER
from rft.method.answering.objections import Objector
from tests.memory.embedders import WordEmbedder

LOANS = "SELECT COUNT(*) FROM loans WHERE"
MISSING = '"overdue" means days > 21, which is missing.'


@pytest.fixture(scope="module")
def objector(queries, tmp_path_factory):
    memory = rft.Memory.open(
        tmp_path_factory.mktemp("objections") / "m", create=True, embedder=WordEmbedder()
    )
    lessons = [
        rft.Lesson(lesson='"overdue" means days > 21', question="overdue"),
        rft.Lesson(lesson='"troubled" means state = 3', question="troubled", status="retired"),
        rft.Lesson(lesson='"mine" means fee = 7', question="mine", sources=(f"{CALLER}ann",)),
    ]
    memory.add(lessons)
    return Objector(memory, queries)


@pytest.mark.parametrize(
    ("question", "query", "found"),
    [
        ("How many overdue loans are there?", f"{LOANS} loans.days > 21", []),
        (
            "How many overdue loans are there?",
            f"{LOANS} days >= 21",
            [MISSING, "Nothing asks for days >= 21."],
        ),
        (
            "Count the overdue loans.",
            f"{LOANS} branch = 'overdue'",
            [MISSING, "Nothing asks for branch = 'overdue'."],
        ),
        ("How many loans are not overdue?", f"{LOANS} days <= 21", []),
        ("How many loans took over 21 days?", f"{LOANS} days > 21", []),
        ("How many troubled loans are mine?", f"{LOANS} branch = 'Castle'", []),
        ("Show the ids of all loans.", "SELECT id, SUM(fee) FROM loans", ["Nothing asks for SUM(fee)."]),
        ("Zeige Filialen mit Summe.", "SELECT branch, SUM(fee) FROM loans GROUP BY branch", []),
        ("What is the fee in total?", "SELECT fee FROM loans", ['"total" means SUM, which is missing.']),
        ("What is the total of loan 3?", "SELECT total FROM loans WHERE id = 3", []),
        (
            "Count loans per branch.",
            "SELECT COUNT(*) FROM loans GROUP BY branch",
            ["SELECT branch is missing."],
        ),
        ("How many loans are there?", "I cannot tell.", []),
    ],
)
def test_objections(objector, question, query, found):
    assert objector.objections(rft.Example(id="", question=question, answer=""), query) == found


def test_a_follow_up_may_keep_what_an_earlier_turn_asked_for(objector):
    earlier = ({"role": "user", "content": "How many overdue loans are there?"},)
    example = rft.Example(id="", question="And at Castle?", answer="", context=earlier)
    assert objector.objections(example, f"{LOANS} days > 21 AND branch = 'Castle'") == []
