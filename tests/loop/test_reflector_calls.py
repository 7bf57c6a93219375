import pytest

from rft.core.generation import Completion
from rft.runs.store.folder import RunFolder
from tests.loop import ladder
from tests.scripted import (
    MemorisingTrainer,
    ScriptedPolicy,
    copies_nearest_case,
    is_reflection,
    writes_true_lesson,
)

pytestmark = pytest.mark.from_base_model


def test_unused_lessons_take_few_calls_and_change_nothing(scripted_run, tmp_path, monkeypatch):
    monkeypatch.setattr("rft.loop.stages.lessons._OWN_CALLS", 4)

    def run(name, **settings):
        policy, trainer = ScriptedPolicy(copies_nearest_case), MemorisingTrainer()
        settings = {"rounds": 1, "memory.written": False, "run_dir": tmp_path / name} | settings
        folder = RunFolder(scripted_run(policy, trainer, **settings).run_dir)
        answers = [list(folder.arm(arm)) for arm in ("memory", "dpo", "dpo+memory")]
        return sum(map(is_reflection, policy.requests)), (list(folder.round(1).pairs), answers)

    calls, results = run("reflect")
    assert calls == 4 and results[0]
    assert run("cases", method="cases_only") == (0, results)
    # Two for each label.
    assert run("asked", reflector__max_calls=2000)[0] == 6
    assert run("shown", **{"memory.written": True})[0] == 6


@pytest.mark.parametrize(("luck", "is_asked"), [(0.05, True), (1.0, False)])
def test_a_reflector_takes_turns_with_waves_that_solve_little(
    scripted_run, tmp_path, monkeypatch, tiny_model, luck, is_asked
):
    def script(request, rng):
        asked = request.messages[-1]["content"]
        is_right = rng.random() < (luck if ladder.shown_questions(request) else 0.1)
        return ladder.response(asked) if is_right else f"miss {asked.split()[-1]}"

    reflector = ladder.climber(unaided=(0,))
    monkeypatch.setattr("rft.loop.build.open_reflector", lambda *args, **kwargs: reflector)
    settings = ladder.settings(tmp_path, 90, 1) | {"reflector": "model", "reflector.name": tiny_model()}
    steps = scripted_run(ScriptedPolicy(script), **settings).rounds[0].exploration.waves
    assert steps[0].solved > 0.04 * steps[0].problems
    assert [step.by_reflector for step in steps[:4]] == (
        [False, True] * 2 if is_asked else [False] * len(steps[:4])
    )


def test_a_reflector_is_tried_on_what_the_last_wave_leaves(scripted_run, tmp_path, monkeypatch, tiny_model):
    monkeypatch.setattr("rft.loop.build.open_reflector", lambda *args, **kwargs: ladder.climber(range(3)))
    settings = {"reflector": "model", "reflector.name": tiny_model(), "sampling.waves": 1}
    summary = scripted_run(ladder.climber(), **ladder.settings(tmp_path, 6, 3) | settings)
    steps = summary.rounds[0].exploration.waves
    assert [(step.by_reflector, step.solved) for step in steps] == [(False, 6), (True, 6)]


def test_after_a_reflector_that_solves_nothing_the_policy_gets_its_waves(
    scripted_run, tmp_path, monkeypatch, tiny_model
):
    def steps(name, **settings):
        settings |= ladder.settings(tmp_path, 30, 2) | {"run_dir": tmp_path / name}
        found = scripted_run(ladder.climber(()), **settings).rounds[0].exploration.waves
        return [step.by_reflector or step.samples for step in found]

    alone = steps("alone", method="cases_only")
    assert len(alone) == 2
    monkeypatch.setattr("rft.loop.build.open_reflector", lambda *args, **kwargs: ladder.climber(()))
    assert steps("helped", reflector="model", reflector__name=tiny_model()) == [True] * 3 + alone


@pytest.mark.parametrize(
    ("reply", "is_silent"), [("Lesson: Weigh every word before choosing.", False), ("", True)]
)
def test_a_lesson_alone_is_not_silence(scripted_run, capsys, reply, is_silent):
    scripted_run(ScriptedPolicy(copies_nearest_case, lambda *_: reply), method="memory_only", rounds=1)
    assert ("wrote nothing" in capsys.readouterr().err) == is_silent


def test_a_hosted_reflector_has_room_to_reason(scripted_run, monkeypatch):
    def reasons(request, rng):
        return writes_true_lesson(request, rng) if request.max_tokens > 10_000 else Completion("", "length")

    monkeypatch.setattr("rft.loop.build.open_reflector", lambda *_, **__: ScriptedPolicy(None, reasons))
    hosted = {"reflector": "server", "reflector.name": "any", "reflector.url": "http://reflector.invalid/v1"}
    (result,) = scripted_run(method="memory_only", rounds=1, **hosted).rounds
    assert result.written == 3 and set(result.screened) == {"not_asked"}


def test_vllm_and_a_local_reflector_are_seldom_started(scripted_run, tmp_path, monkeypatch, tiny_model):
    running, starts = set(), []

    class Server(ScriptedPolicy):
        def generate(self, requests):
            if self not in running:
                assert not running, "two models hold the GPU"
                running.add(self)
                starts.append(self)
            return super().generate(requests)

        def close(self):
            running.discard(self)

        release = close

    def script(request, rng):
        asked = request.messages[-1]["content"]
        return ladder.response(asked) if rng.random() < 0.03 else f"miss {asked.split()[-1]}"

    reflector = Server(ladder.climber(unaided=(0,), luck=0.5).script)
    monkeypatch.setattr("rft.loop.build.open_reflector", lambda *_, **__: reflector)
    monkeypatch.setattr("rft.models.generation.backends.pick_backend", lambda config: "vllm")
    settings = ladder.settings(tmp_path, 200, 1) | {"reflector": "model", "reflector.name": tiny_model()}
    (result,) = scripted_run(Server(script), **settings).rounds
    # Twice for corrections, and once for lessons.
    assert starts.count(reflector) == 3 and len(starts) <= 8 and result.pairs["correction"] > 64
