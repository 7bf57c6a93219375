import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import lancedb
import numpy as np
import pytest

from rft.core.disk.images import image_id, open_image
from rft.core.errors import InputError
from rft.core.identity import problem_id
from rft.memory.banks import save_bank, start_from_bank
from rft.memory.embedders.vectors import embed_queries
from rft.memory.files.exporting import write_entries
from rft.memory.files.importing import read_lessons
from rft.memory.memory import Memory
from rft.memory.records import Query
from tests.memory.embedders import WordEmbedder
from tests.memory.records import case, credits, files, picture

ASK = "What is shown?"


@pytest.fixture
def pictures(tmp_path):
    """A red, a green and a blue disc."""
    names = {"red": "png", "green": "jpg", "blue": "png"}
    return [picture(tmp_path / "given" / f"{colour}.{kind}", colour) for colour, kind in names.items()]


def seen(*images, question=ASK, **fields):
    return case(question, images=images, **fields)


def by_pixels(memory):
    return [
        (replace(entry.lesson, images=tuple(map(image_id, entry.lesson.images))), entry.history)
        for entry in memory.entries()
    ]


def test_the_picture_ranks_lessons_with_one_question_and_only_its_own_is_withheld(memory, pictures, tmp_path):
    red, green, blue = memory.add(map(seen, pictures))
    assert memory.search(ASK, images=[picture(tmp_path / "navy.png", "navy")])[0].lesson == blue
    assert memory.search(ASK, images=Path(pictures[1]))[0].lesson == green
    keys = (problem_id(ASK, image_id(pictures[0])), problem_id(ASK))
    (hits,) = memory.retrieve([Query(ASK, keys, (pictures[0],))], k=3)
    assert {hit.lesson for hit in hits} == {green, blue}
    assert red.sources == keys[:1]


def test_the_text_and_the_order_of_the_images_count_too(memory, pictures):
    red, green, _ = pictures
    batch = [seen(red, green), seen(green, red), seen(red, green, question="How many?"), seen()]
    for lesson in memory.add(batch):
        best, second = memory.search(lesson.question, k=2, images=lesson.images)
        assert (best.lesson, best.similarity) == (lesson, 1) and second.similarity < 0.95


def test_equal_texts_are_as_similar_as_their_pictures(pictures):
    embedder = WordEmbedder()
    joint = embed_queries(embedder, [Query(ASK, images=(path,)) for path in pictures])
    images = embedder.embed_images(pictures)
    assert np.allclose(joint @ joint.T, (1 + images @ images.T) / 2, atol=0.005)


def test_only_the_same_pixels_merge(memory, pictures, tmp_path):
    image = open_image(pictures[0])
    image.save(tmp_path / "same.bmp")
    image.putpixel((0, 0), (0, 0, 0))
    image.save(tmp_path / "dotted.png")
    first, same, reworded, dotted, bare = memory.add(
        [
            seen(pictures[0]),
            seen(tmp_path / "same.bmp", round=2),
            seen(pictures[0], question="What is shown"),
            seen(tmp_path / "dotted.png"),
            seen(),
        ]
    )
    assert first == same == reworded and len({first.id, dotted.id, bare.id}) == 3
    assert len(files(memory.path / "images")) == 2


def test_a_store_keeps_its_own_copies_and_can_move(memory, open_memory, pictures, tmp_path):
    ids = list(map(image_id, pictures[:2]))
    memory.add([seen(*pictures[:2])])
    shutil.rmtree(tmp_path / "given")
    memory.path.rename(tmp_path / "moved")
    moved = open_memory("moved")
    (lesson,) = moved.lessons()
    assert set(map(Path, lesson.images)) == set(files(moved.path / "images"))
    (row,) = lancedb.connect(moved.path).open_table("lessons").to_arrow().to_pylist()
    assert row["images"] == [f"rft-{ids[0]}.png", f"rft-{ids[1]}.jpg"]
    moved.edit(lesson.id, question="Which colours?")
    assert moved.search("Which colours?", images=lesson.images)[0].similarity == 1


def test_an_export_carries_the_images(memory, open_memory, pictures, tmp_path):
    first, *_ = memory.add([*map(seen, pictures), seen(*pictures[::-1]), seen()])
    memory.credit(credits(first, [1]))
    expected = by_pixels(memory)
    write_entries(memory.entries(), tmp_path / "all.jsonl")
    originals = sorted(files(tmp_path / "given").values())
    for folder in (memory.path, tmp_path / "given"):
        shutil.rmtree(folder)
    copy, entries = open_memory("copy"), read_lessons(tmp_path / "all.jsonl").entries
    assert (copy.adopt(entries), copy.adopt(entries)) == (5, 0)
    assert by_pixels(copy) == expected
    assert sorted(files(copy.path / "images").values()) == originals


def test_an_import_finds_paths_beside_its_file(memory, pictures, tmp_path):
    rows = [{"lesson": "l", "question": ASK, "images": name} for name in ("red.png", ["blue.png"])]
    (tmp_path / "given" / "f").write_text(json.dumps(rows))
    assert memory.adopt(read_lessons(tmp_path / "given" / "f").entries) == 2
    assert [image_id(lesson.images[0]) for lesson in memory.lessons()] == list(map(image_id, pictures[::2]))


def test_banks_carry_images_but_not_held_out_ones(memory, pictures, tmp_path):
    memory.add(map(seen, pictures))
    bank = save_bank(memory, str(tmp_path / "bank"))
    shutil.rmtree(memory.path)

    class Mirrored(WordEmbedder):
        def embed_images(self, paths):
            return super().embed_images(paths)[:, ::-1]

    for embedder in (WordEmbedder(), Mirrored(image_embedder="mirrored")):
        run = Memory.open(tmp_path / embedder.image_embedder, create=True, embedder=embedder)
        assert start_from_bank(str(bank), run, {problem_id(ASK, image_id(pictures[0]))}) == (2, 1)
        best = run.search(ASK, images=pictures[2:])[0]
        assert best.similarity == 1 and Path(best.lesson.images[0]) in files(run.path)
        assert len(files(run.path / "images")) == 2


def test_purge_removes_the_images_that_no_other_lesson_uses(memory, pictures):
    red, green, blue = pictures
    batch = [seen(red, green), seen(red, green, question="What is shown"), seen(green), seen(blue)]
    purged, _, kept, deleted = memory.add(batch)
    memory.delete(deleted.id)
    memory.credit([replace(credit, question=ASK) for credit in credits(kept, [1])])
    memory.purge(purged.id)
    memory.add([replace(lesson, round=2) for lesson in batch[:2]])
    assert set(files(memory.path / "images")) == {Path(kept.images[0]), Path(deleted.images[0])}
    assert [event.question for event in memory.get(kept.id).history] == [ASK, ASK]
    assert memory.add([seen(red)])[0].status == "active"


def test_another_image_embedder_is_refused_once_there_are_images(memory, open_memory, pictures):
    other, reader = WordEmbedder(image_embedder="other"), open_memory()
    Memory.open(memory.path, embedder=other).add([case("lost card")])
    reader.search(ASK)
    memory.add([seen(pictures[0])])
    assert len(reader.search(ASK)) == 2
    with pytest.raises(InputError, match=r"thumbnails, not other.*reembed.*--image-embedder other"):
        Memory.open(memory.path, embedder=other)
    memory.reembed(other)
    assert Memory.open(memory.path).embedder.image_embedder == "other"
    assert memory.search(ASK, images=pictures[:1])[0].similarity == 1


def test_what_cannot_be_embedded_or_copied_is_refused_and_adds_nothing(memory, open_memory, pictures):
    blind = Memory.open(memory.path, embedder=SimpleNamespace(name="words", embed=WordEmbedder().embed))
    with pytest.raises(InputError, match="cannot embed images"):
        blind.add([seen(pictures[0])])
    with pytest.raises(InputError, match=r"missing\.png does not exist"):
        memory.add([seen(pictures[0]), seen("missing.png")])
    assert not memory.lessons()
    Path(memory.add([seen(pictures[0])])[0].images[0]).unlink()
    with pytest.raises(InputError, match=r"\.png does not exist"):
        open_memory("copy").adopt(memory.entries())
    with pytest.raises(InputError, match=r"\.png cannot be read"):
        write_entries(memory.entries(), memory.path.parent / "all.jsonl")


@pytest.mark.parametrize("with_image", [False, True])
def test_a_store_from_before_images_opens_whole_and_takes_writes(memory, open_memory, pictures, with_image):
    card, _ = memory.add([case("lost card"), case("late transfer")])
    assert (card.id, memory.get(card.id).history[0].id) == ("c5b33a52231be095", "119dbc4ccaa544d0")  # as then
    memory.credit(credits(card, [1]))
    entries, database = memory.entries(), lancedb.connect(memory.path)
    table = database.open_table("lessons").to_arrow().drop_columns("images")
    metadata = {key: value for key, value in table.schema.metadata.items() if key != b"rft.image_embedder"}
    table = table.replace_schema_metadata(metadata)
    database.create_table("lessons", table, schema=table.schema, mode="overwrite")

    before, old, reader = files(memory.path), open_memory(), open_memory()
    assert old.entries() == entries and old.lessons() == [entry.lesson for entry in entries]
    assert reader.search("card", images=pictures[:1])[0].lesson.id == card.id
    assert files(memory.path) == before
    (new,) = old.add([seen(*pictures[:with_image])])
    old.credit(credits(card, [1], round=2))
    assert reader.search(ASK, images=new.images)[0].lesson == new
    assert [lesson.helpful for lesson in reader.lessons()] == [2, 0, 0]
