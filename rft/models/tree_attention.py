"""Attention under a tree's mask that skips what the mask hides.

On a CPU, PyTorch's kernel works through the whole square, and took as long as all the linear layers. A node
sees only its ancestors, so a block of neighbouring queries needs few of the keys.
"""

from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

TREE_ATTENTION = "rft_tree"

_QUERIES_AT_ONCE = 96
# With a whole number of vectors of keys, the CPU's kernel is a fifth quicker.
_KEYS_AT_ONCE = 16

Tensor = torch.Tensor


class _Blocks(NamedTuple):
    keys: Tensor
    """For one block after another, the places of those that some query of it sees."""
    biases: list[Tensor]


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """As transformers' `sdpa`, to which it leaves all but one sequence under a mask on a CPU."""
    is_tree = mask is not None and mask.dtype == torch.bool and mask.shape[:2] == (1, 1) and len(query) == 1
    if mask is None or not is_tree or not query.is_cpu or options.get("dropout"):
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    blocks = _blocks(mask, query.dtype)
    counts = [bias.shape[1] for bias in blocks.biases]
    # Gathered once and by whole nodes, so that the backward pass scatters once.
    keys, values = (
        one.transpose(1, 2).index_select(1, blocks.keys).transpose(1, 2).split(counts, 2)
        for one in (key, value)
    )
    parts = [
        scaled_dot_product_attention(*block, scale=options.get("scaling"), enable_gqa=True).transpose(1, 2)
        for block in zip(query.split(_QUERIES_AT_ONCE, 2), keys, values, blocks.biases, strict=True)
    ]
    return torch.cat(parts, 1), None


def has_large_scores(config: Any) -> bool:
    """Biased keys, as Qwen2's are, give scores too large for 16 bits."""
    return bool(getattr(config, "attention_bias", config.model_type == "qwen2"))


def _blocks(mask: Tensor, dtype: torch.dtype) -> _Blocks:
    """Worked out for the first layer, and kept on the mask for the others."""
    if not hasattr(mask, "rft_blocks"):
        keys, biases = [], []
        for rows in mask[0, 0].split(_QUERIES_AT_ONCE):
            places = rows.any(0).nonzero()[:, 0]
            filling = (0, -len(places) % _KEYS_AT_ONCE)
            keys.append(pad(places, filling))
            biases.append(torch.where(pad(rows[:, places], filling), 0, -torch.inf).to(dtype))
        vars(mask)["rft_blocks"] = _Blocks(torch.cat(keys), biases)
    return vars(mask)["rft_blocks"]


AttentionInterface.register(TREE_ATTENTION, attend)
AttentionMaskInterface.register(TREE_ATTENTION, sdpa_mask)
