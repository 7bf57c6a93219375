"""A real run's lessons and practice, in all that reads a run: report, memory, exports, purge and check."""

import itertools
import json
import re
import shutil

import pytest

from rft import Memory
from rft.cli import main
from rft.core.meanings import meaning_of
from rft.memory.embedders.text import SentenceEmbedder
from rft.memory.overview.browsing import count_kinds
from rft.memory.practice import is_practice, practised_ids
from rft.report import write_report
from rft.runs.purging import purge
from rft.runs.results.review import unsolved_problems
from rft.runs.store.damage import EVERYTHING, refuse_damage
from rft.runs.store.folder import RunFolder
from rft.serving.export.lessons import save_lessons
from rft.tasks.presentation import Presentation
from tests.memory.embedders import WordEmbedder
from tests.report.folders import Page
from tests.report.test_in_a_browser import browser, chromium  # noqa: F401
from tests.scripted import ScriptedPolicy, copies_nearest_case, is_for_reflector

LATE, KEY = '"late" means days_to_ship > 5', "\"key account\" means tier = 'A'"
COUNT = "SELECT COUNT(*) FROM orders WHERE days_to_ship > 5"
SETTINGS = {"task": "sql", "task.database": "builtin:house_rules", "data.train": "builtin:house_rules"}
SETTINGS |= {"data.eval_limit": 24, "rounds": 1, "sampling.n": 1, "practice.count": 16, "memory.k": 2}


def teacher():
    numbers = itertools.count()

    def practise(request, rng):
        if "new problems" in request.messages[0]["content"]:
            made = [f"Question: Count the late orders, take {next(numbers)}\nResponse: {COUNT}"]
            return "\n".join([*made, "Question: Count what is not there\nResponse: SELECT a FROM nowhere"])
        return "\n".join(f"Response {number}: {COUNT}" for number in range(1, 9))

    return ScriptedPolicy(copies_nearest_case, lambda *_: f"Lesson: {LATE}\n{KEY}", practise)


@pytest.fixture(autouse=True)
def words(monkeypatch):
    monkeypatch.setattr(SentenceEmbedder, "embed", lambda self, texts: WordEmbedder().embed(texts))


@pytest.fixture
def settings(tiny_model, monkeypatch):
    monkeypatch.setattr("rft.runs.planning.settling._SMALLEST_WRITER", 0)
    return SETTINGS | {"reflector": "model", "reflector.name": tiny_model()}


@pytest.fixture
def run(scripted_run, settings, tmp_path_factory, tmp_path, capsys):
    """Made once, and copied."""
    made = tmp_path_factory.getbasetemp() / "practised"
    if not RunFolder(made).summary.exists():
        scripted_run(teacher(), **settings, run_dir=made)
    capsys.readouterr()
    return RunFolder(shutil.copytree(made, tmp_path / "run"))


@pytest.fixture
def memory(run):
    return Memory.open(run.path)


@pytest.fixture
def late(memory):
    return next(one for one in memory.lessons() if one.lesson == LATE)


@pytest.fixture
def say(capsys):
    def call(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return call


def practice_of(run, lesson):
    return [one for one in run.all_practice() if lesson.id in one.lesson_ids]


def holders(folder, *texts):
    spellings = [one.encode() for text in texts for one in (text, json.dumps(text)[1:-1])]
    files = (path for path in folder.rglob("*") if path.is_file())
    return [str(path) for path in files if any(one in path.read_bytes() for one in spellings)]


def test_the_report_gives_a_lesson_its_practice_and_its_held_out_problems(run, memory, late):
    page, summary, kinds = Page(write_report(run.path)), run.summary.read(), count_kinds(memory.lessons())
    assert f"{kinds['written']} written lessons and {kinds['case']} plain cases" in page.text
    assert f"{len(list(run.all_practice()))} practice problems made from them" in page.text
    assert len(page.data["lessons"]) == kinds["written"] + kinds["case"]
    assert "no reflection" not in page.text
    assert page.row("Start ").startswith(f"Start {summary.start.reflections} {summary.start.written} ")
    broken = sum(one.practice.dropped["does_not_run"] for one in (summary.start, *summary.rounds))
    assert f"Its query did not run {broken}" in page.rows

    row, own = next(one for one in page.data["lessons"] if one["id"] == late.id), practice_of(run, late)
    assert row["practice"]["total"] == len(own) > 3 and row["wrong_answer"] == "I cannot tell."
    assert {one["question"] for one in row["practice"]["some"]} < {one.question for one in own}
    asked = {one.id for one in run.split("eval") if meaning_of(LATE).is_in(one.question)}
    right = sum(one.grade.correct for one in run.arm(row["phrase"]["arm"]) if one.example_id in asked)
    assert [row["phrase"][name] for name in ("total", "before", "after")] == [len(asked), 0, right]
    assert asked and row["fixed"]["total"] == right


def test_a_lessons_card_shows_them(run, late, browser):  # noqa: F811
    browser.open(write_report(run.path).as_uri())
    browser.type("#search", late.id)
    browser.wait_for("#lesson-list .outcome", "Held-out problems with its phrase")
    browser.click("#lesson-list .practice summary")
    browser.wait_for("#lesson-list .practice", practice_of(run, late)[0].question)


def test_the_command_tells_the_kinds_apart_and_says_what_an_edit_does(run, late, say):
    total, own = len(list(run.all_practice())), practice_of(run, late)
    table = say("memory", "list", run.path, "--limit", "0").splitlines()
    kinds = [kind for kind, _ in itertools.groupby(line.split()[1] for line in table[2:-1])]
    assert kinds == ["written", "case", "practice"] and table[-1].endswith(f" and {total} practice problems.")
    assert len(json.loads(say("memory", "list", run.path, "--kind", "practice", "--json"))) == total
    assert own[0].question in say("memory", "show", run.path, late.id)
    drops = f"The next from_run drops its {len(own)} practice problems"
    edited = say("memory", "edit", run.path, late.id, "--lesson", LATE.replace("5", "7"))
    assert drops in edited and 'practises anew: "late" means days_to_ship > 7' in edited
    deleted = say("memory", "delete", run.path, late.id)
    assert drops in deleted and "anew" not in deleted


def test_only_the_users_problems_are_mistakes(run, say):
    stats = json.loads(say("memory", "stats", run.path, "--json"))
    assert stats["mistakes"] == sum(len(list(run.round(number).reflections)) for number in (0, 1))
    assert (
        sum(one["lessons"] for one in stats["clusters"]) == stats["kinds"]["written"] + stats["kinds"]["case"]
    )
    assert all(one["error_type"] for one in stats["error_types"] if one["mistakes"])
    assert any(not one.grade.correct for one in run.round(1).practice_attempts)
    assert {one.example.id for one in unsolved_problems(run)} <= {one.id for one in run.split("train")}
    assert not {one["question"] for one in run.mislabelled} & {one.question for one in run.all_practice()}


def test_practice_is_shown_only_while_its_lesson_stands_also_after_copying(run, memory, late, say, tmp_path):
    own = {one.entry_id for one in practice_of(run, late)}

    def shown(store):
        return {hit.lesson.id for hit in store.search("late orders", 1000)} & own

    say("memory", "export", run.path, tmp_path / "all.jsonl")
    assert " practice problems, and took" in say(
        "memory", "import", tmp_path / "copy", tmp_path / "all.jsonl"
    )
    save_lessons(memory, tmp_path / "exported", Presentation(k=2, written=True))
    save_lessons(memory, tmp_path / "wordless", Presentation(k=2, written=False))
    assert shown(Memory.open(tmp_path / "wordless")) == own and not holders(tmp_path / "wordless", LATE)
    for path in (run.path, tmp_path / "copy", tmp_path / "exported"):
        store, other = Memory.open(path), Memory.open(path)
        assert shown(store) == own == {one.id for one in store.lessons() if late.id in practised_ids(one)}
        other.edit(late.id, lesson=LATE.replace("5", "7"))
        assert shown(store) == shown(other) == shown(Memory.open(path)) == set()
        other.edit(late.id, lesson=LATE)
        assert shown(store) == own
        other.delete(late.id)
        assert shown(store) == set()


@pytest.mark.parametrize("kind", ["lesson", "case", "practice"])
def test_a_purge_takes_the_practice_along_and_the_run_goes_on(
    run, memory, late, scripted_run, settings, kind
):
    scripted_run(teacher(), **settings, from_run=run.path, run_dir=run.path.with_name("next"))
    case = memory.get(practice_of(run, late)[0].lesson_ids[-1]).lesson
    made_up = memory.get(practice_of(run, late)[-1].entry_id).lesson
    gone = {"lesson": late, "case": case, "practice": made_up}[kind]
    for folder in (run, RunFolder(run.path.with_name("next"))):
        before, train = list(folder.all_practice()), list(folder.split("train"))
        own = [one for one in before if gone.id in (*one.lesson_ids, one.entry_id)]
        done = purge(store := Memory.open(folder.path), [gone.id])
        kept = [one for one in before if one not in own]
        assert list(folder.all_practice()) == kept and done.practice == len(own) - (kind == "practice")
        assert {one.id for one in store.lessons() if is_practice(one)} == {one.entry_id for one in kept}
        others = " ".join(one.question for one in (*kept, *train))
        assert not holders(folder.path, *(one.question for one in own if one.question not in others))
        assert not [one for one in folder.round(1).practice_attempts if one.example_id in {p.id for p in own}]
        if kind != "case":
            assert list(folder.split("train")) == train
        if kind == "lesson":
            assert not holders(folder.path, LATE) and any("tier" in one.lesson for one in store.lessons())
        refuse_damage(folder, EVERYTHING)
        write_report(folder.path)
    assert main(["resume", str(run.path), "rounds=2"]) == 0


def test_exports_have_the_practice_marked_and_the_card_counts_it(run, say, tmp_path, monkeypatch):
    def rows(kind):
        say("export", run.path, "--as", kind, "--to", tmp_path / f"{kind}.jsonl")
        return list(map(json.loads, (tmp_path / f"{kind}.jsonl").read_text().splitlines()))

    practice = {one.id: one for one in run.all_practice()}
    paired = [one.example_id for one in run.round(1).pairs if one.source == "practice"]
    assert [row["example_id"] for row in rows("pairs") if row["source"] == "practice"] == paired != []
    exported = {
        row["example_id"]: (row["source"], row["completion"][0]["content"]) for row in rows("practice")
    }
    assert exported == {id: (one.source, one.response) for id, one in practice.items()}
    assert any(row["round"] == 0 and LATE in row["response"] for row in rows("instructions"))

    monkeypatch.setattr("rft.serving.export.model._save_whole", lambda *_: None)
    say("export", run.path, "--as", "merged", "--to", tmp_path / "model")
    card = (tmp_path / "model" / "README.md").read_text()
    count = len(list(run.round(0).practice) if run.summary.read().start.delivered else practice)
    assert f"drew on {count} made-up problems" in card
    assert not any(one.question in card for one in practice.values())


@pytest.mark.parametrize("more", [{}, {"reflector.max_calls": 6}, {"method": "blind_practice"}], ids=str)
def test_check_gives_upper_bounds(scripted_run, settings, tiny_model, say, more):
    def check(**others):
        keys = settings | more | {"model.name": tiny_model()} | others
        return say("check", *(f"{key}={value}" for key, value in keys.items()))

    plan, policy = check().replace(",", ""), teacher()
    run = RunFolder(scripted_run(policy, **settings | more).run_dir)
    calls, tokens = map(int, re.search(r"reflect +(\d+) calls +(\d+) tokens", plan).groups())
    asked = list(filter(is_for_reflector, policy.requests))
    assert 0 < len(asked) <= calls <= more.get("reflector.max_calls", 200)
    assert sum(one.max_tokens for one in asked) <= tokens
    samples = sum(one.n for one in policy.requests if not is_for_reflector(one))
    assert samples <= sum(map(int, re.findall(r"(\d+) samples", plan)))
    notice = check(reflector="batch").partition("leaves the machine")[2]
    assert "to write practice from" in notice and ("lessons" in notice) == ("method" not in more)
    if "method" in more:
        text = Page(write_report(run.path)).text
        assert f"{len(list(run.all_practice()))} practice problems, made up without sight" in text
