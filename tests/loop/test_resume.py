import contextlib
import dataclasses
import errno
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import rft
from rft import InputError, Memory
from rft.cli import main
from rft.core.disk import files
from rft.loop import build
from rft.memory.ledger import Ledger
from rft.runs.store.folder import RunFolder
from rft.runs.store.model_manifest import ModelManifest
from tests.memory.embedders import WordEmbedder
from tests.scripted import TOPICS, ScriptedPolicy, copies_nearest_case, topic_rows, write_rows

SMALL = {"rows": topic_rows(21), "sampling__n": 2, "sampling__max_problems": 8, "memory__form": "turns"}


@pytest.fixture(autouse=True)
def several_parts_per_stage(monkeypatch):
    monkeypatch.setitem(build.PROBLEMS_PER_PART, "transformers", 5)


def noisy(request, rng):
    return copies_nearest_case(request, rng) if rng.random() < 0.7 else rng.choice(list(TOPICS))


def outcome(path):
    run = RunFolder(path)
    lessons = Memory.open(path, embedder=WordEmbedder()).lessons()
    summary = dataclasses.replace(run.summary.read(), run_dir="", seconds={})
    pairs = [list(run.round(number).pairs) for number in range(1, run.rounds_begun() + 1)]
    return summary, pairs, [dataclasses.replace(lesson, run="") for lesson in lessons]


@pytest.mark.slow
def test_a_run_stopped_at_every_write_ends_like_an_unbroken_one(scripted_run, tmp_path, monkeypatch):
    scripted_run(ScriptedPolicy(noisy), **SMALL, run_dir=tmp_path / "unbroken")
    replace, transaction = files.Path.replace, Ledger.transaction
    stops = set()

    def stop_once(moment):
        if moment not in stops:
            stops.add(moment)
            raise KeyboardInterrupt

    def stopping_replace(self, target):
        stop_once(target)
        return replace(self, target)

    @contextlib.contextmanager
    def stopping_transaction(self):
        with transaction(self) as value:
            yield value
        stop_once(self.store.version)

    monkeypatch.setattr(files.Path, "replace", stopping_replace)
    monkeypatch.setattr(Ledger, "transaction", stopping_transaction)
    for _ in range(300):
        with contextlib.suppress(KeyboardInterrupt):
            scripted_run(ScriptedPolicy(noisy), **SMALL, run_dir=tmp_path / "stopped")
            break
    assert outcome(tmp_path / "stopped") == outcome(tmp_path / "unbroken")
    assert len(stops) > 50


@pytest.mark.slow
def test_a_real_run_killed_in_every_stage_ends_like_an_unbroken_one(tiny_model, tmp_path):
    # With many stop tokens, even a random model's greedy answers end in time.
    model = shutil.copytree(tiny_model(stops_early=False), tmp_path / "model")
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, *range(10, 290, 7)]}))
    # It is right by luck alone, so luck is what this grader rewards.
    (tmp_path / "even.py").write_text("def grade(response, answer):\n    return len(response) % 2 == 0\n")
    overrides = [
        *("task=custom", f"task.function={tmp_path / 'even.py'}:grade", "pairs.gold=false"),
        f"data.train={write_rows(tmp_path / 'rows.csv', topic_rows(26))}",
        *(f"model.name={model}", "model.device=cpu", "model.dtype=float32", "backend=transformers"),
        *(
            "sampling.n=3",
            "sampling.max_tokens=24",
            "reflector.max_tokens=4",
            "dpo.batch_size=2",
            "dpo.epochs=2",
        ),
        *("memory.k=1", "memory.background=0", "memory.form=turns", "memory.written=false"),
    ]
    command = [sys.executable, "-m", "tests.killer", tmp_path, *overrides]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]

    kills = json.loads((tmp_path / "kills.json").read_text())
    assert [kill["status"] for kill in kills] == [-signal.SIGKILL] * 12
    # Each kill fell after the stage before it had finished, and before its own had.
    between = {
        "1 check sample": ("config.yaml", "rounds/001/steps/00-sample/reflections.jsonl"),
        "1 reflect sample": ("rounds/001/attempts.jsonl", "rounds/001/steps/00-sample/reflections.jsonl"),
        "1 remember sample": tuple(
            f"rounds/001/steps/00-sample/{n}.jsonl" for n in ("reflections", "lessons")
        ),
        "1 check retry": ("rounds/001/steps/00-sample/lessons.jsonl", "rounds/001/retries.jsonl"),
        "1 sum_up": ("rounds/001/retries.jsonl", "rounds/001/credited.json"),
        "1 train": ("rounds/001/training", "rounds/001/checkpoint"),
        "2 join": ("rounds/002/steps/01-retry/attempts.jsonl", "rounds/002/credited.json"),
        "2 pair": ("rounds/002/credited.json", "rounds/002/pairs.jsonl"),
        "2 train": ("rounds/002/training", "rounds/002/checkpoint"),
        "2 evaluate": ("rounds/002/checkpoint", "rounds/002/result.json"),
        "conclude": ("rounds/002/result.json", "summary.json"),
    }
    for kill in kills:
        assert [name in kill["left"] for name in between[kill["moment"]]] == [True, False], kill["moment"]
    assert any(".parts/0" in name for kill in kills for name in kill["left"])
    first, second, next_round = (
        max(map(int, re.findall(r"checkpoint-(\d+)/complete", " ".join(kill["left"]))))
        for kill in kills
        if "train" in kill["moment"]
    )
    assert 0 < first < second and next_round > 0

    killed, unbroken = RunFolder(tmp_path / "killed"), RunFolder(tmp_path / "unbroken")
    assert outcome(killed.path) == outcome(unbroken.path)
    assert any(0 < score.accuracy < 1 for score in killed.summary.read().eval.values())
    assert list(killed.arm("dpo+memory")) == list(unbroken.arm("dpo+memory"))
    for weights in ("rounds/001/checkpoint", "rounds/002/checkpoint", "adapter"):
        got, wanted = (
            load_file(run.path / weights / "adapter_model.safetensors") for run in (killed, unbroken)
        )
        assert max(abs(wanted[name]).max() for name in wanted if "lora_B" in name) > 1e-3
        assert max(abs(got[name] - wanted[name]).max() for name in wanted) <= 1e-5
    assert not list(killed.path.rglob("checkpoint-*"))


def test_a_users_edits_between_stop_and_resume_are_kept(scripted_run, tmp_path):
    def stop(request, rng):
        if len(request.messages) > 2:
            raise KeyboardInterrupt
        return "I cannot tell."

    with pytest.raises(KeyboardInterrupt):
        scripted_run(ScriptedPolicy(stop), **SMALL)
    run = str(tmp_path / "run")
    edited, deleted, *_ = Memory.open(run, embedder=WordEmbedder()).lessons()
    assert main(["memory", "edit", run, edited.id, "--lesson", "My own words."]) == 0
    assert main(["memory", "delete", run, deleted.id]) == 0
    scripted_run(**SMALL)
    lessons = {one.id: one.lesson for one in Memory.open(run, embedder=WordEmbedder()).lessons()}
    assert lessons[edited.id] == "My own words."
    assert deleted.id not in lessons


def test_a_finished_run_is_not_done_again(scripted_run):
    first, policy = scripted_run(**SMALL), ScriptedPolicy(noisy)
    assert scripted_run(policy, **SMALL) == first
    assert policy.requests == []


@pytest.mark.from_base_model
def test_a_moved_run_is_extended_without_its_data_file(scripted_run, tmp_path):
    scripted_run(ScriptedPolicy(noisy), **SMALL, run_dir=tmp_path / "whole")
    scripted_run(ScriptedPolicy(noisy), **SMALL, rounds=1)
    shutil.move(tmp_path / "run", tmp_path / "moved here")
    (tmp_path / "rows.csv").unlink()
    assert main(["resume", str(tmp_path / "moved here"), "rounds=2"]) == 0
    assert outcome(tmp_path / "moved here") == outcome(tmp_path / "whole")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"dpo__beta": 0.3}, r"dpo\.beta: 0\.1 -> 0\.3"),
        ({"rows": topic_rows(24)}, "content differs"),
        ({"rounds": 1}, "rounds: 2 begun"),
    ],
)
@pytest.mark.from_base_model
def test_a_different_experiment_is_refused(scripted_run, tmp_path, change, named):
    scripted_run(**SMALL)
    before = (tmp_path / "run" / "config.yaml").read_text()
    with pytest.raises(InputError, match=named):
        scripted_run(**SMALL | change)
    assert (tmp_path / "run" / "config.yaml").read_text() == before


def test_a_run_keeps_its_notes_and_refuses_others(scripted_run, tmp_path):
    (page := tmp_path / "words.md").write_text("late: slow")
    scripted_run(**SMALL, rounds=1, task__notes=page)
    page.write_text("late: very slow")
    for notes in (page, None):
        with pytest.raises(InputError, match=r"task\.notes: its content differs"):
            scripted_run(**SMALL, rounds=1, task__notes=notes)
    page.unlink()
    assert main(["resume", str(tmp_path / "run")]) == 0
    assert [(one.term, one.text) for one in RunFolder(tmp_path / "run").definitions] == [("late", "slow")]


@pytest.mark.from_base_model
def test_the_keys_that_an_out_of_memory_message_names_may_change(scripted_run):
    scripted_run(**SMALL, rounds=1)
    changes = {"dpo__token_budget": 64, "dpo__activation_checkpointing": True, "backend__batch_size": 2}
    assert len(scripted_run(**SMALL, **changes).rounds) == 2


def test_a_full_disk_keeps_finished_work(scripted_run, tmp_path, monkeypatch):
    publish = files.publish

    def until_full(draft, path):
        if path.name == "pairs.jsonl":
            raise OSError(errno.ENOSPC, "No space left on device")
        publish(draft, path)

    with monkeypatch.context() as patch:
        patch.setattr(files, "publish", until_full)
        with pytest.raises(InputError, match=r"disk is full.*rft resume"):
            scripted_run(**SMALL)
    assert RunFolder(tmp_path / "run").round(1).retries.exists()
    assert not list(tmp_path.rglob("*.draft"))
    assert scripted_run(**SMALL).best_round


def test_a_folder_in_use_or_of_another_kind_is_refused(scripted_run, tmp_path):
    with RunFolder(tmp_path / "run").locked(), pytest.raises(InputError, match="Another process"):
        scripted_run()
    with pytest.raises(InputError, match="is not a run"):
        scripted_run(run_dir=tmp_path)


def test_a_newer_format_is_refused(scripted_run, tmp_path, capsys):
    scripted_run(**SMALL, rounds=1)
    manifest = tmp_path / "run" / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 3}))
    assert main(["resume", str(tmp_path / "run")]) == 2
    assert "Upgrade rft" in capsys.readouterr().err


@pytest.mark.from_base_model
def test_a_run_that_failed_before_its_first_samples_takes_the_cure(scripted_run):
    def out_of_memory(request, rng):
        raise InputError("out of memory")

    with pytest.raises(InputError, match="out of memory"):
        scripted_run(ScriptedPolicy(out_of_memory), **SMALL)
    assert scripted_run(**SMALL, sampling__max_tokens=5).best_round


def test_resuming_cannot_swap_the_data(scripted_run, tmp_path, capsys):
    scripted_run(**SMALL, rounds=1)
    assert main(["resume", str(tmp_path / "run"), "data.eval=other.csv"]) == 2
    assert "cannot change data.eval" in capsys.readouterr().err


def test_runs_started_in_one_second_get_folders_of_their_own(monkeypatch):
    monkeypatch.setattr("rft.runs.store.folder.time.strftime", lambda pattern: "20260101-000000")
    assert len({RunFolder(None).path for _ in range(3)}) > 1


def test_a_run_goes_on_in_its_own_words_when_the_shipped_ones_change(scripted_run, tmp_path, monkeypatch):
    settings = {"rows": topic_rows(20), "memory__form": "notes"}
    scripted_run(rounds=1, **settings)
    shipped = shutil.copytree(Path(rft.__file__).parent / "core" / "prompts", tmp_path / "prompts")
    for name in ("task_labels", "retry_lessons"):
        (shipped / f"{name}.jinja").write_text("Reworded.")
    monkeypatch.setattr("rft.core.prompts._SHIPPED", shipped)
    policy = ScriptedPolicy(copies_nearest_case)
    scripted_run(policy, rounds=2, **settings)
    with rft.load(tmp_path / "run", arm="memory") as model:
        served = model.messages("plastic chip visa")
    shown = [
        turn["content"] for turns in (served, *(one.messages for one in policy.requests)) for turn in turns
    ]
    assert "Notes from other problems" in served[-1]["content"] and policy.requests
    assert not any("Reworded." in text for text in shown)


def test_a_run_keeps_to_its_plan(scripted_run, tmp_path, monkeypatch):
    scripted_run(rounds=1, rows=topic_rows(20), model__quantization="4bit")
    run, policy, loaded = RunFolder(tmp_path / "run"), ScriptedPolicy(noisy), []
    assert ModelManifest.of(run).recipe.model.quantization == "4bit"
    run.plan.write(dataclasses.replace(run.plan.read(), sampled_in_4bit=False, temperature=0.3))
    monkeypatch.setattr(
        "rft.models.generation.backends.make_policy", lambda model, *_, **__: loaded.append(model) or policy
    )
    assert main(["resume", str(run.path), "rounds=2"]) == 0
    assert [model.quantization for model in loaded] == [None]
    assert {request.temperature for request in policy.requests} == {0, 0.3}
