"""Guards whose failure would leave a run looking healthy."""

import math
from pathlib import Path
from unittest import mock

import pytest
import torch
from peft import PeftModel

from rft import Example, InputError, Reflection
from rft.core.config.task import TaskSettings
from rft.core.config.training import LoraSettings
from rft.core.prompts import Prompts
from rft.core.types import Retrieval
from rft.method.retry import retry_draws
from rft.models.checkpoint import CheckpointFolder
from rft.models.generation.remote.vllm_client import VllmClient
from rft.models.weights import load_model
from rft.runs.store.folder import RunFolder
from rft.tasks.build import build_task
from rft.tasks.presentation import Presentation, PromptBuilder
from rft.tasks.protocol import close_task
from tests.models.generation.fake_vllm import save_adapter
from tests.models.training.test_dpo import make_trainer, train
from tests.scripted import MemorisingTrainer, topic_rows


@pytest.mark.parametrize(("text", "shown"), [("Share them out.", True), (r"It is \boxed{3/4}.", False)])
def test_a_reflection_that_spells_the_answer_in_the_questions_numbers_is_withheld(text, shown):
    example = Example(id="a", question="Share 3 pears among 4 people.", answer="0.75")
    task = build_task(TaskSettings(name="math"), [example], Prompts())
    reflection = Reflection(example_id="a", wrong_answer="1", text=text, lesson="Divide.")
    retrieval = Retrieval(example_id="a", solved=False, cases=())
    draws = retry_draws(example, retrieval, reflection, PromptBuilder(task, Prompts()), Presentation(), 4)
    close_task(task)
    assert any(draw.aid == "reflection" for draw in draws) == shown


def test_each_round_trains_on_from_the_one_before(scripted_run, tmp_path):
    starts = []

    class Recording(MemorisingTrainer):
        def train(self, job):
            starts.append(job.start)
            super().train(job)

    scripted_run(trainer=Recording(), rows=topic_rows(21), method="sft_gold", rounds=1)
    first = RunFolder(tmp_path / "run")
    later = RunFolder(tmp_path / "later")
    settings = {"from_run": first.path, "run_dir": later.path, "sampling__max_problems": 8}
    scripted_run(trainer=Recording(), rows=topic_rows(45), **settings)
    assert starts == [None, later.earlier_checkpoint, later.round(1).checkpoint]


@pytest.mark.parametrize("reference", ["previous", "base"])
def test_whole_weights_get_the_reference_policy_asked_for(tiny_model, tmp_path, reference):
    trainer = make_trainer(tiny_model(), LoraSettings(enabled=False), reference=reference, sft_weight=0)
    log = train(trainer, tmp_path, start=Path(tiny_model(stops_early=False)))
    # The loss starts at log 2 only if the policy starts as its reference.
    assert (log.steps[0]["loss"] == pytest.approx(math.log(2), abs=1e-4)) == (reference == "previous")


def test_an_adapter_comes_with_the_probe_that_vllm_is_checked_by(tiny_model, tmp_path):
    trainer = make_trainer(tiny_model())
    train(trainer, tmp_path)
    probe, base = CheckpointFolder(tmp_path).probe.read(), load_model(trainer.model)
    adapted = PeftModel.from_pretrained(load_model(trainer.model), tmp_path)
    tokens = torch.tensor(probe["tokens"], device=base.device)
    for name, model in {"base": base, "adapted": adapted}.items():
        scores = model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(-1, tokens[1:, None])[:, 0]
        assert probe[name] == pytest.approx(scores.tolist()[-len(probe[name]) :], abs=1e-3)
    assert probe["adapted"] != pytest.approx(probe["base"], abs=1e-3)


def test_even_a_faint_adapter_is_refused_if_vllm_ignores_it(tmp_path):
    client = VllmClient(
        connection=mock.Mock(),
        chat=None,
        base="base",
        context_length=64,
        concurrency=1,
        seeded=False,
        trained_in_4bit=False,
        image_cure="",
        checks_adapters=True,
    )
    client.score = lambda served, tokens: [-3.0, -3.0]
    # Its whole effect is within what the check allows for rounding.
    with pytest.raises(InputError, match="does not apply"):
        client.serve(save_adapter(tmp_path / "faint", score=-2.95))
