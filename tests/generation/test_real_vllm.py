"""Two rounds against real vLLM, with a real model. `scripts/test-vllm` runs this."""

import os

import psutil
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from rft.build import build_parts
from rft.compose import load_config
from rft.loop import run_loop
from rft.progress import Progress

COMMAND = os.environ.get("RFT_VLLM_COMMAND")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not COMMAND, reason="needs vLLM: run scripts/test-vllm")]


def test_two_rounds_and_the_adapters_log_probabilities(tmp_path):
    config = load_config(
        {
            "run_dir": tmp_path / "run",
            "rounds": 2,
            "backend": "vllm",
            "backend.command": COMMAND,
            "backend.args": ["--enforce-eager"],
            "data": {"train_limit": 12, "validation_limit": 4, "eval_limit": 4},
            "reflector": {"max_calls": 2, "max_tokens": 16, "max_prompt_tokens": 512},
            "memory": {"k": 2, "background": 0, "max_tokens": 256},
            "dpo.batch_size": 2,
        }
    )
    with build_parts(config, Progress()) as parts:
        summary = run_loop(parts)
        run, chat = parts.run, parts.plan.chat
        example = parts.problems.splits.eval[0]
        tokens = chat.encode_prompt(parts.problems.asker.bare(example)) + (
            answer := chat.encode_answer(example.answer)
        )
        served = {}
        for checkpoint in (None, run.round(1).checkpoint, run.round(2).checkpoint):
            parts.policy.use(checkpoint)
            served[checkpoint] = torch.tensor(parts.policy.log_probabilities(tokens)[-len(answer) :])
        children = psutil.Process().children(recursive=True)
    assert len(children) >= 3
    assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
    assert all(one.trained_pairs for one in summary.rounds)
    assert any(attempt.token_ids[-1] == chat.end_of_turn for attempt in run.round(2).attempts)

    for checkpoint, scores in served.items():
        model = AutoModelForCausalLM.from_pretrained(config.model.name, dtype=torch.float32)
        model = PeftModel.from_pretrained(model, str(checkpoint)) if checkpoint else model
        with torch.no_grad():
            logits = model(torch.tensor([tokens])).logits[0, -len(answer) - 1 : -1]
        expected = logits.log_softmax(-1)[range(len(answer)), answer]
        error, effect = (scores - expected).abs().max(), (scores - served[None]).abs().max()
        print(
            f"{checkpoint or 'base'}: at most {error:.5f} from PEFT, up to {effect:.2f} from the base model"
        )
        # Wide enough for bfloat16.
        assert error < 0.25
        assert checkpoint is None or effect > 1
