import contextlib
import dataclasses
import itertools
import json

import pytest

from rft import InputError, Memory
from rft.cli import main
from rft.core.disk import files
from rft.loop import build
from rft.loop.proposers.base import Proposer
from rft.loop.schedule import Waves
from rft.method.sampling import Draw
from rft.runs.store.folder import RunFolder
from tests.loop import ladder
from tests.loop.ladder import climber
from tests.memory.embedders import WordEmbedder
from tests.report.folders import Page
from tests.scripted import MemorisingTrainer, ScriptedPolicy, is_reflection

# Every case is near enough to be shown, so that only the order of the waves decides.
WIDE = {"memory__k": 8, "memory__min_similarity": -1}


@pytest.fixture
def climb(scripted_run, tmp_path):
    def run(policy=None, trainer=None, size=(), **settings):
        return scripted_run(
            policy or climber(), trainer, **ladder.settings(tmp_path, *size) | WIDE | settings
        )

    return run


def lessons_of(path):
    return Memory.open(path, embedder=WordEmbedder()).lessons()


def test_a_success_is_passed_on_from_wave_to_wave(climb, tmp_path, capsys):
    policy, trainer = climber(), MemorisingTrainer()
    summary = climb(policy, trainer)
    found = summary.rounds[0].exploration
    assert sum(step.solved for step in found.first_samples) == 6
    assert found.solved == 36 and len(found.waves) >= 3
    assert (found.control.problems, found.control.solved) == (30, 0)
    assert (summary.eval["base"].correct, summary.eval["memory"].correct) == (2, 12)
    assert "36 of 36 solved" in "".join(capsys.readouterr())

    pairs = trainer.jobs[-1]
    assert len(pairs) == 30
    for pair in pairs:
        assert [turn["role"] for turn in pair.prompt if turn["role"] != "system"] == ["user"]
        assert pair.chosen[0]["content"] == ladder.response(pair.prompt[-1]["content"])
    assert all(one.response == ladder.response(one.question) for one in lessons_of(tmp_path / "run"))

    held_out = {
        one.question for name in ("validation", "eval") for one in RunFolder(tmp_path / "run").split(name)
    }
    with_cases = [request for request in policy.requests if ladder.shown_questions(request)]
    assert len(with_cases) > 30
    for request in with_cases:
        assert not set(ladder.shown_questions(request)) & {request.messages[-1]["content"], *held_out}

    page = Page(tmp_path / "run" / "report.html")
    assert (
        "How they were solved" in page.text
        and "36 solved after" in (tmp_path / "run/report.html").read_text()
    )


def test_a_new_proposer_is_a_class_and_a_row(climb, monkeypatch):
    class Hotter(Proposer):
        name = "hotter"

        def propose(self):
            unsolved = self.round.unsolved.open.values()
            draws = [Draw.bare(self.round.prompt_builder, one.example, 4) for one in unsolved]
            sampler = dataclasses.replace(self.round.sampler(self.name), temperature=1.5)
            return self.in_parts("retry", lambda: draws, sampler.run)

    def right_when_hot(request, rng):
        return ladder.response(request.messages[-1]["content"]) if request.temperature == 1.5 else "miss"

    monkeypatch.setattr(Waves, "proposers", (*Waves.proposers, Hotter))
    summary = climb(ScriptedPolicy(right_when_hot), size=(2, 2))
    assert summary.rounds[0].exploration.solved == summary.rounds[0].pairs["own"] == summary.lessons == 4


def test_a_reference_is_never_shown_or_taught(scripted_run, tmp_path):
    settings = ladder.settings(tmp_path, 3, 3)
    for key in ("data__train", "data__validation", "data__eval"):
        rows = [json.loads(line) for line in settings[key].read_text().splitlines()]
        settings[key].write_text("".join(json.dumps(row | {"answer": "SECRET"}) + "\n" for row in rows))
    (tmp_path / "ladder_grader.py").write_text(ladder.GRADER.replace("question)", "question, answer)"))
    policy, trainer = climber(luck=0.4), MemorisingTrainer()
    climb = scripted_run(policy, trainer, **settings | WIDE | {"pairs__gold": True, "rounds": 2})
    assert climb.rounds[0].exploration.waves and trainer.jobs[-1]
    assert "SECRET" not in repr([policy.requests, trainer.jobs, lessons_of(tmp_path / "run")])


@pytest.mark.parametrize("method", ["rejection_sampling", "plain_dpo", "no_waves", "fixed_examples"])
def test_a_control_spends_the_whole_budget_on_bare_prompts(climb, method):
    policy, trainer = climber(luck=0.3), MemorisingTrainer()
    unset = {"memory__k": None} | (
        {} if method.endswith(("waves", "examples")) else {"memory__min_similarity": 0.2}
    )
    found = climb(policy, trainer, method=method, **unset).rounds[0].exploration
    unsolved = 36 - sum(step.solved for step in found.first_samples)
    assert sum(step.samples for step in found.waves) == 12 * unsolved
    assert 0 < found.solved <= 6
    asked = [request for request in policy.requests if "x9" not in request.messages[-1]["content"]]
    assert not any(map(ladder.shown_questions, asked))
    if method == "rejection_sampling":
        assert [one.kind for one in trainer.jobs[-1]] == ["solved"] * found.solved
    if method == "fixed_examples":
        shown = {tuple(ladder.shown_questions(request)) for request in policy.requests} - {()}
        assert len(shown) == 1


def test_a_later_round_samples_only_what_is_unsolved_and_keeps_the_pairs(climb):
    trainer = MemorisingTrainer()
    first, second = climb(None, trainer, rounds=2, sampling__waves=1).rounds
    assert second.exploration.known == first.exploration.solved < second.exploration.solved
    assert second.samples == 2 * (36 - first.exploration.solved)
    before, after = ({pair.example_id for pair in job} for job in trainer.jobs[-2:])
    assert before < after


def test_a_run_that_solves_nothing_stops_early_and_names_the_cures(climb, tmp_path, capsys):
    trainer = MemorisingTrainer()
    summary = climb(climber(unaided=()), trainer, rounds=3)
    assert len(summary.rounds) == 1 and trainer.jobs == ["trial"]
    assert sum(step.samples for step in summary.rounds[0].exploration.waves) < 12 * 36
    assert "data.worked" in "".join(capsys.readouterr())
    assert "data.worked" in Page(tmp_path / "run" / "report.html").text


def test_a_reflector_starts_waves_that_would_not_start(climb, tmp_path, monkeypatch, tiny_model):
    reflector, trainer = climber(unaided=(0, 1)), MemorisingTrainer()
    monkeypatch.setattr("rft.loop.build.open_reflector", lambda *args, **kwargs: reflector)
    summary = climb(
        climber(unaided=()), trainer, reflector="model", reflector__name=tiny_model(), reflector__max_calls=60
    )
    found = summary.rounds[0].exploration
    assert found.waves[0].by_reflector
    corrected = sum(step.solved for step in found.waves if step.by_reflector)
    assert 0 < corrected == summary.rounds[0].pairs["correction"] < found.solved == 36
    assert sum(request.n for request in reflector.requests) <= 60
    # Whoever solved a problem, its mistake is reflected on while calls are left.
    reflected = sum(map(is_reflection, reflector.requests))
    assert sum(bool(one.lesson) for one in lessons_of(tmp_path / "run")) == reflected > corrected


def test_a_result_that_many_wrong_responses_share_is_not_taught(scripted_run, tmp_path):
    rows = [
        (f"how many shops opened after {2000 + year}", f"[[{int(year > 1) * year}]]") for year in range(30)
    ]
    policy, trainer = (
        ScriptedPolicy(lambda request, rng: "SELECT COUNT(*) FROM shops WHERE opened > 9999"),
        MemorisingTrainer(),
    )
    summary = scripted_run(
        policy, trainer, rows, task="sql", task__database="builtin:shop", rounds=1, data__seed=1
    )
    found = summary.rounds[0].exploration
    assert found.doubtful > 0 and found.solved == 0 and trainer.jobs == ["trial"]
    assert lessons_of(tmp_path / "run") == []


@pytest.mark.slow
def test_a_run_stopped_at_any_write_inside_the_waves_ends_like_an_unbroken_one(climb, tmp_path, monkeypatch):
    monkeypatch.setitem(build.PROBLEMS_PER_PART, "transformers", 4)

    def run(name):
        summary = climb(climber(luck=0.6), size=(2, 4), run_dir=tmp_path / name, memory__k=2)
        own = RunFolder(tmp_path / name).round(1)
        lessons = [dataclasses.replace(lesson, run="") for lesson in lessons_of(tmp_path / name)]
        return (
            dataclasses.replace(summary, run_dir="", seconds={}),
            list(own.retries),
            list(own.pairs),
            lessons,
        )

    unbroken, replace = run("unbroken"), files.Path.replace
    assert len(unbroken[0].rounds[0].exploration.waves) > 1
    writes = stop_at = 0

    def stopping_replace(self, target):
        nonlocal writes
        writes += "steps" in self.parts or target.name in ("retries.jsonl", "exploration.json")
        if writes == stop_at:
            writes += 1
            raise KeyboardInterrupt
        return replace(self, target)

    monkeypatch.setattr(files.Path, "replace", stopping_replace)
    # Each attempt goes on from the last, and gets one write further.
    for stops in itertools.count():
        writes, stop_at = 0, 2 + stops // 8
        with contextlib.suppress(KeyboardInterrupt):
            assert run("broken") == unbroken
            break
    assert stops > 8


def check(tmp_path, tiny_model, **changes):
    settings = ladder.settings(tmp_path) | {"model__name": tiny_model(), "backend": "transformers"} | changes
    return main(["check", *(f"{key.replace('__', '.')}={value}" for key, value in settings.items())])


def test_check_says_that_there_is_only_a_checker(tmp_path, tiny_model, capsys):
    assert check(tmp_path, tiny_model) == 0
    said = "".join(capsys.readouterr())
    assert "a checker alone" in said and "A correct response" not in said


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [("return True", 0, "accepts 'I do not know.'"), ("raise KeyError(7)", 2, "KeyError")],
)
def test_check_tries_a_checker_on_nonsense(tmp_path, tiny_model, capsys, body, status, said):
    (tmp_path / "other.py").write_text(f"def grade(response):\n    {body}\n")
    assert check(tmp_path, tiny_model, task__function=f"{tmp_path / 'other.py'}:grade") == status
    assert said in "".join(capsys.readouterr())


def test_supervised_training_is_refused_without_responses(climb):
    with pytest.raises(InputError, match="rejection_sampling"):
        climb(
            method="sft_gold",
            memory__k=None,
            memory__min_similarity=0.2,
            sampling__n=4,
            sampling__retries=None,
        )


def test_traces_end_in_a_verified_correction_and_never_in_a_doubtful_success(
    climb, tmp_path, monkeypatch, tiny_model
):
    (tmp_path / "doubting.py").write_text(
        "def grade(response, question):\n"
        "    said = response.split('<output>')[-1]\n"
        "    right = 'step ' + question.split()[-1] in said\n"
        "    return {'correct': right, 'doubt': 'A guess.' * ('maybe' in said)}\n"
    )

    def guesser(request, rng):
        asked = request.messages[-1]["content"]
        return f"maybe {ladder.response(asked)}" if rng.random() < 0.5 else "miss"

    monkeypatch.setattr("rft.loop.build.open_reflector", lambda *args, **kwargs: climber())
    settings = {"reflector": "model", "reflector.name": tiny_model(), "warmup.traces": True}
    climb(ScriptedPolicy(guesser), size=(6, 1), task__function=f"{tmp_path}/doubting.py:grade", **settings)
    traces = [one.completion[0]["content"] for one in RunFolder(tmp_path / "run").round(1).traces]
    assert any("miss" in one for one in traces) and not any("maybe" in one for one in traces)
