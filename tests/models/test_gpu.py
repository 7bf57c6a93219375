"""What only a GPU can show. `scripts/test-gpu` runs these, and they skip everywhere else."""

import math

import pytest
import torch

from rft.core.config.model import BackendSettings
from rft.core.config.training import LoraSettings
from rft.core.generation import Request
from rft.models.generation.local.policy import TransformersPolicy
from tests.models.training.test_dpo import PAIRS, make_trainer, train
from tests.tiny import DEVICE

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU; run scripts/test-gpu")

LEFT_OVER = 128 * 2**20


@pytest.fixture
def large(tiny_model):
    """SmolLM2-360M's layers: a block of their size would show among what is still reserved."""
    shape = {"hidden_size": 960, "intermediate_size": 2560, "num_hidden_layers": 32, "head_dim": 64}
    shape |= {"num_attention_heads": 15, "num_key_value_heads": 5, "initializer_range": 0.02}
    return tiny_model(stops_early=False, **shape)


@pytest.mark.parametrize("quantization", [None, "4bit"])
def test_the_gpu_is_given_back_after_each_use(large, tmp_path, quantization):
    trainer = make_trainer(large, model={"dtype": "auto", "quantization": quantization}, learning_rate=None)
    policy = TransformersPolicy(trainer.model, BackendSettings(), trainer.chat, print)

    def sample():
        policy.use(tmp_path)
        list(policy.generate([Request(messages=PAIRS[0].prompt, max_tokens=8)]))
        policy.release()

    for use in (lambda: trainer.trial(200, 50), lambda: train(trainer, tmp_path), sample):
        torch.cuda.reset_peak_memory_stats()
        use()
        assert torch.cuda.memory_reserved() < LEFT_OVER < torch.cuda.max_memory_reserved()


def test_packed_and_padded_training_agree_at_the_default_precision(large, tmp_path):
    logs = [
        train(
            make_trainer(large, model={"dtype": "auto"}, learning_rate=None, pack=pack), tmp_path / str(pack)
        )
        for pack in (True, False)
    ]
    assert [log.packed for log in logs] == [True, False]
    for packed, padded in zip(*(log.steps for log in logs), strict=True):
        assert packed["loss"] == pytest.approx(padded["loss"], rel=0.05)


def test_whole_weights_train_under_autocast(large, tmp_path):
    trainer = make_trainer(
        large, LoraSettings(enabled=False), {"dtype": "auto"}, learning_rate=None, sft_weight=0
    )
    assert train(trainer, tmp_path).steps[0]["loss"] == pytest.approx(math.log(2), abs=0.05)


def test_two_gpus_go_on_from_an_adapter(large, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    options = {"model": {"dtype": "auto"}, "learning_rate": None, "sft_weight": 0}
    train(make_trainer(large, **options), tmp_path / "first")
    log = train(make_trainer(large, processes=2, **options), tmp_path / "second", tmp_path / "first")
    assert log.steps[0]["loss"] == pytest.approx(math.log(2), abs=0.05)
