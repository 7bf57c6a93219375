"""Per-token scores from an output layer that is not trained, on a CPU.

Without Triton, TRL's head makes some twenty passes over the logits, and computes them again for the gradient.
If only the hidden states need a gradient, it can be had from the same logits.
"""

from typing import Any

import torch

_LOGITS_AT_ONCE = 2**25
# The square of a smaller probability is subnormal, which takes a processor many times as long.
_LEAST_LOG_PROBABILITY = -40

Tensor = torch.Tensor


def has_frozen_head(model: Any) -> bool:
    head = model.get_output_embeddings()
    return (
        type(head) is torch.nn.Linear
        and head.weight.is_cpu
        and head.bias is None
        and not head.weight.requires_grad
        and getattr(model.config.get_text_config(), "final_logit_softcapping", None) is None
    )


def score_tokens(model: Any, hidden: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """The fields of TRL's head, for each row of `hidden`. Without gradients, `log_probs` alone."""
    head = model.get_output_embeddings()
    hidden = hidden.float() / getattr(model.config.get_text_config(), "logits_scaling", 1)
    size = _LOGITS_AT_ONCE // len(head.weight)
    with torch.autocast("cpu", enabled=False):
        parts = [_score(head, *part) for part in zip(hidden.split(size), targets.split(size), strict=True)]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _score(head: Any, hidden: Tensor, targets: Tensor) -> dict[str, Tensor]:
    fixed, rows = hidden.detach(), torch.arange(len(targets))
    weight, rounded = head.weight, getattr(head, "eight_bits", None)
    logits = head(fixed.to(weight.dtype))
    every = logits.log_softmax(-1, dtype=torch.float32)
    log_probs = every[rows, targets]
    if not torch.is_grad_enabled():
        return {"log_probs": log_probs}
    is_top1 = every.amax(-1) == log_probs
    probabilities = every.clamp_(min=_LEAST_LOG_PROBABILITY).exp_()
    log_sum_sq_probs = 2 * torch.linalg.vector_norm(probabilities, dim=-1).log()
    probabilities[rows, targets] = log_probs.expm1()
    # The target's weights less the expected ones, which is the gradient of its log-probability.
    slope = -(rounded.backward(probabilities) if rounded else probabilities.to(weight.dtype) @ weight).float()
    return {
        "log_probs": log_probs + ((hidden - fixed) * slope).sum(-1),
        "entropy": (fixed * slope).sum(-1) - log_probs,
        "log_sum_sq_probs": log_sum_sq_probs,
        "mean_logits": logits.mean(-1).float(),
        "is_top1": is_top1,
    }
