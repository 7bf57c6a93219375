import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM
from trl.trainer.utils import add_fused_lm_head

from rft.models.eight_bits import frozen_layers_in_eight_bits
from rft.models.fused_lora import fuse_adapters
from rft.models.training.frozen_head import has_frozen_head, score_tokens

FIELDS = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1")
TOKENS = torch.arange(10, 50)[None]
PRECISIONS = [(torch.float32, 1e-4), (torch.bfloat16, 0.05)]


def adapted(folder, dtype=torch.float32, **options):
    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=12, target_modules="all-linear", init_lora_weights=False, **options)
    return get_peft_model(AutoModelForCausalLM.from_pretrained(folder, dtype=dtype), config)


def gradient(model, scores):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([part.flatten() for part in torch.autograd.grad(scores.sum(), weights)])


def distance(found, expected):
    return ((found.float() - expected.float()).norm() / expected.float().norm()).item()


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("family", ["llama", "granitemoehybrid"])
def test_the_frozen_head_gives_trls_scores_and_gradient(tiny_model, monkeypatch, family, dtype, tolerance):
    model = adapted(tiny_model(family), dtype).get_base_model()
    monkeypatch.setattr("rft.models.training.frozen_head._LOGITS_AT_ONCE", 16 * model.config.vocab_size)
    add_fused_lm_head(model, outputs=FIELDS)
    targets = torch.where(TOKENS % 2 == 0, model(TOKENS, use_cache=False).logits.argmax(-1), TOKENS + 1)
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        expected = model(input_ids=TOKENS, shift_labels=targets, fused_lm_head=True)
        found = score_tokens(
            model, model.base_model(TOKENS, use_cache=False).last_hidden_state[0], targets[0]
        )
    for name in FIELDS:
        assert distance(found[name], expected[name][0]) < tolerance, name
    assert distance(gradient(model, found["log_probs"]), gradient(model, expected.log_probs)) < tolerance


def test_a_head_that_is_trained_or_capped_is_left_to_trl(tiny_model):
    assert not has_frozen_head(AutoModelForCausalLM.from_pretrained(tiny_model()))
    model = adapted(tiny_model()).get_base_model()
    assert has_frozen_head(model)
    model.config.final_logit_softcapping = 30.0
    assert not has_frozen_head(model)


@pytest.mark.parametrize(("dtype", "tolerance"), PRECISIONS)
def test_fused_adapters_equal_pefts_and_can_be_turned_off(tiny_model, dtype, tolerance):
    stock = adapted(tiny_model("qwen2"), dtype)
    fused = copy.deepcopy(stock)
    fuse_adapters(fused)
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        expected, found = stock(TOKENS).logits, fused(TOKENS).logits
    assert distance(found, expected) < tolerance
    assert distance(gradient(fused, found), gradient(stock, expected)) < tolerance
    with stock.disable_adapter(), fused.disable_adapter():
        assert torch.equal(fused(TOKENS).logits, stock(TOKENS).logits)
        assert distance(fused(TOKENS).logits, expected) > 2 * tolerance


@pytest.mark.parametrize("family", ["qwen2", "granitemoehybrid"])
def test_eight_bits_give_nearly_the_gradient_and_leave_the_model_as_it_was(tiny_model, family):
    model = adapted(tiny_model(family)).get_base_model()
    fuse_adapters(model)

    def scores_and_gradient():
        hidden = model.base_model(TOKENS, use_cache=False).last_hidden_state[0]
        scores = score_tokens(model, hidden, TOKENS[0] + 1)["log_probs"]
        return scores, gradient(model, scores)

    exact = scores_and_gradient()
    with frozen_layers_in_eight_bits(model):
        rounded = scores_and_gradient()
    assert 1e-5 < distance(rounded[0], exact[0]) < 0.02
    assert 1e-4 < distance(rounded[1], exact[1]) < 0.2
    assert all(map(torch.equal, scores_and_gradient(), exact))
