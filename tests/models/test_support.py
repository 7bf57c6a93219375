import json
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoTokenizer

from rft.cli import main
from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.generation import Request
from rft.models import sizing, support
from rft.models.generation.chat import ChatFormat
from rft.models.generation.local.policy import TransformersPolicy
from rft.models.training.arguments import default_learning_rate
from rft.models.training.protocol import TrainingJob
from tests.models.training.test_dpo import PAIRS, make_trainer, train
from tests.scripted import topic_rows, write_rows
from tests.tiny import HYBRIDS, save_tiny_model

SEVEN_B = {
    "hidden_size": 3584,
    "num_hidden_layers": 28,
    "intermediate_size": 18944,
    "num_attention_heads": 28,
}


@pytest.fixture
def without_weights(tmp_path, capsys):
    """Runs a command on a model whose config has `changes`, and whose weights were never downloaded."""

    def run(command, **changes):
        folder = Path(save_tiny_model(tmp_path / "model"))
        (folder / "model.safetensors").unlink()
        (folder / "config.json").write_text(
            json.dumps(json.loads((folder / "config.json").read_text()) | changes)
        )
        rows = write_rows(tmp_path / "rows.csv", topic_rows(45))
        status = main(
            [command, "task=labels", f"data.train={rows}", f"model.name={folder}", f"run_dir={tmp_path}/run"]
        )
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"model_type": "gpt_oss"}, "replies in channels"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "stored as mxfp4"),
    ],
)
def test_what_cannot_work_is_refused_before_the_download(without_weights, command, changes, reason):
    status, said = without_weights(command, **changes)
    assert status == 2
    assert reason in said


@pytest.mark.parametrize(
    ("family", "standing", "path"),
    [("llama", "is tested with a tiny", "fast path"), ("olmo", "has not been tested", "slow path")],
)
def test_check_says_what_is_known_of_the_model(without_weights, family, standing, path):
    status, said = without_weights("check", model_type=family)
    assert status == 0
    assert all(words in said for words in (standing, path, "GB and"))


@pytest.mark.parametrize("family", HYBRIDS)
def test_current_families_train_and_answer_with_what_they_learned(tiny_model, tmp_path, family):
    trainer = make_trainer(tiny_model(family, stops_early=False, **HYBRIDS[family]), epochs=3)
    steps = train(trainer, tmp_path).steps
    assert steps[-1]["loss"] < steps[0]["loss"]
    policy, answers = TransformersPolicy(trainer.model, BackendSettings(), trainer.chat, print), []
    for checkpoint in (None, tmp_path):
        policy.use(checkpoint)
        answers.append(dict(policy.generate([Request(messages=one.prompt, max_tokens=8) for one in PAIRS])))
    assert answers[0] != answers[1]


def test_missing_kernels_and_an_old_card_are_named(monkeypatch):
    monkeypatch.setattr(support, "pick_device", lambda settings: torch.device("cuda"))
    kernels, card = support.slowdowns(AutoConfig.for_model("qwen3_5_text"), ModelSettings())
    assert kernels.endswith("pip install flash-linear-attention causal-conv1d")
    assert "model.dtype=float16" in card
    assert not list(support.slowdowns(AutoConfig.for_model("qwen3"), ModelSettings(dtype="float16")))


@pytest.mark.parametrize(("gigabytes", "tokens"), [(None, 2048), (16, 1024), (24, 8192), (80, 16_384)])
def test_a_pass_grows_with_the_card(monkeypatch, gigabytes, tokens):
    monkeypatch.setattr(sizing, "card_bytes", lambda settings: gigabytes and gigabytes * 2**30)
    config = AutoConfig.for_model("qwen2", num_key_value_heads=4, vocab_size=152_064, **SEVEN_B)
    assert sizing.tokens_per_pass(config, ModelSettings(dtype="bfloat16"), checkpointing=True) == tokens


def test_a_wide_model_is_warmed_up_to_a_low_rate(tiny_model, tmp_path):
    assert default_learning_rate(576, lora=True) == 5e-4
    assert default_learning_rate(4096, lora=True) < 2e-5
    for width, warmup in ((32, 0), (1056, 0.1)):
        trainer = make_trainer(tiny_model(hidden_size=width))
        job = TrainingJob(start=None, folder=tmp_path, seed=0)
        assert trainer.build(job, list(map(trainer.encode, PAIRS))).args.warmup_steps == warmup


def test_float16_trains_an_adapter_in_float32(tiny_model, tmp_path):
    trainer = make_trainer(tiny_model(), model={"dtype": "float16"}, epochs=3)
    steps = train(trainer, tmp_path).steps
    assert steps[-1]["loss"] < steps[0]["loss"]


def test_mistrals_tokenizer_is_transformers_own(tiny_model, monkeypatch):
    folder, load, asked = tiny_model("mistral"), AutoTokenizer.from_pretrained, []

    def noting(name, **options):
        asked.append(options.get("mistral_format"))
        return load(name, **options)

    monkeypatch.setattr(AutoTokenizer, "from_pretrained", noting)
    assert "--tokenizer-mode" in ChatFormat(ModelSettings(name=folder)).family.vllm_args
    assert asked == [False]
