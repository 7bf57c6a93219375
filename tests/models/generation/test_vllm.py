"""Owning the child and speaking to it, against a stand-in. test_real_vllm.py runs the real one."""

import json
import shlex
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from rft import InputError
from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.config.schema import Config
from rft.core.errors import ServerError
from rft.core.generation import Request
from rft.core.progress import Progress
from rft.core.types import user_turn
from rft.models.families import Family
from rft.models.generation.chat import ChatFormat
from rft.models.generation.remote.vllm import VllmPolicy
from rft.models.generation.remote.vllm_process import VllmProcess
from rft.runs.planning.judging import judge_of
from tests.models.generation.fake_vllm import save_adapter
from tests.tiny import HYBRIDS, save_picture

COMMAND = [sys.executable, str(Path(__file__).with_name("fake_vllm.py")), "serve"]
REQUEST = Request(messages=[{"role": "user", "content": "is it"}], max_tokens=8, n=3, temperature=0.8, seed=5)


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    path = tmp_path / "record.jsonl"
    monkeypatch.setenv("FAKE_VLLM_RECORD", str(path))
    return lambda key: [entry for entry in map(json.loads, path.read_text().splitlines()) if key in entry]


@pytest.fixture
def make_policy(tiny_model, tmp_path, monkeypatch, recorded, request):
    def make(fault="", family="llama", max_images=8, quantization=None, **backend):
        monkeypatch.setenv("FAKE_VLLM_FAULT", fault)
        model, backend = (
            ModelSettings(
                name=tiny_model(family, **HYBRIDS.get(family, {})),
                dtype="float32",
                max_images=max_images,
                quantization=quantization,
            ),
            BackendSettings(command=shlex.join(COMMAND), **backend),
        )
        policy = VllmPolicy(
            model,
            backend,
            ChatFormat(model),
            Progress(),
            context_length=64,
            lora_rank=12,
            log=tmp_path / "log",
        )
        request.addfinalizer(policy.close)
        return policy

    return make


def alive(pids):
    running = {
        one.pid for one in psutil.process_iter(["status"]) if one.info["status"] != psutil.STATUS_ZOMBIE
    }
    return running & set(pids)


@pytest.mark.parametrize(("device", "seed", "dtype"), [("cuda", 5, "float16"), ("cpu", None, "float32")])
def test_every_sampling_value_is_sent_and_a_long_prompt_costs_only_itself(
    make_policy, recorded, monkeypatch, device, seed, dtype
):
    monkeypatch.setattr("rft.models.generation.remote.vllm.pick_device", lambda model: torch.device(device))
    long = Request(messages=[{"role": "user", "content": "~" * 99}], max_tokens=8)
    answers = dict(make_policy().generate([long, REQUEST]))
    assert [one.finish for one in answers[0]] == ["overflow"]
    assert [one.token_ids for one in answers[1]] == [(50, 2), (51, 2), (52, 2)]
    assert answers[1][0].prompt_tokens == len(recorded("body")[0]["body"]["prompt"])
    ((sent,), (start,)) = recorded("body"), recorded("argv")
    expected = {"temperature": 0.8, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "seed": seed}
    assert expected.items() <= sent["body"].items()
    for words in ("--max-model-len 64", "--max-lora-rank 16", "--generation-config vllm", f"--dtype {dtype}"):
        assert words in " ".join(start["argv"])
    assert stat.S_IMODE(Path(start["socket"]).parent.stat().st_mode) == 0o700


def test_each_adapter_gets_a_new_name_on_one_server(make_policy, recorded, tmp_path):
    policy = make_policy()
    for checkpoint in (save_adapter(tmp_path / "1"), save_adapter(tmp_path / "2"), None):
        policy.use(checkpoint)
        list(policy.generate([REQUEST]))
    served = [entry["body"]["model"] for entry in recorded("body") if "seed" in entry["body"]]
    assert len(set(served)) == 3
    assert served[-1] == "base"
    assert len(recorded("argv")) == 1


def test_an_adapter_without_effect_is_refused(make_policy, tmp_path):
    policy = make_policy("ignores adapters")
    policy.use(save_adapter(tmp_path / "1"))
    with pytest.raises(InputError, match="does not apply"):
        list(policy.generate([REQUEST]))


@pytest.mark.parametrize(("devices", "stays", "gpus"), [([], False, "4,6"), ([1], True, "6")])
def test_it_leaves_a_gpu_that_the_trainer_needs(make_policy, recorded, monkeypatch, devices, stays, gpus):
    monkeypatch.setattr("rft.models.generation.remote.vllm.pick_device", lambda model: torch.device("cuda"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    policy = make_policy(devices=devices)
    list(policy.generate([REQUEST]))
    policy.release()
    (start,) = recorded("pids")
    assert (bool(alive(start["pids"])), start["gpus"]) == (stays, gpus)
    assert list(policy.generate([REQUEST]))


def test_a_failed_start_shows_the_childs_last_lines(make_policy):
    with pytest.raises(InputError, match=r"(?s)failed to start.*no such architecture"):
        list(make_policy("fails to start").generate([REQUEST]))


def test_a_port_clash_is_retried(make_policy, recorded):
    assert list(make_policy("port clash").generate([REQUEST]))
    assert recorded("clash")


def test_a_server_that_dies_is_reported_with_its_last_lines(make_policy):
    with pytest.raises(ServerError, match=r"(?s)vLLM stopped.*the engine is dead"):
        list(make_policy("dies").generate([REQUEST]))


@pytest.mark.slow
def test_no_process_outlives_an_owner_killed_with_sigkill(recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_VLLM_FAULT", "stubborn")
    code = (
        "import os, pathlib, sys; from rft.models.generation.remote.vllm_process import VllmProcess;"
        "server = VllmProcess(sys.argv[2:], os.environ, pathlib.Path(sys.argv[1]), 60);"
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "log", *COMMAND], **pipes) as owner:
        owner.stdout.readline()
        (start,) = recorded("pids")
        assert len(alive(start["pids"])) == 3
        owner.kill()
    deadline = time.monotonic() + 60
    while alive(start["pids"]) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not alive(start["pids"])
    assert not Path(start["socket"]).parent.exists()


@pytest.mark.parametrize(
    ("backend", "gpus", "words"),
    [
        ({"devices": [0, 1, 2, 3], "data_parallel": 2}, "4,5,6,7", "size 2 --data-parallel-size 2"),
        ({"data_parallel": 3}, "4,5,6", "size 1 --data-parallel-size 3 --api-server-count 1"),
        ({"devices": [2, 3]}, "6,7", "size 2 --enable-lora"),
    ],
)
def test_gpus_are_divided_among_the_copies(make_policy, recorded, monkeypatch, backend, gpus, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    list(make_policy(**backend).generate([REQUEST]))
    (start,) = recorded("argv")
    assert start["gpus"] == gpus
    assert f"--tensor-parallel-{words}" in " ".join(start["argv"])


@pytest.mark.parametrize("backend", [{"devices": [0, 1, 2], "data_parallel": 2}, {"devices": [1, 1]}])
def test_gpus_that_cannot_be_divided_are_refused(make_policy, backend):
    with pytest.raises(InputError, match=r"backend\.devices"):
        make_policy(**backend)


def test_two_jobs_have_a_child_and_a_gpu_each(make_policy, recorded, monkeypatch):
    policies = [make_policy(), make_policy()]
    for gpu, policy in enumerate(policies):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", str(gpu))
        list(policy.generate([REQUEST]))
    policies[0].close()
    assert policies[1].stream(REQUEST, lambda piece: None).token_ids == (50, 51, 2)
    assert [(one["gpus"], bool(alive(one["pids"]))) for one in recorded("pids")] == [
        ("0", False),
        ("1", True),
    ]


def test_a_vision_model_is_served_with_the_trainers_settings(make_policy, recorded, monkeypatch, tmp_path):
    family = Family(name="new", processor_kwargs={"do_image_splitting": False}, vllm_args=("--of-family",))
    for module in ("chat", "vision"):
        monkeypatch.setattr(f"rft.models.generation.{module}.family_of", lambda config: family)
    request = Request(messages=[user_turn("is it", [save_picture(tmp_path / "a.png", "red")])], max_tokens=4)
    list(make_policy(family="idefics3", args=["--of-user"]).generate([request]))
    ((sent,), (start,)) = recorded("body"), recorded("argv")
    assert sent["route"] == "/v1/chat/completions"
    assert "<image>is it" in sent["body"]["chat_template_kwargs"]["rft_prompt"]
    for words in (
        "--chat-template {{ rft_prompt }}",
        '--limit-mm-per-prompt {"image": 8, "video": 0}',
        '--mm-processor-kwargs {"do_image_splitting": false} --of-family --of-user',
    ):
        assert words in " ".join(start["argv"])


def test_a_family_that_vllm_cannot_serve_is_refused(make_policy, monkeypatch):
    family = Family(name="old", vllm_obstacle="Use backend=transformers.")
    monkeypatch.setattr("rft.models.generation.chat.family_of", lambda config: family)
    with pytest.raises(InputError, match="backend=transformers"):
        make_policy()


def test_the_child_loads_adapters_and_reports_no_usage(make_policy, monkeypatch):
    seen = {}

    def recording(command, environment, *rest):
        seen.update(environment)
        return VllmProcess(command, environment, *rest)

    for name in ("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "VLLM_NO_USAGE_STATS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("rft.models.generation.remote.vllm.VllmProcess", recording)
    list(make_policy().generate([REQUEST]))
    assert (seen["VLLM_ALLOW_RUNTIME_LORA_UPDATING"], seen["VLLM_NO_USAGE_STATS"]) == ("True", "1")


@pytest.mark.parametrize(
    ("family", "max_images", "words"),
    [
        ("llama", 0, ()),
        ("idefics3", 8, ()),
        ("idefics3", 0, ("--language-model-only",)),
        ("qwen3_5_text", 8, ("--max-num-seqs 128",)),
        ("lfm2", 8, ("--max-num-seqs 128",)),
    ],
)
def test_hybrids_and_idle_towers_get_their_flags(make_policy, recorded, family, max_images, words):
    list(make_policy(family=family, max_images=max_images).generate([REQUEST]))
    command = " ".join(recorded("argv")[0]["argv"])
    assert tuple(one for one in ("--language-model-only", "--max-num-seqs 128") if one in command) == words


@pytest.mark.parametrize(
    ("fault", "score", "check"), [("rounds coarsely", -2.95, True), ("ignores adapters", -1.0, False)]
)
def test_rounding_passes_the_adapter_check_and_a_user_may_overrule_it(
    make_policy, tmp_path, fault, score, check
):
    policy = make_policy(fault, check_adapter=check)
    policy.use(save_adapter(tmp_path / "1", score))
    assert len(dict(policy.generate([REQUEST]))[0]) == 3


def test_a_request_that_hangs_on_the_socket_is_sent_again(make_policy, recorded):
    assert len(dict(make_policy("hangs once", timeout=1).generate([REQUEST]))[0]) == 3
    assert len(recorded("body")) == 2


def test_a_request_that_waits_its_turn_is_not(make_policy, recorded):
    assert len(dict(make_policy("queues", timeout=2).generate([REQUEST] * 10))) == 10
    assert len(recorded("body")) == 10


@pytest.mark.parametrize("quantization", [None, "4bit"])
def test_4_bit_weights_are_loaded_as_such(make_policy, recorded, quantization):
    list(make_policy(quantization=quantization).generate([REQUEST]))
    assert ("--quantization bitsandbytes" in " ".join(recorded("argv")[0]["argv"])) == bool(quantization)


@pytest.mark.parametrize(("devices", "shares"), [([], True), ([1], False)])
def test_a_local_judge_takes_turns_with_it(make_policy, recorded, monkeypatch, tiny_model, devices, shares):
    monkeypatch.setattr("rft.models.generation.remote.vllm.pick_device", lambda model: torch.device("cuda"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    policy = make_policy(devices=devices)
    judge = judge_of(Config(model=ModelSettings(name=tiny_model(), device="cpu"))).model
    list(policy.generate([REQUEST]))
    list(judge.generate([REQUEST]))
    assert bool(alive(recorded("pids")[0]["pids"])) != shares
    list(policy.generate([REQUEST]))
    assert (judge._model._model is None) == shares
    list(judge.generate([REQUEST]))
    policy.release()
    assert judge._model._model is None
