"""What a model export gives away, on scripted runs."""

import json
import shutil
from dataclasses import replace

import pytest

import rft
from rft.cli import main
from rft.core.disk.places import alias, real_place
from rft.memory.embedders.text import SentenceEmbedder
from rft.memory.practice import is_on_phrase
from tests.memory.embedders import WordEmbedder


def export(run, arm, to, *options):
    run.summary.write(replace(run.summary.read(), recommended=arm))
    assert main(["export", str(run.path), "--as", "merged", "--to", str(to), *options]) == 0
    return to


def holders(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path.name for path in files if text.encode() in path.read_bytes())


def test_the_card_quotes_neither_the_datas_system_turn_nor_its_labels(briefed, tmp_path):
    folder = export(briefed, "memory", tmp_path / "export")
    for text in ("You work at a bank.", "card, loan, pin"):
        assert holders(folder, text) == ["Modelfile", "rft-export.json"]


def test_only_what_the_arm_shows_of_the_memory_is_exported(finished, tmp_path, capsys):
    run = finished(method="memory_only", memory__written=False)
    memory = rft.Memory.open(run.memory)
    lessons = [memory.edit(one.id, lesson="Words that no prompt holds.") for one in memory.lessons()[:2]]

    bare = export(run, "base", tmp_path / "bare")
    assert not (bare / "memory").exists() and not holders(bare, lessons[0].question)
    assert "--with-memory" in capsys.readouterr().out and rft.load(bare).arm == "base"

    shown = export(run, "memory", tmp_path / "shown")
    entries = rft.Memory.open(shown).entries()
    assert len(entries) == sum(not is_on_phrase(one) for one in memory.lessons()) < len(memory)
    assert {len(entry.history) for entry in entries} == {1}
    assert not any(one.lesson.lesson or one.lesson.reflection or one.lesson.wrong_answer for one in entries)
    for row in run.split("eval"):
        assert rft.load(shown).messages(row.question) == rft.load(run.path).messages(row.question)

    whole = export(run, "base", tmp_path / "whole", "--with-memory")
    assert rft.Memory.open(whole).entries() == memory.entries()


def test_local_folders_are_named_without_their_paths_and_still_found(
    finished, tiny_model, tmp_path, monkeypatch
):
    base = shutil.copytree(tiny_model(), tmp_path / "acme" / "base")
    (embedder := tmp_path / "acme" / "embedder").mkdir()
    monkeypatch.setattr(
        "rft.memory.embedders.text.make_embedder", lambda config: WordEmbedder(config.embedder)
    )
    run = finished(method="memory_only", model__name=str(base), memory__embedder=str(embedder))
    assert (
        main(["export", str(run.path), "--as", "adapter", "--to", str(tmp_path / "out"), "--with-memory"])
        == 0
    )
    assert not holders(tmp_path / "out", "acme")
    assert SentenceEmbedder(rft.Memory.open(tmp_path / "out").embedder.name)._place == str(embedder)
    messages = rft.load(tmp_path / "out", arm="memory").messages("visa")

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    monkeypatch.chdir(tmp_path)
    name = json.loads((tmp_path / "out" / "rft-export.json").read_text())["recipe"]["model"]["name"]
    with pytest.raises(rft.InputError, match=name):
        rft.load("out", arm="memory").messages("visa")
    assert rft.load("out", arm="memory", base_model=base).messages("visa") == messages
    base.rename(name)
    assert rft.load("out", arm="memory").messages("visa") == messages


def test_an_alias_tells_folders_of_one_name_apart(tmp_path):
    places = [str(tmp_path / parent / "my model") for parent in "ab"]
    assert [real_place(alias(place)) for place in places] == places
    assert alias("org/model") == real_place("org/model") == "org/model"
