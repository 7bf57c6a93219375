"""`rft serve --backend vllm`, with real vLLM. `scripts/test-vllm` runs this."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
import torch

from rft.core.config.model import BackendSettings
from tests.serving.export.test_stock_libraries import ARMS, responses, train

COMMAND = os.environ.get("RFT_VLLM_COMMAND")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not COMMAND, reason="needs vLLM: run scripts/test-vllm")]


def test_every_arm_answers_as_it_was_measured(serve, tiny_model, word_embedder, tmp_path):
    # vLLM has no kernel for smaller heads.
    run = train(tmp_path, tiny_model(stops_early=False, hidden_size=128, head_dim=32))
    before = set(psutil.Process().children(recursive=True))
    small = ["--enforce-eager", "--max-num-seqs", "16", "--max-num-batched-tokens", "1024"]
    served = serve(run.path, backend=BackendSettings(name="vllm", command=COMMAND, args=small))
    questions = [one.question for one in run.split("eval")]
    assert set(served.service.engine.arms) == set(ARMS)
    for arm in ARMS:
        with ThreadPoolExecutor(len(questions)) as pool:
            answers = list(pool.map(partial(served.answer, model=arm), questions))
        same = sum(one == other for one, other in zip(answers, responses(run, arm), strict=True))
        print(f"{arm}: {same} of {len(answers)} as measured")
        # On a GPU, vLLM applies an adapter in 16 bits.
        assert same >= len(answers) * (0.5 if torch.cuda.is_available() else 1)
    chunks = served.ask(questions[0], "dpo", stream=True)
    assert "".join(one.choices[0].delta.content or "" for one in chunks) == served.answer(questions[0], "dpo")

    started = set(psutil.Process().children(recursive=True)) - before
    served.stop()
    assert started
    assert not [one for one in started if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]
