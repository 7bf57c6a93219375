import json
from contextlib import closing

import pytest

from rft.data.generated.house_rules import LARGE, SMALL
from rft.data.generated.house_rules.problems import problems
from scripts.experiments.audit_house_rules import Auditor, practice_of, report

COUNT = "SELECT COUNT(*) FROM orders WHERE "
NO_RULE, UNASKED = "word without its rule", "condition not asked for"


@pytest.fixture(scope="module")
def auditor():
    with closing(Auditor(SMALL)) as one:
        yield one


@pytest.mark.parametrize(
    ("lesson", "words", "is_true"),
    [
        ('"late" means days_to_ship > 5', ["late"], True),
        ('"Late orders" means `orders.days_to_ship >= 6`.', ["late"], True),
        ("\"key account\" means tier = 'A'", ["key accounts"], True),
        ('"not late" means days_to_ship <= 5', ["late"], True),
        ('"late" means days_to_ship >= 5', ["late"], False),
        ('"late" means it took too long', ["late"], False),
        ('"risky" means price > 40', ["risky"], False),
        ('"latest" means ORDER BY year DESC', [], False),
    ],
)
def test_lessons(auditor, lesson, words, is_true):
    rules, verdict = auditor.judge_lesson(lesson)
    assert ([rule.word for rule in rules], verdict) == (words, is_true)


@pytest.mark.parametrize(
    ("question", "query", "kinds"),
    [
        ("Count late orders in oslo.", COUNT + 'days_to_ship >= 6 AND city = "Oslo"', []),
        ("How many orders aren't late?", COUNT + "days_to_ship <= 5", []),
        ("Count non-risky orders.", COUNT + "NOT (tier = 'C' AND price > 40)", []),
        ("Count late or bulk orders.", COUNT + "days_to_ship > 5 OR quantity >= 80", []),
        ("Count orders in Oslo or Cork after 2020.", COUNT + "city IN ('Oslo', 'Cork') AND year >= 2021", []),
        ("How many units were in tier B orders?", "SELECT SUM(quantity) FROM orders WHERE tier = 'B'", []),
        ("How many orders aren't late?", COUNT + "days_to_ship > 5", [NO_RULE, UNASKED]),
        ("Count late orders.", COUNT + "days_to_ship <= 5", [NO_RULE, UNASKED]),
        ("Count risky orders.", COUNT + "tier = 'C'", [NO_RULE]),
        ("Give a count of late orders.", COUNT + "days_to_ship > 5 AND tier = 'A'", [UNASKED]),
        ("Count late or bulk orders.", COUNT + "days_to_ship > 5 AND quantity >= 80", ["connective"]),
        ("Count late bulk orders.", COUNT + "days_to_ship > 5 OR quantity >= 80", ["connective"]),
        ("Count late orders for figs in 2021.", COUNT + "days_to_ship > 5", ["value missing"] * 2),
        ("Count orders for figs.", COUNT + "city = 'figs'", ["value missing"]),
        ("Count late orders.", COUNT + "late = 1", ["does not run"]),
        ("Count the orders.", "DELETE FROM orders", ["does not run"]),
        ("List the ids of late orders.", COUNT + "days_to_ship > 5", ["shape"]),
        ("Count late orders per product.", COUNT + "days_to_ship > 5", ["shape"]),
        ("What is the average price?", "SELECT AVG(quantity) FROM orders", ["shape"]),
    ],
)
def test_practice(auditor, question, query, kinds):
    assert [fault.split(":")[0] for fault in auditor.faults(question, query)] == kinds


@pytest.mark.parametrize("house", [SMALL, LARGE], ids=["small", "large"])
def test_a_reference_passes_and_its_neighbours_does_not(house):
    drawn = problems(house, "train", house.examples, 0) + problems(house, "eval", 90, 0)
    with closing(Auditor(house)) as auditor:
        for one, other in zip(drawn, drawn[1:], strict=False):  # noqa: RUF007
            assert auditor.faults(one.question, one.query) == [], one.question
            assert auditor.faults(one.question, other.query), (one.question, other.query)


def test_the_report(auditor, tmp_path):
    (folder := tmp_path / "rounds" / "1" / "wave").mkdir(parents=True)
    rows = [
        {"question": "Count bulk orders.", "response": f"{COUNT}quantity >= {least}"} for least in (80, 9)
    ]
    (folder / "practice.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    lessons = ['"bulk" means quantity > 79', '"late" means year > 5', '"mean" means AVG']
    lines = list(report(auditor, lessons, practice_of(tmp_path), show=True))
    assert {
        "True lessons: 1 of 2 (50.0%; 9.4% to 90.5%)",
        "Words with a true lesson: 1 of 8",
        '  "mean" means AVG',
        "Wrong practice: 1 of 2 (50.0%; 9.4% to 90.5%)",
    } <= set(lines)
    assert "quantity >= 9" in lines[-2]
