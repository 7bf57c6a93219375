"""Code that a folder names runs only if this user has run it, or says so; and an edited grader is noticed."""

from pathlib import Path

import pytest
import yaml

import rft
from rft.cli import main
from rft.runs.store.folder import RunFolder
from rft.runs.sweeps.plan import Job, Sweep
from tests.scripted import topic_rows

GRADER = "open('ran', 'w').close()\ndef grade(response, answer):\n    return answer in response\n"
QUICK = {"rounds": 1, "sampling.n": 1, "method": "cases_only", "memory.k": 1, "memory.background": 0}
COMMANDS = [
    "resume run",
    "eval run",
    "export run --as reflection-tuning --to traces --no-balance",
    "check from_run=run",
    "train from_run=run run_dir=next backend=transformers",
    "diagnose diagnose.run=run run_dir=examined diagnose.conditions=detect diagnose.judge=false",
]


@pytest.fixture
def run(scripted_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grader.py").write_text(GRADER)
    scripted_run(rows=topic_rows(15), task="custom", task__function="grader.py:grade", **QUICK)
    Path("ran").unlink()
    return RunFolder("run")


@pytest.fixture
def as_another_user(monkeypatch, tmp_path_factory):
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


def test_a_strangers_grader_waits_for_the_flag(run, as_another_user, capsys):
    for command in COMMANDS:
        as_another_user()
        assert main(command.split()) == 2, command
        said = capsys.readouterr().err
        assert "grader.py:grade" in said and "--trust-code" in said and not Path("ran").exists()
        assert main([*command.split(), "--trust-code"]) == 0, command
        Path("ran").unlink()
    assert main(["resume", "run"]) == 0


@pytest.mark.from_base_model
def test_what_runs_no_grader_needs_no_flag(run, as_another_user):
    as_another_user()
    assert main(["report", "run"]) == main(["export", "run", "--as", "pairs", "--to", "pairs"]) == 0
    assert main(["eval", "run", "task=exact"]) == 0
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("section", "values", "shown"),
    [
        ("task", {"function": "os:abort"}, "os:abort"),
        ("backend", {"command": "touch ran"}, "touch ran"),
        ("backend", {"args": ["--trust-remote-code"]}, "backend.args"),
        ("model", {"trust_remote_code": True}, "own code"),
        ("backend", {"name": "server", "url": "http://127.0.0.1:9"}, "http://127.0.0.1:9"),
        (
            "reflector",
            {"kind": "server", "name": "m", "url": "http://127.0.0.1:9", "api_key_env": "HF_TOKEN"},
            "$HF_TOKEN",
        ),
    ],
)
def test_each_kind_of_code_is_named(run, as_another_user, capsys, section, values, shown):
    as_another_user()
    config = yaml.safe_load(run.config.read_text())
    config["task"] |= {"name": "exact", "function": None}
    config[section] |= values
    run.config.write_text(yaml.safe_dump(config))
    assert main(["resume", "run"]) == 2
    assert shown in capsys.readouterr().err

    Sweep("sweep").path.mkdir()
    Sweep("sweep").record([Job(number=0, setting=[], config=config)])
    assert main(["resume", "sweep"]) == 2
    assert shown in capsys.readouterr().err


def test_a_sweeps_launcher_is_code_too(run, capsys):
    config = yaml.safe_load(run.config.read_text())
    Sweep("sweep").path.mkdir()
    Sweep("sweep").record([Job(number=0, setting=[], config=config, launcher={"_target_": "os.abort"})])
    assert main(["resume", "sweep"]) == 2
    assert "os.abort" in capsys.readouterr().err


def test_an_edited_grader_is_noticed_and_needs_no_flag(run, capsys):
    Path("grader.py").write_text(GRADER.replace("in response", "== response"))
    assert main(["resume", "run", "rounds=2"]) == 2
    assert "The grader has changed" in capsys.readouterr().err
    assert main(["eval", "run"]) == 0
    assert main(["resume", "run", "rounds=2", "task.edited=true"]) == 0
    assert main(["resume", "run"]) == 0
    Path("grader.py").write_text(GRADER)
    assert main(["resume", "run"]) == 2


def test_python_callers_say_so_in_the_environment(run, as_another_user, monkeypatch):
    as_another_user()
    settings = {"from_run": "run", "run_dir": "next", "backend": "transformers"}
    with pytest.raises(rft.InputError, match="RFT_TRUST_CODE=1"):
        rft.train(settings)
    monkeypatch.setenv("RFT_TRUST_CODE", "1")
    assert rft.train(settings).eval
