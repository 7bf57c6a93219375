"""Attention under a tree's mask that skips what the mask hides.

On a CPU, PyTorch's kernel works through the whole square, and took as long as all the linear layers. A node
sees only its ancestors, so a block of neighbouring queries needs few of the keys.
"""

from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

TREE_ATTENTION = "rft_tree"

_QUERIES_AT_ONCE = 96
# Training keeps every score for the backward pass, which PyTorch's kernel does not.
_MOST_SCORES_KEPT = 2**20

Tensor = torch.Tensor


class _Block(NamedTuple):
    keys: Tensor
    """The places of those that some query of the block sees."""
    bias: Tensor


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """As transformers' `sdpa`, to which it leaves all but one sequence under a mask on a CPU."""
    is_tree = mask is not None and mask.dtype == torch.bool and mask.shape[:2] == (1, 1) and len(query) == 1
    if mask is None or not is_tree or not query.is_cpu or options.get("dropout"):
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    dtype = torch.float32 if has_large_scores(module.config) else query.dtype
    blocks = _blocks(mask, dtype, query.shape[1] // key.shape[1])
    if query.requires_grad and _QUERIES_AT_ONCE * sum(len(one.keys) for one in blocks) > _MOST_SCORES_KEPT:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    heads, size = key.shape[1], key.shape[3]
    # The query heads that share a key head become its queries: [key head, node, group, size].
    queries = query[0].to(dtype).unflatten(0, (heads, -1)).transpose(1, 2).split(_QUERIES_AT_ONCE, 1)
    keys, values, parts = key[0].to(dtype), value[0], []
    with torch.autocast("cpu", enabled=False):
        for own, block in zip(queries, blocks, strict=True):
            seen = keys.index_select(1, block.keys).mT
            scores = torch.baddbmm(
                block.bias, own.flatten(1, 2), seen, alpha=options.get("scaling") or size**-0.5
            )
            parts.append(scores.softmax(-1).to(values.dtype) @ values.index_select(1, block.keys))
    return torch.cat(parts, 1).unflatten(1, (query.shape[2], -1)).transpose(0, 1).flatten(1, 2)[None], None


def has_large_scores(config: Any) -> bool:
    """Biased keys, as Qwen2's are, give scores too large for 16 bits."""
    return bool(getattr(config, "attention_bias", config.model_type == "qwen2"))


def _blocks(mask: Tensor, dtype: torch.dtype, group: int) -> list[_Block]:
    """Worked out for the first layer, and kept on the mask for the others."""
    if not hasattr(mask, "rft_blocks"):
        blocks = vars(mask)["rft_blocks"] = []
        for rows in mask[0, 0].split(_QUERIES_AT_ONCE):
            keys = rows.any(0).nonzero()[:, 0]
            hidden = ~rows[:, keys].repeat_interleave(group, 0)
            blocks.append(
                _Block(keys, torch.zeros(hidden.shape, dtype=dtype).masked_fill(hidden, -torch.inf))
            )
    return vars(mask)["rft_blocks"]


AttentionInterface.register(TREE_ATTENTION, attend)
AttentionMaskInterface.register(TREE_ATTENTION, sdpa_mask)
