import json
from pathlib import Path

import pytest
from PIL import Image

from rft.cli import main
from rft.core.errors import InputError
from rft.core.generation import Request
from rft.core.types import images_of
from rft.diagnosis.api import is_diagnosis, resume_diagnosis, run_diagnosis
from rft.runs.config.checks import to_config
from rft.runs.diagnoses.folder import DiagnosisFolder, sweep_figures
from tests.diagnosis.known import counts, kind, model, perfect, trace, write_jsonl
from tests.memory.embedders import WordEmbedder
from tests.models.generation.mock_server import answer, serving
from tests.scripted import ScriptedPolicy, copies_nearest_case


def interrupts(request):
    raise KeyboardInterrupt


def test_resuming_repeats_nothing_and_needs_no_data(diagnose, tmp_path, traces, monkeypatch):
    monkeypatch.setattr("rft.diagnosis.stages._ANSWERS_PER_PART", {"server": 4})
    straight, stopped = perfect(), perfect()
    expected = diagnose(straight, run_dir=str(tmp_path / "straight"))
    script = stopped.script
    stopped.script = lambda request, rng: (
        interrupts(request) if "box 5" in str(request) else script(request, rng)
    )
    with pytest.raises(KeyboardInterrupt):
        diagnose(stopped)
    assert is_diagnosis(tmp_path / "diagnosis") and sweep_figures(tmp_path / "diagnosis") is None

    Path(traces).unlink()
    first_part = [request for request in stopped.requests if "box 0" in str(request)]
    stopped.script, stopped.requests = script, []
    assert resume_diagnosis(tmp_path / "diagnosis", {"backend.concurrency": 2}) == 1
    assert DiagnosisFolder(tmp_path / "diagnosis").result.read() == expected
    assert first_part and not any(request in stopped.requests for request in first_part)


def test_a_finished_diagnosis_is_kept_and_a_different_one_refused(diagnose, traces):
    first, silent = diagnose(perfect()), model()
    assert diagnose(silent) == first and not silent.requests
    with pytest.raises(InputError, match=r"diagnose\.rounds: 3 -> 4"):
        diagnose(silent, diagnose__rounds=4)
    write_jsonl(Path(traces), map(trace, range(9)))
    with pytest.raises(InputError, match="the data: its content differs"):
        diagnose(silent)


def test_settings_may_change_until_a_model_has_replied(diagnose):
    with pytest.raises(KeyboardInterrupt):
        diagnose(model(detect=interrupts))
    assert diagnose(perfect(), data__eval_limit=5).problems == 5


def test_a_folder_in_use_or_of_something_else_is_refused(diagnose, tmp_path):
    with DiagnosisFolder(tmp_path / "diagnosis").locked(), pytest.raises(InputError, match="Another process"):
        diagnose(model())
    with pytest.raises(InputError, match="is not a diagnosis"):
        diagnose(model(), run_dir=str(tmp_path))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"diagnose.conditions": ["detcet"]}, "Did you mean detect"),
        ({"diagnose.conditions": "lessons"}, "needs a memory"),
        ({"diagnose.steps_key": "stepz"}, "Did you mean 'steps'"),
        ({"diagnose.mistake_key": "target"}, "traces.jsonl:1: target is '700001'"),
        ({"data.attempts_key": "missing"}, "missing"),
        ({"diagnose.run": "nowhere"}, "not a run folder"),
        ({"memory.bank": "nowhere"}, "no memory bank"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(diagnose, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        diagnose(model(), **settings)
    assert not (tmp_path / "diagnosis").exists()


def test_answers_that_share_a_problem_are_kept_apart(diagnose, tmp_path):
    rows = [
        {"question": "code of box 1?", "answer": "701001", "response": text} for text in ("701001", "3", "3")
    ]
    diagnosis = diagnose(perfect(), data__eval=write_jsonl(tmp_path / "shared.jsonl", rows))
    assert counts(diagnosis.overall.detection.wrong.flagged) == [(2, 2)]
    assert (diagnosis.problems, diagnosis.overall.localisation) == (1, None)


@pytest.mark.parametrize(
    ("name", "task", "size"),
    [
        ("gsm8k/graded_solutions", "math", 40),
        ("bigbench_mistake/multistep_arithmetic", "math", 10),
        ("bigbench_mistake/tracking_shuffled_objects", "choice", 10),
    ],
)
def test_the_public_sets_need_no_keys(diagnose, shared_data, name, task, size):
    parrot = ScriptedPolicy(lambda request, rng: request.messages[-2]["content"])
    settings = {"data.eval": str(shared_data / f"{name}.jsonl"), "task.name": task, "data.eval_limit": 120}
    figures = diagnose(parrot, **settings, diagnose__balanced=size, diagnose__judge=False).overall
    repeated = figures.correction["check_again"]
    assert (
        counts(repeated.wrong.changed, repeated.right.changed, repeated.right.unreadable)
        == [(0, size // 2)] * 3
    )
    assert bool(figures.localisation.exact.total) == name.startswith("bigbench")


def test_an_endpoint_and_its_judge_from_the_command_line(traces, tmp_path, capsys):
    script = perfect().script

    def reply(route, body):
        request = Request(messages=body["messages"], max_tokens=1)
        assert (body["model"] == "judge") == (kind(request) == "judge") or "Say OK" in str(body)
        return answer(script(request, None) if "box" in str(body) else "OK")

    with serving(reply) as server:
        keys = ["task=math", f"data.eval={traces}", "backend=server", f"backend.url={server.url}"]
        keys += ["reflector=server", f"reflector.url={server.url}", "reflector.name=judge"]
        keys += ["diagnose.conditions=[detect,check_again]"]
        assert main(["diagnose", *keys, "model.name=hosted", f"run_dir={tmp_path / 'one'}"]) == 0
        assert main(["diagnose", "-m", *keys, "model.name=a,b", f"hydra.sweep.dir={tmp_path / 'sweep'}"]) == 0
    assert main(["resume", str(tmp_path / "one")]) == 0
    written = json.loads((tmp_path / "one" / "diagnosis.json").read_text())
    assert (written["format"], written["error_types"]["judge"]) == (1, "judge")
    assert sweep_figures(tmp_path / "sweep" / "1")["flagged"] == (7, 7)
    assert "calculation (3)" in capsys.readouterr().out


def test_a_run_brings_its_model_task_problems_and_memory(scripted_run, tmp_path, monkeypatch):
    policy, used = ScriptedPolicy(copies_nearest_case), []
    summary = scripted_run(policy, rounds=1, task__instruction="Name the topic.")
    monkeypatch.setattr("rft.memory.memory.SentenceEmbedder", lambda *args, **kwargs: WordEmbedder())
    policy.script, policy.requests, policy.use = lambda request, rng: "card", [], used.append

    values = {
        "diagnose.run": summary.run_dir,
        "backend.name": "transformers",
        "run_dir": str(tmp_path / "of"),
    }
    run_diagnosis(to_config(values))
    diagnosis = DiagnosisFolder(tmp_path / "of").result.read()
    assert used == [tmp_path / "run" / "adapter"]
    assert policy.requests[0].messages[0]["content"] == "Name the topic.\n\nLabels: card, loan, pin."
    assert (diagnosis.task, diagnosis.problems) == ("labels", summary.eval["base"].total)
    assert diagnosis.overall.correction["lessons"].not_asked == 0
    resume_diagnosis(tmp_path / "of", {})
    with pytest.raises(InputError, match="brings its own model"):
        run_diagnosis(to_config(values, {"model.name": "other"}))


def test_every_question_shows_the_image(diagnose, tmp_path):
    Image.new("RGB", (8, 8), "red").save(tmp_path / "red.png")
    subject = perfect()
    diagnose(subject, data__eval=write_jsonl(tmp_path / "seen.jsonl", [trace(0) | {"image": "red.png"}]))
    assert {len(images_of(request.messages)) for request in subject.requests} == {1}
    assert set(map(kind, subject.requests)) == {"detect", "locate", "check", "hint", "solve", "judge"}


@pytest.mark.parametrize("family", ["llama", "idefics3"])
def test_tiny_real_models(tiny_model, tmp_path, family):
    Image.new("RGB", (32, 32), "red").save(tmp_path / "red.png")
    rows = [trace(number) | ({"image": "red.png"} if family != "llama" else {}) for number in (0, 9)]
    values = {
        "task.name": "math",
        "data.eval": write_jsonl(tmp_path / "rows.jsonl", rows),
        "model.name": str(tiny_model(family)),
        "backend.name": "transformers",
        "reflector": {"kind": "model", "name": str(tiny_model(family))},
        "sampling.max_tokens": 4,
        "run_dir": str(tmp_path / "diagnosis"),
    }
    assert run_diagnosis(to_config(values)) == 0.5
    tokens = DiagnosisFolder(tmp_path / "diagnosis").result.read().tokens
    assert all(tokens[condition] for condition in ("detect", "locate", "check_again", "resample", "judge"))
