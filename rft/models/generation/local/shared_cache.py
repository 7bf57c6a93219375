"""A key-value cache that holds the prompts' common prefix once, and the attention that reads it.

The model runs without a cache of its own. Its attention layers call `_attend` with the new tokens' queries,
keys and values, and `_attend` hands them to the step that was passed to the forward call.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from rft.models.prefix_tree import PrefixTree, Tokens, grow_trees
from rft.models.tree_attention import attend, has_large_scores

ATTENTION = "rft_shared_prefix"

Tensor = torch.Tensor
Step = Callable[[Any, Tensor, Tensor, Tensor, float], Tensor]


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, **kwargs: Any
) -> tuple[Tensor, None]:
    return kwargs["rft_step"](module, query, key, value, scaling), None


AttentionInterface.register(ATTENTION, _attend)


def _cache_shape(config: Any) -> tuple[int, int, int]:
    config = config.get_text_config()
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return config.num_hidden_layers, config.num_key_value_heads, head_size


def _score_dtype(model: Any) -> torch.dtype:
    """Only on a CPU is it slow to be sure."""
    is_safe = not has_large_scores(model.config.get_text_config())
    return model.dtype if model.device.type == "cpu" and is_safe else torch.float32


def bytes_per_token(model: Any) -> int:
    layers, heads, head_size = _cache_shape(model.config)
    return 2 * layers * heads * head_size * model.dtype.itemsize


class SharedPrefixCache:
    """Rows that all continue `prefix`. They stay contiguous, so a step reads no row that has finished."""

    def __init__(self, model: Any, prefix: Tokens, max_rows: int, max_length: int) -> None:
        self._model = model
        self._device = model.device
        self._score_dtype = _score_dtype(model)
        layers, heads, head_size = _cache_shape(model.config)
        like = {"dtype": model.dtype, "device": model.device}
        self._rows = torch.zeros(layers, 2, max_rows, heads, max_length, head_size, **like)
        self._prefix = torch.zeros(layers, 2, 1, heads, len(prefix), head_size, **like)
        self._prefix_length = len(prefix)
        self._lengths: list[int] = []
        if prefix:
            self._encode_prefix(prefix)

    def add(self, suffixes: Sequence[Tokens]) -> Tensor:
        """Append a row for each of `suffixes`, and return the logits of each one's next token."""
        first = len(self._lengths)
        self._lengths.extend(map(len, suffixes))
        logits: dict[int, Tensor] = {}
        for tree in grow_trees(suffixes, self._model.config.get_text_config().hidden_size):
            logits.update(zip(tree.paths, self._encode_tree(tree, first), strict=True))
        return torch.stack([logits[index] for index in range(len(suffixes))])

    def rearrange(self, sources: Sequence[int]) -> None:
        """Make row i a copy of what was row `sources[i]`, and drop the rows beyond."""
        moves = [(row, source) for row, source in enumerate(sources) if row != source]
        self._lengths = [self._lengths[source] for source in sources]
        if moves:
            used = max(self._lengths[row] for row, _ in moves)
            targets, origins = (self._tensor(side) for side in zip(*moves, strict=True))
            for layer in self._rows:
                layer[:, targets, :, :used] = layer[:, origins, :, :used]

    def advance(self, tokens: Sequence[int]) -> Tensor:
        """Append a token to every row, and return the logits of the next ones."""
        count, used = len(tokens), max(self._lengths) + 1
        rows, ends = self._tensor(range(count)), self._tensor(self._lengths)
        unwritten = (self._tensor(range(used))[None, :] > ends[:, None])[:, None, None, :]
        self._lengths = [length + 1 for length in self._lengths]

        def step(module: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
            keys, values = self._rows[module.layer_idx, :, :count, :, :used]
            keys[rows, :, ends], values[rows, :, ends] = key[:, :, 0], value[:, :, 0]
            prefix_keys, prefix_values = self._prefix[module.layer_idx, :, 0]
            # The query heads that share a key head become its queries: [row, key head, group, size].
            heads, size = key.shape[1], key.shape[3]
            query = (query.to(self._score_dtype) * scaling).reshape(count, heads, -1, size)

            def against_prefix(left: Tensor, right: Tensor) -> Tensor:
                product = left.transpose(0, 1).flatten(1, 2) @ right
                return product.unflatten(1, (count, query.shape[2])).transpose(0, 1)

            # Keys on the left need no transposing, which on a CPU costs three times the product.
            own = (keys.to(query.dtype) @ query.mT).mT.masked_fill(unwritten, -torch.inf)
            scores = torch.cat([against_prefix(query, prefix_keys.to(query.dtype).mT), own], -1)
            weights = scores.softmax(-1, dtype=torch.float32).to(values.dtype)
            on_prefix, on_own = weights.split([self._prefix_length, used], -1)
            return (on_own @ values + against_prefix(on_prefix, prefix_values)).reshape(count, 1, -1, size)

        positions = ends[:, None] + self._prefix_length
        return self._forward(self._tensor(tokens)[:, None], positions, step, keep=1)[:, 0]

    def _encode_prefix(self, prefix: Tokens) -> None:
        def step(module: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
            self._prefix[module.layer_idx] = torch.stack([key, value])
            return sdpa_attention_forward(module, query, key, value, None, scaling=scaling)[0]

        self._forward(self._tensor(prefix)[None], self._tensor(range(len(prefix)))[None], step, keep=1)

    def _encode_tree(self, tree: PrefixTree, first_row: int) -> Tensor:
        mask = torch.nn.functional.pad(tree.visibility(self._device), (self._prefix_length, 0), value=True)[
            None, None
        ]
        places = [
            (first_row + index, depth, node)
            for index, path in tree.paths.items()
            for depth, node in enumerate(path)
        ]
        rows, depths, nodes = self._tensor(places).T

        def step(module: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
            for store, new in zip(self._rows[module.layer_idx], (key, value), strict=True):
                store[rows, :, depths] = new[0].transpose(0, 1)[nodes]
            prefix_keys, prefix_values = self._prefix[module.layer_idx]
            key, value = torch.cat([prefix_keys, key], 2), torch.cat([prefix_values, value], 2)
            return attend(module, query, key, value, mask, scaling=scaling)[0]

        leaves = self._tensor([path[-1] for path in tree.paths.values()])
        positions = self._tensor(tree.depths)[None] + self._prefix_length
        return self._forward(self._tensor(tree.tokens)[None], positions, step, keep=leaves)[0]

    def _forward(self, tokens: Tensor, positions: Tensor, step: Step, keep: int | Tensor) -> Tensor:
        config = self._model.config.get_text_config()
        usual, config._attn_implementation = config._attn_implementation, ATTENTION
        try:
            return self._model(
                input_ids=tokens, position_ids=positions, use_cache=False, logits_to_keep=keep, rft_step=step
            ).logits
        finally:
            config._attn_implementation = usual

    def _tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=self._device)
