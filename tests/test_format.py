"""Folders that a release wrote must open and resume for good. Never write a fixture again.

All have the tiny Llama in `./model`, and `WordEmbedder`.

`format1` is of 4088d4f: one round on `topic_rows(18)`, and the plan of a sweep of that run over two seeds;
that run's adapter and memory, exported; and a scripted model's diagnosis.

`format1-late` is of 3b6f325. `answers` has a start, feedback and a server's log; `export` is its adapter,
with feedback of its own; `next` builds on it, and was measured again. Scripted models made `waves`, with
corrections, a rule and templates of its own, and `stopped`, which was stopped inside its waves.
`NAME.answers.json` has each arm's prompts and answers as that release gave them.

`format2` has a scripted `run` with a grader of its own, and `stopped`, which was stopped inside its steps.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import rft
from rft import Memory
from rft.cli import main
from rft.core.identity import digest
from rft.memory.files.importing import read_lessons
from rft.runs.config.checks import flatten
from rft.runs.diagnoses.folder import DiagnosisFolder, sweep_figures
from rft.runs.store import migrate
from rft.runs.store.folder import RunFolder
from rft.runs.store.inventory import checksum
from rft.runs.store.manifest import stored_plan, stored_values
from rft.runs.sweeps.table import sweep_rows
from tests.memory.embedders import WordEmbedder
from tests.scripted import MemorisingTrainer, ScriptedPolicy, is_reflection

STORED = Path(__file__).parent / "fixtures" / "format1"
LATE = STORED.with_name("format1-late")


@pytest.fixture
def elsewhere(tmp_path, monkeypatch, tiny_model, word_embedder):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(tiny_model())


def test_a_stored_memory_opens(tmp_path, capsys):
    shutil.copytree(STORED / "run" / "memory", tmp_path / "bank")
    lessons = Memory.open(tmp_path / "bank", embedder=WordEmbedder()).lessons()
    assert len(lessons) == 12
    assert ("borrow interest debt note4 item4 ref4", "loan") in [
        (one.question, one.answer) for one in lessons
    ]
    assert main(["memory", "list", str(tmp_path / "bank"), "--json"]) == 0
    assert lessons[0].id in capsys.readouterr().out


def test_a_stored_run_moves_and_gets_another_round(elsewhere):
    run, stored = RunFolder("moved here"), RunFolder(STORED / "run")
    shutil.copytree(stored.path, run.path)
    before = {one.id for one in Memory.open(run.path, embedder=WordEmbedder()).lessons()}
    assert main(["resume", str(run.path)]) == 0
    assert run.summary.path.read_bytes() == stored.summary.path.read_bytes()

    assert main(["resume", str(run.path), "rounds=2"]) == 0
    first, second = run.summary.read().rounds
    assert first == stored.summary.read().rounds[0]
    assert second.trained_pairs > 0
    assert before <= {one.id for one in Memory.open(run.path, embedder=WordEmbedder()).lessons()}
    old, new = (load_file(run.round(number).checkpoint / "adapter_model.safetensors") for number in (1, 2))
    assert old.keys() == new.keys()
    assert 0 < max(abs(new[name] - old[name]).max() for name in old) < 0.1


def test_a_stored_sweep_is_finished(elsewhere):
    shutil.copytree(STORED / "run", "sweep/0")
    shutil.copy(STORED / "sweep.json", "sweep")
    assert [(row.jobs, row.finished) for row in sweep_rows("sweep")] == [((0, 1), (0,))]
    assert main(["resume", "sweep"]) == 0
    assert [row.finished for row in sweep_rows("sweep")] == [(0, 1)]
    assert "\nseed: 1\n" in RunFolder("sweep/1").config.read_text()


def test_a_stored_export_answers_as_its_run_does(elsewhere):
    shutil.copytree(STORED / "run", "run")
    shutil.copytree(STORED / "adapter-export", "export")
    questions = list(RunFolder("run").split("eval"))
    with rft.load("run", arm="dpo+memory") as run, rft.load("export", arm="dpo+memory") as export:
        answers = export.answer_all(questions)
        assert answers == run.answer_all(questions)
    assert all(answer.lessons for answer in answers)


def test_a_stored_memory_export_imports_whole(tmp_path):
    stored = shutil.copytree(STORED / "run" / "memory", tmp_path / "stored")
    bank = Memory.open(tmp_path / "bank", create=True, embedder=WordEmbedder())
    bank.adopt(read_lessons(STORED / "lessons.jsonl").entries)
    assert bank.entries() == Memory.open(stored, embedder=WordEmbedder()).entries()


def test_a_stored_diagnosis_is_read_and_reported(tmp_path):
    folder = shutil.copytree(STORED / "diagnosis", tmp_path / "diagnosis")
    assert sweep_figures(folder)["flagged"] == (7, 7)
    assert DiagnosisFolder(folder).start().config["diagnose.rounds"] == 1
    assert main(["report", str(folder)]) == 0


@pytest.fixture
def late(elsewhere, monkeypatch):
    shutil.copytree(LATE, ".", dirs_exist_ok=True)
    monkeypatch.setenv("RFT_TRUST_CODE", "1")


@pytest.fixture
def scripted(monkeypatch):
    def use(script):
        policy = ScriptedPolicy(script)
        monkeypatch.setattr("rft.models.generation.backends.make_policy", lambda *args, **kwargs: policy)
        monkeypatch.setattr("rft.loop.build.make_trainer", lambda *args: MemorisingTrainer())
        return policy

    return use


def follows_the_rule(request, rng):
    asked = request.messages[-1]["content"]
    return f"{'step' if 'Always begin with the word step.' in asked else 'miss'} {asked.split()[-1]}"


def lists_towns(request, rng):
    return "SELECT name FROM towns"


def contents(folder, pattern="*"):
    """But for what any command may write."""
    files = (one for one in Path(folder).rglob(pattern) if one.is_file())
    spared = (".lock", "report.html", "run.log")
    return {one.relative_to(folder).as_posix(): one.read_bytes() for one in files if one.name not in spared}


def answers_as_before(name):
    for arm, said in json.loads(Path(f"{name}.answers.json").read_text()).items():
        with rft.load(name, arm=arm) as model:
            assert {q: {"prompt": model.messages(q), "answer": model.answer(q).text} for q in said} == said


@pytest.mark.parametrize("name", ["answers", "next", "waves", "export"])
def test_reading_writes_nothing_and_resuming_changes_no_result(late, scripted, name):
    if name == "waves":
        scripted(follows_the_rule)
    before = contents(name)
    answers_as_before(name)
    assert name == "export" or main(["report", name]) == 0
    assert contents(name) == before
    if name == "export":
        return

    for gone in ("rule", "correct_again"):
        Path(f"prompts/{gone}.jinja").unlink()
    plan, values = stored_plan(RunFolder(name)), stored_values(RunFolder(name))
    assert main(["resume", name]) == 0
    after = contents(name)
    assert {file for file in before if before[file] != after.get(file)} == {
        "config.yaml",
        "inventory.json",
        "manifest.json",
    }
    assert json.loads(after["manifest.json"])["format"] == 2
    assert RunFolder(name).plan.read() == plan
    assert values.items() <= stored_values(RunFolder(name)).items()
    answers_as_before(name)


@pytest.mark.parametrize("name", ["answers", "waves"])
def test_a_later_run_gets_another_round(late, scripted, name):
    if name == "waves":
        scripted(follows_the_rule)
        for gone in ("rule", "correct_again"):
            Path(f"prompts/{gone}.jinja").unlink()
    (first,) = RunFolder(name).summary.read().rounds
    assert main(["resume", name, "rounds=2"]) == 0
    assert RunFolder(name).summary.read().rounds[:-1] == [first]


def test_a_new_run_builds_on_stored_runs_and_their_feedback(late):
    rft.train({"from_run": "answers", "data.feedback": "export", "run_dir": "new", "rounds": 1})
    taught = {one.question: one.answer for one in RunFolder("new").split("train")}
    assert taught == {one.question: one.answer for one in RunFolder("next").split("train")} | {
        "code digits secret on a card": "card"
    }
    rft.train({"from_run": "next", "data.train": "rows.csv", "run_dir": "last", "method": "memory_only"})
    taught = {one.question: one.answer for one in RunFolder("last").split("train")}
    assert taught["borrow interest debt note4 item4 ref4"] == "pin"


def test_a_run_stopped_inside_its_waves_keeps_its_steps_wherever_the_migration_is_killed(
    late, scripted, monkeypatch
):
    policy, run, replace = scripted(lists_towns), RunFolder("stopped"), Path.replace
    rows = set(contents(run.path / "rounds", "*.jsonl").values())
    plan = stored_plan(run)

    def killing(self, target):
        replace(self, target)
        if next(is_fatal):
            raise KeyboardInterrupt

    assert main(["report", "stopped"]) == 0
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", killing)
        # The first two writes are repeated each time, so every later one is reached in turn.
        for spared in (0, 1, *[2] * 20):
            is_fatal = iter([False] * spared + [True])
            assert main(["resume", "stopped"]) == 1
            assert stored_plan(run) == plan
            assert rows == set(contents(run.path / "rounds", "*.jsonl").values())
            if run.manifest.read()["format"] == 2:
                break
    steps = sorted(path.name for path in run.round(1).path.glob("steps/*"))
    assert steps == ["00-sample", "01-repair", "02-reuse", "03-with_cases"]

    assert main(["resume", "stopped"]) == 0
    found = run.summary.read().rounds[0].exploration
    assert [(wave.shortcut, wave.solved) for wave in found.waves[:2]] == [("mend", 2), ("reuse", 6)]
    assert run.round(1).attempts.path.read_bytes() in rows
    assert len(Memory.open(run.path)) == 8
    samples = [one for one in policy.requests if not is_reflection(one)]
    assert not any(one.temperature and len(one.messages) > 2 for one in samples)


def test_a_run_stopped_after_its_retry_samples_nothing_again(late, scripted):
    policy, run = scripted(lambda *_: "card"), RunFolder("answers")
    before = contents(run.round(1).path, "*.jsonl")
    for name in ("inventory.json", "summary.json", "rounds/001/result.json", "rounds/001/credited.json"):
        (run.path / name).unlink()
    for folder in (run.adapter, run.round(1).checkpoint, run.round(0).checkpoint):
        (folder / "learned.json").write_text("{}")
    assert main(["resume", "answers"]) == 0
    assert not any(one.temperature for one in policy.requests)
    assert before.items() <= contents(run.round(1).path, "*.jsonl").items()


def test_a_run_stopped_among_its_reflections_buys_none_again_and_makes_no_practice(late, scripted):
    policy, run = scripted(lambda *_: "card"), RunFolder("answers")
    files, kept = run.round(1), ("start", "attempts.jsonl")
    *_, last = (one for one in files.reflections if one.screened != "not_asked")
    for path in (run.inventory, run.summary.path, *files.path.iterdir()):
        if path.name not in kept:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    files.reflections.write_part(1, [last])
    (run.round(0).checkpoint / "learned.json").write_text("{}")
    assert main(["resume", "answers"]) == 0
    (question,) = (one.question for one in run.split("train") if one.id == last.example_id)
    asked = [one.messages[-1]["content"] for one in policy.requests if is_reflection(one)]
    assert asked and not any(question in one for one in asked)
    assert {one.example_id: one.text for one in files.reflections}[last.example_id] == last.text
    assert not run.plan.read().practice


def test_a_grader_that_changed_before_the_migration_is_refused_until_it_is_restored(late, scripted, capsys):
    scripted(lists_towns)
    with contextlib.closing(sqlite3.connect("towns.sqlite")) as database, database:
        database.execute("UPDATE towns SET people = 1")
    before = contents("stopped")
    assert main(["resume", "stopped"]) == 2
    assert "The grader has changed" in capsys.readouterr().err and contents("stopped") == before
    shutil.copy(LATE / "towns.sqlite", ".")
    assert main(["resume", "stopped"]) == 0


def test_a_large_file_is_checked_as_far_as_its_release_did(late, monkeypatch):
    monkeypatch.setattr(migrate, "_CHECKED_BYTES", 9000)
    run, name = RunFolder("answers"), "adapter/adapter_model.safetensors"
    entries = json.loads(run.inventory.read_text())
    for file in entries:
        entries[file]["checksum"] = checksum(run.path / file, 9000)
    run.inventory.write_text(json.dumps(entries))
    assert main(["resume", "answers"]) == 0
    weights = bytearray((run.path / name).read_bytes())
    weights[8000] ^= 1
    (run.path / name).write_bytes(weights)
    with pytest.raises(rft.InputError, match="is not as it was written"):
        rft.load("answers")


def test_a_run_with_an_instruction_of_its_own_goes_on_in_those_words_alone(late, scripted):
    policy, run, words = scripted(lambda *_: "card"), RunFolder("answers"), "Name the topic."
    run.config.write_text(run.config.read_text().replace("  instruction: null", f"  instruction: {words}"))
    manifest = run.manifest.read() | {"instruction": words}
    manifest["fingerprints"]["the instruction"] = digest(words)
    run.manifest.write(manifest)
    for folder in (run.round(1).checkpoint, run.round(0).checkpoint):
        (folder / "learned.json").write_text("{}")
    assert main(["resume", "answers", "rounds=2"]) == 0
    assert policy.requests[0].messages[0]["content"] == words


def test_a_stored_runs_paths_count_from_where_it_was_made(late, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path / "prompts")
    assert stored_values(RunFolder("../stopped"))["task.database"] == str(tmp_path / "towns.sqlite")


@pytest.mark.parametrize(("given", "rounds"), [([], None), (["rounds"], 2)])
def test_a_default_that_was_not_named_becomes_unset(given, rounds):
    stored = {"rounds": 2, "dpo": {"epochs": 3.0}, "reflector": {"max_calls": 2000}, "given": given}
    values = dict(flatten(migrate.config(stored)))
    assert (values["rounds"], values["dpo.epochs"], values["reflector.max_calls"]) == (rounds, 3.0, "auto")


def test_a_late_memory_export_imports_whole(late):
    bank = Memory.open("bank", create=True)
    bank.adopt(read_lessons(Path("lessons.jsonl")).entries)
    assert bank.entries() == Memory.open("answers").entries()


def test_a_first_run_finds_its_wording_in_its_files_and_needs_none_for_a_report(elsewhere):
    run, words = RunFolder(shutil.copytree(STORED / "run", "run")), "Name the topic."
    Path("say.txt").write_text(words)
    run.config.write_text(
        run.config.read_text().replace("instruction_file: null", "instruction_file: say.txt")
    )
    manifest = run.manifest.read()
    manifest["fingerprints"]["the instruction"] = digest(words)
    run.manifest.write(manifest)
    assert rft.load("run", arm="base").messages("Hello")[0]["content"] == words
    Path("say.txt").write_text("Something else.")
    with pytest.raises(rft.InputError, match="the instruction has changed"):
        rft.load("run")
    Path("model").unlink()
    assert main(["report", "run"]) == 0


def test_a_stored_run_resumes_after_a_purge(late):
    memory = rft.Memory.open("answers")
    memory.purge(memory.lessons()[0].id)
    RunFolder("answers").inventory.unlink()
    assert main(["resume", "answers"]) == 0


def test_a_stored_measurement_is_known_again_under_its_name(late, capsys):
    other = RunFolder("next").other_eval("again")
    before = other.summary.read().eval
    assert main(["eval", "next", "--name", "again", "data.eval_limit=2", "task.instruction=Say."]) == 2
    assert "other data or settings" in capsys.readouterr().err
    assert main(["eval", "next", "--name", "again", "data.eval_limit=2"]) == 0
    assert other.summary.read().eval == before


def test_a_stored_diagnosis_is_finished_from_its_replies(elsewhere, scripted):
    policy, folder = scripted(lambda *_: ""), DiagnosisFolder(shutil.copytree(STORED / "diagnosis", "found"))
    start = json.loads(folder.manifest.path.read_text())
    start["config"]["model"]["name"] = "model"
    start["config"]["backend"] |= {"name": "transformers", "url": None}
    folder.manifest.path.write_text(json.dumps(start))
    before = sweep_figures(folder.path)
    folder.result.path.unlink()
    assert main(["resume", "found"]) == 0
    assert sweep_figures(folder.path) == before and not policy.requests


def test_check_shows_the_plan_that_a_run_has_stored(late, capsys):
    keys = ["check", "task=labels", "data.train=rows.csv", "model.name=model"]
    shown = RunFolder("answers").path / "presentation.json"
    shown.write_text(json.dumps(json.loads(shown.read_text()) | {"k": 7, "form": "notes"}))
    assert main([*keys, "run_dir=answers"]) == 0 and "7 notes" in capsys.readouterr().out
    assert main(keys) == 0 and "4 turns" in capsys.readouterr().out


def test_format_2_answers_as_it_did_and_goes_on(elsewhere, scripted, monkeypatch):
    shutil.copytree(STORED.with_name("format2"), ".", dirs_exist_ok=True)
    monkeypatch.setenv("RFT_TRUST_CODE", "1")
    scripted(follows_the_rule)
    answers_as_before("run")
    (first,) = RunFolder("run").summary.read().rounds
    assert main(["report", "run"]) == main(["resume", "run", "rounds=2"]) == 0
    assert RunFolder("run").summary.read().rounds[:-1] == [first]

    scripted(lists_towns)
    before = contents("stopped/rounds")
    assert main(["resume", "stopped"]) == 0
    assert before.items() <= contents("stopped/rounds").items()
    waves = RunFolder("stopped").summary.read().rounds[0].exploration.waves
    assert [(wave.shortcut, wave.solved) for wave in waves[:2]] == [("mend", 2), ("reuse", 6)]
