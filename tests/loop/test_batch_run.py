"""Whole runs with `reflector=batch`."""

import json

import pytest

import rft
import rft.loop.context
from rft.cli import main
from tests.loop import ladder
from tests.models.generation.batch_service import answer, records
from tests.scripted import REFLECTION

BATCH = {"reflector": "batch", "reflector__name": "strong"}


def strong(body):
    asked = [turn["content"] for turn in body["messages"]]
    return REFLECTION if asked[0].startswith("You review") else ladder.response(asked[-1])


def test_a_run_goes_through_its_exchanges(scripted_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(rft.loop.context.PROBLEMS_PER_PART, "transformers", 5)
    policy, closed, run = ladder.climber(unaided=()), [], tmp_path / "run"
    policy.close = lambda: closed.append(True)
    with pytest.raises(rft.WaitingForReplies) as waiting:
        scripted_run(policy, **ladder.settings(tmp_path), **BATCH)
    assert (waiting.value.requests, closed) == (run / "batch/1.requests.jsonl", [True])
    assert len(records(waiting.value.requests)) == 36

    with monkeypatch.context() as patch:
        patch.setattr("rft.loop.build.load_problems", None)
        assert main(["resume", str(run)]) == 3
    assert (
        f"Save the output as {run}/batch/1.replies.jsonl\n  3. rft resume {run}\n" in capsys.readouterr().err
    )
    assert [path.name for path in (run / "batch").iterdir()] == ["1.requests.jsonl"]

    statuses = []
    while 0 not in statuses:
        answer(run / f"batch/{len(statuses) + 1}.requests.jsonl", strong)
        statuses.append(main(["resume", str(run)]))
    assert statuses == [3, 0]
    ids = [line["custom_id"] for path in run.glob("batch/*.requests.jsonl") for line in records(path)]
    assert len(ids) == len(set(ids)) == 72
    (result,) = json.loads((run / "summary.json").read_text())["rounds"]
    assert result["reflections"] == 36
