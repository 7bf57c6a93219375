import os
import socket
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

from rft.core.errors import InputError
from rft.models.checkpoint import CheckpointFolder
from rft.models.training.protocol import TrainingJob
from tests.models.training.test_dpo import PAIRS, make_trainer, weights

# The likelihood term is a mean over each pass's tokens, so the chosen answers have one length.
EVEN = [replace(pair, chosen=PAIRS[0].chosen) for pair in (*PAIRS, *PAIRS[:2])]
# Starts its command on two "nodes", which are both this machine.
SRUN = """#!/bin/sh
shift 3
SLURM_NODEID=1 "$@" &
SLURM_NODEID=0 "$@" && wait $!
"""


def trained(model, folder, **settings):
    logged = []
    trainer = make_trainer(model, batch_size=4, epochs=2, learning_rate=1e-3, **settings)
    trainer.train(TrainingJob(pairs=EVEN, start=None, folder=folder, seed=0, on_step=logged.append))
    return weights(folder), logged


def set_up(folder, **values):
    usual = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "MULTI_GPU", "num_processes": 2}
    (folder / "accelerate.yaml").write_text(yaml.safe_dump(usual | values))
    return {"accelerate_config": str(folder / "accelerate.yaml")}


def on_two_nodes(folder, monkeypatch):
    (folder / "srun").write_text(SRUN)
    (folder / "srun").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    return set_up(folder, num_machines=2, main_process_ip="127.0.0.1", main_process_port=port)


def sharded(folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("fsdp_on_cpu")), prepend=os.pathsep)
    options = {"fsdp_version": 2, "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
    options |= {"fsdp_reshard_after_forward": True, "fsdp_cpu_ram_efficient_loading": False}
    return set_up(folder, distributed_type="FSDP", fsdp_config=options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "spread", [lambda *_: {"processes": 2}, on_two_nodes, sharded], ids=["ddp", "nodes", "fsdp2"]
)
def test_two_processes_give_the_single_process_adapter(tiny_model, tmp_path, monkeypatch, spread):
    single, own_steps = trained(tiny_model(), tmp_path / "in 1")
    both, steps = trained(tiny_model(), tmp_path / "in 2", **spread(tmp_path, monkeypatch))
    torch.testing.assert_close(both, single, atol=1e-5, rtol=0)
    assert max(weight.abs().max() for name, weight in single.items() if "lora_B" in name) > 1e-3
    assert [step["step"] for step in steps] == [1, 2, 3, 4]
    assert [step["loss"] for step in steps] == pytest.approx([step["loss"] for step in own_steps], abs=1e-3)
    checkpoints = [CheckpointFolder(tmp_path / name) for name in ("in 1", "in 2")]
    assert checkpoints[1].log.read().pairs == 8
    first, second = (one.probe.read()["adapted"] for one in checkpoints)
    assert second == pytest.approx(first, abs=1e-2)


@pytest.mark.parametrize(
    ("values", "cure"),
    [
        ({"num_processes": None}, "accelerate config"),
        ({"num_processes": 3}, "multiple"),
        ({"num_machines": 2}, "SLURM"),
    ],
)
def test_a_set_up_that_cannot_work_is_refused_before_sampling(
    tiny_model, tmp_path, monkeypatch, values, cure
):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(InputError, match=cure):
        make_trainer(tiny_model(), batch_size=4, **set_up(tmp_path, **values)).trial(8, 8)
