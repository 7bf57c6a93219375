from pathlib import Path

import pytest

from rft.core.errors import InputError
from rft.core.identity import problem_id
from rft.memory.banks import bank_path, locate, save_bank, start_from_bank
from rft.memory.memory import Memory
from tests.memory.embedders import WordEmbedder
from tests.memory.records import case, credits, files


@pytest.fixture
def bank(memory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kept, retired, deleted, *_ = memory.add(
        [case("kept"), case("retired"), case("deleted"), case("Held Out"), case("x", sources=("group:g",))]
    )
    memory.credit(credits(kept, [1, 1]) + credits(retired, [-1] * 3))
    memory.delete(deleted.id)
    return save_bank(memory, "support")


def test_a_bank_is_a_copy_without_deleted_lessons(bank, memory, tmp_path):
    assert bank_path("support") == bank
    assert bank_path(str(tmp_path / "store")) == memory.path
    assert Memory.open(bank).entries() == [e for e in memory.entries() if e.lesson.status != "deleted"]
    assert [path.name for path in bank.parent.iterdir()] == ["support"]
    with pytest.raises(InputError, match="exists"):
        save_bank(memory, "support")
    with pytest.raises(InputError, match="The banks are: support"):
        bank_path("suport")


def test_held_out_problems_give_a_run_neither_lessons_nor_credit(bank, open_memory):
    run, before = open_memory("run"), files(bank)
    assert start_from_bank("support", run, {problem_id("held out"), "group:g", "problem0"}) == (2, 2)
    assert [(lesson.question, lesson.uses, lesson.status) for lesson in run.lessons()] == [
        ("kept", 1, "active"),
        ("retired", 2, "retired"),
    ]
    assert files(bank) == before


def test_starting_again_changes_nothing(bank, open_memory):
    run = open_memory("run")
    start_from_bank("support", run, ())
    first, second, *_ = run.lessons()
    run.edit(first.id, question="reworded")
    run.purge(second.id)
    before = files(run.path)
    assert start_from_bank("support", run, ()) == (4, 0)
    assert files(run.path) == before


def test_a_bank_from_another_embedder_is_embedded_anew(bank, tmp_path):
    run = Memory.open(tmp_path / "run", create=True, embedder=WordEmbedder("other", 32))
    start_from_bank("support", run, ())
    assert run.search("kept")[0].similarity == 1


def test_a_name_that_fits_a_bank_and_a_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert locate("support") == Path("support")
    Memory.open("memory/support", create=True)
    assert locate("support") == Path("memory/support")
    Memory.open("support", create=True)
    with pytest.raises(InputError, match="could be the bank"):
        locate("support")
    assert locate("./support") == Path("support")
