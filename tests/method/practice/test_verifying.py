import pytest

from rft.core.meanings import Glossary, meanings_in
from rft.core.types import Reflection
from rft.method.practice.verifying import implied, verified
from rft.tasks.parts import Label, Parts
from tests.method.practice.library import evidence_of

LOANS, MEMBERS = "SELECT COUNT(*) FROM loans WHERE", "SELECT COUNT(*) FROM members WHERE"
LAPSED = "NOT id IN (SELECT member_id FROM loans WHERE year > 2023)"
ROWS = {
    "overdue": ("How many overdue loans are there?", f"{LOANS} days > 21"),
    "harbour": ("Count loans that are overdue at Harbour.", f"{LOANS} days > 21 AND branch = 'Harbour'"),
    "denied": ("How many loans are not overdue?", f"{LOANS} days <= 21"),
    "excluded": ("Count the loans, excluding pricey ones.", f"{LOANS} fee <= 20"),
    "either": ("How many troubled loans are there?", f"{LOANS} state = 3 OR renewals > 3"),
    "two words": ("How many junior gold members are there?", f"{MEMBERS} age < 25 AND plan = 4"),
    "gold": ("Count the gold members.", f"{MEMBERS} plan = 4"),
    "noun": ("How many whales live in York?", f"{MEMBERS} spend > 1500 AND town = 'York'"),
    "two conditions": (
        "Count the rare books.",
        "SELECT COUNT(*) FROM t_ttl WHERE shelf = 'Z' AND price > 40",
    ),
    "formula": ("What is the average margin of books?", "SELECT AVG(price - cost) FROM t_ttl"),
    "subquery": ("How many lapsed members are there?", f"{MEMBERS} {LAPSED}"),
    "outer join": (
        "Which members have no loans?",
        "SELECT name FROM members m LEFT JOIN loans l ON l.member_id = m.id WHERE l.fee IS NULL",
    ),
}


def kept(evidence, claims):
    reflections = [
        Reflection(example_id=str(at), wrong_answer="", error_type="", lesson=text) for at, text in claims
    ]
    return [one.lesson or one.screened for one in verified(reflections, evidence, Glossary())]


@pytest.fixture(scope="module")
def check(queries):
    evidence = evidence_of(ROWS.values(), queries)
    return lambda *claims: kept(evidence, [(list(ROWS).index(row), text) for row, text in claims])


@pytest.mark.parametrize(
    ("row", "claim", "result"),
    [
        ("overdue", '"overdue loans" means days > 21, as a rule', '"overdue" means days > 21'),
        ("overdue", '"overdue" means days > 30', '"overdue" means days > 21'),
        ("overdue", '"loans" means days > 21', '"overdue" means days > 21'),
        ("overdue", "Read the question with care.", "generic"),
        ("denied", '"overdue" means days <= 21', "generic"),
        ("excluded", '"pricey" means fee <= 20', "generic"),
        (
            "either",
            '"troubled" means state = 3 OR renewals > 3',
            '"troubled" means state = 3 OR renewals > 3',
        ),
        ("either", '"troubled" means state = 3', "contradicted"),
        ("noun", "\"whales\" means spend > 1500 AND town = 'York'", '"whales" means spend > 1500'),
        ("noun", '"sharks" means spend > 9', "not_in_problem"),
        ("two conditions", '"rare" means price > 40', "partial"),
        ("two words", '"junior" means age < 25 AND plan = 4', "partial"),
        ("two words", '"junior" means plan = 4', '"gold" means plan = 4'),
        ("formula", '"margin" means price - cost', '"margin" means price - cost'),
        ("subquery", '"lapsed" means year > 2023', "contradicted"),
        ("subquery", f'"lapsed" means {LAPSED}', f'"lapsed" means {LAPSED}'),
        ("outer join", '"no" means l.fee IS NULL', "generic"),
    ],
)
def test_only_what_holds_is_kept(check, row, claim, result):
    assert check((row, claim)) == [result]


def test_a_word_does_not_take_its_neighbours_condition(check):
    claims = ("two words", '"junior" means age < 25 AND plan = 4'), ("gold", '"gold" means plan = 4')
    assert check(*claims) == ['"junior" means age < 25', '"gold" means plan = 4']


def test_two_halves_of_a_lesson_do_not_vouch_for_each_other(check):
    assert check(("two conditions", '"rare" means price > 40\n"rare" means shelf = \'Z\'')) == ["partial"]


def test_a_labels_phrase_must_not_occur_under_another_label():
    rows = [
        ("My parcel came in pieces", "damaged"),
        ("My parcel never came", "lost"),
        ("A vase in pieces", "damaged"),
    ]
    claims = [(0, '"came in pieces" means damaged'), (1, '"My parcel" means lost')]
    assert kept(evidence_of(rows, Label()), claims) == ['"in pieces" means damaged', "generic"]


def test_advice_must_name_something_of_its_problem():
    rows = [("What is 20 percent of 50?", "10"), ("What is 3 times 4?", "12"), ("What is 9 less 2?", "7")]
    claims = [(0, "A percent is a hundredth."), (1, "Check what you did.")]
    assert kept(evidence_of(rows, Parts()), claims) == ["A percent is a hundredth.", "generic"]


def test_two_problems_that_agree_imply_a_lesson_without_a_reflector(queries):
    evidence, overdue = evidence_of(ROWS.values(), queries), '"overdue" means days > 21'
    assert {one.lesson for one in implied(evidence, Glossary())} == {overdue, '"gold" means plan = 4'}
    assert overdue not in {one.lesson for one in implied(evidence, Glossary(meanings_in(overdue)))}
