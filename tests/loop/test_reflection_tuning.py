from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rft
from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.trace_format import Trace, parts_of
from rft.runs.results.evaluation import measure
from rft.runs.store.folder import RunFolder
from rft.tasks.build import build_task
from tests.loop.test_from_run import QUICK
from tests.scripted import MemorisingTrainer, ScriptedPolicy, topic_rows, write_rows, writes_true_lesson

SUMS = [(f"What is {100 + i} plus {7 * i}?", str(100 + 8 * i)) for i in range(40)]
TRUTH = dict(SUMS)


def half_right(request, rng):
    answer = int(next(answer for question, answer in SUMS if question in request.messages[-1]["content"]))
    return f"So \\boxed{{{answer if answer % 24 == 4 or rng.random() < 0.5 else answer + 1}}}"


def test_traces_are_verified_balanced_and_do_not_betray_the_answer(scripted_run, tmp_path):
    def betrays_every_other(request, rng):
        answer = next(answer for question, answer in SUMS if question in request.messages[-1]["content"])
        return writes_true_lesson(request, rng) + f" Then you get {answer}." * (int(answer) % 16 == 4)

    policy, trainer = ScriptedPolicy(half_right, betrays_every_other), MemorisingTrainer()
    policy.use = lambda checkpoint: None
    summary = scripted_run(
        policy, trainer, SUMS, task="math", warmup__traces=True, **QUICK | {"rounds": 2, "sampling__n": 3}
    )

    _, shown, *later = trainer.jobs
    kinds = Counter(one.kind for one in shown)
    assert kinds["kept"] == kinds["corrected"] == summary.rounds[0].traces["kept"] > 5
    assert summary.rounds[0].dropped["unbalanced"] > 0
    advised = []
    for one in shown:
        trace, answer = parts_of(one.completion[0]["content"]), TRUTH[one.prompt[-1]["content"]]
        assert f"{{{answer}}}" in trace.output
        assert (f"{{{answer}}}" in trace.thinking) == (one.kind == "kept")
        assert answer not in trace.reflection
        advised.append("Weigh every word" in trace.reflection)
    assert 0 < sum(advised) < kinds["corrected"]
    assert all(parts_of(pair.chosen[0]["content"]) for pair in later[0])


def test_first_and_final_answers_are_counted_apart():
    examples = [rft.Example(id=str(index), question="?", answer="1") for index in range(6)]
    task = build_task(TaskSettings(name="math"), examples, Prompts())
    responses = [str(Trace(first, "check", final)) for first, final in ["11", "21", "21", "12", "22"]] + ["1"]
    answers = [
        rft.Attempt(example_id=one.id, response=text, grade=task.grade(one, text))
        for one, text in zip(examples, responses, strict=True)
    ]
    score = measure(examples, answers, task)
    assert (score.correct, vars(score.revision)) == (
        4,
        {"in_format": 5, "first_correct": 2, "fixed": 2, "broken": 1},
    )


@given(st.lists(st.text("ab <>/\n", min_size=1).map(str.strip).filter(bool), min_size=3, max_size=3))
def test_only_a_whole_trace_is_in_format(parts):
    text = str(Trace(*parts))
    assert parts_of(text) == Trace(*parts)
    assert [parts_of(broken) for broken in (text[:-1], f"x{text}", f"{text}x", text * 2)] == [None] * 4


def test_a_users_file_warms_up_before_dpo(scripted_run, tmp_path):
    rows = [
        ("How do I check?", "Slowly."),
        ("No response", ""),
        *((text, "leak") for text, _ in topic_rows(45)),
    ]
    file, trainer = write_rows(tmp_path / "own.csv", rows, ("Instruction", "Response")), MemorisingTrainer()
    summary = scripted_run(trainer=trainer, warmup__file=file, **QUICK | {"rounds": 2})

    run = RunFolder(tmp_path / "run")
    warmed = {one.prompt[0]["content"] for one in trainer.jobs[1]}
    assert warmed == {"How do I check?", *(one.question for one in run.split("train"))}
    assert "own.csv:3 is left out: it has no Response" in run.data_notes.read_text()
    assert [result.samples > 0 for result in summary.rounds] == [False, True]
    assert isinstance(trainer.jobs[2][0], rft.PreferencePair)
    assert list(summary.validation) == list(summary.eval) == ["base", "memory", "dpo", "dpo+memory"]


def test_a_warm_up_file_with_other_columns_is_refused(scripted_run, tmp_path):
    with pytest.raises(
        rft.InputError, match=r"needs the columns instruction and response\. It has question, answer"
    ):
        scripted_run(warmup__file=write_rows(tmp_path / "own.csv", [("a", "b")]))
