"""What a model needs of a device, worked out from its config. No weights load here."""

import timeit
from dataclasses import dataclass
from typing import Any

import torch

from rft.core.config.model import ModelSettings
from rft.models.weights import outline, pick_device, pick_dtype

_HOST_TOKENS_PER_PASS = 2048
_FEWEST_TOKENS, _MOST_TOKENS = 512, 16_384
_SHARE_FOR_ACTIVATIONS = 0.5
_NF4_BYTES = 0.55


@dataclass(frozen=True)
class Shape:
    """Of the language model."""

    width: int
    layers: int
    inner: int
    vocabulary: int
    cached: int
    """Keys and values of one token."""

    @classmethod
    def of(cls, config: Any) -> "Shape":
        text = (getattr(config, "llm_config", None) or config).get_text_config()
        width, heads, layers = text.hidden_size, text.num_attention_heads, text.num_hidden_layers
        head_size = getattr(text, "head_dim", None) or width // heads
        inner = getattr(text, "intermediate_size", None)
        cached = 2 * layers * head_size * (getattr(text, "num_key_value_heads", None) or heads)
        return cls(width, layers, inner if isinstance(inner, int) else 4 * width, text.vocab_size, cached)

    @property
    def layer_activations(self) -> int:
        """What one layer keeps of one token for the backward pass."""
        return 16 * self.width + 6 * self.inner

    def activations(self, checkpointing: bool) -> int:
        if checkpointing:
            return self.layers * self.width + self.layer_activations
        return self.layers * self.layer_activations

    def adapter_weights(self, rank: int) -> int:
        return self.layers * rank * (11 * self.width + 3 * self.inner)


def count_weights(config: Any, settings: ModelSettings) -> int:
    return int(outline(config, settings).num_parameters())


def weight_bytes(config: Any, settings: ModelSettings) -> float:
    each = _NF4_BYTES if settings.quantization else pick_dtype(settings).itemsize
    return count_weights(config, settings) * each


def card_bytes(settings: ModelSettings) -> int | None:
    if pick_device(settings).type != "cuda":
        return None
    return int(torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory)


def tokens_per_pass(config: Any, settings: ModelSettings, checkpointing: bool) -> int:
    """By the card's size and not by what is free, so that a resumed run cuts its batches as before."""
    if (card := card_bytes(settings)) is None:
        return _HOST_TOKENS_PER_PASS
    room = _SHARE_FOR_ACTIVATIONS * (card - weight_bytes(config, settings))
    fitting = int(room / (Shape.of(config).activations(checkpointing) * pick_dtype(settings).itemsize))
    return min(_MOST_TOKENS, 1 << (max(_FEWEST_TOKENS, fitting).bit_length() - 1))


def multiply_rate(settings: ModelSettings) -> float:
    """Operations a second, measured in a moment on the model's device."""
    device = pick_device(settings)
    size = 768 if device.type == "cpu" else 4096
    matrix = torch.randn(size, size, device=device, dtype=pick_dtype(settings))
    # Reading a value waits for the device.
    seconds = timeit.repeat(
        lambda: torch.nn.functional.linear(matrix, matrix)[0, 0].item(), number=1, repeat=8
    )
    return 2 * size**3 / min(seconds)
