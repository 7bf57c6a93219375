"""Real vLLM with real models, as rft's child and as a user's server. `scripts/test-vllm` runs this."""

import os
import shlex
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace

import httpx2
import psutil
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

import rft
from rft.core.config.model import BackendSettings, ModelSettings, ServerSettings
from rft.core.config.training import DpoSettings, LoraSettings
from rft.core.generation import Request
from rft.core.progress import Progress
from rft.core.types import PreferencePair, user_turn
from rft.loop.build import build_context
from rft.loop.rounds import run_loop
from rft.models.generation.chat import ChatFormat
from rft.models.generation.local.policy import TransformersPolicy
from rft.models.generation.remote import guardian
from rft.models.generation.remote.endpoint import Endpoint
from rft.models.generation.remote.server import ServerPolicy
from rft.models.generation.remote.vllm import VllmPolicy
from rft.models.generation.remote.vllm_client import image_arguments, lora_arguments
from rft.models.training.dpo import DpoTrainer
from rft.models.training.protocol import TrainingJob
from rft.runs.config.compose import load_config
from rft.runs.store.folder import RunFolder
from tests.scripted import topic_rows, write_rows
from tests.tiny import save_picture

COMMAND = os.environ.get("RFT_VLLM_COMMAND")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not COMMAND, reason="needs vLLM: run scripts/test-vllm")]

SEEING = ModelSettings(
    name="HuggingFaceTB/SmolVLM-256M-Instruct",
    max_images=2,
    dtype="auto" if torch.cuda.is_available() else "float32",
)
# A CPU spends long on the largest batch that is allowed.
SMALL = ["--enforce-eager", "--skip-mm-profiling", "--max-num-seqs", "16", "--max-num-batched-tokens", "1024"]
CONTEXT, KEY = 1024, "key-of-this-test"
TAUGHT = {"red": "Tomato.", "blue": "Ocean."}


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
            "memory": {"k": 2, "background": 0, "max_tokens": 256, "per_answer": 2},
            "memory.written": False,
            "memory.form": "turns",
            "dpo.batch_size": 2,
            "practice.count": 8,
        }
    )
    with build_context(config, Progress()) as parts:
        summary = run_loop(parts)
        run, chat = parts.run, parts.limits.chat
        example = parts.problems.splits.eval[0]
        tokens = chat.encode_prompt(parts.problems.prompt_builder.bare(example)) + (
            answer := chat.encode_answer(example.answer)
        )
        served = {}
        for checkpoint in (None, run.round(1).checkpoint, run.round(2).checkpoint):
            parts.policy.use(checkpoint)
            with parts.policy.ready() as (client, name):
                served[checkpoint] = torch.tensor(client.score(name, tokens)[-len(answer) :])
        children = psutil.Process().children(recursive=True)
    assert len(children) >= 3
    assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
    assert all(one.trained_pairs for one in summary.rounds)
    answered = [*run.arm("base"), *run.arm("dpo"), *run.round(1).attempts, *run.round(1).retries]
    assert "unreadable" not in {attempt.grade.verdict for attempt in answered}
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


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """A trained vision adapter, requests with images, and what transformers answers without and with it."""
    folder, chat = tmp_path_factory.mktemp("seen"), ChatFormat(SEEING)
    pictures = {colour: save_picture(folder / f"{colour}.png", colour, (64, 48)) for colour in TAUGHT}
    prompts = {colour: [user_turn("What colour is the square?", [pictures[colour]])] for colour in TAUGHT}
    pairs = [
        PreferencePair(
            prompt=prompts[colour],
            chosen=[{"role": "assistant", "content": TAUGHT[colour]}],
            rejected=[{"role": "assistant", "content": TAUGHT[other]}],
            example_id=colour,
            source="gold",
        )
        for colour, other in (("red", "blue"), ("blue", "red"))
    ]
    settings = DpoSettings(learning_rate=1e-3, epochs=8, batch_size=2, sft_weight=1)
    adapter = folder / "adapter"
    DpoTrainer(SEEING, LoraSettings(), settings, chat, Progress()).train(
        TrainingJob(pairs=pairs, start=None, folder=adapter, seed=0)
    )
    both = [{"role": "system", "content": "Be brief."}, user_turn("Name the colours.", [*pictures.values()])]
    requests = [Request(messages=messages, max_tokens=5) for messages in (*prompts.values(), both)]
    with closing(TransformersPolicy(SEEING, BackendSettings(), chat, print)) as policy:
        expected = {checkpoint: answers(policy, checkpoint, requests) for checkpoint in (None, adapter)}
    return chat, requests, expected


def answers(policy, checkpoint, requests):
    policy.use(checkpoint)
    completions = [completion for _, (completion,) in sorted(policy.generate(requests))]
    print(type(policy).__name__, "adapter" if checkpoint else "base", [one.text for one in completions])
    return completions


def check_against_transformers(policy, requests, expected):
    for checkpoint, completions in expected.items():
        assert answers(policy, checkpoint, requests) == completions
        pieces = []
        assert policy.stream(requests[0], pieces.append) == completions[0]
        assert "".join(pieces) == completions[0].text
    base, adapted = expected.values()
    # Otherwise a server that ignored the image, or the adapter, would pass.
    assert base[0].text != base[1].text
    assert base[0].text != adapted[0].text != adapted[1].text
    ((_, samples),) = policy.generate([replace(requests[0], n=3, temperature=1)])
    assert len(samples) == 3


def test_images_and_a_vision_adapter_through_the_child(seen, tmp_path):
    chat, requests, expected = seen
    backend = BackendSettings(command=COMMAND, args=SMALL)
    with closing(
        VllmPolicy(
            SEEING, backend, chat, Progress(), context_length=CONTEXT, lora_rank=16, log=tmp_path / "log"
        )
    ) as policy:
        check_against_transformers(policy, requests, expected)


@pytest.fixture(scope="class")
def url(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = shlex.split(COMMAND)
    command += [SEEING.name] if command[-1] == "serve" else ["--model", SEEING.name]
    command += ["--host", "127.0.0.1", "--port", str(port), "--max-model-len", str(CONTEXT), *SMALL]
    command += [*lora_arguments(16), *image_arguments(ChatFormat(SEEING), SEEING.max_images)]
    command += ["--gpu-memory-utilization", "0.5"] if torch.cuda.is_available() else ["--dtype", "float32"]
    settings = {
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True",
        "VLLM_API_KEY": KEY,
        "VLLM_NO_USAGE_STATS": "1",
    }
    path = tmp_path_factory.mktemp("server") / "log"
    with (
        path.open("w") as log,
        subprocess.Popen(
            [sys.executable, "-I", guardian.__file__, tmp_path_factory.mktemp("spare"), *command],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | settings,
        ) as server,
    ):
        deadline = time.monotonic() + 900
        while True:
            assert server.poll() is None and time.monotonic() < deadline, path.read_text()[-5000:]
            with suppress(httpx2.TransportError):
                if httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                    break
            time.sleep(1)
        yield f"http://127.0.0.1:{port}/v1"


class TestUsersServer:
    @pytest.fixture(autouse=True)
    def key(self, monkeypatch):
        monkeypatch.setenv("RFT_API_KEY", KEY)

    def test_as_the_policy(self, url, seen, tmp_path):
        chat, requests, expected = seen
        backend = BackendSettings(name="server", url=url)
        with closing(
            ServerPolicy(SEEING, backend, chat, Progress(), lora_rank=16, folder=tmp_path)
        ) as policy:
            check_against_transformers(policy, requests, expected)
        models = httpx2.get(f"{url}/models", headers={"Authorization": f"Bearer {KEY}"}, trust_env=False)
        assert [card["id"] for card in models.json()["data"]] == [SEEING.name]

    def test_as_an_endpoint(self, url, seen, monkeypatch):
        _, requests, expected = seen
        with closing(Endpoint(SEEING.name, ServerSettings(url=url), "reflector")) as endpoint:
            endpoint.probe(requests[0].messages[0]["images"])
            long = Request(messages=[user_turn("one two " * CONTEXT)], max_tokens=5)
            roomy = replace(requests[0], max_tokens=4 * CONTEXT)
            got = [one for _, (one,) in sorted(endpoint.generate([requests[0], long, roomy]))]
        base = expected[None][0]
        assert got[0].text.strip() == base.text.strip()
        assert (got[0].prompt_tokens, got[0].tokens) == (base.prompt_tokens, base.tokens)
        assert got[1].finish == "overflow"
        assert got[2].text.startswith(got[0].text)

        for name, address, cure in (
            ("smol", url, "Did you mean"),
            (SEEING.name, f"{url}/x", "reflector.url"),
        ):
            with pytest.raises(rft.InputError, match=cure):
                Endpoint(name, ServerSettings(url=address), "reflector").probe()
        monkeypatch.setenv("RFT_API_KEY", "another-key")
        with pytest.raises(rft.InputError, match="RFT_API_KEY"):
            Endpoint(SEEING.name, ServerSettings(url=url), "reflector").probe()

    @pytest.mark.parametrize("backend", ["transformers", "server"])
    def test_a_run_with_the_reflector_there(self, url, tiny_model, word_embedder, tmp_path, backend):
        served = {"model.name": SEEING.name, "backend.url": url}
        summary = rft.train(
            {
                "run_dir": tmp_path / "run",
                "rounds": 1,
                "task": "labels",
                "backend": backend,
                "data.train": write_rows(tmp_path / "rows.csv", topic_rows(45)),
                "data": {"train_limit": 6, "validation_limit": 2, "eval_limit": 2},
                "sampling": {"n": 2, "max_tokens": 4},
                "memory": {"k": 1, "background": 0, "max_tokens": 128},
                "reflector": "server",
                "reflector.url": url,
                "reflector.name": SEEING.name,
                "reflector.max_calls": 2,
                "practice.count": 0,
                "reflector.max_tokens": 16,
                # vLLM on a CPU survives a seeded prompt only if it is encoded in one piece.
                "reflector.concurrency": 1,
            }
            | (served if backend == "server" else {"model.name": tiny_model()})
        )
        assert summary.tokens["reflect"] > 0
        assert summary.rounds[0].trained_pairs
        assert any(one.text and one.prompt_tokens for one in RunFolder(tmp_path / "run").round(1).reflections)
        files = (path for path in (tmp_path / "run").rglob("*") if path.is_file())
        assert not [path for path in files if KEY.encode() in path.read_bytes()]

    def test_too_high_a_rank_is_found_out_before_sampling(self, url, seen, tmp_path):
        chat, requests, _ = seen
        policy = ServerPolicy(
            SEEING, BackendSettings(url=url), chat, Progress(), lora_rank=20, folder=tmp_path
        )
        with pytest.raises(rft.InputError, match=r"greater than max_lora_rank.*--max-lora-rank 32"):
            list(policy.generate(requests))
