"""`evaluation.sets`, which a run measures as `rft eval` would."""

import shutil

import pytest

import rft
from rft.cli import main
from tests.scripted import topic_rows, true_label, write_rows


def test_a_set_may_name_the_right_option_in_its_own_way(finished, policy, tmp_path):
    header, options = ("question", "answer", "A", "B", "C"), ("card", "loan", "pin")
    rows = [(*row, *options) for row in topic_rows(36)]
    numbered = [(question, options.index(label), *options) for question, label in topic_rows(36)[30:]]
    policy.script = lambda request, rng: true_label(request.messages[-1]["content"])
    run = finished(
        task="choice",
        method="plain_dpo",
        data__train=write_rows(tmp_path / "choices.csv", rows[:30], header),
        evaluation__sets__later=write_rows(tmp_path / "later.csv", numbered, header),
    )
    assert run.summary.read().other_sets["later"]["base"].correct == 6


def test_a_sets_new_label_and_long_prompt_change_nothing_for_the_run(
    finished, policy, policies, tmp_path, monkeypatch
):
    later = write_rows(tmp_path / "later.csv", [("Hello", "pin"), ("long " * 300, "fraud")])
    policy.script = lambda request, rng: "fraud" if "fraud" in request.messages[0]["content"] else "pin"
    run = finished(method="plain_dpo", evaluation__sets__later=later)
    summary = run.summary.read()
    assert "fraud" not in run.manifest.read()["instruction"]
    assert {one.response for one in run.arm("base")} == {"pin"}
    assert [one.grade.verdict for one in run.other_eval("later").arm("base")] == ["wrong", "correct"]

    run.set_summary_aside()
    shutil.rmtree(run.other_eval("later").path)
    made = policies()
    monkeypatch.setattr("rft.models.generation.backends.pick_backend", lambda config: "vllm")
    assert main(["resume", str(run.path)]) == 0
    longest = max(len(one.messages[-1]["content"]) for one in policy.requests)
    assert made[0]["context_length"] < 300 < made[1]["context_length"] and longest > 1000
    assert (made[1]["backend"], made[1]["lora_rank"]) == ("vllm", 16)
    assert run.summary.read().other_sets == summary.other_sets


@pytest.mark.parametrize(
    ("row", "message"), [(("Hello", "{"), "is not JSON"), (("y" * 5000, "{}"), "No prompt fits")]
)
def test_a_set_that_cannot_be_measured_is_refused_before_the_run_begins(finished, tmp_path, row, message):
    rows = [(question, f'{{"topic": "{label}"}}') for question, label in topic_rows(20)]
    with pytest.raises(rft.InputError, match=rf"evaluation\.sets\.later: .*{message}"):
        finished(task="json", rows=rows, evaluation__sets__later=write_rows(tmp_path / "later.csv", [row]))
    assert not (tmp_path / "run").exists()
