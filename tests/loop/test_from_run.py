import json
import shutil

import pytest

import rft
from rft.cli import main
from rft.runs.store.folder import RunFolder
from tests.scripted import MemorisingTrainer, ScriptedPolicy, copies_nearest_case, topic_rows, write_rows

QUICK = {"rounds": 1, "memory__k": 2, "memory__background": 0, "memory__form": "turns", "sampling__n": 1}
QUICK |= {"memory__written": False, "memory__per_answer": 2}


def questions(run, split):
    return {example.question for example in run.split(split)}


def test_next_weeks_run_builds_on_the_last(scripted_run, tmp_path, monkeypatch):
    rows = topic_rows(70)
    scripted_run(rows=rows[:40], data__seed=3, lora__rank=4, **QUICK)
    first, second = RunFolder(tmp_path / "run"), RunFolder(tmp_path / "next")
    trained, corrected = list(first.split("train"))[:2]
    new_rows = [row for row in rows[40:] if row[1] != "pin"] + [(corrected.question, "other")]
    new_rows += [(one.question, one.answer) for one in first.split("eval")]
    policy, trainer = ScriptedPolicy(copies_nearest_case), MemorisingTrainer()
    monkeypatch.setattr("rft.models.generation.backends.make_policy", lambda *args, **kwargs: policy)
    monkeypatch.setattr("rft.loop.build.make_trainer", lambda *args: trainer)

    # Neither the task nor the model is named again.
    summary = rft.train(
        {key.replace("__", "."): value for key, value in QUICK.items()}
        | {"from_run": first.path, "run_dir": second.path, "backend": "transformers"}
        | {"data.train": write_rows(tmp_path / "new.csv", new_rows)}
        | {
            "data.eval": write_rows(
                tmp_path / "test.csv", [(trained.question, trained.answer), ("new", "card")]
            )
        }
    )

    assert questions(second, "eval") == questions(first, "eval") | {"new"}
    assert questions(second, "validation") >= questions(first, "validation")
    assert not questions(second, "train") & (questions(second, "eval") | questions(second, "validation"))
    assert list(summary.eval) == ["base", "previous", "memory", "dpo", "dpo+memory"]
    assert set(summary.against_previous) == set(summary.eval) - {"previous"}
    assert (second.earlier_checkpoint / "learned.json").read_text() == (
        first.adapter / "learned.json"
    ).read_text()
    (attempt,) = [one for one in second.round(1).attempts if one.example_id == corrected.id]
    assert attempt.response == corrected.answer, "the first round samples the inherited adapter"

    taught = {pair.prompt[-1]["content"]: pair for pair in trainer.jobs[-1]}
    assert taught.keys() == questions(first, "train") | questions(second, "train")
    assert taught[corrected.question].chosen[0]["content"] == "other"
    assert "other, pin" in taught[trained.question].prompt[0]["content"]
    answers = {lesson.question: lesson.answer for lesson in rft.Memory.open(second.path).lessons()}
    assert (answers[trained.question], answers[corrected.question]) == (trained.answer, "other")

    shutil.rmtree(first.path)
    assert main(["resume", str(second.path), "rounds=2"]) == 0
    assert len(second.summary.read().rounds) == 2


def test_an_adapter_that_needs_no_more_training_is_still_the_one_delivered(scripted_run, tmp_path):
    rows = topic_rows(30)
    trainer = MemorisingTrainer()
    scripted_run(
        rows=rows,
        warmup__file=write_rows(tmp_path / "own.csv", [("warm", "card")], ("prompt", "output")),
        rounds=1,
    )
    (tmp_path / "run" / "adapter" / "learned.json").write_text(json.dumps(dict(rows)))
    held_out = write_rows(tmp_path / "test.csv", [("warm", "card"), ("cold", "card")])
    summary = scripted_run(
        trainer=trainer,
        rows=rows,
        from_run=tmp_path / "run",
        run_dir=tmp_path / "next",
        data__eval=held_out,
        **QUICK,
    )
    assert (trainer.jobs, summary.best_round, summary.recommended) == (["trial"], None, "dpo+memory")
    assert questions(RunFolder(tmp_path / "next"), "eval") & {"warm", "cold"} == {"cold"}


def test_what_cannot_be_built_on_is_refused(scripted_run, tmp_path):
    with pytest.raises(rft.InputError, match="is no run"):
        scripted_run(from_run=tmp_path / "absent")
    scripted_run(rows=topic_rows(12), lora__rank=8, **QUICK)
    with pytest.raises(rft.InputError, match=r"has lora\.rank=8.*Remove lora\.rank=16"):
        scripted_run(from_run=tmp_path / "run", run_dir=tmp_path / "next", lora__rank=16)
    with pytest.raises(rft.InputError, match="same folder"):
        scripted_run(from_run=tmp_path / "run")
    assert not (tmp_path / "next").exists()


def test_a_real_adapter_is_taken_over_and_trained_on(tiny_model, word_embedder, tmp_path):
    rows, first, second = topic_rows(30), RunFolder(tmp_path / "first"), RunFolder(tmp_path / "second")
    settings = {"backend": "transformers", "rounds": 1, "sampling.n": 1, "dpo.learning_rate": 1e-2}
    settings["sampling.constrain"] = False
    start = {"task": "labels", "model.name": tiny_model(), "lora.rank": 4, "method": "sft_gold"}
    rft.train(
        settings | start | {"data.train": write_rows(tmp_path / "a.csv", rows[:15]), "run_dir": first.path}
    )
    later = {"data.train": write_rows(tmp_path / "b.csv", rows[15:]), "method": "plain_dpo"}
    summary = rft.train(settings | later | {"from_run": first.path, "run_dir": second.path})

    def responses(run, arm):
        return [one.response for one in run.arm(arm)][: len(list(first.split("eval")))]

    assert responses(second, "previous") == responses(first, "dpo") != responses(second, "base")
    assert summary.best_round == 1
    assert json.loads((second.adapter / "adapter_config.json").read_text())["r"] == 4
