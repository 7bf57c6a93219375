import io

import pytest

from rft.cli import main
from rft.runs.store.folder import RunFolder
from tests.diagnosis.known import write_jsonl
from tests.scripted import ScriptedPolicy, copies_nearest_case, topic_rows


@pytest.fixture
def policy():
    return ScriptedPolicy(copies_nearest_case)


@pytest.fixture
def finished(scripted_run, policy):
    """Makes a scripted run. Whatever loads it afterwards gets the same `policy`."""

    def make(**settings):
        summary = scripted_run(policy, **{"rounds": 1, "memory.k": 2, "memory.background": 0} | settings)
        policy.requests.clear()
        return RunFolder(summary.run_dir)

    return make


@pytest.fixture
def briefed(finished, tmp_path):
    """A run whose rows all have the system turn "You work at a bank."."""
    system = {"role": "system", "content": "You work at a bank."}
    rows = [
        {"messages": [system, {"role": "user", "content": question}, {"role": "assistant", "content": label}]}
        for question, label in topic_rows(30)
    ]
    return finished(method="memory_only", **{"data.train": write_jsonl(tmp_path / "chats.jsonl", rows)})


@pytest.fixture
def policies(monkeypatch, policy):
    """Call it for a list that gets the back end's name and the options of each policy made from then on."""

    def watch():
        made = []

        def make(model, backend, chat, progress, **options):
            made.append(options | {"backend": backend.name})
            return policy

        monkeypatch.setattr("rft.models.generation.backends.make_policy", make)
        return made

    return watch


@pytest.fixture
def chat(monkeypatch, capsys):
    def talk(run, typed, *options):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed) if isinstance(typed, str) else typed)
        capsys.readouterr()
        return main(["chat", str(run.path), *options]), *capsys.readouterr()

    return talk
