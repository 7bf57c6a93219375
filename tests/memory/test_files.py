import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.core.errors import InputError
from rft.memory.files.exporting import write_entries
from rft.memory.files.importing import Import, import_lessons, read_lessons
from rft.memory.merging import addition
from rft.memory.records import Entry
from tests.memory.records import case, credits

ROW = '{"lesson": "Café", "question": "q", "answer": 1.50}'


def test_export_and_import_lose_nothing(memory, open_memory, tmp_path):
    batch = [case("one", lesson=""), case("One", round=2), case("two"), case("3", pinned=True), case("four")]
    merged, _, restored, _, deleted = memory.add(batch)
    memory.credit(credits(merged, [1, 0, -1]) + credits(restored, [-1] * 3))
    memory.restore(restored.id)
    memory.edit(merged.id, lesson="Better.", pinned=True)
    memory.delete(deleted.id)
    write_entries(memory.entries(), tmp_path / "all.jsonl")
    copy, entries = open_memory("copy"), read_lessons(tmp_path / "all.jsonl").entries
    assert (copy.adopt(entries), copy.adopt(entries)) == (4, 0)
    copy.add(batch)
    copy.credit(credits(merged, [1]))
    assert copy.entries() == memory.entries()


@given(st.text(), st.text(), st.text(), st.integers(0, 10**9))
def test_any_text_survives_a_file(tmp_path_factory, question, lesson, source, uses):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    stored = case(question, id="x", lesson=lesson, sources=(source,), uses=uses)
    entries = [Entry(stored, (addition(stored),))]
    write_entries(entries, path)
    assert read_lessons(path).entries == entries
    assert len(path.read_text(encoding="utf-8").splitlines()) == 1


@pytest.mark.parametrize(
    "content",
    [
        f"{ROW}\r\n\r\n{ROW}".encode("utf-8-sig"),
        f"{ROW}\n{ROW}\n".encode("utf-16"),
        f"// mine\n[{ROW},{ROW},]".encode("cp1252"),
        f"[\n{ROW},\n{ROW}\n]\n".encode(),
        (ROW.replace(", ", ",\n").replace("lesson", "Lesson ") * 2).encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "f").write_bytes(content)
    lessons = [entry.lesson for entry in read_lessons(tmp_path / "f").entries]
    assert [(lesson.lesson, lesson.answer) for lesson in lessons] == [("Café", "1.50")] * 2


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b'{"lesson": "a", "question": "b"', "Expecting"),
        (b'["a", "b"]', "not an object"),
        (b'{"lesson": "a", "lesson": "b"}', "twice"),
        (b'{"lesson": "a", "prompt": "b"}', "no 'question'; the keys are lesson, prompt"),
        ({"question": None}, "'question' is empty"),
        ({"question": " "}, "'question' is empty"),
        ({"lesson": ""}, "'lesson' is empty"),
        ({"lesson": ["a"]}, "'lesson' must be a single value"),
        ({"helpful": -1}, "'helpful' must be a whole number"),
        ({"status": "gone"}, "active, retired, deleted"),
        ({"sources": "abc"}, "list of strings"),
        ({"images": ["missing.png"]}, "missing.png does not exist"),
        ({"images": ["nul\x00.png"]}, "cannot be read"),
        ({"images": ["data:image/png;base64,é"]}, "Base64"),
        ({"images": ["data:image/png;base64,AAAA"]}, "its image cannot be read"),
        ({"images": {"a": "b"}}, "list of paths"),
        ({"history": [{"id": "e"}]}, "'kind'"),
        ({"history": [{"id": "e", "kind": "restored", "details": {"harmful": "x"}}]}, "whole number"),
        ({"id": "1"}, "line 1 has the same id"),
    ],
)
def test_a_broken_line_is_named(tmp_path, row, cause):
    line = row if isinstance(row, bytes) else json.dumps({"lesson": "a", "question": "b"} | row).encode()
    (tmp_path / "f").write_bytes(
        b'{"id": 1, "lesson": "l", "question": "q"}\n\n%s\n%s' % (line, ROW.encode())
    )
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        read_lessons(tmp_path / "f")


def test_files_that_number_their_lessons_alike_are_both_kept(memory):
    for question in ("from one file", "from another") * 2:
        memory.adopt([Entry(case(question, id="1"))])
    assert [lesson.question for lesson in memory.lessons()] == ["from one file", "from another"]
    assert memory.get("1").lesson.question == "from one file"


def test_csv_holds_no_formula(tmp_path):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1"]
    write_entries([Entry(case('é, "q"\nnext', lesson=text)) for text in texts], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(row["lesson"], row["question"]) for row in csv.DictReader(file)]
    assert rows == [(f"'{text}", 'é, "q"\nnext') for text in texts]


def exported(memory, path):
    """Gives a function that imports the file with these changes to its first lesson."""
    write_entries(memory.entries(), path)
    first, *rest = map(json.loads, path.read_text().splitlines())

    def take(without=(), **changes):
        row = {key: value for key, value in (first | changes).items() if key not in without}
        path.write_text("\n".join(map(json.dumps, [row, *rest])))
        return import_lessons(memory, read_lessons(path))

    return take


@pytest.mark.parametrize("without", [(), ("history",), ("history", "response", "error_type")])
@pytest.mark.parametrize(
    "change", [{"lesson": "Better."}, {"question": "other words"}, {"pinned": True}, {"status": "deleted"}]
)
def test_an_edited_copy_of_a_known_lesson_is_taken_once(memory, tmp_path, change, without):
    one, two = memory.add([case("one", response="So.", error_type="logic"), case("two")])
    take = exported(memory, tmp_path / "all.jsonl")
    assert [take(without, **change), take(without, **change)] == [Import(0, 1, 1), Import(0, 0, 2)]
    now, untouched = (entry.lesson for entry in memory.entries())
    assert (vars(now) | {"sources": one.sources}, untouched) == (vars(one) | change, two)


def test_a_stale_copy_undoes_nothing_and_its_own_edit_is_still_taken(memory, tmp_path):
    (one,) = memory.add([case("one", lesson="")])
    take = exported(memory, tmp_path / "all.jsonl")
    memory.add([case("one", lesson="Merged in.", round=2)])
    memory.edit(one.id, error_type="setup")
    memory.delete(one.id)
    assert take() == Import(0, 0, 1)
    assert take(answer="new") == Import(0, 1, 0)
    now = memory.get(one.id).lesson
    assert (now.lesson, now.error_type, now.status, now.answer) == ("Merged in.", "setup", "deleted", "new")


def test_another_runs_lesson_for_the_same_problem_is_no_edit(memory, open_memory, tmp_path):
    (mine,), other = memory.add([case("one", lesson="Mine.")]), open_memory("other")
    assert other.add([case("one", lesson="Theirs.")])[0].id == mine.id
    write_entries(other.entries(), tmp_path / "other.jsonl")
    assert import_lessons(memory, read_lessons(tmp_path / "other.jsonl")) == Import(0, 0, 1)
    assert memory.lessons() == [mine]
