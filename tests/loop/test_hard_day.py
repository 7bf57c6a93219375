"""What a user meets on a bad day: much data, odd text and paths, no right to write, no network, a crash."""

import builtins
import errno
import io
import json
import os
import shlex
import shutil
import signal
import sys
import unicodedata
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import rft
from rft import InputError, Memory
from rft.cli import main
from rft.core.config.model import ModelSettings
from rft.core.config.schema import Config
from rft.core.disk.files import RecordStream
from rft.core.generation import Completion
from rft.core.hub import offline_if_unreachable
from rft.core.meanings import meaning_of
from rft.core.progress import Progress
from rft.loop import build
from rft.memory.embedders.text import DEFAULT_EMBEDDER, SentenceEmbedder
from rft.models.generation.chat import ChatFormat
from rft.runs.store.folder import RunFolder
from tests.memory.embedders import WordEmbedder
from tests.scripted import (
    TOPICS,
    MemorisingTrainer,
    ScriptedPolicy,
    copies_nearest_case,
    topic_rows,
    write_rows,
)

QUICK = {"rounds": 1, "sampling__n": 2, "memory__k": 2, "memory__background": 0, "memory__form": "turns"}


def lessons_of(path):
    return Memory.open(path, embedder=WordEmbedder()).lessons()


@pytest.mark.slow
@pytest.mark.from_base_model
def test_thousands_of_rows(scripted_run, tmp_path):
    summary = scripted_run(rows=topic_rows(3000), **QUICK)
    run, (first,) = RunFolder(tmp_path / "run"), summary.rounds
    train = [one.id for one in run.split("train")]
    assert len(train) + summary.validation["base"].total + summary.eval["base"].total == 3000
    assert [pair.example_id for pair in run.round(1).pairs] == train
    assert set(train) <= {source for lesson in lessons_of(run.path) for source in lesson.sources}
    assert first.solved_on_retry == len(train) and summary.eval["memory"].accuracy == 1
    assert run.report.stat().st_size < 5e6
    assert not list(run.path.rglob("*.parts"))


@pytest.mark.from_base_model
def test_very_long_questions_cost_only_themselves(scripted_run, tiny_model, tmp_path, capsys):
    def within_context(request, rng):
        too_long = sum(len(turn["content"]) for turn in request.messages) > 4096
        return Completion("", "overflow") if too_long else copies_nearest_case(request, rng)

    long = [(f"{TOPICS['card']} {'word ' * words}end", "card") for words in (2_000, 2**20 // 5)]
    # With both other sets given, the long rows are the first to train on.
    rows = topic_rows(27)
    data = {
        "data.train": write_rows(tmp_path / "long.csv", [*long, *rows[:15]]),
        "data.validation": write_rows(tmp_path / "validation.csv", rows[15:21]),
        "data.eval": write_rows(tmp_path / "eval.csv", [*rows[21:], (f"loan {'debt ' * 40_000}", "loan")]),
    }
    keys = [f"{key}={value}" for key, value in data.items()]
    assert main(["check", "task=labels", "backend=transformers", f"model.name={tiny_model()}", *keys]) == 0
    checked = capsys.readouterr().out
    summary = scripted_run(ScriptedPolicy(within_context), **QUICK, **data)
    run = RunFolder(tmp_path / "run")
    assert len(list(run.round(1).pairs)) == 15
    assert (summary.eval["memory"].correct, summary.eval["memory"].total) == (6, 7)
    assert all(len(lesson.question) < 100 for lesson in lessons_of(run.path))
    assert main(["report", str(run.path)]) == 0
    assert run.report.stat().st_size < 150_000
    for shown in ("".join(capsys.readouterr()), checked):
        assert shown.count("skipped, as its prompt has") == 2 and "the limit is 1,000,000" in shown
        assert len(shown) < 8000


@pytest.mark.from_base_model
def test_emoji_combining_marks_and_right_to_left_text_stay_as_they_are(
    scripted_run, tmp_path, monkeypatch, capsys
):
    # Neighbours differ only in a skin tone or a vowel sign.
    topics = {
        "👍": "👨‍👩‍👧 family photo",
        "👍🏽": "🇧🇷 flag waving",
        "दिन": "सुबह सूरज उजाला",
        "दीन": "गरीब दुखी बेचारा",
        "بطاقة": "\u202bفقدت بِطَاقَتِي می\u200cخواهم\u202c",
        "שָׁלוֹם": "\u200fבוקר טוב חבר",
        unicodedata.normalize("NFD", "café"): "Z\u0351\u036balgo cre\u0300me",
    }
    rows = [
        (f"{words} note{i}{j} item{i}{j}", label)
        for i in range(6)
        for j, (label, words) in enumerate(topics.items())
    ]
    advice = "Weigh every word 🧐, e\u0301ven مرحبا and שלום, before choosing."

    def reflect(request, rng):
        label = request.messages[-1]["content"].rpartition("Missed: ")[2].strip()
        return f'Reflection: {advice}\nLesson: "{topics[label]}" means {label}'

    summary = scripted_run(ScriptedPolicy(copies_nearest_case, reflect), rows=rows, **QUICK)
    run = RunFolder(tmp_path / "run")
    assert summary.eval["memory"].accuracy == 1
    lessons = lessons_of(run.path)
    assert {(one.question, one.response) for one in lessons} <= set(rows)
    assert {one.response for one in lessons} == set(topics)
    written = [one for one in lessons if one.lesson]
    assert {meaning_of(one.lesson).piece for one in written} == set(topics)
    assert all(meaning_of(one.lesson).phrase in topics[one.response] for one in written)
    assert {one.reflection for one in written} == {advice}
    page = run.report.read_text(encoding="utf-8")
    assert all(text in page or json.dumps(text)[1:-1] in page for text in (advice, *topics))

    capsys.readouterr()
    assert main(["memory", "list", str(run.path)]) == 0
    assert "\u202b" not in capsys.readouterr().out
    monkeypatch.setattr(SentenceEmbedder, "embed", lambda self, texts: WordEmbedder().embed(texts))
    file = str(tmp_path / "уроки 🧐.jsonl")
    assert main(["memory", "export", str(run.path), file]) == 0
    assert main(["memory", "import", str(tmp_path / "copy"), file, "--embedder", "words"]) == 0
    assert lessons_of(tmp_path / "copy") == lessons
    with rft.load(run.path, arm="memory") as model:
        assert [one.final for one in model.answer_all(topics.values())] == list(topics)


@pytest.fixture
def forbid_writing(monkeypatch):
    """By patching, since permissions do not bind root. With `old_files`, only new entries are refused."""

    def forbid(folder, code=errno.EACCES, old_files=False):
        def guard(function, writes):
            def guarded(path, *args, **kwargs):
                inside = not isinstance(path, int) and Path(os.fsdecode(path)).is_relative_to(folder)
                if inside and writes(path, *args, **kwargs) and not (old_files and os.access(path, os.F_OK)):
                    raise OSError(code, os.strerror(code), os.fspath(path))
                return function(path, *args, **kwargs)

            return guarded

        for module in (builtins, io):
            monkeypatch.setattr(
                module, "open", guard(io.open, lambda _, mode="r", *a, **k: set(mode) - set("rbt"))
            )
        monkeypatch.setattr(
            os, "open", guard(os.open, lambda _, flags, *a, **k: flags & (os.O_WRONLY | os.O_RDWR))
        )
        monkeypatch.setattr(os, "mkdir", guard(os.mkdir, lambda path, *a, **k: not os.access(path, os.F_OK)))

    return forbid


def test_a_read_only_parent_is_refused(scripted_run, forbid_writing, tmp_path):
    (tmp_path / "theirs").mkdir()
    forbid_writing(tmp_path / "theirs")
    with pytest.raises(InputError, match=r"Cannot write to .*theirs.*another run_dir"):
        scripted_run(**QUICK, run_dir=tmp_path / "theirs" / "run")


@pytest.mark.parametrize("old_files", [False, True])
def test_a_read_only_run_can_be_used_but_not_changed(
    scripted_run, forbid_writing, tmp_path, capsys, old_files
):
    scripted_run(rows=topic_rows(21), **QUICK)
    run = tmp_path / "run"
    # LanceDB's native code gets past the patches, so its writes would show here.
    before = {path: path.stat().st_mtime_ns for path in (run / "memory").rglob("*")}
    forbid_writing(run, old_files=old_files)
    assert main(["memory", "list", str(run)]) == 0
    with rft.load(run, arm="dpo+memory") as model:
        assert model.answer(TOPICS["pin"]).final == "pin"
    for command in (["report", str(run)], ["resume", str(run), "rounds=2"]):
        capsys.readouterr()
        assert main(command) == 2
        assert "Permission denied" in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in (run / "memory").rglob("*")} == before


def test_a_disk_that_turns_read_only_is_named(scripted_run, forbid_writing, tmp_path):
    def remounts(request, rng):
        if len(request.messages) > 2 and not remounted:
            remounted.append(forbid_writing(tmp_path / "run" / "rounds", errno.EROFS))
        return copies_nearest_case(request, rng)

    remounted = []
    with pytest.raises(InputError, match=r"Read-only file system.*rft resume"):
        scripted_run(ScriptedPolicy(remounts), rows=topic_rows(21), **QUICK)


@pytest.mark.slow
def test_spaces_and_other_scripts_in_every_path(tiny_model, word_embedder, tmp_path):
    folder = tmp_path / "Zoë's 数据 (100%) #1"
    model = shutil.copytree(tiny_model(), folder / "mein Modell ü")
    (folder / "мой grader.py").write_text("def grade(response, answer):\n    return response == answer\n")
    run = folder / "première run"
    overrides = [
        *("task=custom", f"task.function={folder / 'мой grader.py'}:grade", f"run_dir={run}"),
        f"data.train={write_rows(folder / 'données 1.csv', topic_rows(9))}",
        *(f"model.name={model}", "model.device=cpu", "model.dtype=float32", "backend=transformers"),
        *("rounds=1", "sampling.n=1", "reflector.max_tokens=4", "dpo.epochs=1"),
        *("memory.k=1", "memory.background=0", "memory.form=turns", "memory.written=false"),
    ]
    assert main(["train", *overrides]) == 0
    for command in (["resume"], ["report"], ["memory", "list"]):
        assert main([*command, str(run)]) == 0
    with rft.load(run, arm="dpo+memory", device="cpu") as loaded:
        assert loaded.answer(TOPICS["pin"]).lessons
    assert (run / "adapter" / "adapter_config.json").exists()
    # A path that was escaped as a URL would have left a second folder.
    assert list(tmp_path.iterdir()) == [folder]


@pytest.fixture(params=["declared", "found out"])
def no_network(request, monkeypatch):
    """Every request fails before it leaves the process. Gives what was asked, and the pauses taken."""
    from huggingface_hub.utils import _http

    http, seen = getattr(_http, "httpx2", None) or _http.httpx, SimpleNamespace(requests=[], pauses=[])

    def unreachable(transport, sent):
        seen.requests.append(sent.url.path)
        raise http.ConnectError("Network is unreachable")

    monkeypatch.setattr(http.HTTPTransport, "handle_request", unreachable)
    monkeypatch.setattr("time.sleep", seen.pauses.append)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", request.param == "declared")
    return seen


def skip_unless_cached(name):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} is not in the cache")


def test_check_needs_no_network_for_a_cached_model(no_network):
    skip_unless_cached(name := "HuggingFaceTB/SmolLM2-135M-Instruct")
    assert main(["check", f"model.name={name}", "backend=transformers"]) == 0
    assert not no_network.pauses and len(no_network.requests) <= 1


def test_a_cached_embedder_needs_no_network(no_network):
    skip_unless_cached(DEFAULT_EMBEDDER)
    assert SentenceEmbedder().embed(["lost card"]).shape == (1, 384)
    assert not no_network.requests


@pytest.fixture
def cached_model(tiny_model, tmp_path, monkeypatch):
    cached, commit = tmp_path / "models--tests--tiny", "a" * 40
    shutil.copytree(tiny_model(), cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    return ModelSettings(name="tests/tiny", device="cpu", dtype="float32")


def test_training_needs_no_network_for_a_cached_model(no_network, cached_model):
    config = Config(model=cached_model)
    build.make_trainer(config, ChatFormat(cached_model), Progress()).trial(8, 4)
    assert not no_network.pauses and len(no_network.requests) <= 2


def test_the_hub_is_given_up_only_while_it_does_not_answer(cached_model, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    session = mock.Mock(**{"head.side_effect": [OSError("Network is unreachable"), None]})
    monkeypatch.setattr("huggingface_hub.get_session", lambda: session)
    for expected in (True, False):
        with offline_if_unreachable(cached_model.name):
            assert expected == constants.HF_HUB_OFFLINE


def test_a_run_whose_vllm_dies_is_finished_by_resume(
    tiny_model, word_embedder, tmp_path, monkeypatch, capsys
):
    record, run = tmp_path / "record.jsonl", RunFolder(tmp_path / "run")
    monkeypatch.setenv("FAKE_VLLM_RECORD", str(record))
    monkeypatch.setitem(build.PROBLEMS_PER_PART, "vllm", 4)
    monkeypatch.setattr("rft.loop.build.make_trainer", lambda *args: MemorisingTrainer())
    write_part, retry = RecordStream.write_part, run.round(1).step(1, "retry")

    def recorded(key):
        return [entry[key] for entry in map(json.loads, record.read_text().splitlines()) if key in entry]

    def then_vllm_dies(stream, done, records):
        write_part(stream, done, records)
        if stream.path == retry.graded.path and done == 4:
            _, server, _ = recorded("pids")[-1]
            os.kill(server, signal.SIGKILL)

    monkeypatch.setattr(RecordStream, "write_part", then_vllm_dies)
    command = shlex.join(
        [sys.executable, str(Path(__file__).parents[1] / "models" / "generation" / "fake_vllm.py"), "serve"]
    )
    overrides = [
        *("task=labels", f"data.train={write_rows(tmp_path / 'rows.csv', topic_rows(21))}"),
        *(f"model.name={tiny_model()}", "backend=vllm", f"backend.command={command}", f"run_dir={run.path}"),
        *("rounds=1", "sampling.n=3", "sampling.retries=2"),
    ]
    assert main(["train", *overrides]) == 1
    said, asked = capsys.readouterr().err, len(recorded("body"))
    assert retry.graded.items_done() == 4

    assert main(["resume", str(run.path)]) == 0
    problems = len(list(run.split("train")))
    retried = [body["n"] for body in recorded("body")[asked:] if body["temperature"]]
    # Neither the first attempts nor the saved retries are drawn again.
    assert sum(retried) == sum(1 for _ in run.round(1).retries) * (problems - 4) / problems
    assert len(list(run.round(1).pairs)) == problems
    assert "vLLM stopped" in said and f"rft resume {run.path}" in said
