import itertools
import json
import re
from contextlib import closing

import pytest

from rft.core.meanings import Glossary, Meaning
from rft.data.generated.house_rules.large import LARGE
from rft.data.generated.house_rules.problems import problems
from rft.data.generated.house_rules.small import SMALL
from rft.method.practice.recombining import Recombiner
from rft.method.practice.vetting import Vetter
from rft.tasks.parts import Fields
from rft.tasks.sql.parts import QueryParts
from scripts.experiments.audit_house_rules import Auditor
from tests.method.practice.library import evidence_of, sql_task

LOANS, MEMBERS = "SELECT COUNT(*) FROM loans", "SELECT COUNT(*) FROM members"
OVERDUE = ("How many overdue loans are there?", f"{LOANS} WHERE days > 21")


def made(rows, parts, count=120, seed=0, **lessons):
    """The new questions, with their responses."""
    weights = {Meaning(phrase.replace("_", " "), piece): 1 for phrase, piece in lessons.items()}
    drafts = itertools.islice(Recombiner(evidence_of(rows, parts), weights, seed).drafts(), count)
    return {one.question: one.response for one in drafts if (one.question, one.response) not in rows}


@pytest.mark.parametrize(("house", "seed"), [(SMALL, 0), (LARGE, 2)])
def test_all_practice_on_house_rules_is_right_by_the_generators_rules(house, seed):
    rows = [(one.question, one.query) for one in problems(house, "train", house.examples, seed)]
    weights = {Meaning(rule.word, rule.condition): 1 for rule in house.rules}
    with closing(sql_task(house.database())) as task, closing(Auditor(house)) as auditor:
        evidence = evidence_of(rows, QueryParts(task.worker, task.describe))
        vetter = Vetter(task, evidence, Glossary(weights), Glossary(), taken=dict(rows), check_answers=len)
        drafts = itertools.islice(Recombiner(evidence, weights, seed).drafts(), 200)
        practice = list(filter(vetter.accepts, drafts))
        assert [
            (one.question, faults)
            for one in practice
            if (faults := auditor.faults(one.question, one.response))
        ] == []
        taught = {rule for one in practice for rule in auditor.words_in(one.question)}
    assert len(practice) > 80
    assert len(taught) > len(house.rules) / 2


def test_lessons_of_every_form_go_into_other_problems(queries):
    joined = "SELECT COUNT(*) FROM loans AS l JOIN members AS m ON l.member_id = m.id"
    rows = [
        ("List the ids of troubled loans.", "SELECT id FROM loans WHERE state = 3 OR renewals > 3"),
        ("How many whales are there?", f"{MEMBERS} WHERE spend > 1500"),
        ("How many loans did members take?", joined),
        ("Count members in King's Lynn.", f"{MEMBERS} WHERE town = 'King''s Lynn'"),
        ("What is the average margin of books?", "SELECT AVG(price - cost) FROM t_ttl"),
        *(
            (f"Count {one} books.", f"SELECT COUNT(*) FROM t_ttl WHERE genre = '{one}'")
            for one in ("crime", "travel")
        ),
        ("Find the highest price of poetry books.", "SELECT MAX(price) FROM t_ttl WHERE genre = 'poetry'"),
    ]
    found = made(
        rows, queries, 400, troubled="state = 3 OR renewals > 3", whales="spend > 1500", margin="price - cost"
    )
    expected = {
        "How many troubled loans did members take?": f"{joined} WHERE (l.state = 3 OR l.renewals > 3)",
        "How many loans did whales take?": f"{joined} WHERE m.spend > 1500",
        "Count whales in King's Lynn.": f"{MEMBERS} WHERE spend > 1500 AND town = 'King''s Lynn'",
        "Find the highest margin of books.": "SELECT MAX(price - cost) FROM t_ttl",
        "Count poetry books.": "SELECT COUNT(*) FROM t_ttl WHERE genre = 'poetry'",
    }
    assert {question: found.get(question) for question in expected} == expected


@pytest.mark.parametrize(
    "question",
    [
        "How many members live in York?",
        "How many members does York have?",
        "How many people are in York?",
        "Count the member of York.",
    ],
)
def test_a_value_that_the_sentence_needs_is_varied_and_never_taken_out(queries, question):
    found = made([(question, f"{MEMBERS} WHERE town = 'York'")], queries, 40)
    assert found and all("WHERE town" in response for response in found.values())


@pytest.mark.parametrize(
    ("row", "lessons"),
    [
        (("How many loans are not overdue?", f"{LOANS} WHERE days <= 21"), {}),
        (("How many stale loans are there?", f"{LOANS} WHERE year < 2020"), {}),
        (
            (
                "How many members have no loans?",
                f"{MEMBERS} m LEFT JOIN loans l ON l.member_id = m.id WHERE l.fee IS NULL",
            ),
            {"no_loans": "fee IS NULL"},
        ),
    ],
)
def test_what_is_not_understood_is_left_alone(queries, row, lessons):
    found = made([OVERDUE, row], queries, 60, overdue="days > 21", **lessons)
    assert found == {"How many loans are there?": LOANS}


def test_a_word_for_members_is_not_put_in_the_place_of_loans(queries):
    active = "SELECT DISTINCT name FROM members JOIN loans ON member_id = members.id WHERE year = 2024"
    rows = [
        OVERDUE,
        ("Name the active members.", active),
        ("Count members in York.", f"{MEMBERS} WHERE town = 'York'"),
    ]
    for lesson in ("active", "active_members"):
        found = made(rows, queries, overdue="days > 21", **{lesson: "year = 2024"})
        assert all("JOIN" in response for question, response in found.items() if "active" in question)


def test_nesting_on_peoples_questions(shared_data):
    lines = (shared_data / "geoquery/train.jsonl").read_text().splitlines()
    known = {one["question"]: one["sql"] for one in map(json.loads, lines)}
    asked = ["what is the capital of texas", "what is the largest state", "what is the biggest city in usa"]
    with closing(sql_task(shared_data / "geoquery/geography.sqlite")) as task:
        found = made([(one, known[one]) for one in asked], QueryParts(task.worker, task.describe))
    assert "STATE_NAME IN (SELECT" in found["what is the capital of the largest state"]
    assert not [one for one in found if "city" in one or one == "what is the capital"]


def test_copied_values_are_varied_and_derived_ones_stop_that():
    rows = [
        ("Send 4 tickets to Porto, there and back", '{"city": "Porto", "tickets": 4, "kind": "return"}'),
        ("To Graz there and back, 7 of us", '{"city": "Graz", "tickets": 7, "kind": "return"}'),
        ("Buy 3 tickets at 20 each", '{"tickets": 3, "price": 20, "total": 60}'),
    ]
    found = made(rows, Fields(), there_and_back='"kind": "return"', each='"total": 60')
    assert len(found) > 10
    for question, response in found.items():
        city, tickets = (re.search(pattern, question)[0] for pattern in ("Porto|Graz", r"\d+"))
        assert json.loads(response) == {"city": city, "tickets": int(tickets), "kind": "return"}


def test_questions_from_use_are_varied_most(queries):
    rows = [(f"Count loans of kind {n}.", f"{LOANS} WHERE state = {n}") for n in range(60)]
    rows += [(f"Tally loans of kind {n}.", f"{LOANS} WHERE state = {n}") for n in range(6)]

    def tallies(from_use):
        drafts = Recombiner(evidence_of(rows, queries), {}, 0, from_use=from_use).drafts()
        return sum(one.question.startswith("Tally") for one in itertools.islice(drafts, 60))

    assert tallies({str(at) for at in range(60, 66)}) > 15 > tallies(())
