"""What a diagnosis takes from a run, and from the data."""

import json
import shutil
from dataclasses import replace

import pytest

from rft.core.errors import InputError
from rft.core.identity import unit_hash
from rft.diagnosis.api import resume_diagnosis, run_diagnosis
from rft.diagnosis.inputs import load_inputs, with_run_settings
from rft.runs.config.checks import to_config
from rft.runs.config.compose import load_config
from rft.runs.diagnoses.folder import DiagnosisFolder
from rft.runs.store.folder import RunFolder
from tests.diagnosis.known import write_jsonl
from tests.scripted import ScriptedPolicy, topic_rows, write_rows

QUICK = {"rounds": 1, "method": "plain_dpo"}


def settings(run, *overrides):
    return with_run_settings(load_config([f"diagnose.run={run}", *overrides]))


def test_a_runs_settings_give_way_to_another_task_and_to_any_value_given(scripted_run, tmp_path):
    own = tmp_path / "own"
    own.mkdir()
    (own / "say.txt").write_text("Name the topic.")
    (own / "diagnose_detect.jinja").write_text("Sure?")
    policy = ScriptedPolicy(lambda request, rng: "card")
    sampling = {"temperature": 0.3, "max_tokens": 5}
    run = scripted_run(
        policy, task__instruction_file=own / "say.txt", prompts=own, sampling=sampling, **QUICK
    ).run_dir
    shutil.rmtree(own)

    same, other = settings(run, "task=labels"), settings(run, "task=exact", "sampling.temperature=0.8")
    assert (same.task.instruction, same.sampling.max_tokens, same.sampling.temperature) == (
        "Name the topic.",
        5,
        0.3,
    )
    assert (other.task.instruction, other.sampling.max_tokens, other.sampling.temperature) == (
        None,
        None,
        0.8,
    )

    keys = ["backend=transformers", "sampling.temperature=0.8", f"run_dir={tmp_path / 'of'}"]
    policy.requests.clear()
    run_diagnosis(load_config([f"diagnose.run={run}", "diagnose.conditions=[detect,resample]", *keys]))
    assert {one.temperature for one in policy.requests} == {0, 0.8}
    assert "Sure?" in [one.messages[-1]["content"] for one in policy.requests]
    resume_diagnosis(tmp_path / "of", {})


def test_other_data_leaves_out_the_rows_and_groups_that_the_run_trained_on(scripted_run, tmp_path):
    rows, header = [(*row, f"user{i}") for i, row in enumerate(topic_rows(30))], ("body", "answer", "user")
    train = write_rows(tmp_path / "old.csv", rows, header)
    run = RunFolder(
        scripted_run(data__train=train, data__question_key="body", data__group_key="user", **QUICK).run_dir
    )
    trained = list(run.split("train"))
    everything = write_rows(tmp_path / "all.csv", [*rows, ("Me again", "pin", trained[0].group)], header)
    inputs = load_inputs(settings(run.path, f"data.eval={everything}"))
    assert {one.id for one in inputs.splits.eval} == {
        one.id for name in ("validation", "eval") for one in run.split(name)
    }
    assert inputs.notes[0].startswith(f"{len(trained) + 1} of the 31 rows are left out")

    other = write_rows(tmp_path / "other.csv", [("Nothing", "{}")])
    assert load_inputs(settings(run.path, "task=json", f"data.eval={other}")).splits.train == []
    with pytest.raises(InputError, match="no such column"):
        load_inputs(settings(run.path, f"data.eval={other}", "data.question_key=typo"))


def test_a_run_keeps_its_earlier_labels_and_a_warm_up_leaves_the_judge_its_tokenizer(
    scripted_run, tiny_model, tmp_path, monkeypatch
):
    old = [*topic_rows(30), *((f"stolen {i}", "fraud") for i in range(12))]
    first = RunFolder(scripted_run(rows=old, **QUICK).run_dir)
    for name in ("validation", "eval"):
        rows = list(first.split(name))
        first.split(name).write(replace(one, answer="card") if one.answer == "fraud" else one for one in rows)
    warm_up = write_rows(tmp_path / "own.csv", [("How?", "Slowly.")], ("instruction", "response"))
    second = scripted_run(from_run=first.path, run_dir=tmp_path / "second", warmup__file=warm_up, rounds=1)

    policy, contexts = ScriptedPolicy(lambda request, rng: "card"), []
    monkeypatch.setattr(
        "rft.models.generation.backends.make_policy",
        lambda _, __, chat, *a, **k: contexts.append(chat.context_length) or policy,
    )
    judge = {"kind": "model", "name": tiny_model(max_position_embeddings=400)}
    values = {"diagnose.run": second.run_dir, "diagnose.conditions": "detect", "backend.name": "transformers"}
    run_diagnosis(to_config(values, {"reflector": judge, "run_dir": str(tmp_path / "of")}))
    assert (
        policy.requests[0].messages[0]["content"] == RunFolder(second.run_dir).manifest.read()["instruction"]
    )
    assert "fraud" in policy.requests[0].messages[0]["content"]
    assert contexts == [4096, 400] and DiagnosisFolder(tmp_path / "of").result.exists()


@pytest.mark.parametrize(
    ("task", "steps"),
    [({"name": "json"}, 0), ({"name": "json", "reasoning": True}, 3), ({"name": "math"}, 3)],
)
def test_only_reasoning_is_split_into_steps(tmp_path, task, steps):
    rows = [{"question": "?", "answer": "1", "response": json.dumps({"a": 1}, indent=2)}]
    (answer,) = load_inputs(
        to_config({"task": task, "data.eval": write_jsonl(tmp_path / "a.jsonl", rows)})
    ).given
    assert len(answer.steps) == steps


def test_a_limit_draws_the_lowest_rows_and_keeps_the_files_order(traces):
    every, few = (
        load_inputs(to_config({"data.eval": traces, "data.eval_limit": n})).splits for n in (None, 5)
    )
    ranked = sorted(every.eval, key=lambda one: unit_hash("subset", 0, one.id))
    assert (few.eval, few.train) == ([one for one in every.eval if one in ranked[:5]], ranked[5:])
