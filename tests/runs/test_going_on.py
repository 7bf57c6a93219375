"""A run goes on from anywhere, and never with a grader, templates or files that have changed."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

import rft
from rft.cli import main
from rft.core.config.task import TaskSettings
from rft.runs.config.checks import to_config
from rft.runs.store.damage import EVERYTHING, refuse_damage
from rft.runs.store.folder import RunFolder
from rft.runs.store.grader_files import grader_fingerprints
from rft.runs.store.inventory import update_inventory
from rft.runs.store.manifest import rewriting, stored_values
from rft.runs.sweeps.plan import Job, Sweep
from tests.scripted import ScriptedPolicy, topic_rows

QUICK = {"rounds": 1, "sampling.n": 1, "method": "cases_only", "memory.k": 1, "memory.background": 0}
HELPER = "def same(one, other):\n    return other in one\n"
GRADER = "from helper import same\ndef grade(response, answer):\n    return same(response, answer)\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("spec", "files"),
    [
        ("g.py:grade", {"g.py": "import a\ngrade = a.f", "a.py": "from b import f", "b.py": "def f(): pass"}),
        ("g:grade", {"g.py": "def grade():\n    from space.late import f", "space/late.py": "f = 1"}),
        ("p.g.grade", {"p/__init__.py": "", "p/g.py": "def grade():\n    from . import h", "p/h.py": ""}),
        (
            "code/g.py:grade",
            {
                "code/g.py": "import json, sys\nsys.path.append('lib')\n__import__('far')\ndef grade(): pass",
                "lib/far.py": "",
            },
        ),
    ],
)
def test_a_graders_own_modules_are_all_found_and_no_others(spec, files):
    write(files | {"unrelated.py": ""})
    found = grader_fingerprints(TaskSettings(function=spec))
    assert set(found) == {str(Path(name).resolve()) for name in files}


def test_an_edit_to_an_imported_module_is_refused_by_name(scripted_run, capsys):
    write({"grader.py": GRADER, "helper.py": HELPER})
    scripted_run(rows=topic_rows(15), task="custom", task__function="grader.py:grade", run_dir="run", **QUICK)
    write({"helper.py": HELPER.replace(" in ", " == ")})
    assert main(["resume", "run", "rounds=2"]) == 2
    assert f"began: {Path('helper.py').resolve()}." in capsys.readouterr().err


def test_rows_that_only_the_write_ahead_log_holds_are_noticed(scripted_run, capsys):
    rows = [(f"who has number {number}", f'[["p{number}"]]') for number in range(12)]
    with contextlib.closing(sqlite3.connect("staff.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE staff (name TEXT, number INT)")
        database.executemany("INSERT INTO staff VALUES (?, ?)", [(f"p{n}", n) for n in range(12)])
        policy = ScriptedPolicy(lambda *_: "SELECT name FROM staff")
        scripted_run(policy, rows=rows, task="sql", task__database="staff.db", run_dir="run", **QUICK)
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert main(["resume", "run"]) == 0
        before = Path("staff.db").read_bytes()
        database.execute("UPDATE staff SET number = 99 WHERE number = 3")
        assert Path("staff.db").read_bytes() == before
        assert main(["resume", "run"]) == 2
    assert "began: staff.db." in capsys.readouterr().err


@pytest.mark.parametrize("spec", ["grader.py:grade", "grader:grade"])
def test_paths_count_from_where_the_run_began(scripted_run, tiny_model, tmp_path, monkeypatch, spec):
    write({"grader.py": GRADER, "helper.py": HELPER, "brief.txt": "Name the topic."})
    Path("model").symlink_to(tiny_model())
    settings = {"task.function": spec, "task.instruction_file": "brief.txt", "model.name": "model"}
    scripted_run(rows=topic_rows(15), task="custom", run_dir="outputs/run", **settings | QUICK)

    monkeypatch.chdir(tmp_path)
    write({"grader.py": "raise SystemExit", "brief.txt": "Another.", "model/config.json": "{}"})
    assert main(["resume", "project/outputs/run", "rounds=2"]) == 0
    assert "\n  name: model\n" in RunFolder("project/outputs/run").config.read_text()
    Path("project").rename("moved")
    assert main(["resume", "moved/outputs/run", "rounds=3"]) == 0
    with rft.load("moved/outputs/run") as model:
        assert model.messages("plastic")[0]["content"] == "Name the topic."


def test_a_sweeps_paths_count_from_where_it_began(tmp_path, monkeypatch):
    write({"rows.csv": "", "sweep/.keep": ""})
    config = {"data": {"train": "rows.csv"}, "model": {"name": "an/id"}}
    Sweep("sweep").record([Job(number=0, setting=[], config=config)])
    monkeypatch.chdir(tmp_path)
    sweep = Sweep("project/sweep")
    wanted = {"data.train": str(tmp_path / "project/rows.csv"), "model.name": "an/id"}
    assert wanted.items() <= sweep.values(sweep.find(0)).items()


def test_a_key_does_not_follow_a_changed_url():
    stored = {"data.train": "x", "backend": {"name": "server", "url": "http://a/v1", "api_key_env": "A_KEY"}}
    assert to_config(stored, {"backend.url": "http://b/v1"}).backend.api_key_env is None
    assert to_config(stored, {"backend.url": "http://a/v1"}).backend.api_key_env == "A_KEY"
    both = {"backend.api_key_env": "B_KEY", "backend.url": "http://b/v1"}
    assert to_config(stored, both).backend.api_key_env == "B_KEY"


def test_a_run_goes_on_once_its_faulty_template_is_mended_and_no_other(scripted_run, capsys):
    write({"own/reflect.jinja": "{{ question.split('#')[1] }}", "own/reflect_system.jinja": "You compare."})
    with pytest.raises(rft.InputError, match=r"reflect\.jinja"):
        scripted_run(rows=topic_rows(15), prompts="own", run_dir="run", **QUICK | {"method": "memory_only"})
    sampled = RunFolder("run").round(1).attempts.path.stat().st_mtime_ns

    write({"own/reflect.jinja": "{{ question }}", "own/reflect_system.jinja": "You compare them."})
    assert main(["resume", "run"]) == 2
    assert "in reflect_system.jinja" in capsys.readouterr().err
    write({"own/reflect_system.jinja": "You compare."})
    assert main(["resume", "run"]) == 0
    assert RunFolder("run").round(1).attempts.path.stat().st_mtime_ns == sampled
    write({"own/reflect.jinja": "{{ answer }}"})
    assert main(["resume", "run"]) == 2


def test_damage_at_the_end_of_a_large_file_is_noticed_and_rows_can_be_taken_out(scripted_run):
    scripted_run(rows=topic_rows(15), run_dir="run", **QUICK)
    run = RunFolder("run")
    rows = list(run.split("train"))
    with rewriting(run, [run.split("train").path, run.log]):
        run.split("train").write(rows[1:])
    run.log.write_text("A log goes on changing.")
    assert main(["resume", "run"]) == 0 and stored_values(run)["run_dir"] == "run"

    with (large := run.path / "data" / "large.bin").open("wb") as file:
        file.truncate(2**26 + 8)
    update_inventory(run, ("data/*",))
    with large.open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"x")
    with pytest.raises(rft.InputError, match=r"large\.bin is not as it was written"):
        refuse_damage(run, EVERYTHING)
