"""The controls, and what a summary reports beside the arms."""

import itertools
import math
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rft
from rft.runs.results.evaluation import pass_at
from rft.runs.store.folder import RunFolder
from rft.runs.store.model_manifest import ModelManifest
from tests.loop.test_from_run import QUICK
from tests.scripted import MemorisingTrainer, ScriptedPolicy, topic_rows, true_label, write_rows


def test_random_lessons_are_not_the_nearest_and_never_a_problems_own(scripted_run, tmp_path):
    summary = scripted_run(rows=topic_rows(90), method="random_lessons", **QUICK)
    run = RunFolder(tmp_path / "run")
    examples = {one.id: one for one in run.split("train")}
    shown = [(examples[one.example_id], case) for one in run.round(1).retrieved for case in one.cases]
    assert all(case.question != example.question for example, case in shown)
    assert 0.15 < fmean(case.answer == example.answer for example, case in shown) < 0.55
    assert summary.eval["memory"].accuracy < summary.nearest_copy.accuracy == 1


def test_sft_gold_trains_on_every_answer_and_samples_nothing(scripted_run, tmp_path):
    trainer = MemorisingTrainer()
    summary = scripted_run(trainer=trainer, method="sft_gold", rounds=1)
    taught = {one.prompt[-1]["content"]: one.completion[0]["content"] for one in trainer.jobs[-1]}
    assert taught == {one.question: one.answer for one in RunFolder(tmp_path / "run").split("train")}
    assert (list(summary.eval), summary.rounds[0].samples, summary.lessons) == (["base", "dpo"], 0, 0)


@pytest.mark.from_base_model
def test_a_summary_has_the_further_evidence(scripted_run, tmp_path, capsys):
    def knows_cards(request, rng):
        label = true_label(request.messages[-1]["content"])
        return label if label == "card" or (request.temperature and rng.random() < 0.5) else "card"

    rows = topic_rows(120)
    later = write_rows(tmp_path / "later.csv", [*topic_rows(126)[120:], *rows[:40]])
    summary = scripted_run(
        ScriptedPolicy(knows_cards),
        rows=rows,
        reflector__max_calls=100,
        evaluation__pass_at=3,
        evaluation__sets__later=later,
        **QUICK,
    )

    base = {label: (part.correct["base"], part.total) for label, part in summary.by_label.items()}
    assert base["card"][0] == base["card"][1] == summary.eval["base"].correct > base["loan"][0] == 0
    assert sum(total for _, total in base.values()) == summary.eval["base"].total
    assert list(summary.pass_at["base"]) == [1, 2, 3]
    assert summary.eval["base"].accuracy < summary.pass_at["base"][1] < summary.pass_at["base"][3]
    unseen = 6 + sum(one.question in dict(rows[:40]) for one in RunFolder(tmp_path / "run").split("eval"))
    assert summary.other_sets["later"]["dpo"].total == unseen
    (fixes,) = summary.rounds[0].by_error_type.items()
    assert (fixes[0], fixes[1].unsolved) == ("confused label", summary.rounds[0].unsolved)
    assert "nearest training row's answer gets 17/17" in (printed := capsys.readouterr().out)
    assert "nearest training row" in (tmp_path / "run" / "report.html").read_text()
    assert "base is worse (0 fixed" in printed


@given(st.lists(st.booleans(), min_size=1, max_size=7))
def test_pass_at_k_is_the_share_of_k_subsets_with_a_correct_sample(outcomes):
    grades = [rft.Grade("correct" if right else "wrong") for right in outcomes]
    samples = [rft.Attempt(example_id="a", response="", grade=grade) for grade in grades]
    for k, chance in pass_at(samples, len(outcomes)).items():
        passing = sum(map(any, itertools.combinations(outcomes, k)))
        assert chance == pytest.approx(passing / math.comb(len(outcomes), k), abs=1e-4)


def test_one_tracker_run_spans_rounds_and_resumes(scripted_run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for rounds in (1, 2):
        scripted_run(rows=topic_rows(20), tracker="tensorboard", method="sft_gold", rounds=rounds)
    events = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 2, 3, 4]
    assert [event.step for event in events.Scalars("validation/dpo")] == [1, 2]


@pytest.mark.from_base_model
def test_the_arms_with_the_memory_can_be_left_out(scripted_run, tmp_path):
    summary = scripted_run(evaluation__with_memory=False, **QUICK)
    assert list(summary.eval) == list(summary.validation) == ["base", "dpo"]
    assert summary.rounds[0].pairs["lesson"] > 0
    assert (tmp_path / "run" / "report.html").exists()
    # An export takes the memory along only where this is set.
    assert ModelManifest.of(RunFolder(tmp_path / "run")).recipe.presentation is None
