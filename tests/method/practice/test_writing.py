"""Written practice, from the request to the second answer."""

import pytest

from rft.core.generation import Completion
from rft.core.meanings import Glossary, Meaning
from rft.core.prompts import Prompts
from rft.core.types import Example
from rft.method.practice.aiming import Target, aimed
from rft.method.practice.evidence import Evidence, Solved
from rft.method.practice.vetting import Draft, Vetter
from rft.method.practice.writing import Writer
from rft.method.reflection import Reflector
from rft.tasks.kinds import kind_of
from rft.tasks.parts import Label
from tests.method.practice.library import evidence_of
from tests.scripted import ScriptedPolicy
from tests.tasks.conftest import make_task  # noqa: F401

LOANS = "SELECT COUNT(*) FROM loans WHERE"


@pytest.fixture
def write(make_task):  # noqa: F811
    """The questions that are kept of `reply`, where `seconds` has each one's second answer."""

    def run(name, rows, reply, seconds):
        task, examples = make_task(name, *({"question": one[0], "answer": one[1]} for one in rows))
        kind = kind_of(name)
        evidence = Evidence(
            [Solved(one, row[-1]) for one, row in zip(examples, rows, strict=True)], kind.parts(task)
        )

        def answer(prompt):
            text = prompt[0]["content"]
            asked = [
                line.partition(": ")[2]
                for line in text.splitlines()
                if line[:10].rstrip("0123456789") == "Question "
            ]
            lines = [f"Response {at}: {seconds[one]}" for at, one in enumerate(asked, 1)]
            return Completion("\n".join(lines)) if asked else reply

        writer = Writer(
            reflector=Reflector(
                model=ScriptedPolicy(None),
                task=task,
                prompts=Prompts(),
                max_tokens=99,
                max_prompt_tokens=2000,
                temperature=0,
            ),
            evidence=evidence,
            glossary=Glossary(),
            needs_answers=task.reasoning or kind.needs.whole_rows,
            ask=lambda prompts: list(map(answer, prompts)),
            seed=0,
        )
        vetter = Vetter(
            task,
            evidence,
            Glossary(),
            Glossary(),
            taken=[one[0] for one in rows],
            check_answers=kind.check_answers,
        )
        drafts = filter(vetter.accepts, writer.drafts([Target(evidence.solved["2"])]))
        return {one.question: one.response for one in writer.confirmed(list(drafts))}

    return run


def test_labels(write):
    written = {
        "It is cracked": "damaged",
        "It is slow": "lost",
        "It is odd": "strange",
        "where is IT": "lost",
    }
    reply = "".join(
        f"**Question:** {question}\n**Response:** {label}\n\n" for question, label in written.items()
    )
    reply = Completion(f"{reply}Question: It is gone\nResponse: lost", finish="length")
    rows = [("It broke", "damaged"), ("Where is it?", "lost")]
    assert write("labels", rows, reply, written | {"It is slow": "damaged"}) == {"It is cracked": "damaged"}


def test_maths(write):
    reply = Completion(
        "Question: What is 6 * 7?\nAnswer: 42\nResponse: It is \\boxed{42}.\n\n"
        "Question: What is 6 * 8?\nAnswer: 48\nResponse: It is \\boxed{46}.\n\n"
        "Question: What is 6 * 9?\nAnswer: 56\nResponse: It is \\boxed{56}.\n\n"
        "Question: What is 6 * 5?\nAnswer: 30\nResponse: Six fives.\nAnswer: \\boxed{30}\n\n"
        "Question: What is 6 * 4?\nResponse: It is \\boxed{24}."
    )
    seconds = {
        "What is 6 * 7?": "\\boxed{42}",
        "What is 6 * 9?": "\\boxed{54}",
        "What is 6 * 5?": "Well.\nAnswer: 30",
    }
    rows = [("What is 2 * 3?", "6", "\\boxed{6}"), ("What is 2 * 4?", "8", "\\boxed{8}")]
    assert write("math", rows, reply, seconds) == {
        "What is 6 * 7?": "It is \\boxed{42}.",
        "What is 6 * 5?": "Six fives.\nAnswer: \\boxed{30}",
    }


def test_python(write):
    code = "def {}(n):\n    return {}".format
    written = [
        ("Write triple.", "assert triple(2) == 6", code("triple", "3 * n")),
        ("Write half.", "assert half(4) == 2", code("half", "n * 2")),
        ("Write anything.", "assert True", code("anything", "n")),
        ("Write third.", "assert third(3) == 9", code("third", "3 * n")),
    ]
    reply = Completion(
        "\n".join("Question: {}\nAnswer: {}\nResponse:\n```python\n{}\n```".format(*one) for one in written)
    )
    seconds = {"Write triple.": code("triple", "n + n + n"), "Write third.": code("third", "n / 3")}
    rows = [("Write double.", "assert double(2) == 4", code("double", "2 * n"))]
    assert write("python", rows, reply, seconds) == {"Write triple.": code("triple", "3 * n")}


@pytest.mark.parametrize(
    ("question", "test", "flaw"),
    [
        ("Count overdue loans at Castle.", "days > 21 AND branch = 'Castle'", None),
        ("Count loans that are not overdue.", "NOT days > 21", None),
        ("how many overdue loans", "days > 21", "repeat"),
        ("Count overdue loans.", "days > 30", "against_a_lesson"),
        ("Count non-overdue loans.", "days > 21", "against_a_lesson"),
        ("Count stale loans.", "year < 2020", "retired_lesson"),
        ("Count loans at Castle.", "days > 21 AND branch = 'Castle'", "not_asked_for"),
        ("Count cheap loans.", "fee < 5", "not_asked_for"),
        ("Count loans at Nowhere.", "branch = 'Nowhere'", "returns_nothing"),
        ("Count loans of size 3.", "size = 3", "does_not_run"),
    ],
)
def test_a_draft_is_checked_by_everything_else(library, queries, question, test, flaw):
    rows = [("How many overdue loans?", f"{LOANS} days > 21"), ("And the rest?", f"{LOANS} NOT days > 21")]
    lessons = Glossary([Meaning("overdue", "days > 21")]), Glossary([Meaning("stale", "year < 2020")])
    vetter = Vetter(library, evidence_of(rows, queries), *lessons, taken=dict(rows), check_answers=len)
    vetter.accepts(Draft(question, f"{LOANS} {test}", (Example(id="0", question="", answer=""),)))
    assert next(iter(vetter.dropped), None) == flaw


def test_calls_go_to_lessons_by_their_weights_and_to_mistakes_without_one():
    evidence = evidence_of(
        [("cracked", "damaged"), ("gone", "lost"), ("slow", "late"), ("fine", "ok")], Label()
    )
    weights = {Meaning("cracked", "damaged"): 4, Meaning("gone", "lost"): 1}
    asked = [one.problem.question for one in aimed(evidence, weights, {"2": "lost"}, {}, 51, 0)]
    assert [asked.count(one) for one in ("cracked", "gone", "slow", "fine")] == [40, 10, 1, 0]
    missed = [Target(Solved(Example(id="new", question="split", answer="damaged"), "damaged"), wrong="ok")]
    asked = [one.problem.question for one in aimed(evidence, weights, {"2": "lost"}, {}, 50, 0, (), missed)]
    assert asked.count("split") == 25


def test_drills_are_all_aimed_at_whatever_lessons_they_gave():
    drills = [Example(id=one, question=one, answer=one, made_up=True) for one in ("cracked", "gone")]
    evidence = Evidence([Solved(one, one.answer) for one in drills], Label())
    targets = aimed(evidence, {Meaning("cracked", "cracked"): 4}, {"gone": "lost"}, {}, 30, 0)
    assert not any(one.lesson for one in targets)
    assert sum(one.problem.question == "gone" for one in targets) == 20
