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
from transformers import AutoConfig

from rft import InputError
from rft.config import BackendSettings, ModelSettings
from rft.errors import ServerError
from rft.generation.chat import ChatFormat
from rft.generation.protocol import Request
from rft.generation.vllm import VllmPolicy, _refuse_renamed_layers
from rft.progress import Progress
from rft.run import CheckpointFolder

COMMAND = [sys.executable, str(Path(__file__).with_name("fake_vllm.py")), "serve"]
REQUEST = Request(messages=[{"role": "user", "content": "is it"}], max_tokens=8, n=3, temperature=0.8, seed=5)


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    path = tmp_path / "record.jsonl"
    monkeypatch.setenv("FAKE_VLLM_RECORD", str(path))
    return lambda key: [entry for entry in map(json.loads, path.read_text().splitlines()) if key in entry]


@pytest.fixture
def make_policy(tiny_model, tmp_path, monkeypatch, recorded, request):
    def make(fault="", **backend):
        monkeypatch.setenv("FAKE_VLLM_FAULT", fault)
        model, backend = (
            ModelSettings(name=tiny_model(), dtype="float32"),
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


def adapter(folder):
    CheckpointFolder(folder).probe.write({"tokens": [5, 6, 7], "adapted": [-1.0, -1.0], "base": [-3.0, -3.0]})
    (folder / "adapter_config.json").write_text("{}")
    return folder


def alive(pids):
    running = {
        one.pid for one in psutil.process_iter(["status"]) if one.info["status"] != psutil.STATUS_ZOMBIE
    }
    return running & set(pids)


@pytest.mark.parametrize(("device", "seed", "dtype"), [("cuda", 5, "float16"), ("cpu", None, "float32")])
def test_every_sampling_value_is_sent_and_a_long_prompt_costs_only_itself(
    make_policy, recorded, monkeypatch, device, seed, dtype
):
    monkeypatch.setattr("rft.generation.vllm.pick_device", lambda model: torch.device(device))
    long = Request(messages=[{"role": "user", "content": "~" * 99}], max_tokens=8)
    answers = dict(make_policy().generate([long, REQUEST]))
    assert [one.finish for one in answers[0]] == ["overflow"]
    assert [one.token_ids for one in answers[1]] == [(50, 2), (51, 2), (52, 2)]
    ((sent,), (start,)) = recorded("body"), recorded("argv")
    expected = {"temperature": 0.8, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "seed": seed}
    assert expected.items() <= sent["body"].items()
    for words in ("--max-model-len 64", "--max-lora-rank 16", "--generation-config vllm", f"--dtype {dtype}"):
        assert words in " ".join(start["argv"])
    assert stat.S_IMODE(Path(start["socket"]).parent.stat().st_mode) == 0o700


def test_each_adapter_gets_a_new_name_on_one_server(make_policy, recorded, tmp_path):
    policy = make_policy()
    for checkpoint in (adapter(tmp_path / "1"), adapter(tmp_path / "2"), None):
        policy.use(checkpoint)
        list(policy.generate([REQUEST]))
    served = [entry["body"]["model"] for entry in recorded("body") if "seed" in entry["body"]]
    assert len(set(served)) == 3
    assert served[-1] == "base"
    assert len(recorded("argv")) == 1


def test_an_adapter_without_effect_is_refused(make_policy, tmp_path):
    policy = make_policy("ignores adapters")
    policy.use(adapter(tmp_path / "1"))
    with pytest.raises(InputError, match="does not apply"):
        list(policy.generate([REQUEST]))


@pytest.mark.parametrize(("devices", "stays", "gpus"), [([], False, "4,6"), ([1], True, "6")])
def test_it_leaves_a_gpu_that_the_trainer_needs(make_policy, recorded, monkeypatch, devices, stays, gpus):
    monkeypatch.setattr("rft.generation.vllm.pick_device", lambda model: torch.device("cuda"))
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
        "import os, pathlib, sys; from rft.generation.vllm_process import VllmProcess;"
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


def test_a_model_whose_layers_vllm_names_differently_is_refused():
    _refuse_renamed_layers(AutoConfig.for_model("gemma3", architectures=["Gemma3ForConditionalGeneration"]))
    with pytest.raises(InputError, match="backend=transformers"):
        _refuse_renamed_layers(
            AutoConfig.for_model("qwen3_5", architectures=["Qwen3_5ForConditionalGeneration"])
        )
