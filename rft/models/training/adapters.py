"""Which weights are trained, and the proof that an adapter is in effect."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from peft import LoraConfig

from rft.core.config.training import LoraSettings
from rft.models.weights import language_part

PROBE_TOKENS = 32


def lora_config(model: Any, settings: LoraSettings) -> LoraConfig:
    """Language layers only: vLLM ignores an adapter's others."""
    language = language_part(model)
    return LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha or 2 * settings.rank,
        target_modules=_plain_layers(model) if _has_experts(model) else "all-linear",
        exclude_modules=rf"(?!{re.escape(language)}\.).*" if language else None,
        task_type="CAUSAL_LM",
    )


def _has_experts(model: Any) -> bool:
    return any(weight.dim() == 3 and ".experts." in name for name, weight in model.named_parameters())


def _plain_layers(model: Any) -> list[str]:
    """PEFT's "all-linear" takes in fused experts and their router, in a layout that vLLM refuses."""
    head = model.get_output_embeddings()
    return [
        name for name, one in model.named_modules() if isinstance(one, torch.nn.Linear) and one is not head
    ]


def freeze_all_but_language(model: Any) -> None:
    if language := language_part(model):
        model.requires_grad_(False)
        for part in (model.get_submodule(language), model.get_output_embeddings()):
            part.requires_grad_(True)


@torch.no_grad()
def probe(model: Any, tokens: Sequence[int], device: torch.device | None = None) -> dict[str, Any]:
    """Log-probabilities with and without the adapter, by which a server can prove that it has loaded it."""
    scored = min(len(tokens) - 1, 2 * PROBE_TOKENS)
    inputs = torch.tensor([tokens], device=device or model.device)

    def log_probabilities() -> list[float]:
        logits = model(input_ids=inputs, use_cache=False).logits[0, -scored - 1 : -1].float()
        return logits.log_softmax(-1).gather(-1, inputs[0, -scored:, None])[:, 0].tolist()

    adapted = log_probabilities()
    with model.disable_adapter():
        return {"tokens": list(tokens), "adapted": adapted, "base": log_probabilities()}
