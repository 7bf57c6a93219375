import pytest

import rft
from rft.core.types import EVERY_PROBLEM
from tests.loop import ladder
from tests.memory.embedders import WordEmbedder
from tests.scripted import ScriptedPolicy

USEFUL, USELESS = "Always begin with the word step.", "Never hurry over any question."


@pytest.mark.parametrize("rule", [USEFUL, USELESS])
def test_a_rule_goes_into_the_prompt_only_if_it_wins_its_trial(scripted_run, tmp_path, rule):
    def script(request, rng):
        asked = request.messages[-1]["content"]
        if "Right response:" in asked:
            return f"{rule} That is all."
        is_right = USEFUL in asked or (request.temperature and rng.random() < 0.5)
        return ladder.response(asked) if is_right else f"miss {asked.split()[-1]}"

    policy = ScriptedPolicy(script)
    summary = scripted_run(policy, **ladder.settings(tmp_path, 50, 2))
    (tried,) = summary.rounds[0].rules
    assert (tried.text, tried.tried, tried.kept) == (rule, 12, rule == USEFUL)
    assert summary.eval["memory"].accuracy == (rule == USEFUL)
    rules = [
        one
        for one in rft.Memory.open(summary.run_dir, embedder=WordEmbedder()).lessons()
        if one.question == EVERY_PROBLEM
    ]
    assert [one.lesson for one in rules] == [rule] * tried.kept
    assert rule in (tmp_path / "run" / "report.html").read_text()
    if tried.kept:
        with rft.load(summary.run_dir, arm="memory") as model:
            assert len(model.answer(ladder.question(0, 99)).lessons) == 1 + 3
