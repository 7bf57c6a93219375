import json

import pytest

import rft
from rft.cli import main
from rft.core.config.model import ModelSettings
from rft.models.generation.chat import ChatFormat
from rft.models.training.rows import UNSCORED, demonstration_row, labelled
from rft.runs.store.folder import RunFolder
from tests.scripted import MemorisingTrainer, ScriptedPolicy, copies_nearest_case, true_label

SHOWN = {
    "memory.k": 2,
    "memory.background": 0,
    "memory.form": "turns",
    "memory.per_answer": 8,
    "memory.written": False,
}


class Forgetful(MemorisingTrainer):
    """Its start misses the first three rows."""

    def train(self, job):
        super().train(job)
        if job.demonstrations is not None:
            learned = json.loads((job.folder / "learned.json").read_text())
            (job.folder / "learned.json").write_text(json.dumps(dict(list(learned.items())[3:])))


def test_a_run_starts_from_the_answers_and_then_works_on_what_is_still_wrong(
    scripted_run, tiny_model, capsys
):
    policy, trainer = ScriptedPolicy(copies_nearest_case), Forgetful()
    summary = scripted_run(policy, trainer, **SHOWN)
    run, (_, start, pairs) = RunFolder(summary.run_dir), trainer.jobs
    train = {one.id for one in run.split("train")}
    assert {one.example_id for one in start} == train
    assert summary.lessons == len(train) + summary.rounds[0].written == len(train) + 3
    assert all(one.completion[0]["content"] == true_label(one.prompt[-1]["content"]) for one in start)

    mistakes = [one for one in pairs if one.chosen != one.rejected]
    assert len(mistakes) == 3 and len(pairs) == 9 and list(run.round(1).pairs) == mistakes
    assert len(summary.rounds) == 1 and summary.best_round == 1 and summary.start.rows["gold"] == len(train)
    assert "Start: " in "".join(capsys.readouterr())

    chat = ChatFormat(ModelSettings(name=str(tiny_model())))
    with_cases = [one for one in start if one.kind == "with_cases"]
    assert with_cases
    for one in with_cases:
        assert one.prompt[-1] not in one.prompt[:-1]
        scored = [token for token in labelled(demonstration_row(chat, one))["labels"] if token != UNSCORED]
        answers = [turn["content"] for turn in [*one.prompt, *one.completion] if turn["role"] == "assistant"]
        assert chat.tokenizer.decode(scored) == "".join(f"{answer}<|end|>" for answer in answers)

    # It stopped for want of a gain, and goes on only when asked to.
    assert main(["resume", summary.run_dir]) == 0 and run.rounds_begun() == 1
    assert main(["resume", summary.run_dir, "rounds=2"]) == 0 and len(run.summary.read().rounds) == 2


@pytest.mark.parametrize("kind", ["self", "server", "batch"])
def test_an_untrained_start_takes_other_settings_unless_it_has_paid_for_replies(
    scripted_run, tmp_path, monkeypatch, kind
):
    class TooLarge(MemorisingTrainer):
        def train(self, job):
            raise rft.InputError("out of memory")

    reflector, settings = ScriptedPolicy(None), SHOWN | {"rounds": 1, "practice.count": 8, "reflector": kind}
    if kind != "self":
        settings["reflector.name"] = "sage"
    if kind == "server":
        settings["reflector.url"] = "http://reflector.invalid/v1"
        monkeypatch.setattr("rft.loop.build.open_reflector", lambda *_, **__: reflector)
    with pytest.raises(rft.WaitingForReplies if kind == "batch" else rft.InputError):
        scripted_run(trainer=TooLarge(), **settings)
    if kind == "self":
        assert scripted_run(**settings, lora__rank=4).start
        return
    start, paid = RunFolder(tmp_path / "run").round(0), list(reflector.requests)
    before = sorted(start.path.rglob("*"))
    with pytest.raises(rft.InputError, match=r"lora\.rank: \d+ -> 4"):
        scripted_run(**settings, lora__rank=4)
    assert sorted(start.path.rglob("*")) == before != []
    if kind == "server":
        assert scripted_run(**settings, dpo__token_budget=64).start.written == 3
        assert paid and not any(one in paid for one in reflector.requests[len(paid) :])


@pytest.mark.parametrize(
    ("settings", "epochs"),
    [({"task": "labels"}, 3), ({"task": "exact"}, 6), ({"task": "exact", "warmup.epochs": 1}, 1)],
)
def test_the_start_is_longer_where_no_vote_gives_the_answer(scripted_run, settings, epochs):
    trainer = MemorisingTrainer()
    run = RunFolder(scripted_run(ScriptedPolicy(copies_nearest_case), trainer, **SHOWN, **settings).run_dir)
    assert sum(one.kind == "gold" for one in trainer.jobs[1]) == epochs * len(list(run.split("train")))


def test_the_start_is_delivered_where_no_round_improves_on_it(scripted_run):
    summary = scripted_run(**SHOWN)
    run = RunFolder(summary.run_dir)
    assert summary.start.delivered and summary.best_round == 1
    assert (run.adapter / "learned.json").read_text() == (
        run.round(0).checkpoint / "learned.json"
    ).read_text()
    assert "from the start" in run.report.read_text()


@pytest.mark.parametrize(
    "settings", [{"pairs.gold": False}, {"method": "plain_dpo"}, {"warmup.answers": False}]
)
def test_no_start_where_the_answers_are_not_to_be_taught(scripted_run, settings):
    trainer = MemorisingTrainer()
    assert scripted_run(trainer=trainer, rounds=1, **settings).start is None
    assert all(hasattr(one, "chosen") for job in trainer.jobs[1:] for one in job)


def test_the_form_holds_in_sampling_measuring_and_answering(scripted_run, tmp_path):
    for constrain in ("auto", False):
        policy = ScriptedPolicy(copies_nearest_case)
        summary = scripted_run(
            policy,
            method="cases_only",
            rounds=1,
            run_dir=tmp_path / str(constrain),
            sampling__constrain=constrain,
        )
        with rft.load(summary.run_dir) as model:
            model.answer("plastic chip")
        (form,) = {request.constraint for request in policy.requests}
        assert (form and form.spec) == ("(?:card|loan|pin)" if constrain else None)
    with pytest.raises(rft.InputError, match="has no fixed form"):
        scripted_run(task="exact", sampling__constrain=True)
