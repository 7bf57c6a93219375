import pytest

from rft import Attempt, Example, Grade
from rft.core.config.model import ModelSettings
from rft.core.config.schema import PairSettings
from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.method.pairs import Pairer
from rft.models.generation.chat import ChatFormat
from rft.runs.results.evaluation import compare, measure
from rft.tasks.build import build_task

EXAMPLE = Example(id="a", question="What is 3 times 6?", answer="18")
MATH = build_task(TaskSettings(name="math"), [EXAMPLE], Prompts())


def attempt(verdict, response=None, **fields):
    return Attempt(example_id="a", response=response or verdict, grade=Grade(verdict), **fields)


@pytest.fixture
def pair(tiny_model):
    def make(attempts, retries=(), **settings):
        chat, settings = (
            ChatFormat(ModelSettings(name=tiny_model())),
            PairSettings(**{"truncated": False, "gold": "with_solution"} | settings),
        )
        pairer = Pairer(task=MATH, settings=settings, encoder=chat, max_length=200)
        made = pairer.pair(EXAMPLE, [{"role": "user", "content": EXAMPLE.question}], attempts, retries)
        return made if isinstance(made, str) else [(one.source, one.rejected[0]["content"]) for one in made]

    return make


def test_the_rejected_answer_is_the_most_telling_failure(pair):
    right, *failed = map(attempt, ("correct", "unknown", "truncated", "unreadable", "wrong"))
    assert pair([right, *failed]) == [("own", "wrong")]
    assert pair([right, *failed], per_problem=9) == [("own", "wrong"), ("own", "unreadable")]
    assert pair([right, *failed[:2]]) == "only_truncated"
    assert pair([right, *failed[:2]], truncated=True) == [("own", "truncated")]
    assert pair([right, failed[0]], truncated=True) == []


def test_a_bare_number_is_gold_only_on_request(pair):
    assert pair([attempt("wrong")]) == "no_correct_answer"
    assert pair([attempt("wrong")], gold=True) == [("gold", "wrong")]


def test_the_control_samples_are_not_trained_on(pair):
    assert pair([attempt("wrong")], [attempt("correct")]) == "no_correct_answer"


@pytest.mark.parametrize(
    "text", ["As the hint says, 18.", "Like the previous problem: 18.", "[hidden] is 18."]
)
def test_an_answer_that_cites_its_help_is_dropped(pair, text):
    assert pair([attempt("wrong")], [attempt("correct", text, aid="lesson")]) == "cites_lesson"
    assert pair([attempt("wrong"), attempt("correct", text)]) == [("own", "wrong")]


def test_long_answers_and_control_tokens_are_dropped_not_cut(pair):
    assert pair([attempt("wrong"), attempt("correct", "~" * 300)]) == "too_long"
    assert pair([attempt("wrong", token_ids=(50, 3, 2)), attempt("correct")]) == "control_tokens"


def test_intervals_and_the_paired_test_match_known_values():
    before = [attempt("correct")] * 40 + [attempt("wrong")] * 50 + [attempt("truncated")] * 30
    score = measure([EXAMPLE] * 120, before, MATH)
    assert score.ci95 == pytest.approx((0.255, 0.422), abs=5e-4)
    assert (score.correct, score.unreadable) == (40, 0.25)
    change = compare(before, [attempt("wrong"), *before[1:-5], *[attempt("correct")] * 5])
    assert (change.fixed, change.broken, change.p_value) == (5, 1, pytest.approx(14 / 64))
