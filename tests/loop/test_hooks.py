import pytest

from rft import InputError
from rft.runs.store.folder import RunFolder
from tests.loop import ladder
from tests.scripted import MemorisingTrainer, ScriptedPolicy, true_label

HOOKS = """
def repair(question, response):
    return ["nonsense", response.replace("miss", "step")] if "rung 1 " in question else None

def reuse(question, case):
    return case.response.replace(case.question.split()[-1], question.split()[-1])

def backwards(question, response):
    yield response[::-1]

def raises(question, response):
    raise KeyError("no such rung")

def counts(question, response):
    return [7]

def peeks(question, response, answer):
    return answer
"""


@pytest.fixture
def hook(tmp_path):
    (tmp_path / "hooks.py").write_text(HOOKS)
    return lambda name: f"{tmp_path / 'hooks.py'}:{name}"


@pytest.fixture
def stuck(scripted_run, tmp_path):
    def run(trainer=None, **settings):
        policy = ScriptedPolicy(lambda request, rng: f"miss {request.messages[-1]['content'].split()[-1]}")
        settings = ladder.settings(tmp_path, 3, 3) | {"memory.min_similarity": -1} | settings
        return scripted_run(policy, trainer, **settings).rounds[0].exploration

    return run


def test_a_users_repair_and_reuse_solve_what_the_model_cannot(stuck, hook):
    trainer = MemorisingTrainer()
    found = stuck(trainer, task__repair=hook("repair"), task__reuse=hook("reuse"))
    assert [(step.shortcut, step.solved) for step in found.waves] == [("mend", 3), ("reuse", 6)]
    assert len(trainer.jobs[-1]) == 9
    for pair in trainer.jobs[-1]:
        assert pair.chosen[0]["content"] == ladder.response(pair.prompt[-1]["content"])
        assert pair.rejected[0]["content"].startswith("miss")


def test_shortcuts_false_turns_both_off(stuck, hook):
    found = stuck(task__repair=hook("repair"), task__reuse=hook("reuse"), sampling__shortcuts=False)
    assert found.solved == 0


@pytest.mark.from_base_model
def test_a_task_with_answers_has_its_responses_repaired_too(scripted_run, hook):
    policy = ScriptedPolicy(lambda request, rng: true_label(request.messages[-1]["content"])[::-1])
    (result,) = scripted_run(policy, task__repair=hook("backwards"), rounds=1).rounds
    assert result.pairs["mend"] == result.problems and result.solved_on_retry == 0


@pytest.mark.parametrize(("name", "said"), [("raises", "no such rung"), ("counts", "[7]")])
def test_a_call_that_fails_is_reported_once_and_costs_only_itself(stuck, hook, capsys, name, said):
    assert stuck(task__repair=hook(name)).solved == 0
    assert capsys.readouterr().err.count(said) == 1


@pytest.mark.parametrize(
    ("name", "said"), [("peeks", r"must take \(question, response\)"), ("repar", "nearest is repair")]
)
def test_a_function_that_cannot_be_used_is_refused_at_once(stuck, hook, tmp_path, name, said):
    with pytest.raises(InputError, match=rf"task\.repair=.*{said}"):
        stuck(task__repair=hook(name))
    assert not RunFolder(tmp_path / "run").has_begun()
