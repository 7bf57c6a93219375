"""The keys and values of recent prompts, kept from one call to the next for as long as the weights are."""

from collections import OrderedDict
from typing import Any

import torch

from rft.models.prefix_tree import Tokens

Tensor = torch.Tensor


def empty_entries(model: Any, *, rows: tuple[int, ...] = (), length: int) -> Tensor:
    """[layer, key or value, *rows, head, token, size]"""
    config = model.config.get_text_config()
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    shape = (config.num_hidden_layers, 2, *rows, config.num_key_value_heads, length, size)
    return torch.empty(shape, dtype=model.dtype, device=model.device)


def bytes_per_token(model: Any) -> int:
    return empty_entries(model, length=1).nbytes


class PromptStore:
    """A trie with a slot for each token, so that prompts which begin alike share slots.

    A token always counts as used later than those that follow it. The least recently used is then a leaf.
    """

    def __init__(self, model: Any, most_bytes: int) -> None:
        self._capacity = most_bytes // bytes_per_token(model)
        self._entries = empty_entries(model, length=self._capacity)
        self._slots: OrderedDict[tuple[int, int], int] = OrderedDict()
        """By the slot of the token before, and the token."""

    def recall(self, tokens: Tokens, into: Tensor, start: int = 0) -> int:
        """Write what is known of `tokens[start:]` at the beginning of `into`, and say how many that is."""
        if slots := self._find(tokens)[start:]:
            into[:, :, :, : len(slots)] = self._entries.index_select(3, self._tensor(slots))
        return len(slots)

    def keep(self, tokens: Tokens, entries: Tensor, start: int = 0) -> None:
        """`entries` begin with those of `tokens[start:]`."""
        tokens = tokens[: self._capacity]
        slots = self._find(tokens)
        known, used = len(slots), len(self._slots)
        if not start <= known < len(tokens):
            return
        new = list(range(used, min(used + len(tokens) - known, self._capacity)))
        new += [self._slots.popitem(last=False)[1] for _ in range(len(tokens) - known - len(new))]
        self._entries.index_copy_(3, self._tensor(new), entries[:, :, :, known - start : len(tokens) - start])
        before = [-1, *slots, *new][known:-1]
        self._slots.update(zip(zip(before, tokens[known:], strict=True), new, strict=True))
        self._find(tokens)

    def _find(self, tokens: Tokens) -> list[int]:
        """The slots of as many of the first tokens as are here, which then count as used."""
        slots = [-1]
        for token in tokens:
            if (slot := self._slots.get((slots[-1], token))) is None:
                break
            slots.append(slot)
        for depth in reversed(range(len(slots) - 1)):
            self._slots.move_to_end((slots[depth], tokens[depth]))
        return slots[1:]

    def _tensor(self, slots: list[int]) -> Tensor:
        return torch.tensor(slots, device=self._entries.device)
