import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import lancedb
import numpy as np
import pytest

from rft.core.errors import InputError
from rft.memory import schema
from rft.memory.memory import Memory
from rft.memory.store import Store
from tests.memory.embedders import WordEmbedder
from tests.memory.records import case, credits, files, words


def test_the_store_is_a_plain_lancedb_table(memory):
    memory.add([case("lost card"), case("late transfer")])
    table = lancedb.connect(memory.path).open_table("lessons")
    assert table.schema.metadata[b"rft.format"] == b"1"
    assert table.schema.metadata[b"rft.dimension"] == b"384"
    (nearest,) = table.search(WordEmbedder().embed(["transfer"])[0]).limit(1).to_list()
    assert nearest["question"] == "late transfer"


def test_a_moved_run_folder_opens_and_reading_writes_nothing(open_memory, tmp_path):
    (lesson,) = open_memory("run/memory").add([case("lost card")])
    run = (tmp_path / "run").rename(tmp_path / "moved #1? 50%é")
    (run / "memory" / ".lock").unlink(missing_ok=True)
    before = files(run)
    memory = Memory.open(run, embedder=WordEmbedder())
    assert memory.search("card")[0].lesson == memory.get(lesson.id).lesson == memory.entries()[0].lesson
    assert files(run) == before


@pytest.mark.parametrize("create", [False, True])
def test_a_folder_that_is_no_store_is_refused_and_left_alone(tmp_path, create):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(InputError, match="not a memory"):
            Memory.open(path, create=create)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_place_that_cannot_be_written_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        Memory.open(tmp_path / "file" / "store", create=True)


def test_a_killed_creation_is_made_again(open_memory, tmp_path):
    shutil.rmtree(open_memory().path / "lessons.lance" / "_versions")
    assert len(open_memory().add([case("lost card")])) == 1


def test_foreign_newer_and_damaged_stores_are_refused(tmp_path, open_memory, monkeypatch):
    lancedb.connect(tmp_path / "foreign").create_table("lessons", [{"a": 1}])
    with pytest.raises(InputError, match="rft did not write"):
        Memory.open(tmp_path / "foreign")
    with monkeypatch.context() as patch:
        patch.setattr(schema, "FORMAT", 2)
        open_memory("newer")
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        open_memory("newer")
    open_memory().add([case("lost card")])
    shutil.rmtree(tmp_path / "store" / "lessons.lance" / "data")
    with pytest.raises(InputError, match="cannot be read"):
        open_memory().lessons()


def test_another_embedder_is_refused_until_the_store_is_reembedded(memory, open_memory):
    (lesson,) = memory.add([case("lost card")])
    other = WordEmbedder("other", 32)
    with pytest.raises(InputError, match=r"rft memory reembed .*store --embedder other"):
        Memory.open(memory.path, embedder=other)
    with pytest.raises(InputError, match="384 numbers, not 32"):
        Memory.open(memory.path, embedder=WordEmbedder(dimension=32)).search("card")
    stale = open_memory()
    memory.reembed(other)
    memory.add([case("late transfer")])
    assert Memory.open(memory.path, embedder=other).search("lost card")[0].lesson == lesson
    assert len(memory.get(lesson.id).history) == 1
    with pytest.raises(InputError, match="reembed"):
        stale.add([case("a third")])


def test_an_embedder_that_breaks_its_contract_is_refused(memory, monkeypatch):
    monkeypatch.setattr(WordEmbedder, "embed", lambda self, texts: np.full((len(texts), 4), np.nan))
    with pytest.raises(InputError, match="length 1"):
        memory.add([case("lost card")])


def test_quotes_and_sql_stay_text(memory):
    odd = "x' OR '1'='1\\\"; DROP TABLE lessons; -- \x00\x1b[2J %_"
    stored, _ = memory.add([case(odd, id=odd, error_type=odd, sources=(odd,)), case("half an emoji \ud83d")])
    assert memory.lessons(error_type=odd) == [stored] == [memory.get(odd).lesson]
    assert memory.lessons(error_type="x' OR '1'='1") == []


def test_handles_see_each_other_through_compaction(memory, open_memory):
    other = open_memory()
    for number in range(18):
        (lesson,) = memory.add([case(words(5 * number, 5 * number + 5))])
        other.credit(credits(lesson, [1]))
        assert memory.search(lesson.question)[0].lesson.helpful == 1
    assert [lesson.helpful for lesson in open_memory().lessons()] == [1] * 18
    assert lancedb.connect(memory.path).open_table("lessons").stats()["fragment_stats"]["num_fragments"] < 10


def test_threads_share_a_handle(memory):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: memory.add([case("shared"), case(f"own{number}")]), range(8)))
    assert len(memory) == 9


def test_events_without_their_commit_do_not_count(memory, open_memory, monkeypatch):
    (lesson,) = memory.add([case("lost card")])
    with monkeypatch.context() as patch, pytest.raises(InputError, match="disk full"):
        patch.setattr(schema, "lessons_table", _fail)
        memory.credit(credits(lesson, [-1] * 3))
    assert lancedb.connect(memory.path).open_table("events").count_rows() == 5
    assert open_memory().get(lesson.id).lesson == memory.search("card")[0].lesson == lesson
    assert len(open_memory().get(lesson.id).history) == 1
    memory.credit(credits(lesson, [1, 1]))
    assert [event.effect for event in open_memory().get(lesson.id).history] == [0, 1, 1]


def _fail(*arguments):
    raise OSError("disk full")


def _on_disk(folder, text):
    return any(text.encode() in content for content in files(folder).values())


@pytest.mark.parametrize("interrupted", [None, "replace_events", "replace_lessons", "erase_old_versions"])
def test_purge_leaves_no_text_in_any_file(memory, open_memory, monkeypatch, interrupted):
    batch = [
        case("asked 0", lesson="SECRET1", reflection="SECRET2", sources=("group:SECRET3",)),
        case("asked 0?", lesson="SECRET4", wrong_answer="SECRET5"),
        case("late transfer"),
    ]
    secret, _, kept = memory.add(batch)
    memory.edit(secret.id, lesson="SECRET6")
    memory.credit(credits(kept, [1, 1]) + credits(secret, [1]))
    texts = ["asked 0", *(f"SECRET{number}" for number in range(1, 7))]
    assert all(_on_disk(memory.path, text) for text in texts)
    (memory.path / "lessons.lance" / "data" / "unfinished.lance#1").write_text("SECRET1")
    reader = open_memory()
    reader.search("asked")
    if interrupted:
        with monkeypatch.context() as patch, pytest.raises(InputError):
            patch.setattr(Store, interrupted, _fail)
            memory.purge(secret.id)
    memory.purge(secret.id)
    memory.add([*batch, case("asked 0?", round=2)])
    memory.credit(credits(secret, [1], round=2))
    assert not [text for text in texts if _on_disk(memory.path, text)]
    assert [hit.lesson.id for hit in reader.search("asked")] == [kept.id]
    assert [event.question for event in reader.get(kept.id).history] == ["late transfer", "", "asked 1"]


def test_a_store_emptied_by_purge_still_works(memory):
    memory.purge(memory.add([case("lost card")])[0].id)
    assert memory.lessons() == memory.search("card") == []
    memory.reembed(WordEmbedder("other", 32))
    assert memory.add([case("late transfer")]) == memory.lessons()


def test_the_light_modules_load_neither_torch_nor_lancedb():
    code = "import sys, rft.cli.memory, rft.memory.embedders.text\n"
    code += "print({'torch', 'lancedb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
