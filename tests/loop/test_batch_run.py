"""Whole runs with `reflector=batch`."""

import json

import pytest

import rft
import rft.loop.context
from rft.cli import main
from tests.loop import ladder
from tests.models.generation.batch_service import answer, records
from tests.runs.test_purging import holders
from tests.scripted import ScriptedPolicy, true_lesson

BATCH = {"reflector": "batch", "reflector__name": "strong", "practice__count": 0}


def strong(body):
    asked = [turn["content"] for turn in body["messages"]]
    return true_lesson(asked[-1]) if asked[0].startswith("You compare") else ladder.response(asked[-1])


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


def test_corrections_take_two_exchanges_at_most(scripted_run, tmp_path, monkeypatch):
    monkeypatch.setattr("rft.loop.proposers.correct._AT_ONCE_IN_SLOW_TURNS", (4, 20))
    settings = ladder.settings(tmp_path) | BATCH | {"sampling__waves": 1, "sampling__retries": 1}
    sizes = []
    for _ in range(5):
        try:
            scripted_run(ScriptedPolicy(lambda *_: "miss"), method="memory_only", **settings)
        except rft.WaitingForReplies as waiting:
            sizes.append(len(records(waiting.requests)))
            answer(waiting.requests, strong)
    # One more follows, for their lessons.
    assert sizes == [4, 20, 24]


@pytest.mark.from_base_model
def test_a_purged_lesson_goes_from_the_batches_and_a_successor_takes_none(scripted_run, tmp_path, capsys):
    def advise(body):
        return f"{true_lesson(body['messages'][-1]['content'])} Mind the tälé number {body['seed']}."

    with pytest.raises(rft.WaitingForReplies) as waiting:
        scripted_run(task="exact", rounds=1, **BATCH)
    requests, run = waiting.value.requests, tmp_path / "run"
    with pytest.raises(rft.InputError, match="name: strong -> other"):
        scripted_run(task="exact", rounds=1, **BATCH | {"reflector__name": "other"})
    replies = answer(requests, advise)
    replies.write_text(replies.read_text(encoding="utf-8") + "Mind the", encoding="utf-16")
    scripted_run(task="exact", rounds=1, **BATCH)

    memory, count = rft.Memory.open(run), len(records(requests))
    lesson = next(one for one in memory.lessons() if one.lesson)
    memory.purge(lesson.id)
    assert not holders(run, lesson.question, lesson.lesson)
    assert len(records(requests)) == len(records(replies)) == count - 1

    replies.unlink()
    assert main(["report", str(run)]) == main(["resume", str(run)]) == 0
    scripted_run(task="exact", rounds=1, from_run=run, run_dir=tmp_path / "next")
    assert not (tmp_path / "next" / "batch").exists()


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["train"], "needs reflector.name"),
        (["train", "reflector.name=m", "task=judge", "task.rubric=Be kind."], "needs each verdict at once"),
        (["diagnose", "reflector.name=m"], "or diagnose.judge=false"),
    ],
)
def test_what_cannot_wait_is_refused(arguments, cure, tmp_path, capsys):
    assert main([*arguments, "reflector=batch", "model.name=./absent", f"run_dir={tmp_path / 'run'}"]) == 2
    assert cure in capsys.readouterr().err and not (tmp_path / "run").exists()
