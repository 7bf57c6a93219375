"""A key-value cache that holds the prompts' common prefix once, and the attention that reads it.

The model runs without a cache of its own, on one sequence that is made of *parts*: prompts' tokens, and the
rows' next ones. Its attention layers call `_attend`, which hands each part its queries, keys and values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface

from rft.models.generation.local.drafting import Draft
from rft.models.generation.local.prompt_store import PromptStore, empty_entries
from rft.models.prefix_tree import PrefixTree, Tokens, grow_trees
from rft.models.tree_attention import attend, has_large_scores

ATTENTION = "rft_shared_prefix"

_PREFIX_TOKENS_AT_ONCE = 1024

Tensor = torch.Tensor


@dataclass
class _Part:
    tokens: Tokens
    positions: Sequence[int]
    attend: Callable[[Any, Tensor, Tensor, Tensor, float], Tensor]
    """From a layer's [1, head, token, size] to [1, token, head, size]."""
    done: Callable[[], None] = lambda: None


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, **kwargs: Any
) -> tuple[Tensor, None]:
    parts: list[_Part] = kwargs["rft_parts"]
    if len(parts) == 1:
        return parts[0].attend(module, query, key, value, scaling), None
    queries, keys, values = (
        one.split([len(part.tokens) for part in parts], 2) for one in (query, key, value)
    )
    outputs = [
        part.attend(module, queries[at], keys[at], values[at], scaling) for at, part in enumerate(parts)
    ]
    return torch.cat(outputs, 1), None


AttentionInterface.register(ATTENTION, _attend)


def _score_dtype(model: Any) -> torch.dtype:
    """Only on a CPU is it slow to be sure."""
    is_safe = not has_large_scores(model.config.get_text_config())
    return model.dtype if model.device.type == "cpu" and is_safe else torch.float32


class SharedPrefixCache:
    """Rows that all continue `prefix`. They stay contiguous, so a step reads no row that has finished.

    What `store` has is not encoded again, and the last of the rest shares a pass with the next `advance`.
    """

    def __init__(
        self, model: Any, prefix: Tokens, max_rows: int, max_length: int, store: PromptStore
    ) -> None:
        self._model, self._store = model, store
        self._device = model.device
        self._score_dtype = _score_dtype(model)
        self._rows = empty_entries(model, rows=(max_rows,), length=0)
        self._max_rows, self._max_length = max_rows, max_length
        self._prefix_tokens = list(prefix)
        self._prefix = empty_entries(model, length=len(prefix))
        self._lengths: list[int] = []
        self._waiting: list[_Part] = []
        for start in range(store.recall(prefix, self._prefix), len(prefix), _PREFIX_TOKENS_AT_ONCE):
            self._encode_waiting()
            self._waiting.append(self._prefix_part(start, min(start + _PREFIX_TOKENS_AT_ONCE, len(prefix))))

    def add(self, suffixes: Sequence[Tokens]) -> None:
        """Append a row for each of `suffixes`."""
        first = len(self._lengths)
        self._lengths.extend(map(len, suffixes))
        self._make_room(len(self._lengths), max(self._lengths))
        trees = grow_trees(suffixes, self._model.config.get_text_config().hidden_size)
        for number, tree in enumerate(trees):
            if number:
                self._encode_waiting()
            self._waiting += self._tree_parts(tree, first)

    def advance(self, drafts: Sequence[Draft]) -> Tensor:
        """Given a draft for every row, the logits that follow each node of each. `rearrange` must follow."""
        part = self._drafts_part(drafts)
        self._waiting.append(part)
        return self._encode_waiting(len(part.tokens))

    def rearrange(self, sources: Sequence[tuple[int, list[int]]]) -> None:
        """Make each row an old row with a path of its draft's nodes, and drop the rows beyond."""
        self._make_room(len(sources), self._rows.shape[4])
        if moves := [(row, source) for row, (source, _) in enumerate(sources) if row != source]:
            used = max(self._lengths[source] + path[-1] + 1 for source, path in sources)
            targets, origins = self._tensor(moves).T
            for layer in self._rows:
                layer[:, targets, :, :used] = layer[:, origins, :, :used]
        shifts = [
            (row, self._lengths[source] + depth, self._lengths[source] + node)
            for row, (source, path) in enumerate(sources)
            for depth, node in enumerate(path)
            if depth != node
        ]
        if shifts:
            rows, targets, origins = self._tensor(shifts).T
            self._rows[:, :, rows, :, targets] = self._rows[:, :, rows, :, origins]
        self._lengths = [self._lengths[source] + len(path) for source, path in sources]

    def _make_room(self, rows: int, length: int) -> None:
        """Most responses end long before their limit, and one that runs on must not lengthen every row."""
        _, _, had_rows, _, had_length, _ = self._rows.shape
        if rows <= had_rows and length <= had_length:
            return
        if self._rows.is_cpu:
            rows, length = 2 * rows, had_length if length <= had_length else 3 * length // 2 + 32
        else:  # a GPU has no room for the old rows beside the new
            rows, length = self._max_rows, self._max_length
        rows, length = min(rows, self._max_rows), min(length, self._max_length)
        growth = (0, 0, 0, length - had_length, 0, 0, 0, rows - had_rows)
        self._rows = torch.nn.functional.pad(self._rows, growth)

    def _prefix_part(self, start: int, end: int) -> _Part:
        places = torch.arange(end, device=self._device)
        mask = (places <= places[start:, None])[None, None]

        def step(module: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
            keys, values = self._prefix[module.layer_idx, :, None, :, :end]
            keys[:, :, start:], values[:, :, start:] = key, value
            return attend(module, query, keys, values, mask, scaling=scaling)[0]

        tokens = self._prefix_tokens[:end]
        return _Part(tokens[start:], range(start, end), step, lambda: self._store.keep(tokens, self._prefix))

    def _tree_parts(self, tree: PrefixTree, first_row: int) -> list[_Part]:
        """None, if the store has it all."""
        start = len(self._prefix_tokens)
        paths = {first_row + index: path for index, path in tree.paths.items()}
        whole = {row: self._prefix_tokens + [tree.tokens[node] for node in paths[row]] for row in paths}
        homes: dict[int, tuple[int, int]] = {}
        new: dict[int, int] = {}
        writes = []
        for row, path in paths.items():
            known = self._store.recall(whole[row], self._rows[:, :, row], start)
            homes.update((node, (row, depth)) for depth, node in enumerate(path))
            writes += [(row, at, new.setdefault(path[at], len(new))) for at in range(known, len(path))]
        if not new:
            return []
        seen = tree.visibility(self._device)[self._tensor(list(new))]
        mask = torch.nn.functional.pad(seen, (start, 0), value=True)[None, None]
        rows, depths, nodes = self._tensor(writes).T
        home_rows, home_depths = self._tensor([homes[node] for node in range(len(tree.tokens))]).T

        def step(module: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
            layer = self._rows[module.layer_idx]
            layer[:, rows, :, depths] = torch.cat([key, value]).permute(2, 0, 1, 3)[nodes]
            own = layer[:, home_rows, :, home_depths].permute(1, 2, 0, 3)
            keys, values = torch.cat([self._prefix[module.layer_idx], own], 2)[:, None]
            return attend(module, query, keys, values, mask, scaling=scaling)[0]

        def keep() -> None:
            for row, tokens in whole.items():
                self._store.keep(tokens, self._rows[:, :, row], start)

        return [_Part([tree.tokens[n] for n in new], [start + tree.depths[n] for n in new], step, keep)]

    def _drafts_part(self, drafts: Sequence[Draft]) -> _Part:
        """A draft's nodes are written after its row's end, and each sees the row and its own path."""
        count, width, start = len(drafts), max(len(one.tokens) for one in drafts), len(self._prefix_tokens)
        places = [(row, node) for row, draft in enumerate(drafts) for node in range(len(draft.tokens))]
        used = max(self._lengths[row] + node for row, node in places) + 1
        self._make_room(count, used)
        (rows, nodes), ends = self._tensor(places).T, self._tensor(self._lengths)
        slots, total = ends[rows] + nodes, len(places)
        hidden = torch.arange(used, device=self._device) >= ends[rows, None]
        on_path = [
            (at, self._lengths[row] + one)
            for at, (row, node) in enumerate(places)
            for one in drafts[row].paths[node]
        ]
        hidden[tuple(self._tensor(on_path).T)] = False
        # Only the products with a row's own entries are padded to the widest draft.
        in_grid = rows * width + nodes
        from_grid = rows.new_zeros(count * width).index_put_((in_grid,), self._tensor(range(total)))

        def against_own(left: Tensor, product: Callable[[Tensor], Tensor]) -> Tensor:
            heads, _, group, _ = left.shape
            padded = left if total == count * width else left.index_select(1, from_grid)
            result = product(padded.reshape(heads, count, width * group, -1).transpose(0, 1))
            result = result.transpose(0, 1).reshape(heads, count * width, group, -1)
            return result if total == count * width else result.index_select(1, in_grid)

        def step(module: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
            layer = self._rows[module.layer_idx, :, :count, :, :used]
            layer[:, rows, :, slots] = torch.cat([key, value]).permute(2, 0, 1, 3)
            (keys, values), (prefix_keys, prefix_values) = layer, self._prefix[module.layer_idx]
            # The query heads that share a key head become its queries: [key head, node, group, size].
            query = query[0].to(self._score_dtype).unflatten(0, (key.shape[1], -1)).transpose(1, 2)
            query = query.contiguous() * scaling
            # Keys on the left need no transposing, which on a CPU costs three times the product.
            own = against_own(query, lambda left: (keys.to(left.dtype) @ left.mT).mT)
            shared = (query.flatten(1, 2) @ prefix_keys.to(query.dtype).mT).unflatten(1, query.shape[1:3])
            scores = torch.cat([shared, own.masked_fill(hidden[:, None], -torch.inf)], -1)
            on_prefix, on_own = (
                scores.softmax(-1, dtype=torch.float32).to(values.dtype).split([start, used], -1)
            )
            output = (on_prefix.flatten(1, 2) @ prefix_values).view_as(query)
            output += against_own(on_own, lambda left: left @ values)
            return output.transpose(0, 1).flatten(1, 2)[None]

        positions = [start + self._lengths[row] + len(drafts[row].paths[node]) - 1 for row, node in places]
        return _Part([token for draft in drafts for token in draft.tokens], positions, step)

    def _encode_waiting(self, logits: int = 1) -> Tensor:
        """One pass, which gives the logits of so many last tokens."""
        parts, self._waiting = self._waiting, []
        if not parts:
            return torch.empty(0)
        config = self._model.config.get_text_config()
        usual, config._attn_implementation = config._attn_implementation, ATTENTION
        try:
            output = self._model(
                input_ids=self._tensor([[token for part in parts for token in part.tokens]]),
                position_ids=self._tensor([[place for part in parts for place in part.positions]]),
                use_cache=False,
                logits_to_keep=logits,
                rft_parts=parts,
            )
        finally:
            config._attn_implementation = usual
        for part in parts:
            part.done()
        return output.logits[0]

    def _tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=self._device)
