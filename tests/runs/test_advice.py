import random
from types import SimpleNamespace

import pytest

from rft.runs.advice import recommend
from rft.runs.results.evaluation import mcnemar
from tests.scripted import ScriptedPolicy, topic_rows, true_label


def advice(total, made_up=0, **right):
    """Each arm is the numbers of the problems that it gets right."""
    arms = {name.replace("_", "+"): set(numbers) for name, numbers in right.items()}
    return recommend(
        {arm: SimpleNamespace(correct=len(own), total=total, made_up=made_up) for arm, own in arms.items()},
        {arm: mcnemar((n in arms["base"], n in own) for n in range(total)) for arm, own in arms.items()},
    )


def test_on_made_up_problems_the_weights_are_recommended_unless_they_do_harm():
    assert advice(48, 48, base=range(40), dpo=range(39), dpo_memory=range(48)).arm == "dpo"
    assert advice(48, 48, base=range(40), dpo=range(20), memory=range(40)).arm == "memory"
    assert advice(48, 48, base=range(40), dpo=range(20)).arm == "base"


@pytest.mark.parametrize(
    ("total", "arms", "arm", "undecided"),
    [
        (8, {"base": range(6), "dpo": range(7)}, "base", True),
        (8, {"base": range(6), "dpo": range(1, 8)}, "base", True),
        (8, {"base": range(6), "dpo": range(6)}, "base", True),
        (48, {"base": range(22), "dpo": range(26)}, "base", True),
        (48, {"base": range(5), "dpo": range(3, 33)}, "dpo", False),
        (5, {"base": (), "dpo": range(5)}, "dpo", False),
        (
            48,
            {"base": range(5), "memory": range(20), "dpo": range(31), "dpo_memory": range(30)},
            "dpo",
            False,
        ),
        (48, {"base": range(5), "dpo": range(30), "dpo_memory": range(30)}, "dpo+memory", False),
        # The larger count is within noise, since that arm also breaks so much.
        (99, {"base": range(40), "memory": range(46), "dpo": range(20, 68)}, "memory", False),
        (500, {"base": range(300), "dpo": range(20, 322)}, "base", False),
        (48, {"base": range(30), "dpo": range(15)}, "base", False),
        (48, {"base": range(5), "previous": range(40), "dpo": range(30)}, "dpo", False),
    ],
)
def test_only_a_clear_gain_is_recommended_and_then_the_best(total, arms, arm, undecided):
    given = advice(total, **arms)
    assert (given.arm, given.undecided) == (arm, undecided)
    assert f"of {total} and the base model {len(arms['base'])} " in given.reason


@pytest.mark.parametrize("total", [8, 32, 200])
def test_an_arm_that_is_no_better_is_seldom_recommended(total):
    rng = random.Random(total)

    def right():
        return [number for number in range(total) if rng.random() < 0.7]

    assert sum(advice(total, base=right(), dpo=right()).arm == "dpo" for _ in range(200)) <= 14


def test_a_run_with_too_few_validation_problems_says_so_first(scripted_run, capsys):
    def script(request, rng):
        shown = len(request.messages) > 2
        return true_label(request.messages[-1]["content"]) if shown else "I cannot tell."

    settings = {"method": "memory_only", "rounds": 1, "memory.k": 1, "memory.form": "turns"}
    summary = scripted_run(ScriptedPolicy(script), rows=topic_rows(45), data__validation_limit=3, **settings)
    assert (summary.recommended, summary.undecided) == ("base", True)
    assert summary.validation_against_base["memory"].fixed == 3
    assert (
        capsys.readouterr().out.strip().startswith("With 3 validation problems, it is not possible to tell")
    )
