"""What is known of a model before its weights are downloaded: whether it can work, and what will slow it."""

import importlib.util
from collections.abc import Iterator
from typing import Any

from rft.core.config.model import ModelSettings
from rft.core.errors import InputError
from rft.models.families import recurrent_layers
from rft.models.weights import TREE_FAMILIES, gpu_has_bfloat16, pick_device

_RUN = {"granite-4.0-350m", "SmolLM2-135M-Instruct", "SmolLM2-360M-Instruct", "SmolVLM-256M-Instruct"}
_TESTED = TREE_FAMILIES | {"gemma4_text", "gpt2", "idefics3", "lfm2", "qwen2_vl", "qwen3_5_text"}
_KERNELS = {"linear_attention": ("fla", "flash-linear-attention"), "mamba": ("mamba_ssm", "mamba-ssm")}


def standing(config: Any, settings: ModelSettings) -> str:
    if str(settings.name).rpartition("/")[2] in _RUN:
        return "has been run with rft"
    if {config.model_type, config.get_text_config().model_type} & _TESTED:
        return f"is of a family ({config.model_type}) that is tested with a tiny model"
    return f"is of a family ({config.model_type}) that rft has not been tested with"


def refuse_untrainable(config: Any, settings: ModelSettings) -> None:
    """As transformers' trainer would, but before the download."""
    if not (stored := getattr(config, "quantization_config", None)):
        return
    from transformers.quantizers import AutoHfQuantizer

    try:
        can_train = AutoHfQuantizer.from_config(dict(stored), pre_quantized=True).is_trainable
    except (ImportError, ValueError):
        can_train = False
    if not can_train:
        raise InputError(
            f"model.name={settings.name} is stored as {stored.get('quant_method')}, which cannot be trained "
            "here. Name its 16-bit original, with model.quantization=4bit if memory is short."
        )


def slowdowns(config: Any, settings: ModelSettings) -> Iterator[str]:
    """Of training on a GPU, each with its cure."""
    if pick_device(settings).type != "cuda":
        return
    kernels = [_KERNELS[kind] for kind in sorted(recurrent_layers(config)) if kind in _KERNELS]
    needed = [*kernels, ("causal_conv1d", "causal-conv1d")] if kernels else []
    if missing := [package for module, package in needed if importlib.util.find_spec(module) is None]:
        yield f"This model's recurrent layers train very slowly without: pip install {' '.join(missing)}"
    if settings.dtype == "auto" and not gpu_has_bfloat16():
        yield "This GPU has no bfloat16, so rft uses float32. model.dtype=float16 takes half the memory."
