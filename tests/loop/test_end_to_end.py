"""The whole loop with tiny real models: real sampling, TRL, LanceDB and Hydra."""

import gc
import json
import subprocess
import sys

import pytest

import rft
from rft.cli import main
from rft.models.generation.local.policy import TransformersPolicy
from rft.models.training.trainer import TokenTrainer
from rft.runs.store.folder import RunFolder
from tests.scripted import topic_rows, write_rows
from tests.tiny import PLAIN, THINKING

STOCK_LIBRARIES_ONLY = """
import sys
import datasets, peft, transformers, trl

sys.modules["rft"] = None
run = sys.argv[1]
model = peft.AutoPeftModelForCausalLM.from_pretrained(f"{run}/adapter", is_trainable=True)
assert any(weight.abs().sum() > 0 for name, weight in model.named_parameters() if "lora_B" in name)
pairs = datasets.load_dataset("json", data_files=f"{run}/rounds/001/pairs.jsonl", cache_dir="cache")["train"]
arguments = trl.DPOConfig("out", max_steps=2, use_cpu=True, bf16=False, report_to="none")
tokenizer = transformers.AutoTokenizer.from_pretrained(f"{run}/adapter")
result = trl.DPOTrainer(model, args=arguments, train_dataset=pairs, processing_class=tokenizer).train()
assert result.global_step == 2 and 0 < result.training_loss < 1
"""


@pytest.fixture
def overrides(tmp_path, tiny_model, word_embedder):
    return [
        "task=labels",
        f"data.train={write_rows(tmp_path / 'rows.csv', topic_rows(24))}",
        f"model.name={tiny_model()}",
        "model.device=cpu",
        "model.dtype=float32",
        "sampling.n=2",
        "reflector.max_tokens=4",
        "memory.k=1",
    ]


@pytest.mark.parametrize(
    ("template", "kwargs", "opening"),
    [
        (PLAIN, "{}", "assistant\n"),
        (THINKING, "{}", "<think>\n"),
        (THINKING, "{enable_thinking:false}", "<think></think>"),
    ],
    ids=["plain", "thinking", "thinking off"],
)
def test_the_tokens_trained_on_are_the_tokens_sampled(
    overrides, tiny_model, tmp_path, monkeypatch, template, kwargs, opening
):
    from rft.models.generation.local import policy as local

    sampled, trained = set(), []
    decode, compute_loss = local.decode_shared, TokenTrainer.compute_loss

    def recording_decode(*args):
        for job in decode(*args):
            sampled.update((tuple(job.prompt), tuple(sample.tokens)) for sample in job.samples)
            yield job

    def recording_loss(self, model, inputs, **options):
        for tokens, used, answer in zip(
            *(inputs[key] for key in ("input_ids", "attention_mask", "completion_mask")), strict=True
        ):
            trained.append((tuple(tokens[used > answer].tolist()), tuple(tokens[answer > 0].tolist())))
        return compute_loss(self, model, inputs, **options)

    monkeypatch.setattr(local, "decode_shared", recording_decode)
    monkeypatch.setattr(TokenTrainer, "compute_loss", recording_loss)
    monkeypatch.setattr("rft.models.training.dpo.DpoTrainer.trial", lambda *args: None)
    # A random model is right by luck alone, so luck is what this grader rewards.
    (tmp_path / "even.py").write_text("def grade(response, answer):\n    return len(response) % 2 == 0\n")
    folder = tiny_model(template=template)
    settings = [f"model.name={folder}", f"model.chat_template_kwargs={kwargs}", f"run_dir={tmp_path / 'run'}"]
    grading = [f"task.function={tmp_path / 'even.py'}:grade", "pairs.gold=false", "sampling.max_tokens=30"]
    rft.train([*overrides[1:], "task=custom", *settings, *grading, "sampling.n=6", "rounds=1"])

    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert len(trained) >= 10
    # Apart, since an answer that was found with lessons is trained under the bare prompt.
    for side in (0, 1):
        assert {one[side] for one in trained} <= {one[side] for one in sampled}
    assert any(tokenizer.encode(tokenizer.decode(answer)) != list(answer) for _, answer in trained)
    # In sampling, reflection, retries and evaluation alike.
    assert all(tokenizer.decode(prompt).endswith(opening) for prompt, _ in sampled)


@pytest.mark.slow
def test_the_adapter_and_the_pairs_work_without_rft(overrides, tmp_path):
    summary = rft.train([*overrides, "rounds=2", f"run_dir={tmp_path / 'run'}"])
    assert [bool(one.trained_pairs) for one in summary.rounds] == [True, True]
    command = [sys.executable, "-I", "-c", STOCK_LIBRARIES_ONLY, tmp_path / "run"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]


def test_another_model_reflects_and_only_one_is_loaded_at_a_time(
    overrides, tiny_model, tmp_path, monkeypatch
):
    loads, policies, load = [], set(), TransformersPolicy._load

    def recording_load(self):
        assert all(policy._model is None for policy in policies)
        policies.add(self)
        loads.append(self.settings.name)
        return load(self)

    monkeypatch.setattr(TransformersPolicy, "_load", recording_load)
    reflector = ["reflector=model", f"reflector.name={tiny_model('qwen3')}"]
    summary = rft.train(
        [*overrides, *reflector, "method=memory_only", "rounds=1", f"run_dir={tmp_path / 'run'}"]
    )
    assert loads == [tiny_model(), tiny_model("qwen3"), tiny_model()]
    assert summary.tokens["reflect"] > 0


def test_a_sweep_survives_a_failed_job_and_can_be_resumed(overrides, tiny_model, tmp_path, capsys):
    sweep, missing = tmp_path / "my sweep", tmp_path / "later"
    arguments = [one for one in overrides if not one.startswith("model.name")]
    arguments += [f"model.name={missing},{tiny_model()}", "rounds=1", f"hydra.sweep.dir={sweep}"]
    assert main(["train", "--multirun", *arguments]) == 1
    assert [RunFolder(sweep / job).summary.exists() for job in "01"] == [False, True]
    assert len(json.loads((sweep / "sweep.json").read_text())) == 2

    missing.symlink_to(tiny_model("qwen3"))
    assert main(["resume", str(sweep)]) == 0
    assert all(RunFolder(sweep / job).adapter.exists() for job in "01")
    assert f"model.name={missing}" in capsys.readouterr().out


@pytest.mark.slow
def test_a_sweeps_jobs_leave_no_model_or_memory_behind(overrides, tmp_path, monkeypatch):
    import torch

    from rft.cli.sweep import command, jobs

    def alive():
        kinds = (torch.nn.Module, torch.Tensor, torch.optim.Optimizer, rft.Memory)
        return sum(issubclass(type(one), kinds) for one in gc.get_objects())

    counts, run_here = [], jobs.run_here
    monkeypatch.setattr(jobs, "run_here", lambda *args: (run_here(*args), counts.append(alive()))[0])
    assert command.run_sweep([*overrides, "rounds=1", "seed=0,1,2", f"hydra.sweep.dir={tmp_path / 's'}"]) == 0
    assert counts == [counts[0]] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["data.train=nowhere.csv"], "nowhere.csv"),
        (["data.train=empty.csv"], "empty.csv"),
        (["data.answer_key=label"], "label"),
        (["model.name=./no/model"], "no such folder"),
        (["model.name=."], "cannot be loaded"),
        (["reflector=model", "reflector.name=./none"], "reflector.name=./none"),
        (["memory.bank=none"], "no memory bank"),
        (["backend=vllm"], "vLLM is not installed"),
        (["backend=vllm", "backend.command=/no/vllm serve"], "no program /no/vllm"),
        (["--multirun", "run_dir=here"], "hydra.sweep.dir"),
        (["--multirun", "dpo.beta=0.1,-1"], "greater than 0"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(
    overrides, tmp_path, monkeypatch, capsys, change, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "rft.models.generation.remote.vllm_process.shutil.which", lambda *args, **kwargs: None
    )
    (tmp_path / "empty.csv").write_text("question,answer\n")
    assert main(["train", *overrides, *change]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "outputs").exists()
