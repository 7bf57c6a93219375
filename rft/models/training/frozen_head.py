"""Per-token scores from an output layer that is not trained, on a CPU.

Without Triton, TRL's head makes some twenty passes over the logits, and computes them again for the gradient.
If only the hidden states need a gradient, it can be had from the same logits.
"""

from typing import Any

import torch

_LOGITS_AT_ONCE = 2**25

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
    weight = model.get_output_embeddings().weight
    hidden = hidden.float() / getattr(model.config.get_text_config(), "logits_scaling", 1)
    size = _LOGITS_AT_ONCE // len(weight)
    with torch.autocast("cpu", enabled=False):
        parts = [_score(weight, *part) for part in zip(hidden.split(size), targets.split(size), strict=True)]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _score(weight: Tensor, hidden: Tensor, targets: Tensor) -> dict[str, Tensor]:
    fixed, rows = hidden.detach(), torch.arange(len(targets))
    logits = fixed.to(weight.dtype) @ weight.T
    every = logits.log_softmax(-1, dtype=torch.float32)
    log_probs = every[rows, targets]
    if not torch.is_grad_enabled():
        return {"log_probs": log_probs}
    is_top1 = every.amax(-1) == log_probs
    probabilities = every.exp_()
    log_sum_sq_probs = 2 * torch.linalg.vector_norm(probabilities, dim=-1).log()
    probabilities[rows, targets] = log_probs.expm1()
    # The target's weights less the expected ones, which is the gradient of its log-probability.
    slope = -(probabilities.to(weight.dtype) @ weight).float()
    return {
        "log_probs": log_probs + ((hidden - fixed) * slope).sum(-1),
        "entropy": (fixed * slope).sum(-1) - log_probs,
        "log_sum_sq_probs": log_sum_sq_probs,
        "mean_logits": logits.mean(-1).float(),
        "is_top1": is_top1,
    }
