import io
import json
import subprocess
import sys

import pytest

from rft.cli import main
from rft.memory.embedders.text import SentenceEmbedder
from rft.memory.memory import Memory
from tests.memory.embedders import WordEmbedder
from tests.memory.records import case, credits, files, picture, words


@pytest.fixture
def rft(capsys, monkeypatch, tmp_path):
    """Runs `rft memory` in an empty folder. Returns stdout, parsed under --json, or a refusal's stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SentenceEmbedder, "embed", lambda self, texts: WordEmbedder().embed(texts))
    monkeypatch.setattr(
        SentenceEmbedder, "embed_images", lambda self, paths: WordEmbedder().embed_images(paths)
    )

    def run(*arguments, status=0):
        assert main(["memory", *arguments]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def lessons(rft):
    memory = Memory.open("run/memory", create=True)
    card, _, fee, rate = memory.add(
        [
            case("lost card", error_type="misread", wrong_answer="stolen", reflection="I skimmed it."),
            case("lost card?", wrong_answer="expired", round=2),
            case("card fee", "b", lesson="", round=2),
            case("exchange rate", "c"),
        ]
    )
    memory.credit(credits(card, [1, -1, -1]) + credits(rate, [-1] * 3))
    return card.id, fee.id, rate.id


def ids(rows):
    return [row["id"] for row in rows]


def test_list_filters(rft, lessons):
    card, fee, rate = lessons
    rows = rft("list", "run", "--json")
    assert ids(rows) == [card, fee, rate]
    assert rows[0].keys() >= {"id", "lesson", "question", "error_type", "round", "helpful", "harmful"}
    assert ids(rft("list", "run", "--json", "--round", "2")) == [fee]
    assert ids(rft("list", "run", "--json", "--error-type", "misread")) == [card]
    assert ids(rft("list", "run", "--json", "--status", "retired")) == [rate]


def test_written_lessons_come_first_and_are_counted_apart_from_cases(rft):
    memory = Memory.open("store", create=True)
    memory.add(case(f"topic{n}", str(n), lesson=" " * (n % 2)) for n in range(60))
    memory.add([case("the newest", lesson="Mind the fee.", round=2)])
    table = rft("list", "store").splitlines()
    assert "written" in table[2] and "Mind the fee." in table[2] and "(case) 0" in table[3]
    assert (
        table[-1] == "Found 1 written lesson and 60 plain cases. Showing the first 50: add --limit 0 for all."
    )
    assert rft("list", "store", "--limit", "0").endswith("60 plain cases.\n")
    assert rft("list", "store", "--round", "2").endswith("Found 1 written lesson and 0 plain cases.\n")
    assert rft("list", "store", "--json")[-1]["question"] == "the newest"
    for command in (("stats", "store"), ("save", "store", "bank")):
        assert "1 written lesson and 60 plain cases" in rft(*command)


def test_json_is_whole_and_in_ascii_across_its_chunks(rft, monkeypatch, capsys):
    monkeypatch.setattr("rft.cli.memory.views._JSON_ROWS_AT_ONCE", 2)
    memory = Memory.open("store", create=True)
    assert rft("list", "store", "--json") == []
    texts = ['"a"\\\n\x00', "b", "é😀\x9b", "d", "\x7f"]
    oldest, *_ = memory.add(case(str(number), lesson=text) for number, text in enumerate(texts))
    memory.credit(credits(oldest, [1]))  # moves its row to the end of the table
    assert [row["lesson"] for row in rft("list", "store", "--json", "--limit", "3")] == texts[:3]
    main(["memory", "list", "store", "--json"])
    out = capsys.readouterr().out
    assert [row["lesson"] for row in json.loads(out)] == texts
    assert out.isascii() and out.rstrip().isprintable()


def test_lessons_with_images(rft, tmp_path):
    red, blue, navy = (picture(tmp_path / f"{colour}.png", colour) for colour in ("red", "blue", "navy"))
    add = ("add", "store", "--question", "Which colour?", "--lesson", "Look.", "--json")
    first = rft(*add, "--image", red, "--image-embedder", "mine")
    second = rft(*add, "--image", "blue.png")
    assert ids(rft("search", "store", "Which colour?", "--image", navy, "--json")) == ids([second, first])
    assert second["images"][0] in rft("show", "store", second["id"])
    assert "(1 image) Which colour?" in rft("list", "store")
    assert "--image-embedder other" in rft(*add, "--image", blue, "--image-embedder", "other", status=2)
    assert rft("reembed", "store", "--embedder", "text", "--json")["image_embedder"] == "mine"
    assert rft("reembed", "store", "--image-embedder", "other", "--json")["embedder"] == "text"
    rft("export", "store", "all.jsonl")
    assert rft("import", "copy", "all.jsonl", "--json")["imported"] == 2
    assert len(files(tmp_path / "copy" / "images")) == 2


def test_search_explains_its_ranking(rft, lessons):
    best, _ = rft("search", "run", "lost card", "--json")
    assert best["id"] == lessons[0]
    assert f"{best['score'] - best['similarity']:+.3f} 1/2" in rft("search", "run", "lost card", "-k", "1")


def test_show_traces_a_lesson(rft, lessons):
    text = rft("show", "run", lessons[0][:8])
    for part in ("stolen", "I skimmed it.", "Merged in round 2", "lost card?", "expired"):
        assert part in text
    helped, harmed = text.split("Helped on 1 problem")[1].split("Harmed on 2 problems")
    assert "asked 0" in helped and "asked 2" in harmed
    assert len(rft("show", "run", lessons[0], "--json")["history"]) == 5


def test_stats_find_the_weak_topics(rft):
    memory = Memory.open("store", create=True)
    assert "0 written lessons" in rft("stats", "store")
    memory.add(case(f"lost my card {n}", str(n), error_type="misread") for n in range(6))
    memory.add(case(f"the exchange rate {n}", str(n), round=2) for n in range(6, 9))
    stats = rft("stats", "store", "--json")
    assert [(row["error_type"], row["lessons"]) for row in stats["clusters"]] == [
        ("misread", 6),
        ("other", 3),
    ]
    assert [row["mistakes"] for row in stats["error_types"]] == [6, 3]
    assert rft("stats", "store", "--round", "2", "--json")["lessons"] == 3
    assert "lost my card" in rft("stats", "store")


def test_a_users_lesson_from_add_to_purge(rft, lessons):
    add = ("add", "run", "--question", "lost card", "--answer", "a", "--lesson", "Mine.", "--json")
    mine = rft(*add)["id"]
    assert mine not in lessons and rft(*add, "--pin")["id"] == mine
    assert rft("search", "run", "card fee", "--json")[0]["id"] == mine
    assert not rft("edit", "run", mine, "--lesson", "Reworded.", "--no-pin", "--json")["pinned"]
    assert "Mine." in rft("show", "run", mine)
    rft("delete", "run", mine)
    assert mine not in ids(rft("list", "run", "--json") + rft("search", "run", "lost card", "--json"))
    assert ids(rft("list", "run", "--status", "deleted", "--json")) == [mine]
    assert [row["status"] for row in rft("restore", "run", mine, lessons[2], "--json")] == ["active"] * 2
    assert f"Purged {mine}" in rft("purge", "run", mine)
    assert "no lesson" in rft("show", "run", mine, status=2)
    assert "purged" in rft(*add, status=2)


def test_a_purge_reaches_the_runs_files_and_writes_its_report_again(rft, scripted_run, tmp_path, capsys):
    scripted_run(rounds=1)
    capsys.readouterr()
    lesson, other, *_ = rft("list", "run", "--json")
    report = tmp_path / "run" / "report.html"
    assert lesson["question"] in report.read_text()
    assert "report.html" in rft("purge", "run", lesson["id"])
    assert other["question"] in report.read_text()
    kept = [path for path in report.parent.rglob("*") if path.is_file()]
    assert not [path for path in kept if lesson["question"].encode() in path.read_bytes()]


def test_only_what_embeds_text_needs_the_embedder(rft, lessons, monkeypatch, tmp_path):
    monkeypatch.delattr(SentenceEmbedder, "embed")
    card, fee, _ = lessons
    for action, *rest in (["stats"], ["edit", card, "--lesson", "New."], ["purge", fee], ["save", "bank"]):
        rft(action, "run", *rest)
    rft("export", "run", "run.jsonl")
    rft("export", "bank", "bank.jsonl")
    assert (tmp_path / "run.jsonl").read_text() == (tmp_path / "bank.jsonl").read_text() != ""


def test_import_creates_a_store_and_a_repeat_adds_nothing(rft, tmp_path):
    rows = [{"lesson": f"Lesson {n}.", "question": words(0, 30), "note": "x"} for n in range(3)]
    (tmp_path / "f").write_text("\n".join(map(json.dumps, rows)))
    assert rft("import", "new", "f", "--json") == {"imported": 3, "edited": 0, "skipped": 0}
    assert rft("import", "new", "f", "--json") == {"imported": 0, "edited": 0, "skipped": 3}
    assert "rft memory reembed" in rft("import", "new", "f", "--embedder", "other", status=2)
    rft("reembed", "new", "--embedder", "other")
    assert rft("stats", "new", "--json")["embedder"] == "other"


def test_an_edited_listing_is_imported_as_edits(rft, lessons, tmp_path):
    rows = rft("list", "run", "--json")
    rows[0]["lesson"] = "Reworded."
    (tmp_path / "f").write_text(json.dumps(rows))
    assert "Imported 0 lessons, and took 1 edit. Skipped 2" in rft("import", "run", "f")
    assert "Reworded." in rft("list", "run")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["list", "missing"], "does not exist"),
        (["purge", ".", "x"], "not a memory"),
        (["import", "new", "broken"], "line 2"),
        (["import", "run", "broken"], "line 2"),
        (["import", "new", "missing"], "Cannot read missing"),
        (["import", "new", "lessons.csv"], "JSON Lines"),
        (["export", "run", "run"], "cannot be written"),
        (["add", "new", "--lesson", "a", "--question", " "], "--question is empty"),
        (["add", "new", "--lesson", "a", "--question", "b", "--image", "broken"], "broken cannot be read"),
        (["search", "run", "a", "--image", "missing.png"], "missing.png does not exist"),
        (["reembed", "run"], "Nothing to change"),
        (["reembed", "run", "--image-embedder", "other"], "has no images"),
        (["edit", "run", "x"], "Nothing to change"),
        (["delete", "run", ""], "no lesson"),
        (["list", "run", "--round", "-1"], "whole number"),
        (["lst", "run"], "invalid choice"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(rft, lessons, tmp_path, arguments, cause):
    (tmp_path / "broken").write_text('{"lesson": "a", "question": "b"}\n{"lesson": ')
    before = files(tmp_path), set(tmp_path.rglob("*"))
    assert cause in rft(*arguments, status=2)
    assert (files(tmp_path), set(tmp_path.rglob("*"))) == before


def test_markup_and_escapes_stay_text(rft, monkeypatch):
    odd = "[/b]:cat:\x1b[2J\x9b\u202e"
    memory = Memory.open("store", create=True)
    (lesson,) = memory.add([case(odd, lesson=odd, error_type=odd, run=odd)])
    for arguments in (["list"], ["search", odd], ["show", lesson.id], ["stats"]):
        text = rft(arguments[0], "store", *arguments[1:])
        assert r"[/b]:cat:\x1b[2J\x9b\u202e" in text
        assert not set(text) & set("\x1b\x9b\u202e")
    assert rft("list", "store", "--json")[0]["lesson"] == odd


def test_a_locale_without_the_lessons_script_is_no_error(rft, monkeypatch):
    Memory.open("store", create=True).add([case("Café")])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "ascii"))
    rft("list", "store")
    assert rb"Caf\xe9" in output.getvalue()


@pytest.mark.slow
def test_the_real_embedder_is_loaded_for_search_and_not_for_list(tmp_path):
    memory = Memory.open(tmp_path / "store", create=True)
    memory.add([case("What is the exchange rate?", "rate"), case("I lost my card", "lost")])
    assert memory.search("my Visa has gone missing")[0].lesson.answer == "lost"
    code = "import sys; from rft.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    listed = subprocess.check_output([sys.executable, "-c", code, "memory", "list", memory.path], text=True)
    assert "I lost my card" in listed
