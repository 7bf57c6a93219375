"""Each file of a finished run is damaged in turn, and every command that reads a run is given it."""

import io
import json
import os
import random
import re
import resource
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from safetensors.numpy import save_file

import rft
from rft.cli import main
from rft.core.disk.storage import explain_storage_errors
from rft.models.generation import chat
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.folder import RunFolder
from tests.memory.embedders import WordEmbedder
from tests.scripted import MemorisingTrainer, ScriptedPolicy, copies_nearest_case, topic_rows

STORED = Path(__file__).parents[1] / "fixtures" / "format1"
QUICK = {"rounds": 1, "sampling__n": 2, "memory__k": 1, "memory__background": 0, "memory__form": "turns"}
QUICK |= {"memory__written": False, "rows": topic_rows(15)}


def copies_or_guesses(request, rng):
    return copies_nearest_case(request, rng) if len(request.messages) > 2 else "card"


def at_a_line_end(data):
    return b"".join((lines := data.splitlines(keepends=True))[: len(lines) // 2])


DAMAGE = {
    "missing": None,
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "cut at a line's end": at_a_line_end,
    "garbage": lambda data: random.Random(0).randbytes(len(data)),
}


class AdapterTrainer(MemorisingTrainer):
    def train(self, job):
        # The start learns little, so that the run has mistakes and pairs as well.
        super().train(replace(job, demonstrations=job.demonstrations[:2]) if job.demonstrations else job)
        (job.folder / "adapter_config.json").write_text('{"r": 2}')
        save_file({"lora_A": np.arange(99.0)}, job.folder / "adapter_model.safetensors")


def spoil(path, how):
    if DAMAGE[how]:
        path.write_bytes(DAMAGE[how](path.read_bytes()))
    else:
        path.unlink()


def files_of(folder):
    return {path: path.read_bytes() for path in sorted(Path(folder).rglob("*")) if path.is_file()}


def figures(folder):
    summary = json.loads(Path(folder, "summary.json").read_text())
    return {key: value for key, value in summary.items() if key not in ("seconds", "run_dir")}


def exported():
    return {path: data for path, data in files_of("out").items() if "memory" not in path.parts}


def page():
    return Path("run/report.html").read_text()


COMMANDS = {
    "resume run": lambda printed: figures("run"),
    "resume run rounds=2": lambda printed: figures("run"),
    "eval run --name again": lambda printed: figures("run/evals/again"),
    "report run": lambda printed: page(),
    "chat run --arm dpo+memory": str,
    "export run --as adapter --to out": lambda printed: exported(),
    "export run --as pairs --to out": lambda printed: exported(),
    "export run --as reflection-tuning --to out --no-balance": lambda printed: exported(),
    "export run --as instructions --to out": lambda printed: exported(),
    "memory list run --json": str,
    "train from_run=run run_dir=out data.train=rows.csv rounds=1 backend=transformers": lambda _: figures(
        "out"
    ),
    "diagnose diagnose.run=run run_dir=out diagnose.conditions=lessons diagnose.judge=false": lambda _: (
        json.loads(Path("out/diagnosis.json").read_text())["overall"]
    ),
}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Gives the exit status, and the result or the message."""
    monkeypatch.chdir(tmp_path)

    def give(line):
        monkeypatch.setattr("sys.stdin", io.StringIO("plastic chip visa\n"))
        shutil.rmtree("out", ignore_errors=True)
        capsys.readouterr()
        status = main(line.split())
        printed, said = capsys.readouterr()
        return status, said if status else COMMANDS[line](printed)

    return give


@pytest.fixture
def run(scripted_run, command, monkeypatch):
    monkeypatch.setattr("rft.memory.memory.SentenceEmbedder", lambda *args, **kwargs: WordEmbedder())
    scripted_run(ScriptedPolicy(copies_or_guesses), AdapterTrainer(), **QUICK)
    return RunFolder("run")


@pytest.fixture
def damaged(run, command, monkeypatch):
    """Damages files of the run as it ended, and gives a command. It may refuse, but not lose anything."""
    # It is no part of the run, and would be read hundreds of times.
    tokenizer = chat._load(stored_config(run).model, "model.name")
    monkeypatch.setattr(chat, "_load", lambda *args: tokenizer)
    whole = files_of(run.path)

    def give(line, paths=(), how=None):
        shutil.rmtree(run.path)
        for path, data in whole.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        for path in paths:
            spoil(path, how)
        before = files_of(run.path)
        status, result = command(line)
        assert status in (0, 2), result
        if status:
            now = files_of(run.path)
            assert [path for path in before if now.get(path) != before[path]] in ([], [run.report])
        return status, result

    give.files = [path for path in whole if path.name != ".lock"]
    return give


def is_named(path, message):
    return str(path.relative_to("run")) in message and re.search("Restore|[Dd]elete|rft resume", message)


@pytest.mark.parametrize("line", COMMANDS)
def test_each_file_is_named_or_does_not_matter(damaged, line):
    """In full it takes a quarter of an hour, so by default each file meets three of the commands."""
    status, right = damaged(line)
    assert status == 0, right
    kinds, start, faults = list(DAMAGE), list(COMMANDS).index(line), []
    for place, path in enumerate(damaged.files, start):
        some = [kinds[place % len(kinds)]] if place % 4 == 0 else []
        for how in kinds if os.environ.get("RFT_EVERY_DAMAGE") else some:
            status, result = damaged(line, [path], how)
            if not (is_named(path, result) if status else result == right):
                faults.append(f"{path} {how}: {str(result)[:300]}")
    assert not faults, "\n".join(faults)


def test_a_lost_memory_is_not_measured_as_an_empty_one(run, command):
    shutil.rmtree(run.memory)
    for line in COMMANDS:
        status, said = command(line)
        if "--as" not in line or "adapter" in line:
            assert status == 2 and re.search(r"run/memory is missing.*Restore", said), line
    assert not run.memory.exists()


def test_the_cure_for_a_cut_adapter_works(run, command):
    export = "export run --as adapter --to out"
    right, summary = command(export), figures(run.path)
    spoil(run.adapter / "adapter_model.safetensors", "cut short")
    status, said = command(export)
    assert status == 2 and "delete run/adapter, then run: rft resume run" in said
    assert not Path("out").exists()
    shutil.rmtree(run.adapter)
    assert command("resume run") == (0, summary)
    assert command(export) == right


def test_a_stopped_run_is_checked_before_it_goes_on(scripted_run, command):
    with (
        mock.patch("rft.loop.rounds.conclude", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        scripted_run(ScriptedPolicy(copies_nearest_case), AdapterTrainer(), **QUICK)
    spoil(RunFolder("run").round(1).retries.path, "cut at a line's end")
    status, said = command("resume run")
    assert status == 2 and "run/rounds/001/retries.jsonl is cut short" in said


@pytest.mark.parametrize("how", DAMAGE)
def test_a_run_without_an_inventory_is_checked_by_its_own_counts(command, how):
    for name, line in {
        "adapter/adapter_model.safetensors": "export run --as adapter --to out",
        "adapter/adapter_config.json": "chat run --arm dpo+memory",
        "config.yaml": "resume run",
        "data/train.jsonl": "resume run",
        "eval/dpo.jsonl": "report run",
        "presentation.json": "eval run --name again",
        "rounds/001/pairs.jsonl": "export run --as pairs --to out",
    }.items():
        shutil.rmtree("run", ignore_errors=True)
        shutil.copytree(STORED / "run", "run")
        spoil(path := Path("run", name), how)
        status, said = command(line)
        assert status == 2 and is_named(path, said), said


def test_an_export_with_a_cut_adapter_is_refused(tmp_path):
    export = shutil.copytree(STORED / "adapter-export", tmp_path / "export")
    spoil(export / "adapter_model.safetensors", "cut short")
    with pytest.raises(rft.InputError, match=r"adapter_model\.safetensors is damaged.*export the run again"):
        rft.load(export)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named_whichever_library_meets_it(tmp_path):
    import torch
    from tokenizers import Tokenizer, models

    for write in (
        lambda: torch.save(torch.ones(99_999), "/dev/full"),
        lambda: Tokenizer(models.BPE()).save("/dev/full"),
    ):
        with (
            pytest.raises(rft.InputError, match=r"disk is full.*go on"),
            explain_storage_errors(tmp_path, "go on"),
        ):
            write()


@pytest.mark.from_base_model
def test_weights_that_do_not_fit_on_the_disk_cost_no_finished_work(scripted_run, command):
    class TooLarge(AdapterTrainer):
        def train(self, job):
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            job.folder.mkdir()
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
            try:
                save_file({"lora_A": np.arange(99.0)}, job.folder / "adapter_model.safetensors")
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.raises(rft.InputError, match=r"disk is full.*rft resume"):
        scripted_run(trainer=TooLarge(), **QUICK)
    policy = ScriptedPolicy(copies_nearest_case)
    assert scripted_run(policy, AdapterTrainer(), **QUICK).best_round == 1
    assert all(request.temperature == 0 for request in policy.requests)
