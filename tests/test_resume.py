import contextlib
import dataclasses
import errno
import itertools
import json
import shutil

import pytest

from rft import InputError, Memory, build, files
from rft.cli import main
from rft.memory.ledger import Ledger
from rft.run import RunFolder
from tests.memory.embedders import WordEmbedder
from tests.scripted import TOPICS, ScriptedPolicy, copies_nearest_case, topic_rows

SMALL = {"rows": topic_rows(21), "sampling__n": 2, "sampling__max_problems": 8, "memory__form": "turns"}


@pytest.fixture(autouse=True)
def several_parts_per_stage(monkeypatch):
    monkeypatch.setitem(build._PROBLEMS_PER_PART, "transformers", 5)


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
    writes = stop_at = 0

    def count_write():
        nonlocal writes
        writes += 1
        if writes == stop_at:
            raise KeyboardInterrupt

    def stopping_replace(self, target):
        count_write()
        return replace(self, target)

    @contextlib.contextmanager
    def stopping_transaction(self):
        with transaction(self) as value:
            yield value
        count_write()

    monkeypatch.setattr(files.Path, "replace", stopping_replace)
    monkeypatch.setattr(Ledger, "transaction", stopping_transaction)
    for stop_at in itertools.count(1):
        writes, folder = 0, tmp_path / str(stop_at)
        with contextlib.suppress(KeyboardInterrupt):
            scripted_run(ScriptedPolicy(noisy), **SMALL, run_dir=folder)
            break
        scripted_run(ScriptedPolicy(noisy), **SMALL, run_dir=folder)
        assert outcome(folder) == outcome(tmp_path / "unbroken"), f"stopped at write {stop_at}"
    assert stop_at > 50


def test_a_finished_run_is_not_done_again(scripted_run):
    first, policy = scripted_run(**SMALL), ScriptedPolicy(noisy)
    assert scripted_run(policy, **SMALL) == first
    assert policy.requests == []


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
def test_a_different_experiment_is_refused(scripted_run, tmp_path, change, named):
    scripted_run(**SMALL)
    before = (tmp_path / "run" / "config.yaml").read_text()
    with pytest.raises(InputError, match=named):
        scripted_run(**SMALL | change)
    assert (tmp_path / "run" / "config.yaml").read_text() == before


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
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    assert main(["resume", str(tmp_path / "run")]) == 2
    assert "Upgrade rft" in capsys.readouterr().err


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
