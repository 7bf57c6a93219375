import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rft
from rft.cli import main
from rft.core.config.task import TaskSettings
from rft.core.prompts import Prompts
from rft.core.trace_format import Trace, parts_of
from rft.loop.inheritance import with_inherited_settings
from rft.runs.config.compose import load_config
from rft.runs.diagnoses.folder import DiagnosisFolder
from rft.runs.results.evaluation import measure
from rft.runs.store.folder import RunFolder
from rft.tasks.build import build_task
from tests.loop import test_practice as library
from tests.loop.test_from_run import QUICK
from tests.method.practice.library import write_database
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
    following = load_config([f"from_run={summary.run_dir}", "warmup.traces=true"])
    assert with_inherited_settings(following).warmup.traces == "tags"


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


def forgets_until_told(request, rng):
    """Knows none of the library's words, but adds the conditions that feedback names."""
    asked = [turn["content"] for turn in request.messages if turn["role"] == "user"]
    if not asked[-1].endswith("Answer again."):
        return library.guess(asked[-1], False, rng)
    named = dict(re.findall(r'"(\w+)" means (.+?), which is missing', asked[-1]))
    return library.query(asked[-2], named)


def test_with_a_check_the_model_is_taught_and_asked_to_act_on_its_feedback(scripted_run, tmp_path):
    policy, trainer = ScriptedPolicy(forgets_until_told), MemorisingTrainer()
    policy.use = lambda checkpoint: None
    splits = {"train": library.TRAIN, "validation": library.VALIDATION, "eval": library.HELD_OUT}
    data = {
        f"data.{name}": write_rows(tmp_path / f"{name}.csv", [(one, library.query(one)) for one in asked])
        for name, asked in splits.items()
    }
    data |= {"task": "sql", "task.database": write_database(tmp_path / "library.sqlite"), "rounds": 2}
    data |= {"practice.count": 8, "sampling.n": 1, "evaluation.with_memory": False, "warmup.traces": True}
    summary = scripted_run(policy, trainer, **data)

    _, start, tuning, later = trainer.jobs
    assert {one.kind for one in start}.isdisjoint({"corrected", "kept"})
    corrected = [one for one in tuning if one.kind == "corrected"]
    made_up = {one.id for one in RunFolder(tmp_path / "run").round(1).practice}
    assert made_up & {one.example_id for one in corrected}
    for one in corrected:
        _, asked, wrong, feedback = (turn["content"] for turn in one.prompt)
        assert wrong == library.guess(asked, False, None) != one.completion[0]["content"]
        assert all(test in feedback for word, test in library.WORDS.items() if word in asked)
        assert "SELECT" not in feedback
    assert any(pair.prompt[-1]["content"].endswith("Answer again.") for pair in later)
    assert vars(summary.eval["dpo"].revision) == {"in_format": 6, "first_correct": 3, "fixed": 3, "broken": 0}

    question = library.HELD_OUT[0]
    with rft.load(tmp_path / "run", arm="dpo") as model:
        answer = model.answer(question)
        assert (answer.text, answer.thinking) == (library.query(question), library.query(question, {}))
        assert answer.reflection == '"overdue" means days > 21, which is missing.'
        assert model.answer("How many loans that are not overdue are there?").reflection == ""
        policy.script, script = (lambda *_: "SELECT COUNT(*) FROM loans WHERE state = 3"), policy.script
        stubborn = model.answer("How many loans are there?")
        assert (stubborn.check, stubborn.feedback) == ("doubtful", "Nothing asks for state = 3.")

    policy.script, keys = script, ["diagnose.conditions=feedback", "diagnose.judge=false"]
    assert main(["diagnose", f"diagnose.run={tmp_path / 'run'}", f"run_dir={tmp_path / 'd'}", *keys]) == 0
    found = DiagnosisFolder(tmp_path / "d").result.read().overall.correction
    counts = {name: (one.wrong.changed.count, one.right.changed.count) for name, one in found.items()}
    assert counts == {"feedback": (3, 0), "filtered": (0, 0)}
    assert found["feedback"].wrong.against_control.fixed == 3
