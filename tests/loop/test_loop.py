"""The loop's logic, with scripted models and the real config, data, graders, memory and run folder."""

import json
import random
import re
from collections import Counter

import pytest

from rft import InputError, Lesson, Memory
from rft.core.generation import Completion
from rft.runs.store.folder import RunFolder
from tests.memory.embedders import WordEmbedder
from tests.scripted import (
    TOPICS,
    MemorisingTrainer,
    ScriptedPolicy,
    copies_nearest_case,
    is_reflection,
    topic_rows,
    true_label,
    write_rows,
)
from tests.tiny import THINKING


def lessons_of(path):
    return Memory.open(path, embedder=WordEmbedder()).lessons()


@pytest.mark.from_base_model
def test_lessons_turn_unsolved_problems_into_pairs(scripted_run, tmp_path, capsys):
    summary = scripted_run(rounds=1, pairs__gold=False)
    (first,) = summary.rounds
    assert first.unsolved == first.problems == first.solved_on_retry == first.pairs["lesson"]
    assert first.solved_on_resampling == 0
    assert (summary.eval["base"].accuracy, summary.eval["memory"].accuracy) == (0, 1)
    assert summary.eval["base"].unreadable == 1
    assert summary.against_base["memory"].fixed == summary.eval["memory"].total
    assert summary.recommended == "dpo+memory"

    stored = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert stored["format"] == 2
    assert list(stored["eval"]) == ["base", "memory", "dpo", "dpo+memory"]
    assert {"sample", "reflect", "retry", "train", "evaluate"} <= stored["seconds"].keys()
    for pair in RunFolder(tmp_path / "run").round(1).pairs:
        assert [turn["role"] for turn in pair.prompt] == ["system", "user"]
        assert pair.chosen[0]["content"] == true_label(pair.prompt[-1]["content"])
    shown = capsys.readouterr().out
    assert "  problem  " in shown
    assert "rft memory list" in shown


def test_plain_dpo_has_the_same_budget_and_no_memory(scripted_run, tmp_path):
    policy = ScriptedPolicy(copies_nearest_case)
    summary = scripted_run(policy, method="plain_dpo", rounds=1, pairs__gold=False, sampling__n=3)
    assert list(summary.eval) == ["base", "dpo"]
    assert summary.lessons == summary.rounds[0].solved_on_retry == 0
    retries = Counter(one.example_id for one in RunFolder(tmp_path / "run").round(1).retries)
    assert set(retries.values()) == {3}
    assert all(len(request.messages) == 2 for request in policy.requests)


def test_memory_only_never_trains_and_cases_only_never_reflects(scripted_run, tmp_path):
    trainer, policy = MemorisingTrainer(), ScriptedPolicy(copies_nearest_case)
    assert list(scripted_run(trainer=trainer, method="memory_only").eval) == ["base", "memory"]
    assert trainer.jobs == []
    summary = scripted_run(policy, method="cases_only", run_dir=tmp_path / "cases")
    assert summary.eval["memory"].accuracy == 1
    assert not any(map(is_reflection, policy.requests))


def six_digit_rows():
    rng = random.Random(0)
    return [
        (f"What is the code of locker {chr(97 + i % 26) * (1 + i // 26)}?", rng.randrange(100_000, 10**6))
        for i in range(40)
    ]


def copies_any_number(request, rng):
    numbers = re.findall(r"\d[\d, ]{4,}\d", " ".join(turn["content"] for turn in request.messages))
    return f"The answer is {re.sub('[, ]', '', rng.choice(numbers)) if numbers else 0}."


def blurts_the_answer(request, rng):
    answer = int(re.search(r"Right: (\d+)", request.messages[-1]["content"])[1])
    spelling = rng.choice([f"{answer}", f"{answer:,}", f"{answer:_}".replace("_", " ")])
    # Without the plain number, verifying would drop the other spellings as general advice.
    lesson = f"Always say {spelling} when asked, or {answer}."
    return f"Reflection: It should have said {spelling} right away.\nLesson: {lesson}"


def leak_test(scripted_run, **settings):
    policy = ScriptedPolicy(copies_any_number, blurts_the_answer)
    summary = scripted_run(policy, rows=six_digit_rows(), task="math", memory__written=True, **settings)
    assert any("Always say" in request.messages[-1]["content"] for request in policy.requests)
    assert any("earlier try" in request.messages[-1]["content"] for request in policy.requests)
    assert [(one.pairs["lesson"], one.pairs["reflection"]) for one in summary.rounds] == [(0, 0)] * 2, "leak"
    assert [arm.correct for arm in summary.eval.values()] == [0] * 4, "leak"


@pytest.mark.parametrize("background", [0, 12])
def test_no_answer_reaches_its_own_problem(scripted_run, background):
    leak_test(scripted_run, memory__background=background)


def test_the_leak_test_fails_without_the_backgrounds_guard(scripted_run, monkeypatch):
    monkeypatch.setattr("rft.method.retrieval.is_own", lambda lesson, query: False)
    with pytest.raises(AssertionError, match="leak"):
        leak_test(scripted_run, memory__background=8, sampling__retries=16)


def test_the_leak_test_fails_without_the_memorys_guard(scripted_run, monkeypatch):
    monkeypatch.setattr("rft.memory.index.withheld", lambda index, keys: [])
    with pytest.raises(AssertionError, match="leak"):
        leak_test(scripted_run)


def test_the_leak_test_fails_without_the_mask(scripted_run, monkeypatch):
    monkeypatch.setattr("rft.method.retry.mask_answer", lambda text, example: text)
    monkeypatch.setattr("rft.method.retry._hides_answer", lambda *args: True)
    with pytest.raises(AssertionError, match="leak"):
        leak_test(scripted_run)


def test_rows_of_one_group_do_not_teach_each_other(scripted_run, tmp_path):
    rows = [
        (f"Story {'ab' * i} {'cd' * i} part {part}", code, code)
        for i, (_, code) in enumerate(six_digit_rows(), 1)
        for part in "xy"
    ]
    data = {
        "data__train": write_rows(tmp_path / "groups.csv", rows, ("question", "answer", "family")),
        "task": "math",
    }
    for group_key, leaks in (("family", False), (None, True)):
        policy = ScriptedPolicy(copies_any_number)
        summary = scripted_run(
            policy, **data, data__group_key=group_key, rounds=1, run_dir=tmp_path / str(leaks)
        )
        assert (summary.rounds[0].pairs["lesson"] > 0) == leaks


def test_all_four_sources_give_pairs(scripted_run, tmp_path):
    kinds = ("easy", "cases", "rethink", "hard")
    rows = [(f"{kind} sum number {i}", f"Add them up.\n#### {1000 + i}") for i, kind in enumerate(kinds * 10)]

    def script(request, rng):
        last = request.messages[-1]["content"]
        kind, number = re.findall(r"(\w+) sum number (\d+)", last)[-1]
        able = {
            "easy": rng.random() < 0.5,
            "cases": len(request.messages) > 2,
            "rethink": "earlier try" in last,
        }
        return f"The answer is {1000 + int(number) if able.get(kind) else 7}."

    scripted_run(ScriptedPolicy(script), rows=rows, task="math", rounds=1, sampling__n=12)
    pairs = RunFolder(tmp_path / "run").round(1).pairs
    found = {(pair.prompt[-1]["content"].split()[0], pair.source) for pair in pairs}
    assert found == set(zip(kinds, ("own", "lesson", "reflection", "gold"), strict=True))


@pytest.mark.parametrize(("replay", "kept"), [(1.0, True), (0.0, False)])
@pytest.mark.from_base_model
def test_later_rounds_replay_what_earlier_ones_won(scripted_run, replay, kept):
    trainer = MemorisingTrainer()
    scripted_run(trainer=trainer, sampling__max_problems=12, pairs__replay=replay)
    trial, first, second = trainer.jobs
    first_ids, second_ids = ({pair.example_id for pair in pairs} for pairs in (first, second))
    assert trial == "trial"
    assert second_ids - first_ids
    assert (first_ids <= second_ids) == kept
    assert len(second) == len(second_ids)


@pytest.mark.from_base_model
def test_the_best_round_on_validation_data_is_delivered(scripted_run, tmp_path):
    class PeaksEarly(ScriptedPolicy):
        def use(self, checkpoint):
            self.round = checkpoint and checkpoint.parent.name

    def script(request, rng):
        good = policy.round == "001" and request.temperature == 0
        return true_label(request.messages[-1]["content"]) if good else "No idea."

    policy = PeaksEarly(script)
    summary = scripted_run(policy)
    assert [one.validation["dpo"].accuracy for one in summary.rounds] == [1, 0]
    assert (summary.best_round, summary.eval["dpo"].accuracy, summary.recommended) == (1, 1, "dpo+memory")
    run = RunFolder(tmp_path / "run")
    assert (run.adapter / "learned.json").read_text() == (
        run.round(1).checkpoint / "learned.json"
    ).read_text()


@pytest.mark.parametrize(
    ("script", "settings", "reason"),
    [
        (
            lambda request, rng: true_label(request.messages[-1]["content"]),
            {},
            "Every graded sample was correct",
        ),
        (lambda request, rng: "Hm.", {"pairs__gold": False}, "no response was correct"),
        (
            lambda request, rng: Completion("and so", "length"),
            {"sampling__max_tokens": 9, "pairs__truncated": False},
            "pairs.truncated=true",
        ),
        (lambda request, rng: "Hm.", {"dpo__max_length": 5}, "dpo.max_length"),
    ],
)
@pytest.mark.from_base_model
def test_a_round_without_pairs_says_why_and_goes_on(scripted_run, capsys, script, settings, reason):
    summary = scripted_run(ScriptedPolicy(script), **settings)
    assert len(summary.rounds) == 2
    assert summary.best_round is None
    assert summary.eval["dpo"] == summary.eval["base"]
    assert reason in capsys.readouterr().err


def test_a_model_that_ignores_lessons_gives_them_no_net_credit(scripted_run, tmp_path):
    policy = ScriptedPolicy(lambda request, rng: rng.choice(list(TOPICS)))
    scripted_run(policy, rows=topic_rows(600), method="memory_only", rounds=1, memory__solved_share=1)
    lessons = lessons_of(tmp_path / "run")
    uses, helpful, harmful = (
        sum(getattr(one, name) for one in lessons) for name in ("uses", "helpful", "harmful")
    )
    assert min(helpful, harmful) > 200
    assert abs(helpful - harmful) < 0.1 * uses


@pytest.mark.parametrize("outvoted", [True, False])
def test_a_banks_wrong_lessons_lose_credit_and_held_out_ones_stay_out(scripted_run, tmp_path, outvoted):
    rows = topic_rows(90)
    bank = Memory.open(tmp_path / "bank", create=True, embedder=WordEmbedder())
    wrong = [
        Lesson(lesson="", question=f"{words} {label}", answer="card" if label != "card" else "pin")
        for label, words in TOPICS.items()
    ]
    bank.add([*wrong, *(Lesson(lesson="", question=question, answer=answer) for question, answer in rows)])
    ranking = {} if outvoted else {"task": "exact"}
    scripted_run(rows=rows, method="memory_only", rounds=1, memory__bank=str(tmp_path / "bank"), **ranking)

    run, lessons = RunFolder(tmp_path / "run"), lessons_of(tmp_path / "run")
    bad = {one.question for one in wrong}
    shown_again = {one.question for one in lessons if one.question in bad and one.uses > 1}
    assert shown_again == (set() if outvoted else bad)
    assert {one.question for one in lessons if one.status == "retired"} == (set() if outvoted else bad)
    held_out = {one.question for name in ("validation", "eval") for one in run.split(name)}
    assert held_out.isdisjoint(one.question for one in lessons)
    assert run.bank.read()["left_out"] == len(held_out)
    assert all(one.uses == 0 for one in bank.lessons())


@pytest.mark.from_base_model
def test_pairs_can_keep_their_lessons_in_the_prompt(scripted_run, tmp_path):
    scripted_run(rounds=1, pairs__prompt="with_lessons", memory__k=2)
    pairs = list(RunFolder(tmp_path / "run").round(1).pairs)
    assert {len(pair.prompt) for pair in pairs} == {6}


def test_the_reflector_is_capped_and_not_asked_twice_about_one_mistake(scripted_run):
    policy = ScriptedPolicy(copies_nearest_case)
    summary = scripted_run(policy, task="exact", method="memory_only", rounds=3, reflector__max_calls=20)
    asked = [request.messages[-1]["content"] for request in policy.requests if is_reflection(request)]
    problems = summary.rounds[0].problems
    assert summary.rounds[0].screened == {"not_asked": problems - 20}
    assert len(asked) == len(set(asked)) == problems


def test_logged_outputs_give_lessons_and_pairs_without_a_policy(scripted_run, tmp_path, tiny_model):
    rows = [(question, answer, "loan") for question, answer in topic_rows(30)]
    reflector = ScriptedPolicy(script=None)
    summary = scripted_run(
        reflector,
        data__train=write_rows(tmp_path / "log.csv", rows, ("question", "answer", "response")),
        data__attempts_key="response",
        model__name=None,
        reflector="model",
        reflector__name=tiny_model(),
    )
    failed = sum(one.answer != "loan" for one in RunFolder(tmp_path / "run").split("train"))
    (result,) = summary.rounds
    assert summary.lessons - result.written == result.pairs["gold"] == failed > 4
    # Two labels were missed, and the reflector is asked twice about each.
    assert (result.written, len(reflector.requests)) == (2, 4)
    assert summary.eval == {}


@pytest.mark.from_base_model
def test_logged_outputs_stand_in_for_the_first_rounds_samples(scripted_run, tmp_path):
    rows = [
        (question, answer, "loan" if index % 2 else "")
        for index, (question, answer) in enumerate(topic_rows(30))
    ]
    data = write_rows(tmp_path / "log.csv", rows, ("question", "answer", "response"))
    scripted_run(data__train=data, data__attempts_key="response", sampling__n=2)
    run = RunFolder(tmp_path / "run")
    expected = [text for one in run.split("train") for text in one.attempts or ["I cannot tell."] * 2]
    assert [one.response for one in run.round(1).attempts] == expected
    assert set(expected) == {"loan", "I cannot tell."}


@pytest.mark.from_base_model
def test_rows_that_the_model_keeps_contradicting_are_listed(scripted_run, tmp_path):
    rows = topic_rows(45)
    rows += [(f"plastic chip visa odd{i}", "pin") for i in range(4)]
    policy = ScriptedPolicy(lambda request, rng: true_label(request.messages[-1]["content"]))
    scripted_run(policy, rows=rows, rounds=1)
    run = RunFolder(tmp_path / "run")
    listed = {(row["question"], row["model_answer"]) for row in run.mislabelled}
    assert listed == {(one.question, "card") for one in run.split("train") if "odd" in one.question} != set()


def test_a_grader_that_mostly_fails_stops_the_run_with_its_error(scripted_run, tmp_path):
    (tmp_path / "grader.py").write_text("def grade(response, answer):\n    raise KeyError('no such unit')\n")
    with pytest.raises(InputError, match="no such unit"):
        scripted_run(task="custom", task__function=f"{tmp_path / 'grader.py'}:grade")


def test_a_label_is_never_retried_with_its_own_reflection(scripted_run):
    policy = ScriptedPolicy(lambda request, rng: "<answer>none</answer>")
    scripted_run(policy, task__reasoning=True, rounds=1)
    assert any(map(is_reflection, policy.requests))
    assert not any("earlier try" in request.messages[-1]["content"] for request in policy.requests)


def test_gold_answers_do_not_teach_a_thinking_model_to_skip_its_thinking(scripted_run, tiny_model):
    policy = ScriptedPolicy(lambda request, rng: "<think>Hm.</think>No idea.")
    (result,) = scripted_run(policy, model__name=tiny_model(template=THINKING), rounds=1).rounds
    assert result.dropped == {"no_correct_answer": result.problems}


@pytest.mark.from_base_model
def test_a_short_answer_that_runs_on_is_rejected(scripted_run):
    (result,) = scripted_run(
        ScriptedPolicy(lambda request, rng: Completion("and so", "length")), rounds=1
    ).rounds
    assert result.pairs["gold"] == result.problems


def test_the_control_gets_as_many_samples_as_all_the_help_together(scripted_run, tmp_path):
    policy = ScriptedPolicy(copies_any_number, blurts_the_answer)
    scripted_run(policy, rows=six_digit_rows(), task="math", rounds=1, sampling__retries=5)
    retries = list(RunFolder(tmp_path / "run").round(1).retries)
    assert {one.aid for one in retries} == {"none", "lesson", "reflection"}
    aided = Counter(one.example_id for one in retries if one.aid != "none")
    unaided = Counter(one.example_id for one in retries if one.aid == "none")
    assert {(count, unaided[problem]) for problem, count in aided.items()} == {(5, 5)}


@pytest.mark.from_base_model
def test_the_lengths_of_chosen_and_rejected_answers_are_reported(scripted_run, tmp_path):
    (result,) = scripted_run(ScriptedPolicy(lambda request, rng: "~" * 40), rounds=1).rounds
    assert 0 < result.chosen_tokens < 10
    assert result.rejected_tokens == 41
    assert f">{result.rejected_tokens}</td>" in (tmp_path / "run" / "report.html").read_text()


def test_no_two_samples_share_a_seed_though_vllm_counts_on_from_it(scripted_run, tmp_path):
    policy = ScriptedPolicy(lambda request, rng: "Hm.")
    for seed in (0, 1):
        scripted_run(policy, method="memory_only", seed=seed, run_dir=tmp_path / str(seed))
    seeds = [one.seed + i for one in policy.requests if one.temperature for i in range(one.n)]
    assert len(set(seeds)) == len(seeds) > 500


def test_a_disk_that_takes_no_commit_is_found_out_before_any_model_works(scripted_run, monkeypatch):
    def refuses(*args, **kwargs):
        raise RuntimeError("lance error: Operation not supported (os error 95)")

    monkeypatch.setattr("lancedb.db.LanceDBConnection.create_table", refuses)
    policy, trainer = ScriptedPolicy(copies_nearest_case), MemorisingTrainer()
    with pytest.raises(InputError, match="bucket mounts"):
        scripted_run(policy, trainer)
    assert policy.requests == trainer.jobs == []


def test_a_run_and_its_grader_never_fork(scripted_run, monkeypatch):
    monkeypatch.setattr("os.fork", lambda: pytest.fail("forked a process that may hold a store"))
    # A root has to go to the grader's worker.
    policy = ScriptedPolicy(lambda request, rng: "\\boxed{\\sqrt{2}}")
    (result,) = scripted_run(policy, rows=six_digit_rows(), task="math", rounds=1).rounds
    assert set(result.verdicts) == {"wrong"}


@pytest.mark.from_base_model
def test_copying_a_neighbours_answer_marks_no_row_as_mislabelled(scripted_run):
    rows = [*topic_rows(45), *((f"plastic chip visa odd{i}", "pin") for i in range(2))]
    summary = scripted_run(rows=rows, rounds=1, memory__k=1)
    assert summary.rounds[0].solved_on_retry < summary.rounds[0].unsolved
    assert summary.possibly_mislabelled == 0


@pytest.mark.from_base_model
def test_a_round_without_pairs_loads_as_no_data(scripted_run, tmp_path):
    from datasets import load_dataset

    scripted_run(ScriptedPolicy(lambda *_: "Hm."), rounds=1, method="plain_dpo", pairs__gold=False)
    pairs = RunFolder(tmp_path / "run").round(1).pairs
    assert list(pairs) == []
    with pytest.raises(ValueError, match="no data"):
        load_dataset("json", data_files=str(pairs.path), cache_dir=tmp_path / "cache")
